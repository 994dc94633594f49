"""Paired 95 % intervals over questions, and the area under the ROC curve."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_Z = 1.959963984540054
_FEWEST_FOR_T = 10  # scores are mostly 0 or 1, so the mean of fewer is far from normal


@dataclass(frozen=True)
class Difference:
    difference: float  # the first side's mean less the second's
    interval: tuple[float, float] | None  # None when there is too little to tell

    @property
    def sign(self) -> int:
        """0 unless the interval excludes zero."""
        return 0 if self.interval is None else (self.interval[0] > 0) - (self.interval[1] < 0)


def paired_rates(first: Sequence[bool], second: Sequence[bool]) -> Difference:
    """Bonett and Price's adjusted Wald interval, which keeps its width when the sides seldom or never differ."""
    a, b = np.array(first, bool), np.array(second, bool)
    wins, losses = ((int(side.sum()) + 1) / (len(a) + 2) for side in (a & ~b, b & ~a))
    centre = wins - losses
    margin = _Z * ((wins + losses - centre**2) / (len(a) + 2)) ** 0.5
    return _bounded(float(a.mean() - b.mean()), centre, margin)


def paired_means(first: Sequence[float], second: Sequence[float]) -> Difference:
    """Student's interval, for scores from 0 to 1."""
    from scipy.special import stdtrit

    gaps = np.subtract(first, second)
    mean = float(gaps.mean())
    if len(gaps) < _FEWEST_FOR_T or np.ptp(gaps) == 0:
        return Difference(mean, None)
    return _bounded(mean, mean, float(stdtrit(len(gaps) - 1, 0.975) * gaps.std(ddof=1) / len(gaps) ** 0.5))


def area_under_curve(scores: Sequence[float], positive: Sequence[bool]) -> float | None:
    """The chance that a positive scores above a negative, with a tie as half. None unless there are both."""
    values, chosen = np.array(scores), np.array(positive, bool)
    if chosen.all() or not chosen.any():
        return None
    negatives = np.sort(values[~chosen])
    below = np.searchsorted(negatives, values[chosen], "left") + np.searchsorted(negatives, values[chosen], "right")
    return float(below.mean() / 2 / len(negatives))


def _bounded(difference: float, centre: float, margin: float) -> Difference:
    low, high = min(centre - margin, difference), max(centre + margin, difference)
    return Difference(difference, (max(low, -1.0), min(high, 1.0)))
