"""This module describes an evaluation, and its scores while it goes on."""

from collections.abc import Iterator, Sequence

import numpy as np

from engine.core.chart import Axis, Chart, Intervals, Mark, Points, Rule, Shape
from engine.core.document import CellInterval, Column, Detail, Hint, Section, Sheet, Table, Text
from engine.core.palette import Colour
from engine.core.presenter import Presenter
from engine.core.results import Summary, Tone
from engine.core.wording import count, excerpt, number, percent, visible
from engine.reader.evaluation.result import ARMS, PAIRS, Difference, Evaluation, ScoredQuestion, arm_scores

METHOD = (
    "An answer is correct if its first line holds a known answer, which favours long answers; F1 is the overlap of "
    "words, which favours short ones. Differences are in points, with paired 95 % intervals over the questions."
)

_FEWEST_TO_TELL = 30  # questions; with fewer, even arms that always agree may be about ten points apart
_TONES: dict[int, Tone] = {1: "good", -1: "bad"}  # by the sign of a difference
_PAIR_NAMES = [f"{ARMS[a]} − {ARMS[b]}" for a, b in PAIRS]


class EvaluationPresenter(Presenter[Evaluation]):
    def verdict(self) -> Summary:
        result = self.result
        questions = count(len(result.trials), "held-out question" if result.held_out else "question")
        areas, no_area = " against cosine’s ".join(map(number, result.ranking.values())), ""
        if result.ranking["pooled_auc"] is None:
            which = "every" if any(result.trials[0].supporting) else "no"
            areas, no_area = "n/a", f"Relevance has no AUC, because {which} document that was read is a supporting one."
        if not result.arms:
            ranked = f"On {questions}, relevance has a pooled AUC of {areas}."
            return Summary("neutral", "Ranking only", no_area or ranked)
        is_few = len(result.trials) < _FEWEST_TO_TELL
        both, _, features = (pair.accuracy for pair in result.pairs)
        badge = "Too few questions to tell" if is_few else "No measurable difference in accuracy"
        if both.sign:
            badge = "Better than plain RAG" if both.sign > 0 else "Worse than plain RAG"
        finding = "The features themselves make no measurable difference."
        if features.sign:
            finding = f"The features themselves {'add to' if features.sign > 0 else 'take from'} it."
        elif is_few:
            finding = "There are too few questions to tell whether the features help."
        headline = f"{_accuracy_text(questions, in_points(both))} {finding} {no_area}".rstrip()
        figures = (*_arm_figures(result.arms), ("Relevance AUC", areas))
        return Summary(_TONES.get(both.sign, "neutral"), badge, headline, figures)

    def sections(self) -> Iterator[Section]:
        yield Section("", [self.verdict()])
        if not self.result.arms:
            return
        yield Section("Paired differences", [self.pair_table(), Detail([Text(METHOD, muted=True)]), self._chart()])
        if words := self.explanation_text():
            yield Section("What the answers rest on", [Text(words)])
        differing = [row for row, scored in enumerate(self.result.trials) if scored.arms_differ]
        words = f"The arms differ in correctness on {count(len(differing), 'question')}."
        hints = [Hint("`show --rows` lists them from a saved run.")] if differing else []
        yield Section("Questions", [Text(words), *hints, Detail([self.question_table(differing)])])

    def sheet(self) -> Sheet:
        headers = [f"{arm}_{name}" for arm in self.result.arms for name in ("answer", "correct", "f1")]
        rows: list[list[str | float]] = []
        for scored in self.result.trials:
            rows.append([scored.query.id, scored.query.question, " | ".join(scored.answers)])
            for arm in scored.attempts.values():
                rows[-1] += [arm.answer, int(arm.correct), arm.f1]
        return Sheet(["id", "question", "answers", *headers], rows)

    def pair_table(self) -> Table:
        pairs = self.result.pairs
        columns = [
            Column("Difference", _PAIR_NAMES.__getitem__),
            Column("Owed to", lambda row: PAIRS[pairs[row].a, pairs[row].b], stretch=True),
            *_difference_columns("Accuracy", [pair.accuracy for pair in pairs]),
            *_difference_columns("F1", [pair.f1 for pair in pairs]),
        ]
        return Table(columns, len(pairs))

    def question_table(self, rows: Sequence[int]) -> Table:
        scored = self.result.trials

        def arm_column(arm: str) -> Column:
            given = [question.attempts[arm] for question in scored]
            return Column(
                ARMS[arm],
                lambda row: Text(visible(excerpt(given[row].answer, 200)), "good" if given[row].correct else "bad"),
                [answer.correct for answer in given],
                width=136,
            )

        columns = [
            Column("Question", lambda row: visible(scored[row].query.question), stretch=True),
            Column("Known", lambda row: visible(scored[row].answers[0]), secondary=True),
            *map(arm_column, self.result.arms),
            Column("Id", lambda row: visible(scored[row].query.id), secondary=True),
        ]
        return Table(columns, rows, noun="question", most_reported=200, rest_in="an export as CSV")

    def explanation_text(self) -> str:
        if not (rates := self.result.explanation):
            return ""
        return (
            f"Of {count(rates['questions'], 'question')} shown a supporting document, the top effect is one in "
            f"{percent(rates['top_effect'])}, the top mean of effect and effect alone in {percent(rates['rests_on'])}, "
            f"and the top cosine in {percent(rates['top_cosine'])}; chance is {percent(rates['chance'])}. "
            f"Effect less cosine: {in_points(rates['effect_less_cosine'])} points."
        )

    def _chart(self) -> Chart:
        pairs = self.result.pairs
        marks = [
            Rule(0),
            *_difference_marks("Accuracy", [pair.accuracy for pair in pairs], -0.13, "reference", "circle"),
            *_difference_marks("F1", [pair.f1 for pair in pairs], 0.13, "candidate", "square"),
        ]
        names = Axis.of_categories(_PAIR_NAMES, inverted=True)
        return Chart("Differences with their intervals", Axis("points"), names, marks)


def scores_so_far(scored: Sequence[ScoredQuestion]) -> Summary:
    questions = f"{count(len(scored), 'question')} so far"
    if not (arms := arm_scores(scored)):
        return Summary("neutral", "Partial", f"Relevance has ranked {questions}. Its AUC comes at the end.")
    headline = _accuracy_text(questions, _signed(arms["r2ag"]["accuracy"] - arms["plain"]["accuracy"]))
    return Summary("neutral", "Partial", f"{headline} Intervals come at the end.", _arm_figures(arms))


def _accuracy_text(questions: str, points: str) -> str:
    return f"On {questions}, R²AG’s accuracy differs from plain RAG’s by {points} points."


def _arm_figures(arms: dict[str, dict[str, float]]) -> tuple[tuple[str, str], ...]:
    return tuple(
        (f"{ARMS[arm]}: accuracy · F1", f"{percent(scores['accuracy'])} · {scores['f1']:.3f}")
        for arm, scores in arms.items()
    )


def _signed(share: float) -> str:
    return f"{100 * share:+.1f}".replace("-", "−")


def in_points(gap: Difference) -> str:
    bounds = " to ".join(map(_signed, gap.interval)) if gap.interval else "no interval"
    return f"{_signed(gap.difference)} ({bounds})"


def _difference_columns(name: str, gaps: list[Difference]) -> list[Column]:
    tones = [_TONES.get(gap.sign) for gap in gaps]
    drawing = CellInterval([(gap.difference, *(gap.interval or ())) for gap in gaps], tones.__getitem__)
    return [
        Column(f"{name}, points (95 %)", lambda row: Text(in_points(gaps[row]), tones[row]), numeric=True),
        Column("", lambda row: "", width=96, drawing=drawing),
    ]


def _difference_marks(name: str, gaps: list[Difference], shift: float, colour: Colour, shape: Shape) -> list[Mark]:
    places = np.arange(len(gaps)) + shift
    lows, highs = 100 * np.array([gap.interval or (np.nan, np.nan) for gap in gaps]).T
    return [
        Intervals(places, lows, highs, horizontal=True, colour=colour, width=2),
        Points([100 * gap.difference for gap in gaps], places, shape=shape, colour=colour, label=name),
    ]
