"""A sweep follows the router's choices as the cost weight rises from 0, and misses no weight at which one changes."""

from dataclasses import dataclass

import numpy as np

from engine.prior.method.router import Cells, choose

ROUNDING = 1e-9  # of a cost or a utility, relative

_SAME_WITHIN = 0.01  # of the best fixed configuration's utility


@dataclass(frozen=True, eq=False)
class Sweep:
    """Each array has an entry for each stretch of cost weights over which no choice changes."""

    cost_weights: np.ndarray  # rising; the first is 0, and each other lies inside its stretch
    cost: np.ndarray  # the mean of what the choices really cost
    utility: np.ndarray

    @classmethod
    def of(cls, utility: np.ndarray, cost: np.ndarray, real: Cells) -> "Sweep":
        """Sweep choices that are made from expected utilities and costs [T, K], and total what they really gave."""
        tasks, chosen = np.arange(len(cost)), choose(utility, cost, 0)
        outcomes = np.stack([real.cost, real.utility], axis=-1) / len(tasks)
        turns, changes = [np.zeros(1)], [outcomes[tasks, chosen].sum(axis=0, keepdims=True)]
        while len(tasks):  # each round moves every task that still can to its next cheaper choice
            saved = cost[tasks, chosen, None] - cost[tasks]
            lost = utility[tasks, chosen, None] - utility[tasks]
            rates = np.divide(lost, saved, out=np.full_like(lost, np.inf), where=saved > ROUNDING * cost[tasks])
            moves = np.isfinite(turn := rates.min(axis=1))
            tasks, before, chosen = tasks[moves], chosen[moves], rates.argmin(axis=1)[moves]
            turns.append(turn[moves])
            changes.append(outcomes[tasks, chosen] - outcomes[tasks, before])
        fractions, exponents = np.frexp(np.concatenate(turns))  # turns that differ only by rounding are one
        starts, stretch = np.unique(np.ldexp(fractions.round(9), exponents), return_inverse=True)
        costs, utilities = (np.bincount(stretch, column).cumsum() for column in np.concatenate(changes).T)
        inside = np.append((starts[1:-1] + starts[2:]) / 2, 2 * starts[-1])
        return cls(np.append(0, inside)[: len(starts)], costs.clip(min=0), utilities)

    def within(self, budget: float) -> float:
        """Give the lowest cost weight that keeps to a budget, or else the one that comes nearest."""
        limit = max(budget, self.cost.min()) + ROUNDING * self.cost[0]
        return float(self.cost_weights[np.argmax(self.cost <= limit)])

    def matching(self, utility: float) -> float | None:
        """Give the cost weight of the cheapest choices that are as good as a fixed configuration, if any are."""
        enough = self.utility >= as_good_as(utility, self.utility.max())
        return float(self.cost_weights[np.where(enough, self.cost, np.inf).argmin()]) if enough.any() else None


def as_good_as(fixed: np.ndarray | float, routed_at_best: np.ndarray | float) -> np.ndarray:
    """Give the utility that counts as the same as a fixed configuration's.

    That is its own, if routing can exceed it by 1 %, and never under 99 % of it. Where the cheap choice only ever
    equals the dear one, no router beats the dear one, and to demand its utility exactly would leave the saving to luck.
    """
    slack = _SAME_WITHIN * fixed
    return np.asarray(np.clip(routed_at_best - slack, fixed - slack, fixed) - ROUNDING)
