"""What the sources of one job share."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property

from engine.core.progress import Progress
from engine.models.devices import Compute, Device, choose_device

DEFAULT_TIMEOUT_SECONDS = 120.0


@dataclass(frozen=True)
class SourceOptions:
    vocab: int | None = None  # compare only this many ids; also the width of a headerless dump
    top_k: int | None = None  # how many log-probs to ask a server for
    timeout: float | None = None  # seconds to wait for each reply of a server


@dataclass
class Setting:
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
