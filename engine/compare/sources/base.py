"""The interface between the comparison and a source of logits.

To add a kind of source, write a module with one subclass and list it in `registry.SOURCES`. For logits in a file,
subclass `FileSource`, which needs less.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal

from engine.compare.analysis.trajectories import Continuation
from engine.compare.conventions.record import Conventions
from engine.compare.inputs.layout import Batch, Layout
from engine.compare.inputs.vocabulary import Vocabulary
from engine.compare.kernels.rows import RowBatch
from engine.compare.sources.context import SourceContext
from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from engine.core.results import Input
from engine.models.locate import ModelPlan

BATCH_BYTES = 2**27  # of float32 logits, per side

Noise = Literal["batch", "bf16", "fp16"]  # how the reference is run again, for a noise floor


def rows_in(byte_count: int, width: int) -> int:
    """How many rows of float32 logits fit, but at least one."""
    return max(1, byte_count // (4 * width))


def as_file(argument: str) -> Path | None:
    path = user_path(argument)
    return path if os.path.isfile(path) else None  # noqa: PTH113, as Path's own raises for a word that is too long


class LogitSource(ABC):
    """One side of a comparison. A subclass sets `offered_as`, `name` and `description`, and gives the abstract methods.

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
    # These are final after `load`.
    description = ""  # how its logits are made
    size_bytes: int | None = None  # of its weights as stored

    def __init__(self, argument: str, setting: SourceContext) -> None:
        self.argument, self.setting, self.progress = argument, setting, setting.progress

    @classmethod
    @abstractmethod
    def recognises(cls, argument: str) -> bool:
        """Whether a word that the user gave means this kind. It must be quick, and contact no one."""

    @abstractmethod
    def read(self, layout: Layout, batch: Batch) -> RowBatch:
        """The logits of `batch.rows`. Batches mostly come in order, but any may be skipped or asked for again."""

    @abstractmethod
    def identify(self, role: str) -> Input:
        """Its name and hash, for the record."""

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

    def weight_bytes(self) -> int:
        """The memory that `load` will take on torch's device."""
        return 0

    def load(self) -> None:
        """Get ready to `read`. It is not called if a resumed run, or this rank, needs nothing of this source."""

    def unload(self) -> None:
        """Give back what `weight_bytes` counted."""

    def continue_greedily(self, prompt: Sequence[int], token_count: int) -> Continuation:
        """It advances the progress by one for each token."""
        raise AnchorscopeError(f"{self.name} cannot continue a prompt.", "Leave out the prompts.")

    def twin(self, noise: Noise) -> "LogitSource":
        """This source run another way. How far that moves its logits is the noise floor."""
        raise AnchorscopeError(
            f"A noise floor runs the reference again in another way, which cannot be done with {self.name}.",
            "Leave it out, or give a second run of the reference as one more candidate.",
        )

    @cached_property
    def conventions(self) -> Conventions | None:
        """What it states besides its logits, if it is a model. It is asked for after `prepare`."""
        return None

    def own_tokenizers(self) -> list[Vocabulary]:
        """Its tokenizer as each engine that it is made for would run it, if its conventions name one."""
        return [self.vocabulary] if self.vocabulary else []

    @property
    def batch_rows(self) -> int:
        """The most rows to ask for at once."""
        return rows_in(BATCH_BYTES, self.width or 1)

    @cached_property
    def identity(self) -> Input:
        return self.identify("source")

    @property
    def fingerprint(self) -> str:
        """What must not change between a stopped run and its resumption. It is asked for before the first `read`."""
        return f"sha256:{self.identity.sha256[:16]}"
