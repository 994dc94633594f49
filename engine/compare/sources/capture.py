"""A capture is a reference stored once, whose logits are replayed through its head."""

from functools import cached_property
from pathlib import Path

from engine.compare.inputs.layout import Batch, Layout
from engine.compare.inputs.vocabulary import Vocabulary
from engine.compare.kernels.rows import Dense, as_rows
from engine.compare.sources.base import SourceContext
from engine.compare.sources.capture_file import CAPTURE, HIDDEN_MEMBER, read_capture
from engine.compare.sources.conventions import Conventions
from engine.compare.sources.file_source import FileSource
from engine.compare.sources.stored_array import RowReader, find_member
from engine.core.findings import AuditLog
from engine.core.wording import short_path


class CaptureSource(FileSource):
    offered_as = "a capture"
    packages = ("torch",)

    def __init__(self, argument: str, context: SourceContext) -> None:
        super().__init__(argument, context)
        CAPTURE.check(self.path, audit_log := AuditLog(), self.progress)
        audit_log.require_sound("The capture")
        self._capture = capture = read_capture(self.path)
        self._hidden = RowReader(find_member(self.path, HIDDEN_MEMBER, "fi"), context.cleanup)
        self.description = f"{short_path(self.path)}, a capture of {capture.description}"
        self.width = len(capture.head.weight.bits)
        self.vocabulary = Vocabulary(capture.spellings, capture.pieces)

    @staticmethod
    def is_mine(path: Path) -> bool:
        return CAPTURE.recognises(path)

    @cached_property
    def conventions(self) -> Conventions | None:
        return self._capture.conventions and self._capture.conventions.as_restored()

    def own_layout(self, bos: int | None) -> Layout:
        return self._capture.layout

    def load(self) -> None:
        from engine.compare.sources.head import LoadedHead

        if (dtype := self._capture.head.dtype) != "float32":
            self.context.warn(
                f"{self.name} was computed in {dtype}, so the figures include that type's rounding noise. "
                "Capture the model again in float32 to be rid of it."
            )
        self._head = LoadedHead(self._capture.head, self.name, self.context)

    def read(self, layout: Layout, batch: Batch) -> Dense:
        return as_rows(self._head.logits(self._hidden.read(batch.rows)))
