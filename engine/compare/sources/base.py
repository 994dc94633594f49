"""The interface between the comparison and a source of logits."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

from engine.compare.layout import Batch, Layout
from engine.compare.rows import RowBatch
from engine.compare.trajectories import Continuation
from engine.compare.vocabulary import Vocabulary
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.core.results import Input
from engine.models.devices import Compute, Device, choose_device
from engine.models.locate import ModelPlan

BATCH_BYTES = 2**27  # of float32 logits, per side
DEFAULT_TIMEOUT_SECONDS = 120.0


def rows_in(byte_count: int, width: int) -> int:
    """How many rows of float32 logits fit, but at least one."""
    return max(1, byte_count // (4 * width))


class Rows(Protocol):
    """All that the comparison loop needs."""

    @property
    def batch_rows(self) -> int:
        """The most rows to ask for at once."""

    def read(self, layout: Layout, batch: Batch) -> RowBatch:
        """Batches are mostly asked for in order, but any may be skipped or asked for again."""


@dataclass(frozen=True)
class SourceOptions:
    vocab: int | None = None  # compare only this many ids; also the width of a headerless dump
    top_k: int | None = None  # how many log-probs to ask a server for
    timeout: float | None = None  # seconds to wait for each reply of a server


@dataclass
class Setting:
    """What the sources of one job share."""

    compute: Compute
    progress: Progress
    cleanup: ExitStack  # unwound when the job ends, however it ends
    options: SourceOptions = field(default_factory=SourceOptions)
    decode: bool = False
    has_variants: bool = False
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def device(self) -> Device:
        """Choosing it imports torch, so only sources that need torch ask."""
        self.progress.stage("Importing torch")
        device = choose_device(self.compute)
        self.warn(device.note)
        return device

    @property
    def device_label(self) -> str:
        return self.device.label if "device" in vars(self) else "cpu"

    def warn(self, text: str) -> None:
        if text and text not in self.warnings:
            self.warnings.append(text)


class LogitSource(ABC):
    """One side of a comparison. Its methods are called in the order below, so that cheap refusals come first."""

    name: str
    description = ""  # how its logits are made; final after `load`
    size_bytes: int | None = None  # of its weights as stored; final after `load`
    plan: ModelPlan | None = None  # the model that it would download or load
    is_stored = False  # whether its rows are fixed in a file, rather than made from tokens on demand
    packages: tuple[str, ...] = ()  # the libraries whose versions bear on its logits
    # These are known after `prepare`.
    width: int | None = None  # V; a server does not say
    vocabulary: Vocabulary | None = None
    context_limit: int | None = None  # the longest sequence that it was built for

    def __init__(self, argument: str, setting: Setting) -> None:
        self.argument, self.setting, self.progress = argument, setting, setting.progress

    @staticmethod
    @abstractmethod
    def recognises(argument: str) -> bool: ...

    def weight_bytes(self) -> int:
        """The memory that `load` will take on torch's device."""
        return 0

    def prepare(self) -> None:
        """Download and read what describes the source, but load no weights."""

    def own_layout(self, bos: int | None) -> Layout | None:
        """The rows that a stored source holds. `bos` is the other sides' start token."""
        return None

    def check(self, layout: Layout, prompts: Sequence[Sequence[int]]) -> None:
        """Refuse rows or prompts that this source cannot give."""
        largest = max([int(layout.tokens.max(initial=0)), *map(max, prompts)])
        if self.width and not self.is_stored and largest >= self.width:
            raise AnchorscopeError(
                f"The token id {largest:,} is outside the {self.width:,} tokens of {self.name}.",
                "Use ids from this model's tokenizer.",
            )

    def load(self) -> None:
        """Get ready to `read`. It is not called if a resumed run, or this rank, needs nothing of this source."""

    def unload(self) -> None:
        """Give back what `weight_bytes` counted."""

    @property
    def batch_rows(self) -> int:
        return rows_in(BATCH_BYTES, self.width or 1)

    @abstractmethod
    def read(self, layout: Layout, batch: Batch) -> RowBatch:
        """As in `Rows`."""

    def continue_greedily(self, prompt: Sequence[int], token_count: int) -> Continuation:
        """It advances the progress by one for each token."""
        raise AnchorscopeError(f"{self.name} cannot continue a prompt.", "Leave out the prompts.")

    @abstractmethod
    def identify(self, role: str) -> Input:
        """Its name and hash, for the record."""

    @cached_property
    def identity(self) -> Input:
        return self.identify("source")

    @property
    def fingerprint(self) -> str:
        """What must not change between a stopped run and its resumption. It is asked for before the first `read`."""
        return f"sha256:{self.identity.sha256[:16]}"


def as_file(argument: str) -> Path | None:
    path = Path(argument).expanduser()
    try:
        return path if path.is_file() else None
    except OSError:  # too long to be a name
        return None
