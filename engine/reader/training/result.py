"""What training made, and how its losses fell."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, ClassVar

import numpy as np

from engine.core.document import Section, Sheet
from engine.core.results import Result, Summary
from engine.core.wording import count, duration, number

_MOST_STEPS_AVERAGED = 40


@dataclass(frozen=True)
class Losses:
    """Nats, one a step. As a partial result it holds the steps since the last one."""

    warming: list[float] = field(default_factory=list)  # relevance, while the R²-Former learns alone
    answer: list[float] = field(default_factory=list)  # these two are the parts of the joint loss
    relevance: list[float] = field(default_factory=list)

    def extend(self, more: "Losses") -> None:
        self.warming.extend(more.warming)
        self.answer.extend(more.answer)
        self.relevance.extend(more.relevance)

    @property
    def answer_rose(self) -> bool:
        window = _window(self.answer)
        return bool(self.answer) and fmean(self.answer[-window:]) > fmean(self.answer[:window])

    def copy(self) -> "Losses":
        return Losses([*self.warming], [*self.answer], [*self.relevance])


def smoothed(losses: Sequence[float]) -> np.ndarray:
    """The mean of each loss and those just before it."""
    sums, ends = np.r_[0, np.cumsum(losses)], np.arange(1, len(losses) + 1)
    starts = np.maximum(ends - _window(losses), 0)
    means: np.ndarray = (sums[ends] - sums[starts]) / (ends - starts)
    return means


def _window(losses: Sequence[float]) -> int:
    return min(max(len(losses) // 8, 1), _MOST_STEPS_AVERAGED)


def _fall(losses: Sequence[float]) -> str:
    window = _window(losses)
    return f"{number(fmean(losses[:window]))} → {number(fmean(losses[-window:]))}" if losses else "n/a"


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
    batch: int = 1

    @property
    def steps(self) -> int:
        return len(self.losses.answer)

    def summary(self) -> Summary:
        figures = (
            ("Answer loss", _fall(self.losses.answer)),
            ("Relevance loss", _fall(self.losses.warming + self.losses.relevance)),
            ("Steps", f"{self.steps:,} of {self.planned_steps:,}"),
            ("Time", duration(self.seconds)),
        )
        headline = (
            f"A reader of {self.documents} documents for {self.model}. {count(self.questions, 'question')} taught "
            f"relevance, and {min(self.lessons, self.steps * self.batch):,} taught answers. "
            f"{'The answer loss rose. ' * self.losses.answer_rose}Only an evaluation shows whether it helps."
        )
        return Summary("caution" if self.losses.answer_rose else "neutral", "Trained", headline, figures)

    def facts(self) -> list[tuple[str, str]]:
        return [
            ("Artifact", self.folder),
            ("Manifest SHA-256", self.manifest_sha256),
            ("Questions that taught relevance", f"{self.questions:,}"),
            ("Questions fit to teach answers", f"{self.lessons:,}"),
        ]

    def to_json(self) -> dict[str, Any]:
        names = ("folder", "manifest_sha256", "documents", "questions", "lessons", "steps", "planned_steps", "seconds")
        return {name: getattr(self, name) for name in (*names, "losses")} | super().to_json()

    def sections(self) -> Iterable[Section]:
        from engine.reader.training.report import sections

        return sections(self)

    def sheet(self) -> Sheet:
        losses = self.losses
        rows: list[tuple[str | float | None, ...]] = [
            ("warming", step, None, loss) for step, loss in enumerate(losses.warming, 1)
        ]
        rows += [
            ("joint", step, *pair) for step, pair in enumerate(zip(losses.answer, losses.relevance, strict=True), 1)
        ]
        return Sheet(("phase", "step", "answer_loss", "relevance_loss"), rows)
