"""This module trains the MLP head and the proxy, on the CPU and from a seed, so that a fit can be repeated."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from engine.core.progress import Progress
from engine.prior.history import History
from engine.prior.method.codebook import NO_CODE, Codebook
from engine.prior.method.heads import Network, Networks, Predictor

MOST_EPOCHS = 200
FEWEST_TO_HOLD_BACK = 10  # tasks

_HIDDEN = 256
_LEARNING_RATE = 1e-3
_DROPOUT = 0.1
_PROXY_BATCH = 256
_HELD_BACK_ONE_IN = 5
# The search for the best epoch ends once this many steps, and this many epochs, have brought no better one.
_PATIENCE_STEPS, _PATIENCE_EPOCHS = 200, 10

_Examples = Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]  # inputs and targets, by example number

# The first optimiser takes seconds of imports, which would otherwise spoil the estimate of the time left.
torch.optim.Adam([torch.zeros(1)])


@dataclass(frozen=True)
class _Problem:
    examples: _Examples
    task: np.ndarray  # of each example
    inputs: int
    outputs: int
    dropout: float
    batch: int
    loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def train_networks(
    history: History, codebook: Codebook, predictor: Predictor, seed: int, progress: Progress
) -> tuple[Networks, dict[str, int]]:
    """Train both networks, and give the number of epochs of each. It advances `progress` by 2 · MOST_EPOCHS."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():  # the caller's own random numbers are left alone
        mlp, mlp_epochs = _train(_head_problem(predictor), seed, progress)
        proxy, proxy_epochs = _train(_proxy_problem(history.counted, codebook, predictor), seed, progress)
    return Networks(mlp, proxy), {"mlp": mlp_epochs, "proxy": proxy_epochs}


def _head_problem(predictor: Predictor) -> _Problem:
    directions, targets = torch.tensor(predictor.directions), torch.tensor(predictor.soft_targets)
    return _Problem(
        examples=lambda rows: (directions[rows], targets[rows]),
        task=np.arange(len(targets)),
        inputs=predictor.width,
        outputs=predictor.code_count,
        dropout=_DROPOUT,
        batch=len(targets),
        loss=nn.functional.cross_entropy,
    )


def _proxy_problem(history: History, codebook: Codebook, predictor: Predictor) -> _Problem:
    known = codebook.run_codes(history) != NO_CODE  # a name outside the codebook has no features
    runs = history.runs.where(known)
    features, directions = torch.tensor(codebook.features(history.teams)), torch.tensor(predictor.directions)
    task, team = torch.tensor(runs.task), torch.tensor(runs.team)
    targets = torch.tensor(np.column_stack([runs.utility, history.relative_cost[known]]), dtype=torch.float32)
    return _Problem(
        examples=lambda rows: (torch.cat([features[team[rows]], directions[task[rows]]], dim=1), targets[rows]),
        task=runs.task,
        inputs=features.shape[1] + predictor.width,
        outputs=2,
        dropout=0.0,
        batch=_PROXY_BATCH,
        loss=lambda found, wanted: (found - wanted).square().sum(dim=1).mean(),
    )


def _train(problem: _Problem, seed: int, progress: Progress) -> tuple[Network, int]:
    held_back = torch.tensor(problem.task % _HELD_BACK_ONE_IN == _HELD_BACK_ONE_IN - 1)
    rows, epochs = torch.arange(len(held_back)), MOST_EPOCHS
    if problem.task.max() + 1 >= FEWEST_TO_HOLD_BACK and held_back.any() and not held_back.all():
        epochs = _best_epoch(problem, rows[~held_back], rows[held_back], seed, progress)
    else:
        progress.advance(MOST_EPOCHS)
    *_, model = _epochs(problem, rows, epochs, seed, progress)
    layers = [layer for layer in model if isinstance(layer, nn.Linear)]
    weights = tuple(layer.weight.detach().T.contiguous().numpy() for layer in layers)
    return Network(weights, tuple(layer.bias.detach().numpy() for layer in layers)), epochs


def _best_epoch(problem: _Problem, rows: torch.Tensor, held_back: torch.Tensor, seed: int, progress: Progress) -> int:
    """Find the first epoch with the lowest loss on the tasks held back."""
    patience = max(_PATIENCE_EPOCHS, _PATIENCE_STEPS / math.ceil(len(rows) / problem.batch))
    inputs, targets = problem.examples(held_back)
    best, lowest = 1, math.inf
    for epoch, model in enumerate(_epochs(problem, rows, MOST_EPOCHS, seed, progress), 1):
        with torch.no_grad():
            if (loss := float(problem.loss(model.eval()(inputs), targets))) < lowest:
                best, lowest = epoch, loss
        progress.advance()
        if epoch - best >= patience:
            progress.advance(MOST_EPOCHS - epoch)
            break
    return best


def _epochs(
    problem: _Problem, rows: torch.Tensor, count: int, seed: int, progress: Progress
) -> Iterator[nn.Sequential]:
    """Train a new network, and yield it after each epoch."""
    torch.default_generator.manual_seed(seed)
    model = nn.Sequential(
        *(nn.Linear(problem.inputs, _HIDDEN), nn.ReLU(), nn.Dropout(problem.dropout)),
        *(nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU(), nn.Dropout(problem.dropout)),
        nn.Linear(_HIDDEN, problem.outputs),
    )
    optimiser = torch.optim.Adam(model.parameters(), _LEARNING_RATE, fused=True)
    whole = [problem.examples(rows)] if len(rows) <= problem.batch else None
    for _ in range(count):
        model.train()
        for inputs, targets in whole or map(problem.examples, rows[torch.randperm(len(rows))].split(problem.batch)):
            optimiser.zero_grad()
            problem.loss(model(inputs), targets).backward()
            optimiser.step()
            progress.check()
        yield model
