"""This is the interface between the comparison and a source of logits.

To add a kind of source, write a module with one subclass and list it in `registry.SOURCES`. For logits in a file,
subclass `FileSource`, which needs less.
"""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from engine.compare.analysis.candidate import Storage
from engine.compare.analysis.trajectories import Continuation
from engine.compare.inputs.layout import Batch, Layout
from engine.compare.inputs.vocabulary import Vocabulary
from engine.compare.kernels.rows import RowBatch
from engine.compare.sources.conventions import Conventions
from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from engine.core.options import Option
from engine.core.progress import Progress
from engine.core.results import Input
from engine.models.devices import Compute, Device, DtypeName, choose_device
from engine.models.locate import ModelPlan

DEFAULT_TIMEOUT_SECONDS = 120.0
LLAMA_SERVER_TOP_K = 100
VLLM_TOP_K = 20  # its own limit, unless it was started with a higher one
BATCH_BYTES = 2**27  # of float32 logits, per side

Noise = Literal["batch", "bf16", "fp16"]  # how the reference is run again, for a noise floor
ModelNames = Annotated[
    tuple[str, ...],
    Option(
        "Model name",
        "which of a server’s models to use; one name for all servers, or one for each address in order",
        "NAME",
        unset="the server’s only model",
        checked_on_resume=False,  # each server's fingerprint holds the model that was chosen
    ),
]


@dataclass(frozen=True)
class SourceOptions:
    vocab: Annotated[
        int | None,
        Option("Vocabulary size", "a .bin dump’s width; of any source, only the first N ids are compared", at_least=1),
    ] = None
    model_name: ModelNames = ()
    top_k: Annotated[
        int | None,
        Option(
            "Top-k",
            "the log-probs to ask a server for",
            "K",
            unset=f"{LLAMA_SERVER_TOP_K}, or {VLLM_TOP_K} of vLLM",
            at_least=1,
        ),
    ] = None
    timeout: Annotated[
        float | None,
        Option(
            "Time-out",
            "how long to wait for each reply of a server, and to keep asking one that is busy",
            "S",
            unset=f"{DEFAULT_TIMEOUT_SECONDS:g} seconds",
            positive=True,
            at_most=10**9,
            checked_on_resume=False,
        ),
    ] = None
    no_cache: Annotated[
        bool,
        Option("Do not cache", "run the reference afresh, and keep nothing of it", checked_on_resume=False),
    ] = False


@dataclass
class SourceContext:
    """It holds what the sources of one job share."""

    compute: Compute
    progress: Progress
    cleanup: ExitStack  # unwound when the job ends, however it ends
    options: SourceOptions = field(default_factory=SourceOptions)
    decode: bool = False
    dtype: DtypeName = "float32"
    warnings: list[str] = field(default_factory=list)
    server_count: int = 0  # of the sides opened so far, since model names go to the servers in order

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

    def warn(self, *texts: str) -> None:
        for text in texts:
            if text and text not in self.warnings:
                self.warnings.append(text)


def dtype_of(sources: Iterable[object]) -> str | None:
    """Give the type in which the models among these sides compute, if there are any."""
    return next((side.context.dtype for side in sources if isinstance(side, LogitSource) and side.plan), None)


def rows_in(byte_count: int, width: int) -> int:
    """Give how many rows of float32 logits fit, but at least one."""
    return max(1, byte_count // (4 * width))


def as_file(argument: str) -> Path | None:
    path = user_path(argument)
    return path if os.path.isfile(path) else None  # noqa: PTH113, as Path's own raises for a word that is too long


class LogitSource(ABC):
    """A source is one side of a comparison. A subclass sets `offered_as`, `name` and `description`.

    The steps are `__init__`, `prepare`, `own_layout`, `check`, `load` and `read`, so that cheap refusals come first.
    """

    offered_as: ClassVar[str]  # in the command's help and on the window's form, such as "a capture"
    is_stored = False  # whether its rows are fixed in a file, rather than made from tokens on demand
    packages: tuple[str, ...] = ()  # the libraries whose versions bear on its logits

    name: str
    plan: ModelPlan | None = None  # the model that it would download or load
    # These are known after `prepare`.
    width: int | None = None  # V; a server does not say
    vocabulary: Vocabulary | None = None
    context_limit: int | None = None  # the longest sequence that it was built for
    batch_tokens = 0  # the most that it runs in one pass, if it runs several sequences together
    is_loaded = False  # whether it now holds what `weight_bytes` counts
    # These are final after `load`.
    description = ""  # how its logits are made
    size_bytes: int | None = None  # of its weights as stored
    storage: Storage | None = None

    def __init__(self, argument: str, context: SourceContext) -> None:
        self.argument, self.context, self.progress = argument, context, context.progress

    @classmethod
    @abstractmethod
    def recognises(cls, argument: str) -> bool:
        """Tell whether a word that the user gave means this kind. It must be quick, and contact no one."""

    @abstractmethod
    def read(self, layout: Layout, batch: Batch) -> RowBatch:
        """Give the logits of `batch.rows`, which need last only until the next read.

        Batches mostly come in order, but any may be skipped or asked for again.
        """

    @abstractmethod
    def identify(self, role: str) -> Input:
        """Give the source's name and hash, for the provenance."""

    def prepare(self) -> None:
        """Download and read what describes the source, but load no weights."""

    @property
    def model_files(self) -> list[Path]:
        """List the files of its model that are on disk already, which can be hashed ahead."""
        return list(self.plan.on_disk.files.values()) if self.plan and self.plan.on_disk else []

    def own_layout(self, bos: int | None) -> Layout | None:
        """Give the rows that a stored source holds. `bos` is the other sides' start token."""
        return None

    def check(self, layout: Layout, prompts: Sequence[Sequence[int]]) -> None:
        """Refuse rows or prompts that this source cannot give."""
        largest = max([int(layout.tokens.max(initial=0)), *map(max, prompts)])
        if self.width and not self.is_stored and largest >= self.width:
            raise AnchorscopeError(
                f"The token id {largest:,} is outside the {self.width:,} tokens of {self.name}.",
                "Use ids from this model's tokenizer.",
            )

    def weight_bytes(self) -> int:
        """Give the memory that `load` will take on torch's device."""
        return 0

    def process_memory(self) -> tuple[int, int]:
        """Give the bytes that `load` will take in another process, and how many are free where that runs."""
        return 0, sys.maxsize

    def load(self) -> None:
        """Get ready to `read`. It is not called if a resumed run, or this rank, needs nothing of this source."""

    def unload(self) -> None:
        """Give back what `weight_bytes` or `process_memory` counted."""

    def continue_greedily(self, prompt: Sequence[int], token_count: int) -> Continuation:
        """Continue a prompt, advancing the progress by one for each token."""
        raise AnchorscopeError(f"{self.name} cannot continue a prompt.", "Leave out the prompts.")

    def for_noise_floor(self, noise: Noise) -> "LogitSource":
        """Give this source run in another way. How far that moves its logits is the noise floor."""
        raise AnchorscopeError(
            f"A noise floor runs the reference again in another way, which cannot be done with {self.name}.",
            "Leave it out, or give a second run of the reference as one more candidate.",
        )

    @cached_property
    def conventions(self) -> Conventions | None:
        """Give a model's tokenizer, template and config. This is asked for after `prepare`."""
        return None

    @property
    def stop_tokens(self) -> frozenset[int]:
        return self.conventions.special.stops if self.conventions else frozenset()

    def own_tokenizers(self) -> list[Vocabulary]:
        """Give the source's tokenizer as each engine that it is made for would run it."""
        return [self.vocabulary] if self.vocabulary else []

    @property
    def batch_rows(self) -> int:
        """Give the most rows to ask for at once."""
        return rows_in(BATCH_BYTES, self.width or 1)

    @cached_property
    def identity(self) -> Input:
        return self.identify("source")

    @property
    def fingerprint(self) -> str:
        """Give what must not change before a stopped run is resumed. It is asked for before the first `read`."""
        return f"sha256:{self.identity.sha256[:16]}"
