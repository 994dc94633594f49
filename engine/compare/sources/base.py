"""The interface between the comparison and a source of logits."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from engine.compare.layout import Batch, Layout
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.core.results import Input
from engine.models.devices import Compute, Device, choose_device
from engine.models.locate import ModelPlan


class Rows(Protocol):
    """All that the comparison loop needs."""

    @property
    def width(self) -> int:
        """V, the number of logits in a row."""

    def read(self, layout: Layout, batch: Batch) -> np.ndarray:
        """The batch's logits, float32 [len(batch), V]. Batches are asked for in order, once each."""


@dataclass
class Setting:
    """What the sources of one job share."""

    compute: Compute
    progress: Progress
    has_variants: bool = False
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def device(self) -> Device:
        """Choosing it imports torch, so only sources that run a model ask."""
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
    width: int  # known after `prepare`
    tokenizer: Any = None  # known after `prepare`, if it has one
    context_limit: int | None = None  # the longest sequence it was built for
    plan: ModelPlan | None = None  # the model it would download or load
    packages: tuple[str, ...] = ()  # the libraries whose versions bear on its logits

    def __init__(self, argument: str, setting: Setting) -> None:
        self.argument, self.setting, self.progress = argument, setting, setting.progress

    @staticmethod
    @abstractmethod
    def recognises(argument: str) -> bool: ...

    def weight_bytes(self) -> int:
        """The device memory that `load` will take."""
        return 0

    @abstractmethod
    def prepare(self) -> None:
        """Download and read what describes the source, but no weights."""

    @abstractmethod
    def check(self, layout: Layout, prompts: Sequence[Sequence[int]]) -> None:
        """Refuse rows or prompts that this source cannot give."""

    @abstractmethod
    def load(self) -> None: ...

    @abstractmethod
    def read(self, layout: Layout, batch: Batch) -> np.ndarray:
        """As in `Rows`."""

    def continue_greedily(self, prompt: Sequence[int], token_count: int) -> list[int]:
        raise AnchorscopeError(f"{self.name} cannot continue a prompt.", "Leave out the prompts.")

    @abstractmethod
    def identify(self, role: str) -> Input:
        """Its name and hash, for the record."""

    @abstractmethod
    def close(self) -> None:
        """Release what it holds. It is called whether or not the other steps were reached."""
