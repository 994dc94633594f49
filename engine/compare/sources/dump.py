"""Logits that some engine wrote to a file. `FILE::NAME` picks one array of several."""

import math
from pathlib import Path

import numpy as np

from engine.compare.inputs.layout import Batch, Layout, check_row_count
from engine.compare.kernels.rows import LogProbs
from engine.compare.sources import probabilities
from engine.compare.sources.base import as_file, rows_in
from engine.compare.sources.context import SourceContext
from engine.compare.sources.file_source import FileSource
from engine.compare.sources.stored_array import BFLOAT16, RowReader, find_array, format_of
from engine.core.errors import AnchorscopeError
from engine.core.wording import short_path

# A few batches are held at a time, so they are small, yet large enough that threads seldom wait for each other.
LARGEST_BATCH_BYTES = 2**23
_SMALLEST_BATCH_BYTES = 2**20
_BATCH_ROWS = 64
_ROWS_TO_TELL = 16  # what a file holds


def _split(argument: str) -> tuple[str, str]:
    """The file, and the array's name if one is given."""
    file, _, name = argument.rpartition("::")
    return (argument, "") if as_file(argument) else (file, name)


class DumpSource(FileSource):
    offered_as = "logits in .npy, .npz, .safetensors or .bin"
    packages = ("numpy",)

    def __init__(self, argument: str, setting: SourceContext) -> None:
        file, name = _split(argument)
        super().__init__(file, setting)
        self.name += f"::{name}" if name else ""
        array = find_array(self.path, name, setting.options.vocab)
        if len(array.shape) not in (2, 3) or min(array.shape) < 1:
            raise AnchorscopeError(
                f"{self.name} holds an array shaped {list(array.shape)}.",
                "Save logits shaped [rows, V] or [sequences, positions, V].",
            )
        check_row_count(math.prod(array.shape[:-1]), self.name)
        self._rows, self.width = RowReader(array, setting.cleanup, self.reader), array.shape[-1]
        self._holds_probabilities = False
        self._describe()

    @staticmethod
    def is_mine(path: Path) -> bool:
        return format_of(path) is not None

    @classmethod
    def recognises(cls, argument: str) -> bool:
        return super().recognises(_split(argument)[0])

    def own_layout(self, bos: int | None) -> Layout:
        *sequences, positions, _ = self._rows.array.shape
        return Layout.without_tokens(math.prod(sequences), positions)

    @property
    def batch_rows(self) -> int:
        fewest, most = (rows_in(byte_count, self.width) for byte_count in (_SMALLEST_BATCH_BYTES, LARGEST_BATCH_BYTES))
        return min(max(_BATCH_ROWS, fewest), most)

    def load(self) -> None:
        """The file's first real rows say what it holds, whichever rows this rank or a resumed run goes on to read."""
        if len(rows := self._first_telling_rows()):
            self._holds_probabilities = probabilities.are_probabilities(rows, self.name)
        if self._holds_probabilities:
            self._describe()
            self.setting.warn(f"{self.name} holds probabilities, so their logarithm was taken. There is no logit gap.")

    def read(self, layout: Layout, batch: Batch) -> np.ndarray | LogProbs:
        rows = self._rows.read(batch.rows)
        if self._holds_probabilities:
            values = probabilities.log_probabilities(rows, batch.rows.start, self.name)
            return LogProbs(values, probability_file=self.name)
        probabilities.require_logits(rows, batch.rows.start, self.name)
        return rows

    def _first_telling_rows(self) -> np.ndarray:
        row_count, step = math.prod(self._rows.array.shape[:-1]), min(self.batch_rows, _ROWS_TO_TELL)
        for start in range(0, row_count, step):
            self.progress.check()
            rows = self._rows.read(slice(start, min(start + step, row_count)))
            if (telling := probabilities.telling_rows(rows)).any():
                break
        found: np.ndarray = rows[telling]
        return found

    def _describe(self) -> None:
        array = self._rows.array
        kind = "bfloat16" if array.dtype == BFLOAT16 else array.dtype.name
        holds = "probabilities" if self._holds_probabilities else "logits"
        self.description = f"{short_path(self.path)}, a dump of {kind} {holds} shaped {list(array.shape)}"
