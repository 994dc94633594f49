"""This module describes a training run, and its losses while it goes on."""

from collections.abc import Iterator, Sequence

import numpy as np

from engine.core.chart import Axis, Chart, Line, Mark, Rule, Targets
from engine.core.document import Detail, Facts, Section, Sheet, Text
from engine.core.palette import Colour
from engine.core.presenter import Presenter
from engine.core.results import Summary
from engine.core.wording import count, duration, number
from engine.reader.training.result import Losses, Training, first_and_last, running_mean


class TrainingPresenter(Presenter[Training]):
    def verdict(self) -> Summary:
        run, losses = self.result, self.result.losses
        figures = (
            ("Answer loss", _change(losses.answer)),
            ("Relevance loss", _change(losses.warming + losses.relevance)),
            ("Steps", f"{run.steps:,} of {run.planned_steps:,}"),
            ("Time", duration(run.seconds)),
        )
        rose = "The answer loss rose. " if losses.answer_rose else ""
        headline = (
            f"A reader of {run.documents} documents for {run.model}. {count(run.questions, 'question')} taught "
            f"relevance, and {min(run.lessons, run.steps * run.batch):,} taught answers. "
            f"{rose}Only an evaluation shows whether it helps."
        )
        return Summary("caution" if rose else "neutral", "Trained", headline, figures)

    def facts(self) -> list[tuple[str, str]]:
        return [
            ("Artifact", self.result.folder),
            ("Manifest SHA-256", self.result.manifest_sha256),
            ("Questions that taught relevance", f"{self.result.questions:,}"),
            ("Questions fit to teach answers", f"{self.result.lessons:,}"),
        ]

    def sections(self) -> Iterator[Section]:
        yield Section("", [self.verdict(), Facts(self.facts())])
        legend = Text("Each loss is a cross-entropy. The charts draw every step faintly, under a running mean.")
        yield Section("Losses", [Detail([legend]), *loss_charts(self.result.losses)])

    def sheet(self) -> Sheet:
        losses = self.result.losses
        warming = [("warming", step, None, loss) for step, loss in enumerate(losses.warming, 1)]
        pairs = enumerate(zip(losses.answer, losses.relevance, strict=True), 1)
        joint = [("joint", step, *pair) for step, pair in pairs]
        return Sheet(("phase", "step", "answer_loss", "relevance_loss"), [*warming, *joint])


def loss_charts(losses: Losses, *, is_running: bool = False) -> Iterator[Chart]:
    """While training runs, the answer loss has its chart even before its first step."""
    if losses.answer or is_running:
        yield _chart("Answer loss", losses.answer, 1, "candidate")
    yield _chart("Relevance loss", losses.warming + losses.relevance, 1 - len(losses.warming), "reference")


def step_text(chart: Chart, place: int) -> str:
    """Give the figures of one step of a loss chart. Any other chart has none."""
    match chart.marks:
        case [Line(faint=True) as each, Line() as mean, *_]:
            if place < 0:
                return "no step yet"
            step, loss, average = (np.asarray(values)[place] for values in (each.x, each.y, mean.y))
            return f"step {step:,}: {number(loss)}, running mean {number(average)}"
    return ""


def _chart(title: str, losses: Sequence[float], first_step: int, colour: Colour) -> Chart:
    steps, means, label = first_step + np.arange(len(losses)), running_mean(losses), "step"
    marks: list[Mark] = [Line(steps, np.array(losses), colour=colour, faint=True)]
    marks += [Line(steps, means, colour=colour, width=2), Rule(0, horizontal=True)]
    if first_step <= 0:
        marks.append(Rule(0.5))
        label = "step (up to 0, the R²-Former learns alone)"
    low = None if losses else 0
    return Chart(
        title, Axis(label, "whole", low=low), Axis("nats", low=low, grid=True), marks, targets=Targets(steps, means)
    )


def _change(losses: Sequence[float]) -> str:
    return " → ".join(map(number, first_and_last(losses))) if losses else "n/a"
