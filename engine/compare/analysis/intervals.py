"""95 % intervals for means over rows. Rows of one sequence move together, so each is a jackknife over sequences."""

import math
from dataclasses import dataclass

import numpy as np

# With fewer sequences than this, their spread says too little about the spread of the mean.
MIN_SEQUENCES_FOR_INTERVAL = 5

# Sequences that vary by more than this share of their mean show their tail, so the allowance for one stops growing.
_MOST_VARIATION = 0.75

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
        """How much further than `margin` a mean of KL may lie above its estimate, in nats.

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
    """For values of either sign, with no long tail."""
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
    """For the mean of a − b. What the two tails share cancels, and the rest widens the end on its own side."""
    difference, of_a, of_b = (_Estimate.of(values, sequence) for values in (a - b, a, b))
    if difference is None or of_a is None or of_b is None:
        return None
    unshared = of_a.tail_allowance - of_b.tail_allowance
    mean, margin = difference.mean, difference.margin
    return mean - margin + min(unshared, 0), mean + margin + max(unshared, 0)
