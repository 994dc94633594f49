"""A check also finds facts about the journal itself.

It tests the three properties that the method rests on, and plans the runs that would let a thin journal be checked.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from engine.core import jsonio
from engine.core.files import read_text
from engine.core.findings import Finding
from engine.core.wording import count
from engine.prior.errors import prior_error
from engine.prior.graphs import Graph, Team, collection_protocol, team_name
from engine.prior.history import History
from engine.prior.method.codebook import Codebook

Homogeneity = Literal["homogeneous", "mixed", "unknown"]

_COVERED_SHARE = 0.95
_RELATED_FROM = 0.2  # |r|
_MOST_PROFILE_BYTES = 2**24
_NEVER_RUN = -1  # in place of a team's number
_WANTED_TASKS = 50  # as many as the paper trains on


@dataclass(frozen=True)
class ShortList:
    graphs_tried: int
    survivors: int  # graphs that succeeded at least once
    covering: int  # the fewest graphs that account for 95 % of the successes
    verdict: Literal["holds", "fails", "not tested"]

    @classmethod
    def of(cls, history: History, capacity: int) -> "ShortList":
        successes = np.sort(history.successes)[::-1]
        covering = int(np.searchsorted(successes.cumsum() / successes.sum(), _COVERED_SHARE)) + 1
        tried, survivors = len(history.teams), int(np.count_nonzero(successes))
        if tried <= capacity:
            return cls(tried, survivors, covering, "not tested")
        return cls(tried, survivors, covering, "holds" if covering <= capacity else "fails")

    def finding(self) -> Finding:
        facts = (
            f"{count(self.graphs_tried, 'graph')} tried, {self.survivors:,} with a success, "
            f"{self.covering:,} behind 95 % of the successes."
        )
        if self.verdict == "not tested":
            return Finding("Short list", "not_checked", f"Not tested, as every graph tried fits the codebook. {facts}")
        if self.verdict == "holds":
            return Finding("Short list", "ok", f"A short list holds the graphs that succeed. {facts}")
        next_step = "Raise the code limit (--capacity)."
        return Finding("Short list", "warning", f"The codebook is too short. {facts}", next_step=next_step)


@dataclass(frozen=True)
class EdgesAndCost:
    r_cost: float | None  # Pearson's, over the runs whose graph is known
    r_relative_cost: float | None
    verdict: Literal["aligned", "inverted", "unrelated", "not measurable"]

    @classmethod
    def of(cls, history: History) -> "EdgesAndCost":
        edges = np.array([len(team.edges) if isinstance(team, Graph) else -1 for team in history.teams])
        known = (edges := edges[history.runs.team]) >= 0
        plain, relative = (_pearson(edges[known], cost[known]) for cost in (history.runs.cost, history.relative_cost))
        if relative is None:
            return cls(plain, None, "not measurable")
        if abs(relative) < _RELATED_FROM:
            return cls(plain, relative, "unrelated")
        return cls(plain, relative, "aligned" if relative > 0 else "inverted")

    def finding(self) -> Finding:
        if self.r_relative_cost is None:
            message = "Not measurable: it takes three runs with known graphs, and tasks whose runs differ in cost."
            return Finding("Edges against cost", "not_checked", message)
        meaning = {"aligned": "denser graphs cost more", "inverted": "sparser graphs cost more"}.get(
            self.verdict, "the number of edges says little about cost"
        )
        plain = "" if self.r_cost is None else f", and {self.r_cost:+.2f} with the cost itself"
        message = f"{self.verdict.capitalize()}: {meaning}. r is {self.r_relative_cost:+.2f} with relative cost{plain}."
        return Finding("Edges against cost", "ok", message)


def read_profiles(path: Path, team_size: int) -> list[str]:
    """Read the agents' profiles, which stand one on a line or in a JSON array."""
    text = read_text(path, _MOST_PROFILE_BYTES).strip()
    if re.match(r'\[\s*"', text):  # a profile itself may start with a bracket
        profiles = jsonio.convert(jsonio.parse(text, path.name), list[str], path.name)
    else:
        profiles = [line for line in text.split("\n") if line.strip()]
    if team_size and len(profiles) != team_size:
        cause = f"{path.name} holds {count(len(profiles), 'profile')}, and the graphs have {team_size} agents"
        raise prior_error("SizeMismatch", cause, "Give one for each agent, a line each or as a JSON array.")
    return profiles


def homogeneity(profiles: Sequence[str]) -> Homogeneity:
    if not profiles:
        return "unknown"
    return "mixed" if len({text.strip() for text in profiles}) > 1 else "homogeneous"


def homogeneity_finding(verdict: Homogeneity) -> Finding:
    if verdict == "unknown":
        message = "It is not known whether the agents share one profile."
        return Finding("Team", "not_checked", message, next_step="Give the agents' profiles (--profiles).")
    if verdict == "mixed":
        return Finding("Team", "ok", "The agents' profiles differ, so it matters which agent stands where in a graph.")
    message = "All agents share one profile. A message-passing scorer would rate every graph alike; the proxy does not."
    return Finding("Team", "ok", message)


def _pearson(a: np.ndarray, b: np.ndarray) -> float | None:
    if len(a) < 3 or any(np.ptp(side) <= 1e-12 * abs(side).max() for side in (a, b)):
        return None
    return float(np.corrcoef(a, b)[0, 1])


@dataclass(frozen=True)
class NextRun:
    task: int
    team: Team
    name: str


def next_runs(history: History, codebook: Codebook, leaders: Iterable[int], *, every_task: bool) -> tuple[NextRun, ...]:
    """Plan the fewest runs after which 50 tasks, or else all, have each run every code and the leading teams."""
    teams = list(dict.fromkeys([*codebook.codes, *(history.teams[team] for team in leaders)]))
    if len(teams) == 1:  # nothing to choose between yet
        others = history.teams if len(history.teams) > 1 or not codebook.n else collection_protocol(codebook.n)
        teams = list(dict.fromkeys([*teams, *others]))[:6]
    names = dict(zip(history.teams, history.team_names, strict=True))
    done = history.ran(np.array([history.teams.index(team) if team in names else _NEVER_RUN for team in teams]))
    # Ties are broken at random, because a journal's first tasks are often all of one kind.
    tie_breaks = np.random.default_rng(0).permutation(history.task_count)
    tasks = np.sort(np.lexsort((tie_breaks, -done.sum(axis=1)))[: None if every_task else _WANTED_TASKS])
    return tuple(
        NextRun(task, team, names.get(team) or team_name(team))
        for task in tasks.tolist()
        for team, is_done in zip(teams, done[task], strict=True)
        if not is_done
    )
