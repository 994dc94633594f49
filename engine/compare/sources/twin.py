"""The reference against itself, run another way. How far that moves it is the noise floor."""

from typing import Literal, get_args

from engine.compare.layout import Batch, Layout
from engine.compare.rows import Dense
from engine.compare.sources.base import LogitSource
from engine.compare.sources.llama_cpp import LlamaCppSource
from engine.compare.sources.model import ModelSource
from engine.core.errors import AnchorscopeError
from engine.core.results import Input

Noise = Literal["batch", "bf16", "fp16"]
NOISES: tuple[Noise, ...] = get_args(Noise)


def twin_of(reference: LogitSource, noise: Noise) -> LogitSource:
    if isinstance(reference, ModelSource):
        return (
            _Reshaped(reference) if noise == "batch" else type(reference)(reference.argument, reference.setting, noise)
        )
    if isinstance(reference, LlamaCppSource) and noise == "batch":
        return reference.with_other_batches()
    raise AnchorscopeError(
        f"A noise floor runs the reference again in another way, which cannot be done with {reference.name}.",
        "Leave it out, or give a second run of the reference as one more candidate.",
    )


class _Reshaped(LogitSource):
    """The reference's own weights, fed each sequence padded and beside a copy of itself."""

    def __init__(self, reference: ModelSource) -> None:
        super().__init__(reference.argument, reference.setting)
        self._reference, self.name = reference, "noise floor"

    @staticmethod
    def recognises(argument: str) -> bool:
        return False

    def prepare(self) -> None:
        self.width = self._reference.width

    def load(self) -> None:
        from engine.compare.sources.forward import Forward

        self.description = "the reference in another batch shape: padded, and two sequences at a time"
        self._forward = Forward(self._reference.forward.model, self.progress, reshaped=True)

    def unload(self) -> None:
        del self._forward

    def read(self, layout: Layout, batch: Batch) -> Dense:
        from engine.compare.sources.forward import as_rows

        return as_rows(self._forward.read(layout, batch))

    def identify(self, role: str) -> Input:
        return self._reference.identify(role)
