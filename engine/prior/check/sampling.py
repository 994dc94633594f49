"""Two ways in which a journal's tasks are no fair sample, each of which can make noise look like a gain."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from engine.prior.journal.history import History

_SAME_COSINE = 0.999  # one text, embedded twice
_FEWEST_EACH_WAY = 5  # tasks that ran the second configuration, and tasks that did not
_MOST_COMPARED = 64  # configurations
_FALSE_ALARMS = 0.01  # over all the pairs of a journal whose runs are missing at random


@dataclass(frozen=True)
class Dependence:
    """Whether a task ran the team `second` goes with how the team `first` did on it, as when a failure is retried."""

    first: int
    second: int


def number_queries(history: History, directions: np.ndarray) -> np.ndarray:
    """Each task's query, numbered by first appearance: [T]. A task with no direction is nobody's twin."""
    by_vector: dict[bytes, int] = {}
    by_text: dict[str, int] = {}
    firsts = np.arange(history.task_count)
    for task in np.flatnonzero(directions.any(axis=1)).tolist():
        twin = by_vector.setdefault((directions[task] + 0).tobytes(), task)  # + 0 turns −0 into 0
        namesake = by_text.setdefault(text, task) if (text := history.task_texts[task]) else task
        if twin == task and directions[namesake].astype(np.float64) @ directions[task] > _SAME_COSINE:
            twin = namesake
        firsts[task] = firsts[twin]
    return np.unique(firsts, return_inverse=True)[1]


def find_dependence(history: History) -> Dependence | None:
    """The pair of configurations for which it is plainest, if it is more than chance would give."""
    teams = np.argsort(-history.tasks_per_team, kind="stable")[:_MOST_COMPARED]
    ran = history.ran(teams)
    tests: list[tuple[float, int, int]] = []
    for outcome in map(history.pair_means, (history.runs.utility, np.log(history.runs.cost))):
        for place, first in enumerate(teams.tolist()):
            own, others = outcome[history.pairs[:, 1] == first], ran[ran[:, place]]
            both = others.sum(axis=0)
            testable = np.minimum(both, len(own) - both) >= _FEWEST_EACH_WAY
            if testable.any() and np.ptp(own) > 1e-9:
                # The variance that the sum would have if the tasks that ran both were drawn by lot.
                variances = own.var(ddof=1) * (both * (1 - both / len(own)))[testable]
                sizes = abs((own - own.mean()) @ others[:, testable]) / np.sqrt(variances)
                tests += [(size, first, int(second)) for size, second in zip(sizes, teams[testable], strict=True)]
    if tests and max(tests)[0] > -NormalDist().inv_cdf(_FALSE_ALARMS / 2 / len(tests)):
        return Dependence(*max(tests)[1:])
    return None
