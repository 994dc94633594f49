"""A training run as a report."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from engine.core.bridge import Plot
from engine.core.document import Facts, Section
from engine.core.palette import LIGHT
from engine.reader.training.result import Training, smoothed

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def sections(training: Training) -> Iterator[Section]:
    losses = training.losses
    yield Section("", [training.summary(), Facts(training.facts())])
    curves = (
        ("The answer’s cross-entropy: each step, and a running mean", losses.answer, 0, LIGHT.candidate),
        (
            "Relevance’s binary cross-entropy. Before step 0, the R²-Former learns alone",
            losses.warming + losses.relevance,
            -len(losses.warming),
            LIGHT.reference,
        ),
    )
    yield Section(
        "Losses", [Plot(words, partial(_draw, own, first, colour)) for words, own, first, colour in curves if own]
    )


def _draw(losses: Sequence[float], first: int, colour: str, axes: "Axes") -> None:
    steps = range(first + 1, first + 1 + len(losses))
    axes.plot(steps, losses, color=colour, alpha=0.25, linewidth=0.7)
    axes.plot(steps, smoothed(losses), color=colour)
    axes.set(xlabel="step", ylabel="nats", ylim=(0, None))
    axes.grid(axis="y")
