"""Telling a dump of probabilities from one of logits.

Read as logits, any probabilities are nearly uniform, so two unrelated models would look the same.
"""

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.wording import number

SAVE_LOGITS = "Save the whole vocabulary's logits or log-probs, or its probabilities as float32."

_SUM_TOLERANCE = 1e-3  # of a softmax that was summed in float32
_SUM_TOLERANCE_16_BITS = 2**-7  # twice bfloat16's rounding
_MOST_LOST = 1e-6  # the probability that a row's zeros may stand for, which is about the error in its KL
_SAMPLED_TOKENS = 32
_NARROWEST_TRUNCATED = 16  # in a narrower row, real logits could be mostly zeros by chance


def telling_rows(rows: np.ndarray) -> np.ndarray:
    """Which rows [N] show what a file holds. Padding is constant, and NaN or +inf is a finding in any file."""
    highest = rows.max(axis=1)
    telling: np.ndarray = np.isfinite(highest) & (rows.min(axis=1) < highest)
    return telling


def are_probabilities(rows: np.ndarray, name: str) -> bool:
    """Whether a file's first telling rows are probabilities, whole or not. What is not logits either is refused."""
    lowest, highest = rows.min(axis=1), rows.max(axis=1)
    is_wide = rows.shape[1] >= _NARROWEST_TRUNCATED
    is_sparse = is_wide and bool((2 * np.count_nonzero(rows, axis=1) <= rows.shape[1]).all())
    if is_sparse and (highest == 0).all():
        raise AnchorscopeError(f"{name} looks like top-k log-probs with zeros for the other tokens.", SAVE_LOGITS)
    if (lowest < 0).any():
        has_one_filler = is_wide and bool(((rows >= 0) | (rows == lowest.min())).all())
        if has_one_filler and _sum_to_one(np.maximum(rows, 0)).all() and (highest < 1).all():
            raise AnchorscopeError(f"{name} looks like probabilities, padded with {lowest.min():g}.", SAVE_LOGITS)
        return False
    sums = _sums(rows)
    if (sums <= 1 + _SUM_TOLERANCE_16_BITS).all():
        return True
    shares = sums / 100
    if (shares <= 1 + _SUM_TOLERANCE_16_BITS).all() and (is_sparse or (shares >= 1 - _SUM_TOLERANCE_16_BITS).all()):
        raise AnchorscopeError(
            f"{name} looks like percentages: it has no negative number, and a row sums to {number(sums[0])}.",
            SAVE_LOGITS,
        )
    if is_wide and (highest == 1).all():
        raise AnchorscopeError(f"{name} looks like probabilities that were not divided by their sum.", SAVE_LOGITS)
    if is_wide and (highest <= 1).all():
        raise AnchorscopeError(f"{name} looks like a sigmoid's outputs: every number is from 0 to 1.", SAVE_LOGITS)
    return False


def require_logits(rows: np.ndarray, first_row: int, name: str) -> None:
    """Refuse probabilities among logits. A row of logits is cleared by its first few numbers."""
    sample = rows[:, :_SAMPLED_TOKENS]
    with np.errstate(invalid="ignore"):
        suspects = np.flatnonzero(sample.min(axis=1) >= 0)
    suspects = suspects[_sums(sample[suspects]) <= 1 + _SUM_TOLERANCE_16_BITS]
    if len(suspects):
        whole = rows[suspects]
        if len(found := suspects[telling_rows(whole) & (whole.min(axis=1) >= 0) & _sum_to_one(whole)]):
            raise _mixed(name, first_row + found[0], "probabilities")


def log_probabilities(rows: np.ndarray, first_row: int, name: str) -> np.ndarray:
    """The logarithm in float64, of rows that must be whole distributions. Rows that tell nothing stay as they are."""
    telling = telling_rows(rows)
    values = rows.astype(np.float64)
    told, numbers = values[telling], first_row + np.flatnonzero(telling)
    sums = _sums(told)
    if len(wrong := numbers[(told.min(axis=1) < 0) | (sums > 1 + _SUM_TOLERANCE_16_BITS)]):
        raise _mixed(name, wrong[0], "other numbers")
    # A zero is less than the least number in its row, and the zeros together are no more than the sum lacks.
    least = told.min(axis=1, where=told > 0, initial=1.0)
    lost = np.minimum((told == 0).sum(axis=1) * least, np.abs(1 - sums))
    if len(short := np.flatnonzero(~_sum_to_one(told) | (lost > _MOST_LOST))):
        raise AnchorscopeError(
            f"{name} holds probabilities that are cut to the likeliest tokens or rounded to 0, as float16 does: "
            f"row {numbers[short[0]]:,} sums to {number(sums[short[0]], 7)}. They give no exact KL.",
            SAVE_LOGITS,
        )
    with np.errstate(divide="ignore"):
        values[telling] = np.log(told)
    return values


def _sums(rows: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        sums: np.ndarray = rows.sum(axis=1, dtype=np.float64)
    return sums


def _sum_to_one(rows: np.ndarray) -> np.ndarray:
    """Within rounding. Numbers made in 16 bits have at most 11 significant bits, whatever type they were saved as."""
    with np.errstate(invalid="ignore"):
        is_16_bit = np.ldexp(np.frexp(rows.max(axis=1).astype(np.float64))[0], 11) % 1 == 0
    close: np.ndarray = np.abs(_sums(rows) - 1) <= np.where(is_16_bit, _SUM_TOLERANCE_16_BITS, _SUM_TOLERANCE)
    return close


def _mixed(name: str, row: int, holds: str) -> AnchorscopeError:
    return AnchorscopeError(f"{name} mixes probabilities with other numbers: row {row:,} holds {holds}.", SAVE_LOGITS)
