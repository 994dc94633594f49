"""What each policy picks for a task that it has never seen. Everything, the codebook too, is fitted without it."""

from typing import Literal

import numpy as np

from engine.core.progress import Progress
from engine.prior.journal.history import History
from engine.prior.method.baseline import best_fixed
from engine.prior.method.codebook import Codebook
from engine.prior.method.kernel import fit_predictor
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
    """For each policy that learns, and for the best fixed graph, the team picked for each task: [T].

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
            networks, _ = train_networks(training, codebook, predictor, settings.seed, progress)
            priors["mlp"] = networks.priors(asked)
            picks["mlp"][held_out] = teams[priors["mlp"].argmax(axis=1)]
            estimates = networks.estimates(codebook.features(codebook.codes), asked)
            scores = expected_rewards(estimates, settings.cost_weight)
            picks["selector"][held_out] = teams[list(map(select, priors[settings.head], scores))]
        else:
            progress.advance()
    return picks
