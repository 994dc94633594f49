"""A capture: a reference stored once, whose logits are replayed through its head."""

import zipfile
from pathlib import Path

import numpy as np

from engine.compare.layout import Batch, Layout
from engine.compare.rows import Dense
from engine.compare.sources.base import LogitSource, Setting, as_file
from engine.compare.sources.capture_file import CAPTURE, HIDDEN_MEMBER, read_capture
from engine.compare.sources.dump_formats import read_npy_header
from engine.compare.vocabulary import Vocabulary
from engine.core.findings import Ledger
from engine.core.results import Input
from engine.core.wording import short_path


class CaptureSource(LogitSource):
    is_stored = True
    packages = ("torch",)

    def __init__(self, argument: str, setting: Setting) -> None:
        super().__init__(argument, setting)
        self._path = path = Path(argument).expanduser()
        self.name = path.name
        CAPTURE.check(path, ledger := Ledger(), self.progress)
        ledger.require_sound("The capture")
        self._capture = capture = read_capture(path)
        self.description = f"{short_path(path)}, a capture of {capture.description}"
        self.width = len(capture.head.weight.bits)
        self.vocabulary = Vocabulary(capture.spellings, capture.pieces)

    @staticmethod
    def recognises(argument: str) -> bool:
        return (path := as_file(argument)) is not None and CAPTURE.recognises(path)

    def own_layout(self, bos: int | None) -> Layout:
        return self._capture.layout

    def load(self) -> None:
        from engine.compare.heads import LoadedHead

        self._head = LoadedHead(self._capture.head, self.setting.device.name)
        archive = self.setting.cleanup.enter_context(zipfile.ZipFile(self._path))
        self._hidden = self.setting.cleanup.enter_context(archive.open(HIDDEN_MEMBER))
        (_, self._hidden_width), _, self._dtype = read_npy_header(self._hidden)
        self._start = self._hidden.tell()

    def read(self, layout: Layout, batch: Batch) -> Dense:
        from engine.compare.sources.forward import as_rows

        row_bytes = self._hidden_width * self._dtype.itemsize
        self._hidden.seek(self._start + batch.rows.start * row_bytes)
        data = self._hidden.read(len(batch) * row_bytes)
        return as_rows(self._head.logits(np.frombuffer(data, self._dtype).reshape(len(batch), self._hidden_width)))

    def identify(self, role: str) -> Input:
        return Input.from_file(role, self._path)
