"""Nested cross-validation finds what the router picks at each budget, for tasks that it has never seen.

A fold's kernel, its cost weights and its operating point all come from the other folds, in which each task is in turn
estimated without its own fold.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np

from engine.core.progress import Progress
from engine.prior.frontier.sweep import Sweep
from engine.prior.history import History
from engine.prior.method.diagnostics import well_run
from engine.prior.method.evidence import FEWEST_TASKS
from engine.prior.method.heads import in_batches, sample_anchors
from engine.prior.method.router import SHARPEST, Cells, Kernel, choose
from engine.prior.vectors import principal_axes, unit

FOLD_COUNT = 10
_MOST_CHOICES = 64

_SHARPNESSES = 1.0, 4.0, 8.0, 12.0, 20.0, SHARPEST
_AXIS_COUNTS = 8, 16, 32  # and all
_BUDGET_COUNT = 41
_LEAST_COMPLETE_SHARE = 0.1  # of the tasks


@dataclass(frozen=True, eq=False)
class Picks:
    """A pick is a place in `teams`, for one of `tasks`."""

    teams: tuple[int, ...]  # that were chosen among
    tasks: np.ndarray  # [N], each of which ran them all
    routed: np.ndarray  # [N, B], at rising budgets
    matching: np.ndarray  # [N], at the point where the other folds did as well as the best fixed configuration
    neighbours: np.ndarray  # [N, B], by plain nearest neighbours
    neighbour_count: int
    sharpness: float  # of the kernel that did best over all folds
    axis_count: int  # 0 for all


class Tracer:
    def __init__(
        self, history: History, directions: np.ndarray, queries: np.ndarray, kept: np.ndarray, progress: Progress
    ) -> None:
        """Only the `kept` tasks are learnt from. Tasks with one number in `queries` share a fold."""
        self._progress, self._directions = progress, directions
        self.teams, complete = _comparable(history, queries, kept)
        self.tasks, self._cells = np.flatnonzero(complete), Cells.of(history, self.teams)
        self._real, self._folds = self._cells.where(self.tasks), _deal(queries, complete)
        self._anchors = np.flatnonzero(kept)[np.argsort(self._folds[kept], kind="stable")]

    @property
    def can_trace(self) -> bool:
        return len(self.teams) > 1

    @property
    def kernel(self) -> Kernel:
        """The kernel that did best over all folds."""
        return self._tuned[-1]

    @cached_property
    def sweep(self) -> Sweep:
        """The sweep of that kernel, which turns a budget into the cost weight of a fitted router."""
        utility, cost = self._expected(self.kernel, self.tasks)
        held_out = np.arange(len(self.tasks)), self._folds[self.tasks]
        return Sweep.of(utility[held_out], cost[held_out], self._real)

    def trace(self) -> Picks:
        """Trace budgets from the cheapest choices to the best, more closely at the cheap end, where curves bend."""
        lowest, highest = self.sweep.cost.min(), self.sweep.cost[0]
        budgets = np.array([0, *(lowest + (highest - lowest) * np.linspace(0, 1, _BUDGET_COUNT)[1:-1] ** 2), np.inf])
        routed, matching = np.zeros((len(self.tasks), len(budgets)), np.int8), np.zeros(len(self.tasks), np.int8)
        best = int(choose(self._real.utility.mean(axis=0), self._real.cost.mean(axis=0), 0))
        for held_out, asked, sweep in self._by_fold():
            routed[held_out] = np.column_stack([choose(*asked, sweep.within(budget)) for budget in budgets])
            weight = sweep.matching(float(self._real.utility[~held_out, best].mean()))
            matching[held_out] = best if weight is None else choose(*asked, weight)
        neighbour_count = math.isqrt(len(self.tasks))
        neighbours = self._by_neighbours(neighbour_count, budgets)
        settings = neighbour_count, self.kernel.sharpness, len(self.kernel.axes)
        return Picks(self.teams, self.tasks, routed, matching, neighbours, *settings)

    @cached_property
    def _tuned(self) -> list[Kernel]:
        """Choose a kernel for each fold, and last one for all, by how well it predicts the gaps between utilities."""
        sample = sample_anchors(len(self.tasks))
        tasks, real = self.tasks[sample], self._real.utility[sample, None]
        is_own = self._folds[tasks, None] == np.arange(FOLD_COUNT)
        kernels, losses = _kernels(self._directions[self._anchors]), []
        self._progress.stage("Choosing the router's settings", len(kernels))
        for kernel in kernels:
            errors = (self._expected(kernel, tasks)[0] - real).var(axis=-1)  # [tasks, folds]
            losses.append([*(errors * ~is_own).sum(axis=0), errors[is_own].sum()])
            self._progress.advance()
        self._progress.stage("Tracing cost against quality")
        return [kernels[place] for place in np.argmin(losses, axis=0)]

    def _by_fold(self) -> Iterator[tuple[np.ndarray, tuple[np.ndarray, np.ndarray], Sweep]]:
        """Yield each fold's mask, the utilities and costs expected for its tasks, and the sweep of the other folds."""
        order = sorted(range(FOLD_COUNT), key=lambda fold: self._tuned.index(self._tuned[fold]))
        for kernel, folds in groupby(order, self._tuned.__getitem__):
            utility, cost = self._expected(kernel, self.tasks)
            for fold in folds:
                own = self._folds[self.tasks] == fold
                sweep = Sweep.of(utility[~own, fold], cost[~own, fold], self._real.where(~own))
                yield own, (utility[own, fold], cost[own, fold]), sweep

    def _expected(self, kernel: Kernel, tasks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Estimate each task's utilities and costs without its own fold and each fold in turn, as [tasks, folds, K]."""
        places, terms = kernel.place(self._directions), self._cells.terms[self._anchors]
        scale = terms.max(axis=0, initial=0) + np.finfo(float).tiny  # so that any cost fits a float32
        anchors, terms = places[self._anchors], (terms / scale).astype(np.float32)
        edges = np.searchsorted(self._folds[self._anchors], np.arange(FOLD_COUNT + 1))
        sums = []
        for batch in in_batches(tasks):
            self._progress.check()
            weights = kernel.weights(places[batch] @ anchors.T)
            by_fold = np.stack([weights[:, start:end] @ terms[start:end] for start, end in pairwise(edges)], axis=1)
            by_fold[np.arange(len(batch)), self._folds[batch]] = 0
            sums.append((1 - np.eye(FOLD_COUNT, dtype=np.float32)) @ by_fold)
        return self._cells.means(np.concatenate(sums) * scale)

    def _by_neighbours(self, neighbour_count: int, budgets: np.ndarray) -> np.ndarray:
        directions, folds, sums = self._directions[self.tasks], self._folds[self.tasks], []
        for batch in in_batches(np.arange(len(self.tasks))):
            self._progress.check()
            cosines = directions[batch] @ directions.T
            cosines[folds[batch, None] == folds] = -np.inf
            nearest = np.argpartition(cosines, -neighbour_count, axis=1)[:, -neighbour_count:]
            sums.append(self._real.terms[nearest].sum(axis=1))
        expected = self._real.means(np.concatenate(sums))
        sweep = Sweep.of(*expected, self._real)
        return np.column_stack([choose(*expected, sweep.within(budget)) for budget in budgets]).astype(np.int8)


def _comparable(history: History, queries: np.ndarray, kept: np.ndarray) -> tuple[tuple[int, ...], np.ndarray]:
    """Find the configurations to choose among, and mark the tasks that ran them all.

    The least-run are given up until enough tasks did, because every point of a curve must be scored on the same tasks.
    """
    by_runs = np.argsort(-history.tasks_per_team, kind="stable")[: min(well_run(history).sum(), _MOST_CHOICES)]
    complete = np.logical_and.accumulate(history.ran(by_runs), axis=1) & kept[:, None]
    wanted = max(FEWEST_TASKS, _LEAST_COMPLETE_SHARE * len(np.unique(queries[kept])))
    size = sum(len(np.unique(queries[column])) >= wanted for column in complete.T)
    return tuple(sorted(by_runs[:size].tolist())), complete[:, max(size - 1, 0)]


def _deal(queries: np.ndarray, complete: np.ndarray) -> np.ndarray:
    """Give each task a fold. Queries are shuffled, since tables often cycle through kinds of task, and those that are
    scored are dealt first, so that every fold has some.
    """
    is_scored = np.bincount(queries, complete) > 0
    order = np.lexsort((np.random.default_rng(0).permutation(len(is_scored)), ~is_scored))
    return np.asarray(np.argsort(order)[queries] % FOLD_COUNT)


def _kernels(directions: np.ndarray) -> Sequence[Kernel]:
    """List the kernels to try. The centre and the axes come from the queries alone, and know no outcome."""
    sample = unit(directions[sample_anchors(len(directions))])[0]
    centre = sample.mean(axis=0)
    axes = tuple(map(tuple, principal_axes(sample - centre, max(_AXIS_COUNTS))[0].T.tolist()))
    whole = Kernel(0, tuple(centre.tolist()), ())
    spaces = [replace(whole, axes=axes[:size]) for size in _AXIS_COUNTS if size < min(sample.shape)]
    return [replace(space, sharpness=sharpness) for space in [*spaces, whole] for sharpness in _SHARPNESSES]
