"""A candidate's KL is broken down by position, confidence, tail and flips, and summarised as llama.cpp does."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from engine.compare.analysis.statistics import LARGEST_EXPONENT, Interval, kl_interval, mean_interval, nearest_rank
from engine.compare.inputs.layout import Layout
from engine.compare.kernels.columns import CANDIDATE, REFERENCE, Columns

# A flip is a near-tie if the reference gives the candidate's token at least half the probability of its own.
NEAR_TIE_NATS = math.log(2)

_CONFIDENCE_EDGES = (0, 20, 40, 60, 80, 95, 100)  # per cent
_TAIL_SHARE = 0.01
_PERCENTILES = 100, 99.9, 99, 95, 90, 50, 10, 5, 1, 0.1, 0  # those that llama.cpp prints
_PERCENTILE_NAMES: dict[float, str] = {100: "max", 50: "median", 0: "min"}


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
    """It counts the rows whose top tokens differ. A receipt or a server may not say how sure the reference was."""

    near_ties: int
    confident: int
    unknown: int


@dataclass(frozen=True)
class TrueToken:
    """It shows what the candidate does to the true next token. A change is the candidate's minus the reference's."""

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
    """Give how far the reference puts its top token above the candidate's, in nats, or NaN if that is unknown."""
    if not columns.top_tokens.shape[2]:
        return np.full(len(columns), np.nan)
    with np.errstate(invalid="ignore"):
        margins: np.ndarray = (
            columns.top_logprobs[:, REFERENCE, 0, REFERENCE] - columns.top_logprobs[:, CANDIDATE, 0, REFERENCE]
        )
    return margins


def flip_kinds(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Give the masks of the near-tie flips and of the confident ones."""
    flips, margins = np.isfinite(columns.kl) & ~columns.top1_match, flip_margins(columns)
    return flips & (margins <= NEAR_TIE_NATS), flips & (margins > NEAR_TIE_NATS)


def _by_position(columns: Columns, layout: Layout, allows_for_tail: bool) -> tuple[Band, ...]:
    """Use bands that double in width, since the first few positions behave unlike the rest."""
    longest = int(layout.prefix_length.max(where=~columns.is_padding, initial=1))
    ends = [min(2**power, longest) for power in range(2, max(2, (longest - 1).bit_length()) + 1)]
    labels = [f"{low + 1:,}–{high:,}" if high > low + 1 else f"{high:,}" for low, high in pairwise([0, *ends])]
    return _bands(labels, np.searchsorted(ends, layout.prefix_length), columns, layout, allows_for_tail)


def _by_confidence(columns: Columns, layout: Layout, allows_for_tail: bool) -> tuple[Band, ...]:
    if not columns.top_tokens.shape[2]:
        return ()
    confidence = 100 * np.exp(columns.top_logprobs[:, REFERENCE, 0, REFERENCE])
    band = np.where(np.isnan(confidence), -1, np.searchsorted(_CONFIDENCE_EDGES[1:-1], confidence, "right"))
    labels = [f"{low}–{high} %" for low, high in pairwise(_CONFIDENCE_EDGES)]
    return _bands(labels, band, columns, layout, allows_for_tail)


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
    """Give None unless both sides have its probability in every finite row, since a subset would look too good."""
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


def llama_cpp_summary(columns: Columns) -> dict[str, Any] | None:
    """Give what `llama-perplexity --kl-divergence` prints, if over ten rows have the true token's probabilities.

    Each ± is llama.cpp's standard error, which takes rows as independent. Its percentiles interpolate.
    """
    rows = np.isfinite(columns.kl)
    base, own = -columns.target_logprobs[rows].astype(np.float64).T  # negative log-likelihoods
    if len(base) <= 10 or not (base.mean() < LARGEST_EXPONENT and own.mean() < LARGEST_EXPONENT):
        return None
    kl, change, same = columns.kl[rows], (np.exp(-own) - np.exp(-base)) * 100, float(columns.top1_match[rows].mean())
    covariance = float(np.cov(own, base, bias=True)[0, 1]) / (len(kl) - 1)
    q, b, q_error, b_error = math.exp(own.mean()), math.exp(base.mean()), _error(own), _error(base)
    ratio_error = _error(own - base)
    rms = math.sqrt((change**2).mean())
    return {
        "ppl_q": (q, q * q_error),
        "ppl_base": (b, b * b_error),
        "cor_pct": 100 * covariance / (q_error * b_error) if q_error * b_error else None,
        "ln_ppl_ratio": (math.log(q / b), ratio_error),
        "ppl_ratio": (q / b, ratio_error * q / b),
        "ppl_diff": (q - b, _error(q * own - b * base)),
        "kld_mean": (float(kl.mean()), _error(kl)),
        **_percentiles("kld_{}", kl, _PERCENTILES),
        "dp_mean_pct": (float(change.mean()), _error(change)),
        **_percentiles("dp_{}_pct", change, (*_PERCENTILES, 75, 25)),
        "dp_rms_pct": (rms, _error(change**2) / (2 * rms) if rms else 0.0),
        "same_top_pct": (100 * same, 100 * math.sqrt(same * (1 - same) / (len(kl) - 1))),
    }


def _percentiles(key: str, values: np.ndarray, ranks: Sequence[float]) -> dict[str, float]:
    return {key.format(_PERCENTILE_NAMES.get(rank, f"p{rank}")): float(np.percentile(values, rank)) for rank in ranks}


def _error(values: np.ndarray) -> float:
    return math.sqrt(values.var() / (len(values) - 1))
