"""What a journal teaches less of than it seems to, and whether a head uses its codes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.core.findings import Finding
from engine.core.wording import count, percent
from engine.prior.journal.history import History, distinct_pairs
from engine.prior.method.codebook import NO_CODE, Codebook

_COLLAPSED_FROM = 0.95  # the share of tasks that are given one code
_FEWEST_TO_JUDGE_USE = 10  # tasks
_MOST_NAMED = 4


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
        """Each gap, or else one finding that there is none."""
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
        for amount, what in (
            (self.inexact_runs, f"a graph outside the codebook. {inexact}"),
            (self.uncoded_runs, "a configuration outside the codebook. It is never chosen."),
        ):
            if amount:
                gaps.append(("Codebook", f"{count(amount, 'run')} used {what}"))
        whole = "Most tasks had a success and ran several codes, and every run was of a code."
        return [Finding(subject, "warning", gap) for subject, gap in gaps] or [Finding("Coverage", "ok", whole)]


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
        return [collapse, Finding("Unused codes", "warning", f"Unused codes come first for no task: {listed}.")]
