"""This module says when a difference on held-out tasks is more than luck.

It also finds repeated queries and runs that depend on outcomes, both of which can make noise look like a gain.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from engine.prior.history import History
from engine.prior.method.diagnostics import well_run

FEWEST_TASKS = 10  # with different queries, that were scored and ran two graphs or more

_Z_95 = 1.96
# Each task trains the policies that the others are scored by, so on noise the mean difference varies about twice as
# much as independent tasks would make it. An interval above 0 then comes by chance 5 to 8 times in 100, not 2.5.
_SHARED_TRAINING = math.sqrt(2)
_ROUNDING = 1e-12
_SAME_COSINE = 0.999  # one text, embedded twice
_FEWEST_EACH_WAY = 5  # tasks that ran the second configuration, and tasks that did not
_MOST_COMPARED = 64  # configurations
_FALSE_ALARMS = 0.01  # over all the pairs of a journal whose runs are missing at random


@dataclass(frozen=True)
class Difference:
    """It holds the mean of the paired differences between two ways of choosing."""

    difference: float
    standard_error: float

    @staticmethod
    def of(differences: np.ndarray) -> "Difference":
        return Difference(float(differences.mean()), float(differences.std(ddof=1)) / math.sqrt(len(differences)))

    @property
    def margin(self) -> float:
        return _Z_95 * self.standard_error

    @property
    def interval(self) -> tuple[float, float]:
        return self.difference - self.margin, self.difference + self.margin

    @property
    def needed(self) -> float:
        """The difference above which a gain is claimed."""
        return _SHARED_TRAINING * self.margin + _ROUNDING

    @property
    def gain(self) -> bool:
        return self.difference > self.needed

    @property
    def may_gain(self) -> bool:
        return self.interval[0] > _ROUNDING

    @property
    def loss(self) -> bool:
        return self.difference < -self.needed

    def __str__(self) -> str:
        return f"{self.difference:+z.3f} ± {self.margin:.3f}"


@dataclass(frozen=True)
class Dependence:
    """A task ran the team `second` or not according to how the team `first` did on it, as when a failure is retried."""

    first: int
    second: int


def number_queries(history: History, directions: np.ndarray) -> np.ndarray:
    """Number each task's query by first appearance, as [T]. A task with no direction is never a duplicate."""
    by_vector: dict[bytes, int] = {}
    by_text: dict[str, int] = {}
    firsts = np.arange(history.task_count)
    for task in np.flatnonzero(directions.any(axis=1)).tolist():
        original = by_vector.setdefault((directions[task] + 0).tobytes(), task)  # + 0 turns −0 into 0
        same_text = by_text.setdefault(text, task) if (text := history.task_texts[task]) else task
        if original == task and directions[same_text].astype(np.float64) @ directions[task] > _SAME_COSINE:
            original = same_text
        firsts[task] = firsts[original]
    return np.unique(firsts, return_inverse=True)[1]


def find_dependence(history: History) -> Dependence | None:
    """Find the pair of configurations with the strongest dependence, if that is more than chance would give."""
    teams = np.argsort(-history.tasks_per_team, kind="stable")[:_MOST_COMPARED]
    ran = history.ran(teams)
    costs = history.runs.cost
    floor = 0 if costs.all() else costs.min(where=costs > 0, initial=costs.max() or 1)  # a cost of 0 has no logarithm
    tests: list[tuple[float, int, int]] = []
    for outcome in map(history.pair_means, (history.runs.utility, np.log(costs + floor))):
        for place, first in enumerate(teams.tolist()):
            own, others = outcome[history.pairs[:, 1] == first], ran[ran[:, place]]
            both = others.sum(axis=0)
            testable = np.minimum(both, len(own) - both) >= _FEWEST_EACH_WAY
            if testable.any() and np.ptp(own) > 1e-9:
                # The variance that the sum would have if the tasks that ran both were drawn at random.
                variances = own.var(ddof=1) * (both * (1 - both / len(own)))[testable]
                sizes = abs((own - own.mean()) @ others[:, testable]) / np.sqrt(variances)
                tests += [(size, first, int(second)) for size, second in zip(sizes, teams[testable], strict=True)]
    if tests and max(tests)[0] > -NormalDist().inv_cdf(_FALSE_ALARMS / 2 / len(tests)):
        return Dependence(*max(tests)[1:])
    return None


def evenly_run(history: History) -> np.ndarray:
    """Mark the tasks that ran every well-run configuration, or none if even their other runs depend on outcomes."""
    (tasks, teams), wanted = history.pairs.T, well_run(history)
    kept = np.asarray(np.bincount(tasks[wanted[teams]], minlength=history.task_count) == wanted.sum())
    return kept if kept.any() and not find_dependence(history.of_tasks(kept)) else np.zeros_like(kept)
