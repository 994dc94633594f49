"""A candidate's rows are summed up under hf2q's field names and tie rules, with 95 % intervals.

Rows of one sequence move together, so each interval is a jackknife over sequences. Padding counts in no statistic.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from engine.compare.inputs.layout import Layout
from engine.compare.kernels.columns import Columns
from engine.core.results import Provenance

# With fewer sequences than this, their spread says too little about the spread of the mean.
MIN_SEQUENCES_FOR_INTERVAL = 5
LARGEST_EXPONENT = 300  # of a perplexity whose square is still a float

# Sequences that vary by more than this share of their mean show their tail, so the allowance for one stops growing.
_MOST_VARIATION = 0.75
_MIN_ROWS_FOR_SHIFT = 6
_SHORTEST_PAD_RUN = 8  # real text seldom starts or ends with so many of one token

Interval = tuple[float, float]


@dataclass(frozen=True)
class _Estimate:
    mean: float
    standard_error: float
    sequence_count: int
    t: float  # Student's 97.5 % quantile

    @classmethod
    def of(cls, values: np.ndarray, sequence: np.ndarray) -> "_Estimate | None":
        counts = np.bincount(sequence)
        totals, counts = np.bincount(sequence, values)[counts > 0], counts[counts > 0]
        if len(counts) < MIN_SEQUENCES_FOR_INTERVAL:
            return None
        from scipy.special import stdtrit  # slow to import, and small comparisons never need it

        mean = totals.sum() / counts.sum()
        without_each = (totals.sum() - totals) / (counts.sum() - counts)
        standard_error = math.sqrt((len(counts) - 1) * np.mean((without_each - mean) ** 2))
        return cls(float(mean), standard_error, len(counts), float(stdtrit(len(counts) - 1, 0.975)))

    @property
    def margin(self) -> float:
        return self.t * self.standard_error

    @property
    def tail_allowance(self) -> float:
        """Give how much further than `margin` a mean of KL may lie above its estimate, in nats.

        A sample that lacks the rare bad sequences has both a low mean and a small spread, so the symmetric interval
        is too often too low. The margin is taken on a log scale, and gains a term in the cube of the sequences'
        coefficient of variation. That term has the form of Johnson's correction for skew; its power and its cap were
        chosen by simulation on log-normal sequences.
        """
        if self.mean <= 0:
            return 0.0
        relative_error = min(self.standard_error / self.mean, 1)  # only very unequal lengths give more
        variation = min(relative_error * math.sqrt(self.sequence_count), _MOST_VARIATION)
        log_margin = self.t * relative_error
        skew = (2 * self.t**2 + 1) * variation**3 / self.sequence_count
        return self.mean * (math.expm1(log_margin + skew) - log_margin)


def mean_interval(values: np.ndarray, sequence: np.ndarray) -> Interval | None:
    """Give the interval for the mean of values that have either sign and no long tail."""
    if (estimate := _Estimate.of(values, sequence)) is None:
        return None
    return estimate.mean - estimate.margin, estimate.mean + estimate.margin


def kl_interval(kl: np.ndarray, sequence: np.ndarray, allows_for_tail: bool = True) -> Interval | None:
    if (estimate := _Estimate.of(kl, sequence)) is None:
        return None
    mean, margin = estimate.mean, estimate.margin
    is_positive = mean > 0 and kl.min() >= 0  # a base file's rows can be slightly negative
    low = mean * math.exp(-margin / mean) if is_positive else mean - margin
    if allows_for_tail:
        return low, mean + margin + estimate.tail_allowance
    return low, mean * math.exp(margin / mean) if is_positive else mean + margin


def kl_difference_interval(a: np.ndarray, b: np.ndarray, sequence: np.ndarray) -> Interval | None:
    """Give the interval for the mean of a − b. What the two tails share cancels; the rest widens its own end."""
    difference, of_a, of_b = (_Estimate.of(values, sequence) for values in (a - b, a, b))
    if difference is None or of_a is None or of_b is None:
        return None
    unshared = of_a.tail_allowance - of_b.tail_allowance
    mean, margin = difference.mean, difference.margin
    return mean - margin + min(unshared, 0), mean + margin + max(unshared, 0)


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
    """It holds candidate a's mean KL minus candidate b's, over the rows that are finite for both."""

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
        """Give the size of a measurable difference, and its interval."""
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
    """Take a percentile of sorted values. The rank is found in integers, so that rounding cannot move it."""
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
    """Give 1 or -1 if the candidate's top tokens are those of the reference's next or previous row, and else 0."""
    reference, candidate = columns.argmax[~columns.is_padding].T
    if len(reference) < _MIN_ROWS_FOR_SHIFT:
        return 0
    shifted = {1: np.mean(candidate[:-1] == reference[1:]), -1: np.mean(candidate[1:] == reference[:-1])}
    shift = max(shifted, key=shifted.__getitem__)
    return shift if shifted[shift] > max(0.5, 2 * np.mean(reference == candidate)) else 0


def without_padding(columns: Columns, layout: Layout, provenance: Provenance, *, ran_a_model: bool) -> Columns:
    """Mark the rows that only fill a batch to one length, so that they count in no statistic.

    Only a file has rows that were filled in. A text or a chat has no pad tokens, but given token ids may.
    """
    rows = np.zeros(len(columns), bool) if ran_a_model else columns.uniform_rows()
    if layout.has_tokens and any(entry.role == "tokens" for entry in provenance.inputs):
        rows |= pad_token_rows(layout)
    if not (rows & ~columns.is_padding).any():
        return columns
    marked = replace(
        columns, kl=columns.kl.copy(), max_abs=columns.max_abs.copy(), nonfinite_cause=columns.nonfinite_cause.copy()
    )
    marked.mark_padding(rows)
    return marked


def pad_token_rows(layout: Layout) -> np.ndarray:
    """Find the rows [N] that follow only pad tokens, or that predict one at the end of their sequence.

    Two dumps have no tokenizer to name the pad token, so it is known by a long run at either end of some sequence.
    """
    tokens, starts, ends = layout.tokens, layout.offsets[:-1], layout.offsets[1:]
    edges = np.union1d(np.flatnonzero(tokens[1:] != tokens[:-1]) + 1, layout.offsets)  # of the runs of one token
    leading = edges[np.searchsorted(edges, starts, "right")] - starts
    trailing = ends - edges[np.searchsorted(edges, ends) - 1]
    first, last, lengths = tokens[starts], tokens[ends - 1], ends - starts
    has_text = leading < lengths
    left_pads = first[has_text & (leading >= _SHORTEST_PAD_RUN)]
    right_pads = last[has_text & (trailing >= _SHORTEST_PAD_RUN)]
    text_start = np.where(np.isin(first, left_pads), leading, 0)
    text_end = np.where(np.isin(last, right_pads), lengths - trailing, lengths)
    rows: np.ndarray = (layout.prefix_length <= text_start[layout.sequence]) | (
        layout.prefix_length >= text_end[layout.sequence]
    )
    return rows
