"""The two phases of training, with the progress that is saved as they go."""

import math
import time
from dataclasses import dataclass

import numpy as np

from engine.core.checkpoint import Checkpoint
from engine.core.errors import Cancelled
from engine.core.progress import Partial, Progress
from engine.reader.backbone import Backbone
from engine.reader.training.learner import Learner, Lesson
from engine.reader.training.lessons import lessons_of_step
from engine.reader.training.request import TrainRequest
from engine.reader.training.result import Losses

STATE = "state"
_PROGRESS_UNITS = 10_000


@dataclass(frozen=True, eq=False)
class State:
    weights: dict[str, np.ndarray]
    losses: Losses
    seconds: float


def planned_steps(request: TrainRequest, lessons: int) -> int:
    return math.ceil(request.epochs * lessons / request.batch) if request.steps is None else request.steps


def run_phases(
    learner: Learner,
    lessons: list[Lesson],
    backbone: Backbone,
    request: TrainRequest,
    seconds_used: float,
    checkpoint: Checkpoint,
    progress: Progress,
) -> tuple[Losses, float]:
    """Train until the steps or the time run out. Return the losses, and the seconds used by all sittings."""
    saved = checkpoint.load(STATE, State)
    started = time.monotonic() - (saved.seconds if saved else seconds_used)
    if saved:
        learner.restore(saved.weights)
        progress.report(Partial(saved.losses.copy()))
    losses = saved.losses if saved else _warm(learner, progress)

    def save() -> None:
        checkpoint.save(STATE, State(learner.state(), losses, time.monotonic() - started))

    steps, budget = planned_steps(request, len(lessons)), 60 * (request.minutes or math.inf)
    first_step, first_second, shown = len(losses.answer), time.monotonic() - started, 0
    progress.stage("Training with the language model", _PROGRESS_UNITS)
    try:
        for step in range(first_step, steps):
            if step and time.monotonic() - started >= budget:
                break
            batch = lessons_of_step(lessons, step, request.batch, request.seed)
            answer, relevance = learner.learn(step, batch, backbone)
            losses.extend(new := Losses(answer=[answer], relevance=[relevance]))
            if checkpoint.is_due:
                save()
            progress.report(Partial(new))
            by_time = (time.monotonic() - started - first_second) / max(budget - first_second, 1e-9)
            done = round(_PROGRESS_UNITS * min(max((step + 1 - first_step) / (steps - first_step), by_time), 1))
            progress.advance(done - shown)
            shown = done
    except Cancelled:  # it comes between steps, unlike Ctrl-C, so the state is whole
        save()
        raise
    save()  # if the artifact cannot be written, nothing need be learned again
    return losses, time.monotonic() - started


def _warm(learner: Learner, progress: Progress) -> Losses:
    losses = Losses()
    progress.stage("Warming the R²-Former", learner.warm_steps)
    for step in range(learner.warm_steps):
        losses.extend(new := Losses(warming=[learner.warm(step)]))
        progress.report(Partial(new))
        progress.advance()
    learner.end_warming()
    return losses
