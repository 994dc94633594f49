"""Logits that some engine wrote to a file. `FILE::NAME` picks one array of several."""

import math
import zipfile
import zlib
from pathlib import Path

import numpy as np

from engine.compare.layout import Batch, Layout
from engine.compare.sources.base import LogitSource, Setting, as_file, rows_in
from engine.compare.sources.dump_formats import BFLOAT16, find_dump, is_dump, widened
from engine.compare.sources.hashed_reader import HashedReader
from engine.core.errors import AnchorscopeError, first_line
from engine.core.results import Input
from engine.core.wording import short_path

# A few batches are mapped at a time, so they are small, yet large enough that threads seldom wait for each other.
LARGEST_BATCH_BYTES = 2**25
_SMALLEST_BATCH_BYTES = 2**20
_BATCH_ROWS = 64


def _split(argument: str) -> tuple[Path | None, str | None]:
    if path := as_file(argument):
        return path, None
    file, _, array = argument.rpartition("::")
    return as_file(file), array


class DumpSource(LogitSource):
    is_stored = True
    packages = ("numpy",)
    width: int

    def __init__(self, argument: str, setting: Setting) -> None:
        super().__init__(argument, setting)
        path, array = _split(argument)
        assert path is not None
        self._path, self.name = path, f"{path.name}::{array}" if array else path.name
        self._dump = dump = find_dump(path, array, setting.options.vocab)
        self.width = dump.shape[-1]
        kind = "bfloat16" if dump.dtype == BFLOAT16 else dump.dtype.name
        self.description = f"{short_path(path)}, a dump of {kind} logits shaped {list(dump.shape)}"

    @staticmethod
    def recognises(argument: str) -> bool:
        path, _ = _split(argument)
        return path is not None and is_dump(path)

    def prepare(self) -> None:
        self._reader = HashedReader(self._path, self.setting.cleanup)

    def own_layout(self, bos: int | None) -> Layout:
        *sequences, positions, _ = self._dump.shape
        return Layout.without_tokens(math.prod(sequences), positions)

    def load(self) -> None:
        cleanup, dump = self.setting.cleanup, self._dump
        if dump.member:
            self._stream = cleanup.enter_context(cleanup.enter_context(zipfile.ZipFile(self._path)).open(dump.member))
        if dump.is_transposed:  # its rows are not contiguous, so they cannot be streamed
            mapped = None if dump.member else np.memmap(self._path, dump.dtype, "r", dump.offset, math.prod(dump.shape))
            values = np.frombuffer(self._unzip(0, dump.byte_count), dump.dtype) if mapped is None else mapped
            self._whole = values.reshape(dump.shape, order="F")

    @property
    def batch_rows(self) -> int:
        return min(
            max(_BATCH_ROWS, rows_in(_SMALLEST_BATCH_BYTES, self.width)), rows_in(LARGEST_BATCH_BYTES, self.width)
        )

    def read(self, layout: Layout, batch: Batch) -> np.ndarray:
        rows = self._rows(batch)
        if batch.rows.start == 0 and rows.min() >= 0 and np.allclose(rows.sum(axis=1, dtype=np.float64), 1, atol=0.02):
            self.setting.warn(f"{self.name} looks like probabilities, which give a wrong KL. Save logits or log-probs.")
        return rows

    @property
    def fingerprint(self) -> str:
        return self._reader.fingerprint

    def identify(self, role: str) -> Input:
        return self._reader.identify(role, self.progress)

    def _rows(self, batch: Batch) -> np.ndarray:
        dump, row_bytes = self._dump, self.width * self._dump.dtype.itemsize
        if dump.is_transposed:
            return np.asarray(
                self._whole[np.unravel_index(np.arange(batch.rows.start, batch.rows.stop), dump.shape[:-1])]
            )
        if dump.member:
            data = np.frombuffer(self._unzip(batch.rows.start * row_bytes, len(batch) * row_bytes), np.uint8)
        else:
            data = self._reader.read(dump.offset + batch.rows.start * row_bytes, len(batch) * row_bytes)
        return widened(data.view(dump.dtype).reshape(len(batch), self.width))

    def _unzip(self, start: int, byte_count: int) -> bytes:
        try:
            self._stream.seek(self._dump.offset + start)
            return self._stream.read(byte_count)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise AnchorscopeError(f"{self._path.name} is damaged: {first_line(error)}", "Save it again.") from error
