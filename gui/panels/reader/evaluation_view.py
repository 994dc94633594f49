"""The arms' paired differences, and the questions behind each."""

from collections.abc import Callable
from functools import partial

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QTabWidget, QWidget

from engine.core.palette import MARKS
from engine.core.results import Tone
from engine.core.wording import count, excerpt, visible
from engine.reader.evaluation.report import METHOD, explanation_words
from engine.reader.evaluation.result import ARMS, PAIRS, Evaluation, Trial, points
from engine.reader.evaluation.statistics import Difference
from engine.reader.report import signed
from gui.widgets.basics import GAP, card, column, label, named, row, split
from gui.widgets.evidence import FindingsView, provenance_view
from gui.widgets.interval import intervals
from gui.widgets.table import Column, Table
from gui.widgets.text_view import Span, TextView
from gui.widgets.verdict import VerdictCard

_INTERVAL_WIDTH = 96


class EvaluationView(QWidget):
    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__()
        self._evaluation = evaluation
        self.verdict = VerdictCard(evaluation.warnings)
        self.verdict.show_summary(evaluation.summary())
        self.pairs, self.questions = Table("Paired differences"), Table("Questions")
        self.detail, self.filter = TextView("Selected question"), named(QComboBox(), "Questions to show")
        self._filters: dict[str, Callable[[Trial], bool]] = {
            f"Where {ARMS[pair.a]} and {ARMS[pair.b]} differ in correctness": partial(_differ, pair.a, pair.b)
            for pair in evaluation.pairs
        }
        self._filters |= (
            {"Where any arms differ in correctness": lambda trial: trial.arms_differ} if evaluation.arms else {}
        )
        self._filters["All questions"] = lambda trial: True
        self.filter.addItems(list(self._filters))
        self._count = label(role="muted")
        listing = card(row(self.filter, self._count, None), self.questions, grow=self.questions)
        questions = split(Qt.Orientation.Horizontal, (listing, 66), (card(self.detail), 34))
        overview = card(self.pairs)
        scores = QWidget()
        scores.setLayout(column(overview, questions, grow=questions))
        overview.setVisible(bool(evaluation.arms))
        tabs = QTabWidget()
        tabs.addTab(scores, "Questions")
        tabs.addTab(card(TextView("Method", [Span(f"{METHOD}\n\n{explanation_words(evaluation)}")])), "Method")
        tabs.addTab(FindingsView(evaluation.findings), "Audit")
        tabs.addTab(provenance_view(evaluation), "Provenance")
        self.setLayout(column(self.verdict, tabs, grow=tabs))
        self._show_pairs()
        self.questions.picked.connect(self._show_trial)
        self.pairs.picked.connect(self.filter.setCurrentIndex)
        self.filter.setCurrentIndex(len(self._filters) - 1 - any(trial.arms_differ for trial in evaluation.trials))
        self.filter.currentIndexChanged.connect(self._show_questions)
        self._show_questions()

    def _show_pairs(self) -> None:
        pairs = self._evaluation.pairs
        columns = [
            Column("Difference", lambda n: f"{ARMS[pairs[n].a]} − {ARMS[pairs[n].b]}"),
            Column("Owed to", lambda n: PAIRS[pairs[n].a, pairs[n].b], stretch=True),
        ]
        columns += _gap_columns("Accuracy", [pair.accuracy for pair in pairs])
        columns += _gap_columns("F1", [pair.f1 for pair in pairs])
        self.pairs.show_rows(columns, len(pairs))
        self.pairs.setFixedHeight(self.pairs.verticalHeader().defaultSectionSize() * (len(pairs) + 1) + GAP // 2)

    def _show_questions(self) -> None:
        trials, keeps = self._evaluation.trials, self._filters[self.filter.currentText()]
        rows = np.flatnonzero([keeps(trial) for trial in trials])
        columns = [Column("Question", lambda n: visible(trials[n].query.question), stretch=True)]
        columns += [self._arm_column(arm) for arm in self._evaluation.arms]
        self.questions.show_rows(columns, rows)
        self._count.setText(f"{len(rows):,} of {count(len(trials), 'question')}")
        if len(rows):
            self.questions.select(first := int(rows[0]))
            self._show_trial(first)
        else:
            self.detail.show_spans([Span("There is no such question.", "muted")])

    def _arm_column(self, arm: str) -> Column:
        attempts = [trial.attempts[arm] for trial in self._evaluation.trials]
        return Column(
            ARMS[arm].split()[0],
            lambda n: f"{MARKS[_tone(attempts[n].correct)]} {visible(excerpt(attempts[n].answer, 200))}",
            np.array([attempt.correct for attempt in attempts]),
            width=128,
            tone=lambda n: _tone(attempts[n].correct),
        )

    def _show_trial(self, place: int) -> None:
        trial = self._evaluation.trials[place]
        spans = [
            Span(visible(trial.query.question) + "\n", bold=True),
            Span("Known: ", "muted"),
            Span(visible(" | ".join(trial.answers))),
        ]
        for arm, attempt in trial.attempts.items():
            tone = _tone(attempt.correct)
            spans += [Span(f"\n{MARKS[tone]} {ARMS[arm]}: ", tone), Span(visible(attempt.answer))]
        for index, document in enumerate(trial.query.documents):
            notes = ["supporting"] * trial.supporting[index] + [f"cosine {trial.cosines[index]:.3f}"]
            notes += [f"effect {signed(trial.effects.effect[index])}"] if trial.effects else []
            spans += [
                Span(f"\n\n[{index + 1}] {visible(document.name)}\n", bold=True),
                Span(", ".join(notes) + "\n", "accent" if trial.supporting[index] else "muted"),
                Span(visible(document.text, keep="\n")),
            ]
        self.detail.show_spans(spans)


def _differ(first: str, second: str, trial: Trial) -> bool:
    return trial.attempts[first].correct != trial.attempts[second].correct


def _tone(correct: bool) -> Tone:
    return "good" if correct else "bad"


def _gap_columns(name: str, gaps: list[Difference]) -> list[Column]:
    paint = intervals(
        [(gap.difference, *(gap.interval or ())) for gap in gaps],
        lambda n: _tone(gaps[n].sign > 0) if gaps[n].sign else None,
    )
    return [
        Column(f"{name}, points (95 %)", lambda n: points(gaps[n]), numeric=True),
        Column("", lambda n: "", width=_INTERVAL_WIDTH, paint=paint),
    ]
