"""A journal's runs show the best fixed graph, the gaps in their coverage, and whether a head uses its codes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.core.findings import Finding
from engine.core.wording import count, percent
from engine.prior.history import History, distinct_pairs, mean_by
from engine.prior.method.codebook import NO_CODE, Codebook

_WELL_RUN_SHARE = 0.2  # of the most-run configuration's tasks
_EVEN_SHARE = 0.8  # likewise
_FEWEST_TO_CONTEND = 3  # tasks
_CLEAR_LEAD = 2  # standard errors
_COLLAPSED_FROM = 0.95  # the share of tasks that are given one code
_FEWEST_TO_JUDGE_USE = 10  # tasks
_MOST_NAMED = 4


@dataclass(frozen=True)
class Contender:
    """A contender was run too seldom to be the baseline, but clearly beat the baseline where both ran."""

    team: int
    tasks: int
    lead: float  # in mean reward


def well_run(history: History) -> np.ndarray:
    """Mark the teams that ran often enough to be the baseline. Otherwise one lucky run would make a graph the best."""
    tasks = history.tasks_per_team
    return np.asarray(tasks >= _WELL_RUN_SHARE * tasks.max())


def best_fixed(history: History, codebook: Codebook, cost_weight: float) -> int:
    """Find the well-run team, code or not, with the highest mean reward. The lowest code wins a tie."""
    teams = np.array(list(dict.fromkeys([*codebook.team_numbers(history).tolist(), *range(len(history.teams))])))
    totals = np.bincount(history.pairs[:, 1], history.pair_means(history.rewards(cost_weight)), len(teams))
    rewards = np.where(well_run(history), totals / history.tasks_per_team.clip(min=1), -np.inf)
    return int(teams[rewards[teams].argmax()])


def contenders(history: History, fixed: int, cost_weight: float) -> list[Contender]:
    """Find the contenders, in the order of falling lead."""
    (tasks, teams), rewards = history.pairs.T, history.pair_means(history.rewards(cost_weight))
    baseline = np.full(history.task_count, np.nan)
    baseline[tasks[teams == fixed]] = rewards[teams == fixed]
    ran_both = ~np.isnan(baseline[tasks])
    teams, leads, team_count = teams[ran_both], (rewards - baseline[tasks])[ran_both], len(history.teams)
    sizes, means = np.bincount(teams, minlength=team_count), mean_by(teams, leads, team_count)
    errors = np.sqrt(mean_by(teams, (leads - means[teams]) ** 2, team_count) / (sizes - 1).clip(min=1))
    contend = ~well_run(history) & (sizes >= _FEWEST_TO_CONTEND) & (means > _CLEAR_LEAD * errors)
    found = (Contender(team, int(sizes[team]), float(means[team])) for team in np.flatnonzero(contend).tolist())
    return sorted(found, key=lambda contender: -contender.lead)


def baseline_findings(history: History, codebook: Codebook, fixed: int) -> list[Finding]:
    """Report what keeps a prior from choosing the best fixed graph as often as it deserves."""
    if history.teams[fixed] in codebook.codes:
        tasks = history.tasks_per_team
        if tasks[fixed] >= _EVEN_SHARE * tasks[most_run := int(tasks.argmax())]:
            return []
        message = (
            f"{history.team_names[fixed]}, the best fixed graph, ran on {count(int(tasks[fixed]), 'task')}, and "
            f"{history.team_names[most_run]} on {tasks[most_run]:,}. A task gives no weight to a graph that it did "
            "not run, so the prior leans to the one that ran on more."
        )
        return [Finding("Best graph ran less", "warning", message, next_step="Run it on the other tasks too.")]
    reason, remedy = "none of its runs has a utility above 0.5", "Rescale the scores so that a good run is above 0.5."
    if history.runs.succeeded[history.runs.team == fixed].any():
        reason, remedy = "the codebook is full", "Raise the code limit (--capacity)."
    message = f"The prior can never choose {history.team_names[fixed]}, the best fixed graph, because {reason}."
    return [Finding("Best graph is no code", "warning", message, next_step=remedy)]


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
        """Report each gap, or else that there is none."""
        gaps: list[tuple[str, str]] = []

        def of_tasks(subject: str, amount: int, harmless_share: float, gap: str) -> None:
            if amount > harmless_share * self.tasks:
                gaps.append((subject, f"{amount:,} of {count(self.tasks, 'task')} {gap}"))

        one_code = "ran one code only. The prior copies those choices, failures included."
        if self.one_code_tasks > (history.teams_per_task == 1).sum():
            one_code = (
                "give all their weight to one code, even where they ran several graphs, because a graph is a code "
                "only if it is among those most often above 0.5 in utility."
            )
        unequal = "ran some codes more often than others. Repeats were summed, so a code run twice weighs twice."
        unsolved = "had no successful run. They weigh as much as any other, and favour whatever was cheapest."
        of_tasks("Codes per task", self.one_code_tasks, 0.5, one_code)
        inexact = "It stands in for the nearest code on a task that did not run that code."
        if history.repeats == "sum":
            of_tasks("Balance", self.unequal_tasks, 0.5, unequal)
            inexact = "Each adds weight to the nearest code."
        of_tasks("Successes", self.unsolved_tasks, 0.25, unsolved)
        of_tasks("Directions", self.aimless_tasks or 0, 0, "had query vectors that are zero or cancel out.")
        if self.inexact_runs:
            gaps.append(("Codebook", f"{count(self.inexact_runs, 'run')} used a graph outside the codebook. {inexact}"))
        if self.uncoded_runs:
            runs = count(self.uncoded_runs, "run")
            gaps.append(("Codebook", f"{runs} used a configuration outside the codebook. It is never chosen."))
        whole = "Most tasks had a success and ran several codes, and every run was of a code."
        return [Finding(subject, "warning", gap) for subject, gap in gaps] or [Finding("Coverage", "ok", whole)]


@dataclass(frozen=True)
class CodeUse:
    """It counts how often a head ranks each code first, over the journal's own tasks."""

    firsts: tuple[int, ...]
    unused: tuple[int, ...]
    collapsed: bool

    @classmethod
    def of(cls, first_codes: np.ndarray, code_count: int, folds: np.ndarray | None = None) -> "CodeUse":
        """Count first places. Each fold has a head of its own, so choices that differ between `folds` show nothing."""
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
            message = f"Every query gets {names[0]}, because the prior has no other choice."
            next_step = "Record successful runs of other models or teams."
            return [Finding("Same choice", "warning", message, next_step=next_step)]
        if total < _FEWEST_TO_JUDGE_USE:
            return [Finding("Use of codes", "not_checked", "Too few tasks were ranked to tell which codes are used.")]
        lead = f"{names[most]} comes first for {percent(self.firsts[most] / total)} of tasks"
        variety = Finding("Variety", "ok", f"The choice varies: {lead}.")
        if self.collapsed:
            if self.firsts[most] < _COLLAPSED_FROM * total:
                lead = "it changes only with the tasks that the prior is fitted to"
            message = f"The choice hardly depends on the query: {lead}."
            next_step = "Use one choice for all queries, or add tasks on which another does better."
            variety = Finding("Same choice", "warning", message, next_step=next_step)
        if not self.unused:
            return [variety, Finding("Use of codes", "ok", "Every code comes first for some task.")]
        listed = ", ".join(names[code] for code in self.unused[:_MOST_NAMED])
        if len(self.unused) > _MOST_NAMED:
            listed += ", …"
        return [variety, Finding("Unused codes", "warning", f"Unused codes come first for no task: {listed}.")]
