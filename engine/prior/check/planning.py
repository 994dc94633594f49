"""The runs that would let a thin journal be checked."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from engine.prior.graphs import Team, collection_protocol, team_name
from engine.prior.journal.history import History
from engine.prior.method.codebook import Codebook

WANTED_TASKS = 50  # as many as the paper trains on


@dataclass(frozen=True)
class NextRun:
    task: int
    team: Team
    name: str


def next_runs(history: History, codebook: Codebook, leaders: Iterable[int], *, every_task: bool) -> tuple[NextRun, ...]:
    """The fewest runs after which 50 tasks, or else every task, have each run every code and the leading teams."""
    teams = list(dict.fromkeys([*codebook.codes, *(history.teams[team] for team in leaders)]))
    if len(teams) == 1:  # nothing to choose between yet
        others = history.teams if len(history.teams) > 1 or not codebook.n else collection_protocol(codebook.n)
        teams = list(dict.fromkeys([*teams, *others]))[:6]
    names = dict(zip(history.teams, history.team_names, strict=True))
    done = np.zeros((history.task_count, len(teams)), bool)
    for place, team in enumerate(teams):
        if team in names:
            done[history.runs.task[history.runs.team == history.teams.index(team)], place] = True
    # Ties are broken by lot, because a journal's first tasks are often all of one kind.
    lots = np.random.default_rng(0).permutation(history.task_count)
    tasks = np.sort(np.lexsort((lots, -done.sum(axis=1)))[: None if every_task else WANTED_TASKS])
    return tuple(
        NextRun(task, team, names.get(team) or team_name(team))
        for task in tasks.tolist()
        for team, is_done in zip(teams, done[task], strict=True)
        if not is_done
    )
