"""An evaluation as a report."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from engine.core.bridge import Plot
from engine.core.document import Block, Section, Table, Text
from engine.core.palette import LIGHT
from engine.core.wording import count, excerpt, percent
from engine.reader.evaluation.result import ARMS, PAIRS, Attempt, Evaluation, points
from engine.reader.evaluation.statistics import Difference

if TYPE_CHECKING:
    from matplotlib.axes import Axes

METHOD = (
    "An answer is correct if its first line holds a known answer, which favours long answers; F1 is the overlap of "
    "words, which favours short ones. Differences are in points, with paired 95 % intervals over the questions."
)

_MOST_QUESTIONS = 200


def pair_table(evaluation: Evaluation) -> Table:
    rows = [
        (f"{ARMS[pair.a]} − {ARMS[pair.b]}", PAIRS[pair.a, pair.b], _gap(pair.accuracy), _gap(pair.f1))
        for pair in evaluation.pairs
    ]
    return Table.of(["Difference", "Owed to", "Accuracy", "F1"], rows)


def explanation_words(evaluation: Evaluation) -> str:
    if not (rates := evaluation.explanation):
        return ""
    return (
        f"Of {count(rates['questions'], 'question')} shown a supporting document, the top effect is one in "
        f"{percent(rates['top_effect'])}, the top mean of effect and effect alone in {percent(rates['rests_on'])}, and "
        f"the top cosine in {percent(rates['top_cosine'])}; chance is {percent(rates['chance'])}. "
        f"Effect less cosine: {points(rates['effect_less_cosine'])} points."
    )


def sections(evaluation: Evaluation) -> Iterator[Section]:
    yield Section("", [evaluation.summary()])
    if not evaluation.arms:
        return
    blocks: list[Block] = [pair_table(evaluation), Text(METHOD, muted=True)]
    yield Section("Paired differences", [*blocks, Plot("Differences with their intervals", partial(_draw, evaluation))])
    if words := explanation_words(evaluation):
        yield Section("What the answers rest on", [Text(words)])
    if differing := [trial for trial in evaluation.trials if trial.arms_differ]:
        rows: list[tuple[str | Text, ...]] = [
            (trial.query.question, trial.answers[0], *map(_attempt, trial.attempts.values()))
            for trial in differing[:_MOST_QUESTIONS]
        ]
        shown = Text(f"{len(rows):,} of the {len(differing):,}. The CSV export has every question.", muted=True)
        table = Table.of(["Question", "Known", *ARMS.values()], rows)
        yield Section("Questions where the arms differ in correctness", [shown, table])


def _gap(gap: Difference) -> Text:
    return Text(points(gap), "good" if gap.sign > 0 else "bad" if gap.sign < 0 else "neutral")


def _attempt(attempt: Attempt) -> Text:
    return Text(excerpt(attempt.answer, 80), "good" if attempt.correct else "bad")


def _draw(evaluation: Evaluation, axes: "Axes") -> None:
    measures = (("accuracy", "Accuracy", -0.13, LIGHT.reference, "o"), ("f1", "F1", 0.13, LIGHT.candidate, "s"))
    for name, label, shift, colour, marker in measures:
        for place, pair in enumerate(evaluation.pairs):
            gap: Difference = getattr(pair, name)
            axes.plot(100 * gap.difference, place + shift, marker, color=colour, label=None if place else label)
            if gap.interval:
                axes.plot([100 * end for end in gap.interval], [place + shift] * 2, color=colour)
    axes.axvline(0, color=LIGHT.muted, linewidth=0.8)
    axes.set_yticks(range(len(PAIRS)), [f"{ARMS[a]} − {ARMS[b]}" for a, b in PAIRS])
    axes.set(xlabel="points", ylim=(len(PAIRS) - 0.5, -0.5))
    axes.legend()
