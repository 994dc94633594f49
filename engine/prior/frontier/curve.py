"""The curve scores held-out picks, and says what they save or gain over the best fixed configuration."""

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from functools import cached_property
from typing import Any, Literal

import numpy as np

from engine.prior.frontier.sweep import ROUNDING, Sweep, as_good_as
from engine.prior.frontier.tracing import Picks
from engine.prior.history import History
from engine.prior.method.evidence import Difference
from engine.prior.method.router import Cells, choose

Policy = Literal["router", "nearest_neighbours", "random_mixing", "oracle", "fixed"]
Claim = Literal["saving", "same cost", "best"]

_DRAWS = 2000
_BUDGET_DIGITS = 3
_MOST_ORACLE_POINTS = 12
_MIX_POINTS = 9
_LEAST_SAVING = 0.05  # a smaller one can rest on a single query


@dataclass(frozen=True, eq=False)
class Point:
    """A point is one way of choosing. Its arrays have an entry for each different query."""

    policy: Policy
    utilities: np.ndarray
    costs: np.ndarray
    shares: np.ndarray  # [K], of the tasks that go to each configuration
    picks: np.ndarray | None = None  # [N]; a random mix has none

    @property
    def utility(self) -> float:
        return float(self.utilities.mean())

    @property
    def cost(self) -> float:
        return float(self.costs.mean())

    @property
    def budget(self) -> float:
        """The cost, rounded up to a figure that can be typed."""
        return float(Context(_BUDGET_DIGITS, ROUND_CEILING).create_decimal(self.cost * (1 - ROUNDING / 2)))

    @property
    def interval(self) -> tuple[float, float]:
        low, high = Difference.of(self.utilities).interval
        return max(low, 0.0), min(high, 1.0)

    def over(self, other: "Point") -> Difference:
        return Difference.of(self.utilities - other.utilities)


@dataclass(frozen=True)
class Saving:
    share: float  # of the best fixed configuration's cost; 0 unless it is shown
    interval: tuple[float, float]


class Curve:
    def __init__(self, history: History, picks: Picks, queries: np.ndarray) -> None:
        self.picks, self.names = picks, [history.team_names[team] for team in picks.teams]
        self._real = Cells.of(history, picks.teams).where(picks.tasks)
        self._query = np.unique(queries[picks.tasks], return_inverse=True)[1]
        self.fixed = [self._point("fixed", np.full(len(picks.tasks), place)) for place in range(len(picks.teams))]
        self.routed = self._by_cost("router", picks.routed)
        self._utilities, self._costs = np.array([(point.utility, point.cost) for point in self.fixed]).T
        self.best_place = int(choose(self._utilities, self._costs, 0))
        self.best_fixed, self.best_name = self.fixed[self.best_place], self.names[self.best_place]

    @property
    def has_costs(self) -> bool:
        """Whether the choice of a configuration can change the cost."""
        return bool(np.ptp(self._real.cost, axis=1).any())

    @cached_property
    def neighbours(self) -> list[Point]:
        return self._by_cost("nearest_neighbours", self.picks.neighbours)

    @cached_property
    def oracle(self) -> list[Point]:
        """The oracle knows every outcome, luck included."""
        outcomes = self._real.utility, self._real.cost
        weights = Sweep.of(*outcomes, self._real).cost_weights
        places = np.unique(np.linspace(0, len(weights) - 1, _MOST_ORACLE_POINTS).round().astype(int))
        return [self._point("oracle", choose(*outcomes, weights[place])) for place in places[::-1]]

    @cached_property
    def hull(self) -> list[int]:
        """List, from the cheapest, the fixed configurations that no random mix of others beats."""
        utility, cost = self._utilities[None], self._costs[None]
        weights = Sweep.of(utility, cost, Cells(np.ones_like(cost), utility, cost)).cost_weights
        return list(dict.fromkeys(int(choose(self._utilities, self._costs, weight)) for weight in weights[::-1]))

    def mixed(self, cost: float) -> Point:
        """Give the best random mix of fixed configurations at a cost, which does not look at the query."""
        place = np.interp(cost, self._costs[self.hull], range(len(self.hull)))
        low, high, share = self.fixed[self.hull[math.floor(place)]], self.fixed[self.hull[math.ceil(place)]], place % 1
        pairs = (low.utilities, high.utilities), (low.costs, high.costs), (low.shares, high.shares)
        utilities, costs, shares = (first + share * (second - first) for first, second in pairs)
        return Point("random_mixing", utilities, costs, shares)

    def over_mixing(self, *points: Point) -> Difference:
        """Compare some points, on average, with random mixing at their costs.

        Where few tasks are routed away, their own outcomes understate the luck. So the error is at least that of
        dealing the same picks to the tasks at random.
        """
        leads = np.mean([point.utilities - self.mixed(point.cost).utilities for point in points], axis=0)
        picked = sum(np.eye(len(self.names))[point.picks] for point in points) / np.float64(len(points))
        found, variance = Difference.of(leads), np.sum(np.cov(picked.T) * np.cov(self._real.utility.T)) / len(leads)
        return Difference(found.difference, max(found.standard_error, math.sqrt(max(variance, 0))))

    @cached_property
    def matching(self) -> Point | None:
        """The operating point: what the training folds chose, or the next dearer point if that fell short."""
        chosen, level = self._point("router", self.picks.matching), self._level
        least, most = np.array([min(chosen.cost, self.routed[-1].cost), self.best_fixed.cost]) * (1 - ROUNDING)
        points = (point for point in self.routed if least <= point.cost < most and point.utility >= level)
        return min(points, key=lambda point: point.cost, default=None)

    @property
    def same_cost(self) -> Point | None:
        return self.within(self.best_fixed.cost)

    def within(self, budget: float) -> Point | None:
        """Give the dearest point that keeps to a budget, which need not be the one that scored highest."""
        return next((point for point in reversed(self.routed) if point.cost <= budget * (1 + ROUNDING)), None)

    @cached_property
    def saving(self) -> Saving | None:
        """A saving is shown only if the whole curve clearly beats random mixing, which on noise it cannot."""
        if not self.has_costs or not self.best_fixed.cost:
            return None
        low, high = np.percentile(self._drawn_savings(), [2.5, 97.5]).tolist()
        share = 1 - self.matching.cost / self.best_fixed.cost if self.matching else 0
        if share >= _LEAST_SAVING and low > 0 and self.best_trade:
            return Saving(share, (min(low, share), max(high, share)))
        return Saving(0.0, (0.0, high))

    @cached_property
    def best_trade(self) -> Point | None:
        """The point that leads random mixing by the most, if the whole curve clearly beats that."""
        if not (self.has_costs and self.over_mixing(*self.routed).gain):
            return None
        return max(self.routed, key=lambda point: point.utility - self.mixed(point.cost).utility)

    @cached_property
    def claim(self) -> Claim | None:
        """Name the finding that the verdict leads with."""
        if self.saving and self.saving.share:
            return "saving"
        if self.same_cost and self.same_cost.over(self.best_fixed).gain:
            return "same cost"
        return "best" if self.routed[-1].over(self.best_fixed).gain else None

    @property
    def suggested(self) -> Point:
        """The point that the claim is about. Without a claim, it is the one that gives up the least."""
        points: dict[Claim | None, Point | None] = {"saving": self.matching, "best": self.routed[-1]}
        return points.get(self.claim, self.same_cost) or self.routed[0]

    @property
    def cheaper_rival(self) -> int | None:
        """Find the cheapest fixed configuration whose lower utility could be luck."""
        rivals = (place for place in self.hull[:-1] if not self.best_fixed.over(self.fixed[place]).may_gain)
        return next(rivals, None)

    def to_json(self) -> list[dict[str, Any]]:
        costs = self._costs[self.hull]
        mixes = map(self.mixed, np.union1d(costs, np.linspace(costs[0], costs[-1], _MIX_POINTS)))
        return [
            {
                "policy": point.policy,
                "name": self.names[int(point.shares.argmax())] if point.policy == "fixed" else None,
                "budget": point.budget if point.policy == "router" else None,
                "mean_cost": point.cost,
                "mean_utility": point.utility,
                "interval": point.interval,
                "shares": [
                    {"name": name, "share": share}
                    for name, share in zip(self.names, point.shares.tolist(), strict=True)
                    if share
                ],
            }
            for point in (*self.routed, *self.fixed, *mixes, *self.neighbours, *self.oracle)
        ]

    @property
    def _level(self) -> float:
        return float(as_good_as(self.best_fixed.utility, max(point.utility for point in self.routed)))

    def _drawn_savings(self) -> np.ndarray:
        """Read the saving off curves that other samples of tasks could have given.

        The means of all points are drawn together from their normal law, which unlike resampling takes no longer for
        more tasks. A point that falls short is mixed with the fixed configuration until it does not.
        """
        points = [self.best_fixed, *self.routed]
        scale = self.best_fixed.cost
        columns = np.array([*(point.utilities for point in points), *(point.costs / scale for point in points)])
        # Only the symmetric root is free of the axes' signs, which vary with the machine and would move the interval.
        variances, axes = np.linalg.eigh(np.cov(columns) / columns.shape[1])
        root = (axes * np.sqrt(variances.clip(min=0))) @ axes.T
        draws = columns.mean(axis=1) + np.random.default_rng(0).normal(size=(_DRAWS, len(columns))) @ root
        utility, cost = np.split(draws.clip(min=ROUNDING), 2, axis=1)
        fixed, routed = utility[:, :1], utility[:, 1:]
        level = as_good_as(fixed, routed.max(axis=1, keepdims=True))
        routed_share = np.divide(fixed - level, fixed - routed, out=np.ones_like(routed), where=routed < level)
        return np.asarray((routed_share * (1 - cost[:, 1:] / cost[:, :1])).max(axis=1).clip(0, 1).round(6))

    def _by_cost(self, policy: Policy, picks: np.ndarray) -> list[Point]:
        """Of the points that share a budget, the last is kept, whatever it scored."""
        points = {(point := self._point(policy, column)).budget: point for column in picks.T}
        return [points[budget] for budget in sorted(points)]

    def _point(self, policy: Policy, picks: np.ndarray) -> Point:
        """A repeated query counts once."""
        tasks, repeats = np.arange(len(picks)), np.bincount(self._query)
        utilities, costs = (
            np.bincount(self._query, cells[tasks, picks]) / repeats for cells in (self._real.utility, self._real.cost)
        )
        shares = np.bincount(picks, 1 / repeats[self._query], len(self.names)) / len(repeats)
        return Point(policy, utilities, costs, shares, picks)
