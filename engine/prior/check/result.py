"""A finished check. It keeps each task's picks and every run, and derives its statistics from them."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from engine.core.document import Section, Sheet
from engine.core.findings import Finding
from engine.core.results import ExitStatus, Result, Summary
from engine.prior.check.folds import Policy
from engine.prior.check.planning import NextRun
from engine.prior.check.sampling import Dependence
from engine.prior.check.scoring import Outcomes, Score
from engine.prior.check.workload import EdgesAndCost, Homogeneity, ShortList, homogeneity_finding
from engine.prior.graphs import Team
from engine.prior.journal.history import History, mean_by
from engine.prior.method.baseline import Contender, contenders, handicap_findings
from engine.prior.method.codebook import Codebook
from engine.prior.method.coverage import CodeUse, Coverage
from engine.prior.method.settings import SavedSettings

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
    """The means of one team's own runs, in which averaged repeats count once."""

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

    settings: SavedSettings
    history: History
    codebook: Codebook
    best_fixed: int  # the team that is best over all tasks. Each fold is compared with the best of its own training.
    picks: dict[Policy, np.ndarray]  # a team for each task; empty where too few tasks ran two graphs
    next_runs: tuple[NextRun, ...]
    diagnostics: Diagnostics
    queries: np.ndarray | None = None  # [T], one number for the tasks that have one query
    dependence: Dependence | None = None  # with it, only tasks that ran every well-run team have picks

    @property
    def query_numbers(self) -> np.ndarray:
        return np.arange(self.history.task_count) if self.queries is None else self.queries

    @cached_property
    def contenders(self) -> list[Contender]:
        return contenders(self.history, self.best_fixed, self.settings.cost_weight)

    @cached_property
    def outcomes(self) -> Outcomes:
        unjudged = [] if self.dependence else [contender.team for contender in self.contenders]
        found = Outcomes.of(self.history, self.picks, self.settings.cost_weight, self.query_numbers, unjudged)
        if self.dependence and not any(score.gain for policy, score in found.scores.items() if policy in LEARNERS):
            # Tasks picked by their outcomes can show that the query matters, but not that it does not.
            return replace(found, scored=np.zeros_like(found.scored), scores={})
        return found

    @cached_property
    def configurations(self) -> list[Configuration]:
        """By falling mean reward."""
        history, runs = self.history.counted, self.history.counted.runs
        columns = history.rewards(self.settings.cost_weight), runs.utility, runs.cost
        means = np.column_stack([mean_by(runs.team, column, len(history.teams)) for column in columns]).tolist()
        found = (
            Configuration(team, history.team_names[team], history.teams[team], size, *means[team])
            for team, size in enumerate(np.bincount(self.history.runs.team).tolist())
        )
        return sorted(found, key=lambda configuration: -configuration.mean_reward)

    @property
    def best_learner(self) -> Policy:
        """The policy that the verdict is about, where anything was measured."""
        scores = self.outcomes.scores
        learners = (policy for policy in LEARNERS if policy in scores)
        return max(learners, key=lambda p: (scores[p].gain, scores[p].may_gain, scores[p].difference))

    @property
    def winner(self) -> Policy | None:
        """The policy to route with, if any showed a gain."""
        return self.best_learner if self.outcomes.scores and self.outcomes.scores[self.best_learner].gain else None

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus.DONE if self.history.teams_per_task.max() > 1 else ExitStatus.NOTHING_TO_CHECK

    def findings(self) -> list[Finding]:
        found = self.diagnostics
        names = [self.history.team_names[team] for team in self.codebook.team_numbers(self.history)]
        return [
            *found.code_use.findings(names),
            *handicap_findings(self.history, self.codebook, self.best_fixed),
            *found.coverage.findings(self.history),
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
        from engine.prior.check.verdict import verdict

        return verdict(self)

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
            "settings": asdict(self.settings),
        } | super().to_json()

    def sections(self) -> Iterable[Section]:
        from engine.prior.check.report import check_sections

        return check_sections(self)

    def sheet(self) -> Sheet:
        from engine.prior.check.report import check_sheet

        return check_sheet(self)


def _score_json(score: Score | None) -> dict[str, Any]:
    means = {f"mean_{name}": score and getattr(score, name) for name in ("reward", "utility", "cost")}
    return {
        "difference": score and score.difference,
        "interval": score and score.interval,
        "gain": bool(score and score.gain),
        "needed_for_gain": score and score.needed,
    } | means
