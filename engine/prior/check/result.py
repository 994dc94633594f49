"""A finished check. It keeps each task's picks and every run, and derives its statistics from them."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from engine.core.document import Section, Sheet
from engine.core.findings import Finding
from engine.core.results import ExitStatus, Result, Summary
from engine.core.wording import count, excerpt
from engine.prior.check.folds import Policy
from engine.prior.check.planning import NextRun
from engine.prior.check.scoring import FEWEST_TASKS, Outcomes, Score
from engine.prior.codebook import Codebook
from engine.prior.diagnostics import CodeUse, Coverage, EdgesAndCost, Homogeneity, ShortList, homogeneity_finding
from engine.prior.fitting import Settings
from engine.prior.graphs import Team
from engine.prior.history import History, mean_by

LEARNERS: dict[Policy, str] = {"kernel": "the kernel head", "mlp": "the MLP head", "selector": "the selector"}
POLICY_NAMES: dict[Policy, str] = {
    "kernel": "Kernel head",
    "mlp": "MLP head",
    "selector": "Selector",
    "best_fixed": "Best fixed graph",
    "random": "Random graph",
    "hindsight": "Per-task best",
}


@dataclass(frozen=True)
class Diagnostics:
    short_list: ShortList
    edges_against_cost: EdgesAndCost
    team: Homogeneity
    coverage: Coverage
    code_use: CodeUse


@dataclass(frozen=True)
class Configuration:
    """The means of one team's own runs."""

    team: int
    name: str
    topology: Team
    runs: int
    mean_reward: float
    mean_utility: float
    mean_cost: float


@dataclass(frozen=True, eq=False)
class Check(Result):
    kind: ClassVar[str] = "check"

    settings: Settings
    history: History
    codebook: Codebook
    best_fixed: int  # the team that is best over all tasks. Each fold is compared with the best of its own training.
    picks: dict[Policy, np.ndarray]  # a team for each task; empty where too few tasks ran two graphs
    next_runs: tuple[NextRun, ...]
    diagnostics: Diagnostics

    @cached_property
    def outcomes(self) -> Outcomes:
        return Outcomes.of(self.history, self.picks, self.settings.cost_weight)

    @cached_property
    def configurations(self) -> list[Configuration]:
        """By falling mean reward."""
        history, runs = self.history, self.history.runs
        columns = history.rewards(self.settings.cost_weight), runs.utility, runs.cost
        means = np.column_stack([mean_by(runs.team, column, len(history.teams)) for column in columns]).tolist()
        found = (
            Configuration(team, history.team_names[team], history.teams[team], size, *means[team])
            for team, size in enumerate(np.bincount(runs.team).tolist())
        )
        return sorted(found, key=lambda configuration: -configuration.mean_reward)

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus.DONE if self.history.teams_per_task.max() > 1 else ExitStatus.NOTHING_TO_CHECK

    def findings(self) -> list[Finding]:
        found = self.diagnostics
        names = [self.history.team_names[team] for team in self.codebook.team_numbers(self.history)]
        return [
            *found.code_use.findings(names),
            *found.coverage.findings(),
            found.short_list.finding(),
            found.edges_against_cost.finding(),
            homogeneity_finding(found.team),
        ]

    def reading(self, policy: Policy) -> str:
        """A policy's difference from the best fixed graph, in a few words."""
        score = self.outcomes.scores[policy]
        if policy not in LEARNERS:
            return {"best_fixed": "the baseline", "hindsight": "includes luck; out of reach"}.get(policy, "")
        if np.array_equal(*(self.picks[side][self.outcomes.scored] for side in (policy, "best_fixed"))):
            return "always picks the fixed graph"
        if score.may_gain:
            return "gain" if score.gain else "possible gain"
        return "loss" if score.loss else "no measurable gain"

    def summary(self) -> Summary:
        scores, fixed = self.outcomes.scores, excerpt(self.history.team_names[self.best_fixed], 60)
        if not scores:
            return self._unmeasured(fixed)
        learners = [policy for policy in LEARNERS if policy in scores]
        best = max(learners, key=lambda p: (scores[p].gain, scores[p].may_gain, scores[p].difference))
        scored = int(self.outcomes.scored.sum())
        figures = (
            *((f"{POLICY_NAMES[policy]} − best fixed", str(scores[policy])) for policy in learners),
            ("Best fixed reward", f"{scores['best_fixed'].reward:.3f}"),
            ("Held-out tasks scored", f"{scored:,} of {self.history.task_count:,}"),
        )
        who, score = LEARNERS[best], scores[best]
        if score.gain:
            headline = f"The query matters: on held-out tasks {who} beats the best fixed graph by {score} in reward."
            return Summary("good", "Gain", headline, figures)
        if score.may_gain:
            headline = (
                f"On held-out tasks {who} beats the best fixed graph by {score}, a margin that luck sometimes gives, "
                f"so keep to {fixed} until more tasks confirm it."
            )
            return Summary("caution", "Possible gain", headline, figures)
        headline = (
            f"Choosing by query shows no measurable gain on held-out tasks, so use the best fixed graph: {fixed}."
        )
        return Summary("caution", "No measurable gain", headline, figures)

    def to_json(self) -> dict[str, Any]:
        scores, summary, scored = self.outcomes.scores, self.summary(), int(self.outcomes.scored.sum())
        configurations = [asdict(configuration) for configuration in self.configurations]
        return {
            "verdict": summary.badge.lower(),
            "sentence": summary.headline,
            "query_matters": {policy: _score_json(scores.get(policy)) for policy in LEARNERS},
            "baselines": {policy: _score_json(scores.get(policy)) for policy in POLICY_NAMES if policy not in LEARNERS},
            "best_fixed": next(entry for entry in configurations if entry["team"] == self.best_fixed),
            "tasks_scored": scored,
            "tasks_skipped": self.history.task_count - scored,
            "cost_unit": self.history.cost_unit,
            "configurations": configurations,
            "next_runs": [
                {
                    "task_id": self.history.task_ids[run.task],
                    "text": self.history.task_texts[run.task] or None,
                    "name": run.name,
                    "topology": run.team,
                }
                for run in self.next_runs
            ],
            "diagnostics": self.diagnostics,
            "settings": self.settings,
        } | super().to_json()

    def sections(self) -> Iterable[Section]:
        from engine.prior.check.report import check_sections

        return check_sections(self)

    def sheet(self) -> Sheet:
        from engine.prior.check.report import check_sheet

        return check_sheet(self)

    def _unmeasured(self, fixed: str) -> Summary:
        history, paired = self.history, self.history.teams_per_task > 1
        if len(history.runs) == history.task_count:
            reason = "each task has one run"
        elif not paired.any():
            reason = "no task was run under two graphs"
        elif self.picks:
            reason = f"fewer than {FEWEST_TASKS} tasks ran two graphs and every policy's pick"
        else:
            reason = f"only {count(int(paired.sum()), 'task')} ran two graphs, and it takes {FEWEST_TASKS}"
        headline = f"The gain cannot be measured, because {reason}; {fixed} leads so far"
        if not paired.any() and len(history.teams) > 1:
            headline += ", but on utility alone and on other tasks than the rest"
        figures = (
            ("Tasks", f"{history.task_count:,}"),
            ("Runs", f"{len(history.runs):,}"),
            ("Configurations", f"{len(history.teams):,}"),
            ("Runs to do next", f"{len(self.next_runs):,}"),
        )
        return Summary("caution", "Not measurable", f"{headline}.", figures)


def _score_json(score: Score | None) -> dict[str, Any]:
    means = {f"mean_{name}": score and getattr(score, name) for name in ("reward", "utility", "cost")}
    return {
        "difference": score and score.difference,
        "interval": score and score.interval,
        "gain": bool(score and score.gain),
        "needed_for_gain": score and score.needed,
    } | means
