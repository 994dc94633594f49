"""The best fixed graph. Any configuration may be it, whether or not it is a code."""

from dataclasses import dataclass

import numpy as np

from engine.core.findings import Finding
from engine.core.wording import count
from engine.prior.journal.history import History, mean_by
from engine.prior.method.codebook import Codebook

_FAIR_SHARE = 0.2  # of the most-run configuration's tasks
_EVEN_SHARE = 0.8  # likewise
_FEWEST_TO_CONTEND = 3  # tasks
_CLEAR_LEAD = 2  # standard errors


@dataclass(frozen=True)
class Contender:
    """A configuration run too seldom to be the baseline, which clearly beat the baseline where both ran."""

    team: int
    tasks: int
    lead: float  # in mean reward


def well_run(history: History) -> np.ndarray:
    """bool [teams]. The others are passed over, or one lucky run would make a graph the best."""
    tasks = history.tasks_per_team
    return np.asarray(tasks >= _FAIR_SHARE * tasks.max())


def best_fixed(history: History, codebook: Codebook, cost_weight: float) -> int:
    """The well-run team with the highest mean reward over its tasks, and the lowest code on a tie."""
    teams = np.array(list(dict.fromkeys([*codebook.team_numbers(history).tolist(), *range(len(history.teams))])))
    totals = np.bincount(history.pairs[:, 1], history.pair_means(history.rewards(cost_weight)), len(teams))
    rewards = np.where(well_run(history), totals / history.tasks_per_team.clip(min=1), -np.inf)
    return int(teams[rewards[teams].argmax()])


def contenders(history: History, fixed: int, cost_weight: float) -> list[Contender]:
    """By falling lead."""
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


def handicap_findings(history: History, codebook: Codebook, fixed: int) -> list[Finding]:
    """What keeps a prior from choosing the best fixed graph as often as it deserves."""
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
