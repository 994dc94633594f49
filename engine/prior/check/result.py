"""A finished check keeps each task's picks and every run, and derives its statistics and verdict from them."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from engine.core.findings import Finding
from engine.core.results import ExitStatus, Result, Summary
from engine.core.wording import count, excerpt
from engine.prior.check.cross_validation import Outcomes, Policy, Score, paired_queries
from engine.prior.check.workload import (
    EdgesAndCost,
    Homogeneity,
    NextRun,
    ShortList,
    homogeneity_finding,
)
from engine.prior.frontier.curve import Curve
from engine.prior.frontier.tracing import Picks
from engine.prior.frontier.verdict import CurveVerdict
from engine.prior.graphs import Team
from engine.prior.history import History, mean_by
from engine.prior.method.codebook import Codebook
from engine.prior.method.diagnostics import CodeUse, Contender, Coverage, baseline_findings, contenders
from engine.prior.method.evidence import FEWEST_TASKS, Dependence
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
    """It holds the means of one team's own runs, in which averaged repeats count once."""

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
    queries: np.ndarray | None  # [T], one number for the tasks that have one query; an old run file has none
    dependence: Dependence | None  # with it, only tasks that ran every well-run team have picks
    frontier: Picks | None  # the router's; an old run file has none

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
    def curve(self) -> Curve | None:
        curve = Curve(self.history, self.frontier, self.query_numbers) if self.frontier else None
        return None if curve and self.dependence and not curve.claim else curve

    @cached_property
    def configurations(self) -> list[Configuration]:
        """The configurations are in the order of falling mean reward."""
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
        """Return the policy to route with, if any showed a gain."""
        return self.best_learner if self.outcomes.scores and self.outcomes.scores[self.best_learner].gain else None

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus.DONE if self.history.teams_per_task.max() > 1 else ExitStatus.NOTHING_TO_CHECK

    def findings(self) -> list[Finding]:
        found = self.diagnostics
        names = [self.history.team_names[team] for team in self.codebook.team_numbers(self.history)]
        has_graphs = bool(self.codebook.n) or found.team != "unknown"
        return [
            *found.code_use.findings(names),
            *baseline_findings(self.history, self.codebook, self.best_fixed),
            *found.coverage.findings(self.history),
            found.short_list.finding(),
            *([found.edges_against_cost.finding(), homogeneity_finding(found.team)] if has_graphs else []),
        ]

    def to_json(self) -> dict[str, Any]:
        scores, summary, scored = self.outcomes.scores, verdict_of(self), int(self.outcomes.scored.sum())
        saving, scored = self.curve and self.curve.saving, scored or (len(self.curve.picks.tasks) if self.curve else 0)
        configurations = [asdict(configuration) for configuration in self.configurations]
        return {
            "verdict": summary.badge.lower(),
            "sentence": summary.headline,
            "frontier": self.curve.to_json() if self.curve else [],
            "cost_saved": saving and asdict(saving) | {"against": self.curve and self.curve.best_name},
            "suggested_budget": self.curve.suggested.budget if self.curve and self.curve.claim else None,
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


def _score_json(score: Score | None) -> dict[str, Any]:
    means = {f"mean_{name}": score and getattr(score, name) for name in ("reward", "utility", "cost")}
    return {
        "difference": score and score.difference,
        "interval": score and score.interval,
        "gain": bool(score and score.gain),
        "needed_for_gain": score and score.needed,
    } | means


def verdict_of(check: Check) -> Summary:
    """Sum a check up in a sentence. It is part of the result, because the JSON holds it."""
    routed, remark = CurveVerdict(check.curve, check.history) if check.curve else None, ""
    if routed and routed.curve.claim:
        summary = routed.gain()
    elif check.outcomes.scores:
        summary = _measured(check, routed)
    else:
        summary = routed.no_gain() if routed else _unmeasured(check)
    if check.dependence and (routed or check.outcomes.scores):
        remark = f" That holds only for tasks that ran every configuration, as {_dependence(check)}."
    elif check.contenders and not check.dependence:
        first = check.contenders[0]
        remark = (
            f" But {_name(check, first.team)} earned {first.lead:.3f} more than {_name(check, check.best_fixed)} on "
            f"the {count(first.tasks, 'task')} that ran both, which is too few to judge it by: run it on more."
        )
    return replace(summary, headline=summary.headline + remark)


def _name(check: Check, team: int) -> str:
    return excerpt(check.history.team_names[team], 60)


def _dependence(check: Check) -> str:
    assert check.dependence is not None
    first, second = _name(check, check.dependence.first), _name(check, check.dependence.second)
    return f"whether a task ran {second} depends on how {first} did on it"


def _measured(check: Check, routed: CurveVerdict | None) -> Summary:
    """Judge by the heads, where the router showed nothing."""
    scores, fixed = check.outcomes.scores, _name(check, check.best_fixed)
    learners = [policy for policy in LEARNERS if policy in scores]
    scored = int(check.outcomes.scored.sum())
    figures = (
        *((f"{POLICY_NAMES[policy]} − best fixed", str(scores[policy])) for policy in learners),
        ("Best fixed reward", f"{scores['best_fixed'].reward:.3f}"),
        ("Held-out tasks scored", f"{scored:,} of {check.history.task_count:,}"),
    )
    figures = routed.figures() if routed else figures
    # The sentence uses the words of the figures beneath it.
    baseline, reward = (fixed, "score net of cost") if routed else ("the best fixed graph", "reward")
    who, score = LEARNERS[check.best_learner], scores[check.best_learner]
    if score.gain:
        headline = f"The query matters: on held-out tasks {who} beats {baseline} by {score} in {reward}."
        return Summary("good", "Gain", headline, figures)
    if score.may_gain:
        headline = (
            f"No saving or gain can be shown yet: {who} leads by {score} in {reward}, a margin that luck sometimes "
            f"gives, so keep to {fixed} until more tasks confirm it."
        )
        return Summary("caution", "Possible gain", headline, figures)
    if routed and routed.curve.best_trade:  # a head's loss says nothing against a router that uses the query well
        return routed.no_gain()
    if scores[head := check.settings.head if check.settings.head in scores else "kernel"].loss:
        headline = (
            f"Choosing by query does worse: on held-out tasks {LEARNERS[head]} changes the {reward} by "
            f"{scores[head]}, so use {fixed}."
        )
        return Summary("bad", "Loss", headline, figures)
    if routed:
        return routed.no_gain()
    outlook = ", so"
    if score.difference > score.standard_error:  # else "no gain" would be read into an interval that is only wide
        outlook = f". A gain of up to {score.interval[1]:.3f} is not ruled out; until more tasks tell,"
    headline = f"On held-out tasks, choosing by query cannot be shown to pay{outlook} use {fixed}."
    return Summary("caution", "No measurable gain", headline, figures)


def _unmeasured(check: Check) -> Summary:
    history, paired = check.history, check.history.teams_per_task > 1
    if len(history.runs) == history.task_count:
        reason = "each task has one run"
    elif not paired.any():
        reason = "no task was run under two configurations"
    elif check.dependence:
        reason = _dependence(check)
    elif (queries := paired_queries(history, check.query_numbers)) < min(FEWEST_TASKS, paired.sum()):
        reason = f"it takes {FEWEST_TASKS} different queries, and the tasks that ran two configurations have {queries}"
    elif check.picks:
        reason = f"fewer than {FEWEST_TASKS} tasks ran two configurations and every policy's pick"
    else:
        reason = f"only {count(int(paired.sum()), 'task')} ran two configurations, and it takes {FEWEST_TASKS}"
    outlook = f"{_name(check, check.best_fixed)} leads so far"
    if check.dependence:
        outlook = "do the missing runs, whatever the outcome of the others"
    headline = f"The gain cannot be measured, because {reason}; {outlook}"
    if not paired.any() and len(history.teams) > 1:
        headline += ", but on its score alone and on other tasks than the rest"
    if history.task_count < FEWEST_TASKS:
        headline += f". Add at least {count(FEWEST_TASKS - history.task_count, 'task')}"
    figures = (
        ("Tasks", f"{history.task_count:,}"),
        ("Runs", f"{len(history.runs):,}"),
        ("Configurations", f"{len(history.teams):,}"),
        ("Runs to do next", f"{len(check.next_runs):,}"),
    )
    return Summary("caution", "Not measurable", f"{headline}.", figures)
