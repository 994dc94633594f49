"""The router expects of each configuration what it scored and cost on similar past tasks, and chooses by both.

It takes the highest expected utility less a cost weight times the expected cost. Unlike the heads' reward, that cost is
in the user's own unit, so one weight buys utility at the same price on every query, as a budget needs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from engine.prior.history import History
from engine.prior.vectors import unit

SHARPEST = 32.0  # at twice this, the weight of a task opposite to the query would be 0 in float32


@dataclass(frozen=True, eq=False)
class Cells:
    """Each cell holds what one configuration did on one task, as [T, K]. It is 0 where that was never run."""

    ran: np.ndarray
    utility: np.ndarray
    cost: np.ndarray

    @classmethod
    def of(cls, history: History, teams: Sequence[int]) -> "Cells":
        places = np.full(len(history.teams), -1)
        places[list(teams)] = range(len(teams))
        tasks, columns = history.pairs[:, 0], places[history.pairs[:, 1]]
        wanted, cells = columns >= 0, np.zeros((3, history.task_count, len(teams)))
        means = [np.ones(len(tasks)), *map(history.pair_means, (history.runs.utility, history.runs.cost))]
        cells[:, tasks[wanted], columns[wanted]] = np.array(means)[:, wanted]
        return cls(*cells)

    def where(self, tasks: np.ndarray) -> "Cells":
        return Cells(self.ran[tasks], self.utility[tasks], self.cost[tasks])

    @cached_property
    def terms(self) -> np.ndarray:
        """Give what `means` needs summed over tasks, as [T, 3K].

        A cost is summed as its distance from the lowest, so that two equal prices stay equal to the last bit.
        """
        return np.hstack([self.ran, self.utility, self.ran * (self.cost - self._lowest_cost)])

    def means(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn weighted sums of `terms` into mean utilities and costs, each [..., K]. With no weight, they are NaN."""
        weight, utility, cost = np.split(sums.astype(np.float64), 3, axis=-1)
        weight[weight == 0] = np.nan
        return utility / weight, cost / weight + self._lowest_cost

    @cached_property
    def _lowest_cost(self) -> np.ndarray:
        return np.asarray(self.cost.min(axis=0, where=self.ran > 0, initial=self.cost.max()))


@dataclass(frozen=True)
class Kernel:
    """A past task weighs exp(sharpness × its cosine with the query), about the centre and along the axes."""

    sharpness: float
    centre: tuple[float, ...]  # [d], the mean task
    axes: tuple[tuple[float, ...], ...]  # [A, d], the tasks' first principal axes; with none, all of d counts

    def place(self, directions: np.ndarray) -> np.ndarray:
        """Give the unit vectors between which cosines are taken. One with no direction is like all tasks alike."""
        centre, axes = self._arrays
        centred = (directions - centre) * directions.any(axis=-1, keepdims=True)
        return unit(centred @ axes.T if self.axes else centred)[0].astype(np.float32)

    def weights(self, cosines: np.ndarray) -> np.ndarray:
        weights: np.ndarray = (cosines - 1) * np.float32(self.sharpness)
        np.exp(weights, out=weights)
        return weights

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.centre), np.array(self.axes)


@dataclass(frozen=True)
class Router:
    kernel: Kernel
    codes: tuple[int, ...]  # that it chooses among
    left_out: tuple[int, ...]  # tasks that it does not learn from, because outcomes decided what they ran
    cost_weight: float  # the utility that one unit of cost is worth
    budget: float  # the mean cost of a query that the weight was set for
    mean_utility: float  # on held-out tasks
    mean_cost: float


def choose(utility: np.ndarray, cost: np.ndarray, cost_weight: float) -> np.ndarray:
    """Choose along the last axis. A tie goes to the cheaper."""
    worth = utility - cost_weight * cost
    return np.asarray(np.where(worth >= worth.max(axis=-1, keepdims=True), cost, np.inf).argmin(axis=-1))
