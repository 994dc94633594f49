"""Aggregates over a candidate's rows, under hf2q's field names and tie rules."""

from dataclasses import dataclass

import numpy as np

from engine.compare.analysis.intervals import Interval, kl_difference_interval, kl_interval, mean_interval
from engine.compare.inputs.layout import Layout
from engine.compare.kernels.columns import Columns

LARGEST_EXPONENT = 300  # of a perplexity whose square is still a float

_MIN_ROWS_FOR_SHIFT = 6


@dataclass(frozen=True)
class Aggregate:
    """Non-finite rows are in `row_count` and in no statistic; padding is in neither. A statistic of no rows is None."""

    row_count: int
    max_abs: float | None = None
    max_abs_point_ordinal: int | None = None
    max_abs_token_id: int | None = None
    mean_kl_reference_to_native: float | None = None
    max_kl_reference_to_native: float | None = None
    p50_kl_reference_to_native: float | None = None
    p95_kl_reference_to_native: float | None = None
    top1_match_count: int = 0
    top1_match_rate: float | None = None
    p99_kl_reference_to_native: float | None = None
    mean_kl_interval: Interval | None = None
    nonfinite_row_count: int = 0
    padding_row_count: int = 0


@dataclass(frozen=True)
class Pair:
    """Candidate a's mean KL minus candidate b's, over the rows that are finite for both."""

    a: str
    b: str
    mean_kl_difference: float | None
    interval: Interval | None
    is_of_bounds: bool = False  # a difference of lower bounds says nothing of the KLs

    @property
    def is_measurable(self) -> bool:
        return not self.is_of_bounds and self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]

    @property
    def gap(self) -> tuple[float, Interval]:
        """The size of a measurable difference, and its interval."""
        assert self.mean_kl_difference is not None and self.interval is not None
        least, most = sorted(map(abs, self.interval))
        return abs(self.mean_kl_difference), (least, most)


def aggregate(columns: Columns, layout: Layout) -> Aggregate:
    rows = np.flatnonzero(np.isfinite(columns.kl))
    padding = int(columns.is_padding.sum())
    row_count = len(columns) - padding
    if not len(rows):
        return Aggregate(row_count, nonfinite_row_count=row_count, padding_row_count=padding)
    ranked = np.sort(columns.kl[rows])
    widest = int(rows[::-1][np.argmax(columns.max_abs[rows][::-1])])  # the last row wins a tie
    matches = int(columns.top1_match[rows].sum())
    has_gap = not np.isnan(columns.max_abs[widest])  # argmax finds a NaN first; log-probs leave no gap to measure
    return Aggregate(
        row_count=row_count,
        max_abs=float(columns.max_abs[widest]) if has_gap else None,
        max_abs_point_ordinal=layout.ordinal(widest) if has_gap else None,
        max_abs_token_id=int(columns.max_abs_token[widest]) if has_gap else None,
        # cumsum adds in order, as hf2q does; sum adds pairwise, which changes the last digits.
        mean_kl_reference_to_native=float(np.cumsum(ranked)[-1] / len(rows)),
        max_kl_reference_to_native=nearest_rank(ranked, 1000),
        p50_kl_reference_to_native=nearest_rank(ranked, 500),
        p95_kl_reference_to_native=nearest_rank(ranked, 950),
        top1_match_count=matches,
        top1_match_rate=matches / len(rows),
        p99_kl_reference_to_native=nearest_rank(ranked, 990),
        mean_kl_interval=kl_interval(columns.kl[rows], layout.sequence[rows]),
        nonfinite_row_count=row_count - len(rows),
        padding_row_count=padding,
    )


def nearest_rank(ranked: np.ndarray, per_mille: int) -> float:
    """A percentile of sorted values, in whole numbers so that no rounding can move it by a place."""
    return float(ranked[(per_mille * len(ranked) + 999) // 1000 - 1])


def pair(a: str, a_kl: np.ndarray, b: str, b_kl: np.ndarray, layout: Layout, allows_for_tail: bool = True) -> Pair:
    difference = a_kl - b_kl
    rows = np.isfinite(difference)
    if not rows.any():
        return Pair(a, b, None, None)
    if allows_for_tail:
        interval = kl_difference_interval(a_kl[rows], b_kl[rows], layout.sequence[rows])
    else:
        interval = mean_interval(difference[rows], layout.sequence[rows])
    return Pair(a, b, float(difference[rows].mean()), interval)


def row_shift(columns: Columns) -> int:
    """1 or -1 if the candidate's top tokens are those of the reference's next or previous row, else 0."""
    reference, candidate = columns.argmax[~columns.is_padding].T
    if len(reference) < _MIN_ROWS_FOR_SHIFT:
        return 0
    shifted = {1: np.mean(candidate[:-1] == reference[1:]), -1: np.mean(candidate[1:] == reference[:-1])}
    shift = max(shifted, key=shifted.__getitem__)
    return shift if shifted[shift] > max(0.5, 2 * np.mean(reference == candidate)) else 0
