"""This module holds what training made, and how its losses fell."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, ClassVar

import numpy as np

from engine.core.results import Result

_MOST_STEPS_AVERAGED = 40


@dataclass(frozen=True)
class Losses:
    """It holds each step's loss, in nats. As a partial result, it holds only the steps since the last report."""

    warming: list[float] = field(default_factory=list)  # relevance, while the R²-Former learns alone
    answer: list[float] = field(default_factory=list)  # these two are the parts of the joint loss
    relevance: list[float] = field(default_factory=list)

    def extend(self, more: "Losses") -> None:
        self.warming.extend(more.warming)
        self.answer.extend(more.answer)
        self.relevance.extend(more.relevance)

    @property
    def answer_rose(self) -> bool:
        if not self.answer:
            return False
        first, last = first_and_last(self.answer)
        return last > first


def running_mean(losses: Sequence[float]) -> np.ndarray:
    """Average each loss with those just before it."""
    sums, ends = np.r_[0, np.cumsum(losses)], np.arange(1, len(losses) + 1)
    starts = np.maximum(ends - _window(losses), 0)
    means: np.ndarray = (sums[ends] - sums[starts]) / (ends - starts)
    return means


def _window(losses: Sequence[float]) -> int:
    return min(max(len(losses) // 8, 1), _MOST_STEPS_AVERAGED)


def first_and_last(losses: Sequence[float]) -> tuple[float, float]:
    """Return the mean of the first few losses, and that of the last few."""
    return fmean(losses[: _window(losses)]), fmean(losses[-_window(losses) :])


@dataclass(frozen=True, eq=False)
class Training(Result):
    kind: ClassVar[str] = "training"

    folder: str
    data: str
    manifest_sha256: str
    model: str
    documents: int
    questions: int
    lessons: int  # the questions that the language model may be shown
    planned_steps: int
    seconds: float
    losses: Losses
    batch: int

    @property
    def steps(self) -> int:
        return len(self.losses.answer)

    def to_json(self) -> dict[str, Any]:
        names = ("folder", "manifest_sha256", "documents", "questions", "lessons", "steps", "planned_steps", "seconds")
        return {name: getattr(self, name) for name in (*names, "losses")} | super().to_json()
