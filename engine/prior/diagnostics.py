"""Whether a journal has the properties that the method rests on, and what it teaches less of than it seems to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from engine.core.findings import Finding
from engine.core.wording import count, percent
from engine.prior.codebook import NO_CODE, Codebook
from engine.prior.graphs import Graph
from engine.prior.history import History, distinct_pairs

_COVERED_SHARE = 0.95
_RELATED_FROM = 0.2  # |r|
_COLLAPSED_FROM = 0.95  # the share of tasks that are given one code
_FEWEST_TO_JUDGE_USE = 10  # tasks
_MOST_NAMED = 4


@dataclass(frozen=True)
class ShortList:
    graphs_tried: int
    survivors: int  # graphs that succeeded at least once
    covering: int  # the fewest graphs that account for 95 % of the successes
    verdict: Literal["holds", "fails", "not tested"]

    @classmethod
    def of(cls, history: History, capacity: int) -> "ShortList":
        successes = np.sort(np.bincount(history.runs.team[history.runs.succeeded]))[::-1]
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
        return Finding("Short list", "warning", f"The codebook is too short. {facts}", next_step="Raise --capacity.")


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


@dataclass(frozen=True)
class Coverage:
    tasks: int
    one_code_tasks: int
    unequal_tasks: int  # which ran some of their codes more often than others
    unsolved_tasks: int
    inexact_runs: int  # whose graph is outside the codebook, and counts for the nearest code
    uncoded_runs: int  # whose name is outside the codebook, and counts for none
    aimless_tasks: int | None  # with no direction; None where the queries were not read

    @classmethod
    def of(cls, history: History, codebook: Codebook, directions: np.ndarray | None) -> "Coverage":
        runs, tasks, codes = history.runs, history.task_count, codebook.run_codes(history)
        coded = codes != NO_CODE
        pairs, which = distinct_pairs(runs.task[coded], codes[coded])
        repeats = distinct_pairs(pairs[:, 0], np.bincount(which))[0]
        return cls(
            tasks=tasks,
            one_code_tasks=int((np.bincount(pairs[:, 0]) == 1).sum()),
            unequal_tasks=int((np.bincount(repeats[:, 0]) > 1).sum()),
            unsolved_tasks=tasks - len(np.unique(runs.task[runs.succeeded])),
            inexact_runs=int((coded & ~np.isin(runs.team, codebook.team_numbers(history))).sum()),
            uncoded_runs=int((~coded).sum()),
            aimless_tasks=None if directions is None else int((~directions.any(axis=1)).sum()),
        )

    def findings(self, history: History) -> list[Finding]:
        """What passes is worded as the good news that it is."""

        def of_tasks(subject: str, amount: int, harmless_share: float, good: str, bad: str) -> Finding:
            if amount > harmless_share * self.tasks:
                return Finding(subject, "warning", f"{amount:,} of {count(self.tasks, 'task')} {bad}")
            return Finding(subject, "ok", f"{self.tasks - amount:,} of {count(self.tasks, 'task')} {good}")

        one_code = "ran one code only. The prior copies those choices, failures included."
        if self.one_code_tasks > (history.teams_per_task == 1).sum():
            one_code = (
                "give all their weight to one code, even where they ran several graphs, because a graph is a code "
                "only if it is among those most often above 0.5 in utility."
            )
        found = [
            of_tasks("Codes per task", self.one_code_tasks, 0.5, "are not tied to one code.", one_code),
            of_tasks(
                "Balance",
                self.unequal_tasks,
                0.5,
                "ran their codes equally often.",
                "ran some codes more often than others. A code run twice gets twice the weight.",
            ),
            of_tasks(
                "Successes",
                self.unsolved_tasks,
                0.25,
                "had a successful run.",
                "had no successful run. They weigh as much as any other, and favour whatever was cheapest.",
            ),
        ]
        outside = [
            f"{count(amount, 'record')} ran {what}"
            for amount, what in (
                (self.inexact_runs, "a graph outside the codebook. Each adds weight to the nearest code."),
                (self.uncoded_runs, "a configuration outside the codebook. It is never chosen."),
            )
            if amount
        ]
        found += [Finding("Codebook", "warning", message) for message in outside]
        found += [Finding("Codebook", "ok", "Every record ran one of the codes.")] * (not outside)
        if self.aimless_tasks:
            fact = f"For {count(self.aimless_tasks, 'anchor task')} the query vectors are zero or cancel out"
            found.append(Finding("Directions", "warning", f"{fact}. That gives no direction."))
        elif self.aimless_tasks is not None:
            found.append(Finding("Directions", "ok", "Every anchor task has a direction."))
        return found


@dataclass(frozen=True)
class CodeUse:
    """How often a head ranks each code first, over the journal's own tasks."""

    firsts: tuple[int, ...]
    unused: tuple[int, ...]
    collapsed: bool

    @classmethod
    def of(cls, first_codes: np.ndarray, code_count: int, folds: np.ndarray | None = None) -> "CodeUse":
        """Each of the `folds` was ranked by a head of its own, so choices that differ between them show nothing."""
        firsts = np.bincount(first_codes[first_codes != NO_CODE], minlength=code_count)
        can_tell = firsts.sum() >= _FEWEST_TO_JUDGE_USE
        unused = np.flatnonzero((firsts == 0) & can_tell)
        groups = [first_codes] if folds is None else [first_codes[folds == fold] for fold in np.unique(folds)]
        usual = sum(np.bincount(codes[codes != NO_CODE], minlength=1).max() for codes in groups)
        collapsed = code_count == 1 or bool(can_tell and usual >= _COLLAPSED_FROM * firsts.sum())
        return cls(tuple(firsts.tolist()), tuple(unused.tolist()), collapsed)

    def findings(self, names: Sequence[str]) -> list[Finding]:
        total, most = sum(self.firsts), int(np.argmax(self.firsts))
        if len(names) == 1:
            message = f"The codebook has collapsed to one code, {names[0]}, so every query gets it."
            return [Finding("Collapse", "warning", message, next_step="Record successful runs of other graphs.")]
        if total < _FEWEST_TO_JUDGE_USE:
            return [Finding("Use of codes", "not_checked", "Too few tasks were ranked to tell which codes are used.")]
        lead = f"{names[most]} comes first for {percent(self.firsts[most] / total)} of tasks"
        collapse = Finding("Variety", "ok", f"The choice varies: {lead}.")
        if self.collapsed and self.firsts[most] < _COLLAPSED_FROM * total:
            message = "The codebook has collapsed: the choice changes with the training tasks, but not with the query."
            collapse = Finding("Collapse", "warning", message)
        elif self.collapsed:
            collapse = Finding("Collapse", "warning", f"The codebook has collapsed: {lead}, whatever the query.")
        if not self.unused:
            return [collapse, Finding("Use of codes", "ok", "Every code comes first for some task.")]
        listed = ", ".join(names[code] for code in self.unused[:_MOST_NAMED]) + ", …" * (len(self.unused) > _MOST_NAMED)
        message = f"Unused codes, which come first for no task: {listed}."
        return [collapse, Finding("Unused codes", "warning", message)]


Homogeneity = Literal["homogeneous", "mixed", "unknown"]


def homogeneity(profiles: Sequence[str]) -> Homogeneity:
    return "unknown" if not profiles else "mixed" if len({text.strip() for text in profiles}) > 1 else "homogeneous"


def homogeneity_finding(verdict: Homogeneity) -> Finding:
    if verdict == "unknown":
        return Finding(
            "Team", "not_checked", "Unknown: the agents' profiles were not given.", next_step="Use --profiles."
        )
    if verdict == "mixed":
        return Finding("Team", "ok", "The agents' profiles differ, so it matters which agent stands where in a graph.")
    message = "All agents share one profile. A message-passing scorer would rate every graph alike; the proxy does not."
    return Finding("Team", "ok", message)


def _pearson(a: np.ndarray, b: np.ndarray) -> float | None:
    if len(a) < 3 or any(np.ptp(side) <= 1e-12 * abs(side).max() for side in (a, b)):
        return None
    return float(np.corrcoef(a, b)[0, 1])
