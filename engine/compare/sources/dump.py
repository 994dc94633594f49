"""Logits that some engine wrote to a file. `FILE::NAME` picks one array of several."""

import math
from pathlib import Path

import numpy as np

from engine.compare.inputs.layout import Batch, Layout, check_row_count
from engine.compare.sources.base import as_file, rows_in
from engine.compare.sources.file_source import FileSource
from engine.compare.sources.setting import Setting
from engine.compare.sources.stored_array import BFLOAT16, RowReader, find_array, format_of
from engine.core.errors import AnchorscopeError
from engine.core.wording import short_path

# A few batches are held at a time, so they are small, yet large enough that threads seldom wait for each other.
LARGEST_BATCH_BYTES = 2**23
_SMALLEST_BATCH_BYTES = 2**20
_BATCH_ROWS = 64


def _split(argument: str) -> tuple[str, str]:
    """The file, and the array's name if one is given."""
    file, _, name = argument.rpartition("::")
    return (argument, "") if as_file(argument) else (file, name)


class DumpSource(FileSource):
    offered_as = "logits in .npy, .npz, .safetensors or .bin"
    packages = ("numpy",)

    def __init__(self, argument: str, setting: Setting) -> None:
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
        kind = "bfloat16" if array.dtype == BFLOAT16 else array.dtype.name
        self.description = f"{short_path(self.path)}, a dump of {kind} logits shaped {list(array.shape)}"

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

    def read(self, layout: Layout, batch: Batch) -> np.ndarray:
        rows = self._rows.read(batch.rows)
        if batch.rows.start == 0 and rows.min() >= 0 and np.allclose(rows.sum(axis=1, dtype=np.float64), 1, atol=0.02):
            self.setting.warn(f"{self.name} looks like probabilities, which give a wrong KL. Save logits or log-probs.")
        return rows
