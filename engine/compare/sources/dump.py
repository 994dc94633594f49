"""A dump is logits that some engine wrote to a file. `FILE::NAME` picks one array of several.

A dump of probabilities must be told from one of logits. Read as logits, any probabilities are nearly uniform, so two
unrelated models would look the same.
"""

import math
from pathlib import Path

import numpy as np

from engine.compare.inputs.layout import Batch, Layout, check_row_count
from engine.compare.kernels.rows import LogProbs
from engine.compare.sources.base import SourceContext, as_file, rows_in
from engine.compare.sources.file_source import FileSource
from engine.compare.sources.stored_array import BFLOAT16, RowReader, find_array, format_of
from engine.core.errors import AnchorscopeError
from engine.core.wording import number, short_path

# A few batches are held at a time, so they are small, yet large enough that threads seldom wait for each other.
LARGEST_BATCH_BYTES = 2**23

_SMALLEST_BATCH_BYTES = 2**20
_BATCH_ROWS = 64
_SAMPLED_ROWS = 16  # read to tell logits from probabilities
_SAVE_LOGITS = "Save the whole vocabulary's logits or log-probs, or its probabilities as float32."
_SUM_TOLERANCE = 1e-3  # of a softmax that was summed in float32
_SUM_TOLERANCE_16_BITS = 2**-7  # twice bfloat16's rounding
_MOST_LOST = 1e-6  # the probability that a row's zeros may stand for, which is about the error in its KL
_SAMPLED_TOKENS = 32
_NARROWEST_TRUNCATED = 16  # in a narrower row, real logits could be mostly zeros by chance


def _split(argument: str) -> tuple[str, str]:
    """Split an argument into the file and the array's name, which may be empty."""
    file, _, name = argument.rpartition("::")
    return (argument, "") if as_file(argument) else (file, name)


class DumpSource(FileSource):
    offered_as = "logits in .npy, .npz, .safetensors or .bin"
    packages = ("numpy",)

    def __init__(self, argument: str, context: SourceContext) -> None:
        file, name = _split(argument)
        super().__init__(file, context)
        if name:
            self.name += f"::{name}"
        array = find_array(self.path, name, context.options.vocab)
        if len(array.shape) not in (2, 3) or min(array.shape) < 1:
            raise AnchorscopeError(
                f"{self.name} holds an array shaped {list(array.shape)}.",
                "Save logits shaped [rows, V] or [sequences, positions, V].",
            )
        check_row_count(math.prod(array.shape[:-1]), self.name)
        self._rows, self.width = RowReader(array, context.cleanup, self.reader), array.shape[-1]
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
        if len(rows := self._first_informative_rows()):
            self._holds_probabilities = are_probabilities(rows, self.name)
        if self._holds_probabilities:
            self._describe()
            self.context.warn(f"{self.name} holds probabilities, so their logarithm was taken. There is no logit gap.")

    def read(self, layout: Layout, batch: Batch) -> np.ndarray | LogProbs:
        rows = self._rows.read(batch.rows)
        if self._holds_probabilities:
            values = log_probabilities(rows, batch.rows.start, self.name)
            return LogProbs(values, probability_file=self.name)
        require_logits(rows, batch.rows.start, self.name)
        return rows

    def _first_informative_rows(self) -> np.ndarray:
        row_count, step = math.prod(self._rows.array.shape[:-1]), min(self.batch_rows, _SAMPLED_ROWS)
        for start in range(0, row_count, step):
            self.progress.check()
            rows = self._rows.read(slice(start, min(start + step, row_count)))
            if (informative := informative_rows(rows)).any():
                break
        found: np.ndarray = rows[informative]
        return found

    def _describe(self) -> None:
        array = self._rows.array
        kind = "bfloat16" if array.dtype == BFLOAT16 else array.dtype.name
        holds = "probabilities" if self._holds_probabilities else "logits"
        self.description = f"{short_path(self.path)}, a dump of {kind} {holds} shaped {list(array.shape)}"


def informative_rows(rows: np.ndarray) -> np.ndarray:
    """Find the rows [N] that show what a file holds. Padding is constant, and any file may have NaN or +inf."""
    highest = rows.max(axis=1)
    informative: np.ndarray = np.isfinite(highest) & (rows.min(axis=1) < highest)
    return informative


def are_probabilities(rows: np.ndarray, name: str) -> bool:
    """Tell whether these rows are probabilities, whole or not. Refuse them if they are not logits either."""
    lowest, highest = rows.min(axis=1), rows.max(axis=1)
    is_wide = rows.shape[1] >= _NARROWEST_TRUNCATED
    is_sparse = is_wide and bool((2 * np.count_nonzero(rows, axis=1) <= rows.shape[1]).all())
    if is_sparse and (highest == 0).all():
        raise AnchorscopeError(f"{name} looks like top-k log-probs with zeros for the other tokens.", _SAVE_LOGITS)
    if (lowest < 0).any():
        has_one_filler = is_wide and bool(((rows >= 0) | (rows == lowest.min())).all())
        if has_one_filler and _sum_to_one(np.maximum(rows, 0)).all() and (highest < 1).all():
            raise AnchorscopeError(f"{name} looks like probabilities, padded with {lowest.min():g}.", _SAVE_LOGITS)
        return False
    sums = _sums(rows)
    if (sums <= 1 + _SUM_TOLERANCE_16_BITS).all():
        return True
    shares = sums / 100
    if (shares <= 1 + _SUM_TOLERANCE_16_BITS).all() and (is_sparse or (shares >= 1 - _SUM_TOLERANCE_16_BITS).all()):
        raise AnchorscopeError(
            f"{name} looks like percentages: it has no negative number, and a row sums to {number(sums[0])}.",
            _SAVE_LOGITS,
        )
    if is_wide and (highest == 1).all():
        raise AnchorscopeError(f"{name} looks like probabilities that were not divided by their sum.", _SAVE_LOGITS)
    if is_wide and (highest <= 1).all():
        raise AnchorscopeError(f"{name} looks like a sigmoid's outputs: every number is from 0 to 1.", _SAVE_LOGITS)
    return False


def require_logits(rows: np.ndarray, first_row: int, name: str) -> None:
    """Refuse probabilities among logits. A row of logits is cleared by its first few numbers."""
    sample = rows[:, :_SAMPLED_TOKENS]
    with np.errstate(invalid="ignore"):
        suspects = np.flatnonzero(sample.min(axis=1) >= 0)
    suspects = suspects[_sums(sample[suspects]) <= 1 + _SUM_TOLERANCE_16_BITS]
    if len(suspects):
        whole = rows[suspects]
        if len(found := suspects[informative_rows(whole) & (whole.min(axis=1) >= 0) & _sum_to_one(whole)]):
            raise _mixed(name, first_row + found[0], "probabilities")


def log_probabilities(rows: np.ndarray, first_row: int, name: str) -> np.ndarray:
    """Take the logarithm in float64 of rows that must be whole distributions. Padding and NaN stay as they are."""
    informative = informative_rows(rows)
    values = rows.astype(np.float64)
    usable, numbers = values[informative], first_row + np.flatnonzero(informative)
    sums = _sums(usable)
    if len(wrong := numbers[(usable.min(axis=1) < 0) | (sums > 1 + _SUM_TOLERANCE_16_BITS)]):
        raise _mixed(name, wrong[0], "other numbers")
    # A zero is less than the least number in its row, and the zeros together are no more than the sum lacks.
    least = usable.min(axis=1, where=usable > 0, initial=1.0)
    lost = np.minimum((usable == 0).sum(axis=1) * least, np.abs(1 - sums))
    if len(short := np.flatnonzero(~_sum_to_one(usable) | (lost > _MOST_LOST))):
        raise AnchorscopeError(
            f"{name} holds probabilities that are cut to the likeliest tokens or rounded to 0, as float16 does: "
            f"row {numbers[short[0]]:,} sums to {number(sums[short[0]], 7)}. They give no exact KL.",
            _SAVE_LOGITS,
        )
    with np.errstate(divide="ignore"):
        values[informative] = np.log(usable)
    return values


def _sums(rows: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        sums: np.ndarray = rows.sum(axis=1, dtype=np.float64)
    return sums


def _sum_to_one(rows: np.ndarray) -> np.ndarray:
    """Tell which rows sum to 1 within rounding. Numbers made in 16 bits have at most 11 significant bits."""
    with np.errstate(invalid="ignore"):
        is_16_bit = np.ldexp(np.frexp(rows.max(axis=1).astype(np.float64))[0], 11) % 1 == 0
    close: np.ndarray = np.abs(_sums(rows) - 1) <= np.where(is_16_bit, _SUM_TOLERANCE_16_BITS, _SUM_TOLERANCE)
    return close


def _mixed(name: str, row: int, holds: str) -> AnchorscopeError:
    return AnchorscopeError(f"{name} mixes probabilities with other numbers: row {row:,} holds {holds}.", _SAVE_LOGITS)
