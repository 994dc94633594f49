"""This module holds past runs as columns. That is all that a journal says, apart from its queries."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Literal

import numpy as np

from engine.core.wording import count
from engine.prior.graphs import Team

TOKENS = "tokens"
UNKNOWN_UNIT = "units"
PER_RUN = "runs"  # the unit where no column holds a cost, and every run costs 1

Repeats = Literal["mean", "sum"]  # whether the runs of one task and team count as one, or each by itself

_SUCCESS = 0.5  # a run counts as a success strictly above this utility


@dataclass(frozen=True, eq=False)
class Runs:
    """The runs are held as columns, each of which is [R]."""

    task: np.ndarray  # into task_ids
    team: np.ndarray  # into teams
    utility: np.ndarray
    cost: np.ndarray
    line: np.ndarray  # in the journal

    def __len__(self) -> int:
        return len(self.task)

    @property
    def succeeded(self) -> np.ndarray:
        return self.utility > _SUCCESS

    def columns(self) -> dict[str, np.ndarray]:
        return {column.name: getattr(self, column.name) for column in fields(self)}

    def where(self, kept: np.ndarray) -> "Runs":
        return Runs(**{name: column[kept] for name, column in self.columns().items()})


@dataclass(frozen=True, eq=False)
class History:
    """It holds the runs with their tasks and teams, which are numbered in order of first appearance."""

    task_ids: tuple[str, ...]
    task_texts: tuple[str, ...]  # empty where none was given
    teams: tuple[Team, ...]
    team_names: tuple[str, ...]
    cost_unit: str
    runs: Runs
    repeats: Repeats = "sum"  # until a job sets it with `with_repeats`

    def with_repeats(self, repeats: Repeats) -> "History":
        return self if repeats == self.repeats else replace(self, repeats=repeats)

    @property
    def task_count(self) -> int:
        return len(self.task_ids)

    def task_text(self, task: int) -> str:
        return self.task_texts[task] or self.task_ids[task]

    @property
    def amounts(self) -> str:
        runs, tasks = count(len(self.runs), "run"), count(self.task_count, "task")
        return f"{runs} of {tasks} under {count(len(self.teams), 'configuration')}"

    @cached_property
    def weights(self) -> np.ndarray:
        """Give each run's weight, as [R]. Where repeats are averaged, those of one task and team add up to 1."""
        if self.repeats == "sum":
            return np.ones(len(self.runs))
        weights: np.ndarray = 1 / np.bincount(self._pair_of_run)[self._pair_of_run]
        return weights

    @cached_property
    def counted(self) -> "History":
        """Keep one run for each that counts: averaged repeats become one, in the place of the first."""
        if self.repeats == "sum" or len(self.pairs) == len(self.runs):
            return self
        firsts = np.sort(np.unique(self._pair_of_run, return_index=True)[1])
        utility, cost = (
            self.pair_means(column)[self._pair_of_run[firsts]] for column in (self.runs.utility, self.runs.cost)
        )
        return replace(self, runs=replace(self.runs.where(firsts), utility=utility, cost=cost))

    @property
    def successes(self) -> np.ndarray:
        """Count each team's successes. Averaged repeats count as the share of them that succeeded."""
        totals = np.bincount(self.runs.team, self.weights * self.runs.succeeded, len(self.teams))
        return totals.round(9)  # so that three thirds tie with one

    @cached_property
    def relative_cost(self) -> np.ndarray:
        """Divide each run's cost by the mean of its task's counted runs, failed ones included. All free is all 1."""
        counted = self.counted.runs
        means = mean_by(counted.task, counted.cost, self.task_count)[self.runs.task]
        return np.asarray(np.divide(self.runs.cost, means, out=np.ones(len(means)), where=means > 0))

    def rewards(self, cost_weight: float, scale: float = 1.0) -> np.ndarray:
        """Return each run's reward, divided by `scale`."""
        reward: np.ndarray = self.runs.utility / scale - cost_weight / scale * self.relative_cost
        return reward

    @property
    def pairs(self) -> np.ndarray:
        """List each (task, team) that was run once, as [P, 2]."""
        return self._pairing[0]

    @property
    def _pair_of_run(self) -> np.ndarray:
        return self._pairing[1]

    @cached_property
    def _pairing(self) -> tuple[np.ndarray, np.ndarray]:
        return distinct_pairs(self.runs.task, self.runs.team)

    @property
    def teams_per_task(self) -> np.ndarray:
        return np.bincount(self.pairs[:, 0], minlength=self.task_count)

    @property
    def tasks_per_team(self) -> np.ndarray:
        return np.bincount(self.pairs[:, 1], minlength=len(self.teams))

    def pair_means(self, values: np.ndarray) -> np.ndarray:
        """Average a value for each run over each of `pairs`."""
        return mean_by(self._pair_of_run, values, len(self.pairs))

    def ran(self, teams: np.ndarray) -> np.ndarray:
        """Tell whether each task ran each of these teams, as bool [T, len]."""
        ran = np.zeros((self.task_count, len(teams)), bool)
        for place, team in enumerate(teams):
            ran[self.runs.task[self.runs.team == team], place] = True
        return ran

    def has_runs_of(self, other: "History") -> bool:
        pairs = zip(self.runs.columns().values(), other.runs.columns().values(), strict=True)
        names = [(history.task_ids, history.task_texts, history.teams) for history in (self, other)]
        return names[0] == names[1] and all(np.array_equal(*pair) for pair in pairs)

    def of_tasks(self, kept: np.ndarray) -> "History":
        """Keep the runs of the tasks in a mask. Tasks are numbered afresh, and teams keep their numbers."""
        runs, tasks = self.runs.where(kept[self.runs.task]), np.flatnonzero(kept)
        return replace(
            self,
            task_ids=tuple(self.task_ids[task] for task in tasks),
            task_texts=tuple(self.task_texts[task] for task in tasks),
            runs=replace(runs, task=(np.cumsum(kept) - 1)[runs.task]),
        )


def mean_by(group: np.ndarray, values: np.ndarray, group_count: int) -> np.ndarray:
    """Return the mean of each group, and NaN for an empty one."""
    sizes = np.bincount(group, minlength=group_count)
    means: np.ndarray = np.bincount(group, values, group_count) / np.where(sizes, sizes, np.nan)
    return means


def distinct_pairs(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct pairs of two columns of numbers from 0, in order, and which of them each row is."""
    base = int(second.max(initial=0)) + 1
    keys, which = np.unique(first.astype(np.int64) * base + second, return_inverse=True)
    return np.column_stack(np.divmod(keys, base)), which
