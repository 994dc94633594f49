"""What each policy picks for a task that it has never seen. Everything, the codebook too, is fitted without it."""

from typing import Literal

import numpy as np

from engine.core.progress import Progress
from engine.prior import selection
from engine.prior.codebook import Codebook
from engine.prior.fitting import Settings, fit_predictor
from engine.prior.history import History, mean_by

Policy = Literal["kernel", "mlp", "selector", "best_fixed", "random", "hindsight"]

FOLD_COUNT = 5
NO_PICK = -1

_FAIR_SHARE = 0.2  # of the most-run code's tasks


def held_out_picks(
    history: History, directions: np.ndarray, settings: Settings, with_networks: bool, progress: Progress
) -> dict[Policy, np.ndarray]:
    """For each policy that learns, and for the best fixed graph, the team picked for each task: [T]."""
    policies: tuple[Policy, ...] = ("kernel", "mlp", "selector") if with_networks else ("kernel",)
    picks = {policy: np.full(history.task_count, NO_PICK) for policy in (*policies, "best_fixed")}
    if with_networks:
        from engine.prior.training import MOST_EPOCHS, train_networks

        progress.stage(f"Training on each of {FOLD_COUNT} folds", FOLD_COUNT * 2 * MOST_EPOCHS)
    for fold in range(FOLD_COUNT):
        progress.check()
        held_out = np.arange(history.task_count) % FOLD_COUNT == fold
        training, queries = history.of_tasks(~held_out), directions[held_out]
        if not training.runs.succeeded.any():
            continue
        codebook = Codebook.from_history(training, settings.capacity)
        teams = codebook.team_numbers(training)
        predictor = fit_predictor(training, directions[~held_out], codebook, settings)
        priors = {"kernel": predictor.priors(queries)}
        picks["best_fixed"][held_out] = best_fixed(training, codebook, settings.cost_weight)
        picks["kernel"][held_out] = teams[priors["kernel"].argmax(axis=1)]
        if with_networks:
            networks, _ = train_networks(training, codebook, predictor, settings.seed, progress)
            priors["mlp"] = networks.priors(queries)
            picks["mlp"][held_out] = teams[priors["mlp"].argmax(axis=1)]
            estimates = networks.estimates(codebook.features(codebook.codes), queries)
            scores = selection.scores(estimates, settings.cost_weight)
            picks["selector"][held_out] = teams[list(map(selection.select, priors[settings.head], scores))]
    return picks


def best_fixed(history: History, codebook: Codebook, cost_weight: float) -> int:
    """The team with the highest mean reward, and the lowest code on a tie.

    A graph that was seldom run is passed over, or one lucky run would make it the best.
    """
    teams, team_count = codebook.team_numbers(history), len(history.teams)
    tasks = np.bincount(history.pairs[:, 1], minlength=team_count)[teams]
    rewards = mean_by(history.runs.team, history.rewards(cost_weight), team_count)[teams]
    return int(teams[np.where(tasks >= _FAIR_SHARE * tasks.max(), rewards, -np.inf).argmax()])
