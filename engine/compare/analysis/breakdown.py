"""Where a candidate's KL comes from: by position, by the reference's confidence, in the tail, and in flips."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from engine.compare.analysis.intervals import Interval, kl_interval, mean_interval
from engine.compare.analysis.statistics import LARGEST_EXPONENT, nearest_rank
from engine.compare.inputs.layout import Layout
from engine.compare.kernels.columns import CANDIDATE, REFERENCE, Columns

# A flip is a near-tie if the reference gives the candidate's token at least half the probability of its own.
NEAR_TIE_NATS = math.log(2)

_CONFIDENCE_EDGES = (0, 20, 40, 60, 80, 95, 100)  # per cent
_TAIL_SHARE = 0.01


@dataclass(frozen=True)
class Band:
    label: str
    row_count: int
    mean_kl: float
    interval: Interval | None
    top1_match_rate: float
    worst_row: int


@dataclass(frozen=True)
class Flips:
    """Rows whose top tokens differ. A receipt or a server may not say how sure the reference was."""

    near_ties: int
    confident: int
    unknown: int


@dataclass(frozen=True)
class TrueToken:
    """What the candidate does to the input's own next token. A change is the candidate's minus the reference's."""

    reference_perplexity: float
    candidate_perplexity: float
    perplexity_ratio: float
    perplexity_ratio_interval: Interval | None
    mean_probability_change: float
    rms_probability_change: float


@dataclass(frozen=True)
class Breakdown:
    by_position: tuple[Band, ...]
    by_confidence: tuple[Band, ...]
    flips: Flips
    true_token: TrueToken | None
    p999_kl: float | None
    tail_share: float | None  # of all KL, in the worst 1 % of rows

    @classmethod
    def of(cls, columns: Columns, layout: Layout, allows_for_tail: bool) -> "Breakdown":
        near, confident = flip_kinds(columns)
        flips = np.isfinite(columns.kl) & ~columns.top1_match
        ranked = np.sort(columns.kl[np.isfinite(columns.kl)])
        has_tail = len(ranked) >= 1 / _TAIL_SHARE and ranked.sum() > 0
        return cls(
            _by_position(columns, layout, allows_for_tail),
            _by_confidence(columns, layout, allows_for_tail),
            Flips(int(near.sum()), int(confident.sum()), int((flips & ~near & ~confident).sum())),
            _true_token(columns, layout),
            nearest_rank(ranked, 999) if len(ranked) else None,
            float(ranked[-int(len(ranked) * _TAIL_SHARE) :].sum() / ranked.sum()) if has_tail else None,
        )


def flip_margins(columns: Columns) -> np.ndarray:
    """In nats, how far the reference puts its own top token above the candidate's. NaN where that was not recorded."""
    if not columns.top_tokens.shape[2]:
        return np.full(len(columns), np.nan)
    with np.errstate(invalid="ignore"):
        margins: np.ndarray = (
            columns.top_logprobs[:, REFERENCE, 0, REFERENCE] - columns.top_logprobs[:, CANDIDATE, 0, REFERENCE]
        )
    return margins


def flip_kinds(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are near-tie flips, and which are confident ones."""
    flips, margins = np.isfinite(columns.kl) & ~columns.top1_match, flip_margins(columns)
    return flips & (margins <= NEAR_TIE_NATS), flips & (margins > NEAR_TIE_NATS)


def _by_position(columns: Columns, layout: Layout, allows_for_tail: bool) -> tuple[Band, ...]:
    """Bands that double in width, since the first few positions behave unlike the rest."""
    longest = int(layout.prefix_length.max(where=~columns.is_padding, initial=1))
    ends = [min(2**power, longest) for power in range(2, max(2, (longest - 1).bit_length()) + 1)]
    labels = [f"{low + 1:,}–{high:,}" if high > low + 1 else f"{high:,}" for low, high in pairwise([0, *ends])]
    return _bands(labels, np.searchsorted(ends, layout.prefix_length), columns, layout, allows_for_tail)


def _by_confidence(columns: Columns, layout: Layout, allows_for_tail: bool) -> tuple[Band, ...]:
    if not columns.top_tokens.shape[2]:
        return ()
    confidence = 100 * np.exp(columns.top_logprobs[:, REFERENCE, 0, REFERENCE])
    band = np.where(np.isnan(confidence), -1, np.searchsorted(_CONFIDENCE_EDGES[1:-1], confidence, "right"))
    return _bands(
        [f"{low}–{high} %" for low, high in pairwise(_CONFIDENCE_EDGES)], band, columns, layout, allows_for_tail
    )


def _bands(
    labels: Sequence[str], band: np.ndarray, columns: Columns, layout: Layout, allows_for_tail: bool
) -> tuple[Band, ...]:
    bands, finite, matches = [], np.isfinite(columns.kl), columns.top1_match
    for index, label in enumerate(labels):
        if len(rows := np.flatnonzero(finite & (band == index))):
            kl = columns.kl[rows]
            interval, rate = kl_interval(kl, layout.sequence[rows], allows_for_tail), float(matches[rows].mean())
            bands.append(Band(label, len(rows), float(kl.mean()), interval, rate, int(rows[kl.argmax()])))
    return tuple(bands)


def _true_token(columns: Columns, layout: Layout) -> TrueToken | None:
    """None unless both sides give it a probability in every finite row that has one: a subset would flatter."""
    known = np.isfinite(columns.target_logprobs)
    rows = np.flatnonzero(np.isfinite(columns.kl) & known.any(axis=1))
    if not len(rows) or not known[rows].all():
        return None
    reference, candidate = columns.target_logprobs[rows].astype(np.float64).T
    interval = mean_interval(reference - candidate, layout.sequence[rows])
    if max(-reference.mean(), -candidate.mean(), *interval or ()) > LARGEST_EXPONENT:
        return None
    change = np.exp(candidate) - np.exp(reference)
    return TrueToken(
        math.exp(-reference.mean()),
        math.exp(-candidate.mean()),
        math.exp((reference - candidate).mean()),
        interval and (math.exp(interval[0]), math.exp(interval[1])),
        float(change.mean()),
        math.sqrt((change**2).mean()),
    )
