"""Cross-validation finds what each policy picks for tasks that it has never seen, and what those picks earned.

Everything, the codebook too, is fitted without the held-out tasks.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from engine.core.progress import Progress
from engine.prior.history import History, mean_by
from engine.prior.method.codebook import Codebook
from engine.prior.method.diagnostics import best_fixed
from engine.prior.method.evidence import FEWEST_TASKS, Difference
from engine.prior.method.heads import fit_predictor, sample_anchors
from engine.prior.method.prior import expected_rewards, select
from engine.prior.method.settings import Settings

Policy = Literal["kernel", "mlp", "selector", "best_fixed", "random", "hindsight"]

FOLD_COUNT = 5
NO_PICK = -1


def held_out_picks(
    history: History,
    directions: np.ndarray,
    queries: np.ndarray,
    kept: np.ndarray,
    settings: Settings,
    with_networks: bool,
    progress: Progress,
) -> dict[Policy, np.ndarray]:
    """Give the team that each learning policy, and the best fixed graph, picks for each task, as [T].

    Tasks with one number in `queries` share a fold. Only the `kept` tasks are trained on, or given a pick.
    """
    policies: tuple[Policy, ...] = ("kernel", "mlp", "selector") if with_networks else ("kernel",)
    picks = {policy: np.full(history.task_count, NO_PICK) for policy in (*policies, "best_fixed")}
    if with_networks:
        from engine.prior.method.training import MOST_EPOCHS, train_networks

        progress.stage(f"Training on each of {FOLD_COUNT} folds", FOLD_COUNT * 2 * MOST_EPOCHS)
    else:
        progress.stage(f"Fitting on each of {FOLD_COUNT} folds", FOLD_COUNT)
    for fold in range(FOLD_COUNT):
        progress.check()
        in_fold = queries % FOLD_COUNT == fold
        held_out, trained_on = kept & in_fold, kept & ~in_fold
        training, asked = history.of_tasks(trained_on), directions[held_out]
        if not (held_out.any() and training.runs.succeeded.any()):
            continue
        codebook = Codebook.from_history(training, settings.capacity)
        teams = codebook.team_numbers(training)
        predictor = fit_predictor(training, directions[trained_on], codebook, settings)
        priors = {"kernel": predictor.priors(asked)}
        picks["best_fixed"][held_out] = best_fixed(training, codebook, settings.cost_weight)
        picks["kernel"][held_out] = teams[priors["kernel"].argmax(axis=1)]
        if with_networks:
            sampled = np.isin(np.arange(training.task_count), sample_anchors(training.task_count))
            if not sampled.all():  # training would otherwise take ever longer
                training = training.of_tasks(sampled)
                predictor = fit_predictor(training, directions[trained_on][sampled], codebook, settings)
            networks, _ = train_networks(training, codebook, predictor, settings.seed, progress)
            priors["mlp"] = networks.priors(asked)
            picks["mlp"][held_out] = teams[priors["mlp"].argmax(axis=1)]
            estimates = networks.estimates(codebook.features(codebook.codes), asked)
            scores = expected_rewards(estimates, settings.cost_weight)
            picks["selector"][held_out] = teams[list(map(select, priors[settings.head], scores))]
        else:
            progress.advance()
    return picks


@dataclass(frozen=True)
class Score(Difference):
    """It holds a policy's means over the scored tasks, and its paired difference from the best fixed graph."""

    reward: float
    utility: float
    cost: float


@dataclass(frozen=True, eq=False)
class Outcomes:
    by_task: dict[Policy, np.ndarray]  # reward, utility and cost, [T, 3]; NaN where its pick was never run
    scored: np.ndarray  # bool [T]: the task ran every policy's pick
    scores: dict[Policy, Score]  # empty where too few tasks were scored

    @classmethod
    def of(
        cls,
        history: History,
        picks: dict[Policy, np.ndarray],
        cost_weight: float,
        queries: np.ndarray,
        unjudged: list[int],
    ) -> "Outcomes":
        """Score the picks, but not those of an `unjudged` team, which may pay on every task whatever the query."""
        if not picks:
            return cls({}, np.zeros(history.task_count, bool), {})
        runs, tasks, team_count = history.runs, np.arange(history.task_count), len(history.teams)
        pairs, columns = history.pairs, (history.rewards(cost_weight), runs.utility, runs.cost)
        means = np.column_stack([history.pair_means(column) for column in columns])
        keys = pairs[:, 0] * team_count + pairs[:, 1]
        by_task: dict[Policy, np.ndarray] = {}
        for policy, teams in picks.items():
            wanted = tasks * team_count + teams
            places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
            by_task[policy] = np.where(((keys[places] == wanted) & (teams != NO_PICK))[:, None], means[places], np.nan)
        by_task["random"] = np.column_stack([mean_by(pairs[:, 0], column, len(tasks)) for column in means.T])
        best_first = np.lexsort((-means[:, 0], pairs[:, 0]))
        by_task["hindsight"] = means[best_first[np.searchsorted(pairs[:, 0], tasks)]]
        scored = ~np.isnan(sum(outcome[:, 0] for outcome in by_task.values()))
        scored &= ~np.isin(list(picks.values()), unjudged).any(axis=0)
        if paired_queries(history, queries, scored) < FEWEST_TASKS:
            return cls(by_task, scored, {})
        # A repeated query counts once.
        distinct, which = np.unique(queries[scored], return_inverse=True)
        by_query = {
            policy: np.column_stack([mean_by(which, column, len(distinct)) for column in outcome[scored].T])
            for policy, outcome in by_task.items()
        }
        baseline = by_query["best_fixed"][:, 0]
        return cls(by_task, scored, {policy: _score(outcome, baseline) for policy, outcome in by_query.items()})


def paired_queries(history: History, queries: np.ndarray, kept: np.ndarray | bool = True) -> int:
    """Count the different queries of the kept tasks that ran two graphs."""
    return len(np.unique(queries[kept & (history.teams_per_task > 1)]))


def _score(outcomes: np.ndarray, baseline: np.ndarray) -> Score:
    found = Difference.of(outcomes[:, 0] - baseline)
    return Score(found.difference, found.standard_error, *outcomes.mean(axis=0).tolist())
