"""This shows a question with its answer, beside plain RAG's and earlier ones, and the prompt that the model saw."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QBoxLayout, QComboBox, QLineEdit, QTabWidget, QWidget

from engine.core.document import Column
from engine.core.palette import MARKS
from engine.core.presenter import Presenter
from engine.core.wording import excerpt, percent, visible
from engine.reader.diagnosis import relevance_warning
from engine.reader.presenter import (
    KL_LEGEND,
    AnswersPresenter,
    answer_so_far,
    search_text,
    signed,
    skipped_table,
    token_table,
)
from engine.reader.result import Answer, Answers, PlainAnswer, Search
from engine.reader.templates import MARKER
from gui.panels.reader.documents import DocumentsView
from gui.widgets.basics import GAP, TIGHT, button, card, column, label, named, row, set_style, split
from gui.widgets.blocks import BlocksView, charts_in
from gui.widgets.evidence import FindingsView, provenance_view
from gui.widgets.table import TableView
from gui.widgets.text_view import Span, TextView
from gui.widgets.verdict import VerdictCard

_EXPECTED_WIDTH = 220


class AnswersView(QWidget):
    asked = Signal(object)  # the fields of the earlier request that change

    def __init__(self, answers: Answers, history: Sequence[Answer], *, can_ask: bool) -> None:
        super().__init__()
        self.answers, self.is_asking, self._can_ask = answers, False, can_ask
        self.chooser = named(QComboBox(self), "Query")
        self.chooser.addItems([visible(excerpt(answer.query.id, 30)) for answer in answers.readings])
        self.chooser.setVisible(len(answers.readings) > 1)
        self.question = named(QLineEdit(), "Question")
        self.expected = named(QLineEdit(placeholderText="Expected answer"), "Expected answer")
        self.expected.setFixedWidth(_EXPECTED_WIDTH)
        self.ask_button = button("Ask", self._ask, "primary")
        doubts = tuple(
            filter(None, map(relevance_warning, answers.readings))
        )  # each is shown whole, with its own answer
        self.verdict = VerdictCard([warning for warning in answers.warnings if not warning.endswith(doubts)])
        self.remark, self.test_button = label(wrap=True), button("Test that", self._test)
        self.test_button.setToolTip("Ask again over the passages that should give the expected answer")
        lines = self.verdict.layout()
        assert isinstance(lines, QBoxLayout)
        lines.insertLayout(
            lines.indexOf(self.verdict.headline) + 1, row(self.remark, self.test_button, grow=self.remark)
        )
        self.documents, self.plain = DocumentsView(answers, can_edit=can_ask), PlainView()
        self.prompt, self.history = TextView("Prompt"), HistoryView(history)
        self.tabs = QTabWidget()
        self.tabs.addTab(self.documents, "Documents")
        self.tabs.setTabVisible(self.tabs.addTab(self.plain, "Beside plain RAG"), answers.readings[0].plain is not None)
        self.tabs.addTab(card(self.prompt), "Prompt and answer")
        self.tabs.addTab(self.history, "History")
        if answers.search:
            self.tabs.addTab(_corpus_view(answers.search), "Corpus")
        add_common_tabs(self.tabs, AnswersPresenter(answers))
        asking = row(self.chooser, self.question, self.expected, self.ask_button, grow=self.question)
        self.setLayout(column(asking, self.verdict, self.tabs, grow=self.tabs))
        for control in (self.expected, self.ask_button):
            control.setVisible(can_ask)
        if can_ask:
            for field in (self.question, self.expected):
                field.returnPressed.connect(self.ask_button.click)
        else:
            self.question.setEnabled(False)
            self.question.setToolTip("This is a saved answer. Choose Reader set-up to ask a question.")
        self.documents.edited.connect(self._name_the_action)
        self.documents.edited.connect(self._show_verdict)
        self.question.textEdited.connect(self._show_verdict)
        self.chooser.currentIndexChanged.connect(self._show_answer)
        self._show_answer()

    @property
    def answer(self) -> Answer:
        return self.answers.readings[self.chooser.currentIndex()]

    def start_asking(self) -> None:
        self.is_asking = True
        self.verdict.show_summary(answer_so_far(""))
        self.remark.hide()
        self.test_button.hide()
        for stale in (self.ask_button, self.tabs):  # the tabs still show the earlier question
            stale.setEnabled(False)

    def stop_asking(self) -> None:
        """Go back to this result's own answer. A new one is a result of its own."""
        self.is_asking = False
        self.ask_button.setEnabled(True)
        self.tabs.setEnabled(True)
        self._show_verdict()

    def _show_verdict(self) -> None:
        if self.is_asking:
            return
        summary, diagnosis = AnswersPresenter(self.answers).verdict(self.chooser.currentIndex()), self.answer.diagnosis
        is_reworded = self.question.isModified() and self.question.text().strip() != self.answer.query.question.strip()
        if self.documents.is_edited or is_reworded:
            changed = "documents" if self.documents.is_edited else "question"
            summary = replace(summary, tone="caution", badge=f"Out of date: you changed the {changed}. Ask again")
        self.verdict.show_summary(summary)
        words = diagnosis.message if diagnosis else relevance_warning(self.answer)
        tone = diagnosis.tone if diagnosis else "caution"
        self.remark.setText(f"{MARKS[tone]} {visible(words)}")
        set_style(self.remark, tone=tone)
        self.remark.setVisible(bool(words))
        self.test_button.setVisible(bool(self._can_ask and diagnosis and diagnosis.try_documents))

    def _ask(self) -> None:
        self.asked.emit(
            {
                "query_id": None if self.answers.search else self.answer.query.id,
                "question": self.question.text(),
                "expected": self.expected.text().strip() or None,
                "documents": self.documents.chosen_ids,
            }
        )

    def _test(self) -> None:
        if diagnosis := self.answer.diagnosis:
            self.documents.choose(diagnosis.try_documents)
            self._ask()

    def _name_the_action(self) -> None:
        retrieves = self.answers.search and not self.documents.chosen_ids
        self.ask_button.setText("Search and ask" if retrieves else "Ask over these documents")

    def _show_answer(self) -> None:
        answer = self.answer
        self.question.setText(answer.query.question.strip())
        self.question.setCursorPosition(0)
        self.expected.setText(answer.diagnosis.expected if answer.diagnosis else "")
        self.documents.show_answer(answer)
        self.history.set_beside(answer)
        marker = Span(MARKER, "accent", bold=True, fixed=True, marked=True)
        spans = [
            span for piece in answer.prompt.pieces for span in (marker, Span(visible(piece, keep="\n\t"), fixed=True))
        ]
        self.prompt.show_spans(
            [*spans[1:], Span(" " + visible(answer.anchor, keep="\n\t"), "caution", bold=True, fixed=True)]
        )
        if answer.plain:
            self.plain.show_answer(answer, answer.plain)


class PlainView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.answers, self.tokens = TextView("Both answers"), TableView("KL by token")
        self.setLayout(column(split(Qt.Orientation.Horizontal, (card(self.answers), 60), (card(self.tokens), 40))))

    def show_answer(self, answer: Answer, plain: PlainAnswer) -> None:
        self.answers.show_spans(
            [
                Span("R²AG\n", "reference", bold=True),
                Span(visible(answer.anchor, keep="\n\t") + "\n\n"),
                Span("Plain RAG\n", "candidate", bold=True),
                Span(visible(plain.answer, keep="\n\t") + "\n\n"),
                Span(KL_LEGEND, "muted"),
            ]
        )
        self.tokens.show_table(token_table(answer, plain))


class HistoryView(QWidget):
    """It lists the questions asked so far, any of which can be set beside the one on show."""

    def __init__(self, answers: Sequence[Answer]) -> None:
        super().__init__()
        self._answers = newest = answers[::-1]
        self.table, self.own, self.other = TableView("History"), TextView("This answer"), TextView("Selected answer")
        columns = [
            Column("Question", lambda n: visible(excerpt(newest[n].query.question, 200)), stretch=True),
            Column("Hypothesis", lambda n: visible(excerpt(newest[n].anchor, 200)), stretch=True),
        ]
        self.table.show_rows(columns, len(newest))
        both = split(Qt.Orientation.Horizontal, (card(self.own), 50), (card(self.other), 50))
        self.setLayout(column(split(Qt.Orientation.Vertical, (card(self.table), 35), (both, 65))))
        self.table.picked.connect(self._show_other)

    def set_beside(self, answer: Answer) -> None:
        self.own.show_spans(_described("This answer", answer))
        others = [place for place, other in enumerate(self._answers) if other is not answer]
        if others:
            self.table.select(others[0])
        else:
            self.other.show_spans([Span("Ask another question, and it can be set beside this one.", "muted")])

    def _show_other(self, place: int) -> None:
        self.other.show_spans(_described("Selected answer", self._answers[place]))


def add_common_tabs(tabs: QTabWidget, presenter: Presenter[Any]) -> None:
    """Add the tabs that answers and evaluations share: any charts, the audit of the reader, and the provenance."""
    if charts := charts_in(block for section in presenter.sections() for block in section.blocks):
        tabs.addTab(BlocksView("Charts", charts), "Charts")
    tabs.addTab(FindingsView(presenter.result.findings), "Audit")
    tabs.addTab(provenance_view(presenter.result), "Provenance")


def _corpus_view(search: Search) -> QWidget:
    table, none_skipped = TableView("Skipped files"), "" if search.skipped else " No file was skipped."
    table.show_table(skipped_table(search))
    words = label(f"{visible(search.folder)}: {search_text(search)}{none_skipped}", wrap=True)
    words.setContentsMargins(GAP, TIGHT, GAP, 0)
    return card(words, table if search.skipped else None, grow=table)


def _described(title: str, answer: Answer) -> list[Span]:
    spans = [
        Span(f"{title}\n", "muted"),
        Span(visible(answer.query.question.strip()) + "\n"),
        Span(visible(answer.anchor, keep="\n") + "\n", "caution", bold=True),
    ]
    effects = answer.effects
    for place, relevance in enumerate(answer.relevance):
        effect = f"effect {signed(effects.effect[place])}, " if effects else ""
        spans += [
            Span(f"\n{visible(answer.cite(place))}", bold=place in answer.rests_on),
            Span(f"  {effect}relevance {percent(relevance)}", "muted"),
        ]
    return spans
