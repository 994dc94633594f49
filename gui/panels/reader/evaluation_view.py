"""This module shows the arms' paired differences, and the questions behind each."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QTabWidget, QWidget

from engine.core.palette import MARKS
from engine.core.results import Tone
from engine.core.wording import count, visible
from engine.reader.evaluation.presenter import METHOD, EvaluationPresenter
from engine.reader.evaluation.result import ARMS, Evaluation, ScoredQuestion
from engine.reader.presenter import signed
from gui.panels.reader.answers_view import add_common_tabs
from gui.widgets.basics import card, column, label, named, row, split
from gui.widgets.table import TableView
from gui.widgets.text_view import Span, TextView
from gui.widgets.verdict import VerdictCard

_ANY_DIFFER, _ALL = "Where any arms differ in correctness", "All questions"


class EvaluationView(QWidget):
    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__()
        self._presenter = presenter = EvaluationPresenter(evaluation)
        self.verdict = VerdictCard(evaluation.warnings)
        self.verdict.show_summary(presenter.verdict())
        self.pairs, self.questions = TableView("Paired differences"), TableView("Questions", most_lines=2)
        self.detail, self.filter = TextView("Selected question"), named(QComboBox(), "Questions to show")
        self._filters: dict[str, Callable[[ScoredQuestion], bool]] = {
            f"Where {ARMS[pair.a]} and {ARMS[pair.b]} differ in correctness": partial(_differ, pair.a, pair.b)
            for pair in evaluation.pairs
        }
        if evaluation.arms:
            self._filters[_ANY_DIFFER] = lambda scored: scored.arms_differ
        self._filters[_ALL] = lambda scored: True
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
        tabs.addTab(card(TextView("Method", [Span(f"{METHOD}\n\n{presenter.explanation_text()}")])), "Method")
        add_common_tabs(tabs, presenter)
        self.setLayout(column(self.verdict, tabs, grow=tabs))
        self.pairs.show_table(presenter.pair_table())
        self.pairs.fit_height(len(evaluation.pairs))
        self.questions.picked.connect(self._show_question)
        self.pairs.picked.connect(self.filter.setCurrentIndex)
        any_differ = any(scored.arms_differ for scored in evaluation.trials)
        self.filter.setCurrentText(_ANY_DIFFER if any_differ else _ALL)
        self.filter.currentIndexChanged.connect(self._show_questions)
        self._show_questions()

    def _show_questions(self) -> None:
        trials, keeps = self._presenter.result.trials, self._filters[self.filter.currentText()]
        rows = [row for row, scored in enumerate(trials) if keeps(scored)]
        self.questions.show_table(self._presenter.question_table(rows))
        self._count.setText(f"{len(rows):,} of {count(len(trials), 'question')}")
        if rows:
            self.questions.select(rows[0])
            self._show_question(rows[0])
        else:
            self.detail.show_spans([Span("There is no such question.", "muted")])

    def _show_question(self, place: int) -> None:
        scored = self._presenter.result.trials[place]
        spans = [
            Span(visible(scored.query.question) + "\n", bold=True),
            Span("Known: ", "muted"),
            Span(visible(" | ".join(scored.answers))),
        ]
        for arm, attempt in scored.attempts.items():
            tone: Tone = "good" if attempt.correct else "bad"
            spans += [Span(f"\n{MARKS[tone]} {ARMS[arm]}: ", tone), Span(visible(attempt.answer))]
        for index, document in enumerate(scored.query.documents):
            notes = ["supporting"] if scored.supporting[index] else []
            notes.append(f"cosine {scored.cosines[index]:.3f}")
            if scored.effects:
                notes.append(f"effect {signed(scored.effects.effect[index])}")
            spans += [
                Span(f"\n\n[{index + 1}] {visible(document.name)}\n", bold=True),
                Span(", ".join(notes) + "\n", "accent" if scored.supporting[index] else "muted"),
                Span(visible(document.text, keep="\n")),
            ]
        self.detail.show_spans(spans)


def _differ(first: str, second: str, scored: ScoredQuestion) -> bool:
    return scored.attempts[first].correct != scored.attempts[second].correct
