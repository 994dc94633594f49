"""What the sources of one job share."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

from engine.core.options import Option
from engine.core.progress import Progress
from engine.models.devices import Compute, Device, choose_device

DEFAULT_TIMEOUT_SECONDS = 120.0
LLAMA_SERVER_TOP_K = 100
VLLM_TOP_K = 20  # its own limit, unless it was started with a higher one


@dataclass(frozen=True)
class SourceOptions:
    vocab: Annotated[int | None, Option("Vocabulary size", "ids to compare; a .bin dump’s width", at_least=1)] = None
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
            "how long to wait for each reply of a server",
            "S",
            unset=f"{DEFAULT_TIMEOUT_SECONDS:g} seconds",
            positive=True,
            at_most=10**9,
            checked_on_resume=False,
        ),
    ] = None


@dataclass
class SourceContext:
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
