"""A question with its answer, the documents that it rests on, and the prompt that the model saw."""

from collections.abc import Sequence
from dataclasses import replace

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QBoxLayout, QComboBox, QLineEdit, QTabWidget, QWidget

from engine.core.palette import MARKS
from engine.core.results import Summary
from engine.core.wording import excerpt, visible
from engine.reader.corpus.search import Search
from engine.reader.diagnosis import doubt
from engine.reader.result import HYPOTHESIS, Answers, Reading
from engine.reader.templates import MARKER
from gui.panels.reader.documents import DocumentsView
from gui.panels.reader.history import HistoryView
from gui.panels.reader.plain_view import PlainView
from gui.widgets.basics import GAP, TIGHT, button, card, column, label, named, row, set_style
from gui.widgets.evidence import FindingsView, provenance_view
from gui.widgets.table import Column, Table
from gui.widgets.text_view import Span, TextView
from gui.widgets.verdict import VerdictCard

_EXPECTED_WIDTH = 220


def answer_so_far(text: str) -> Summary:
    return Summary("caution", HYPOTHESIS, f"{text} ▮".lstrip())


class AnswersView(QWidget):
    asked = Signal(object)  # the fields of the earlier request that change

    def __init__(self, answers: Answers, history: Sequence[Reading], *, can_ask: bool) -> None:
        super().__init__()
        self.answers, self.is_asking, self._can_ask = answers, False, can_ask
        self.chooser = named(QComboBox(self), "Query")
        self.chooser.addItems([visible(excerpt(reading.query.id, 30)) for reading in answers.readings])
        self.chooser.setVisible(len(answers.readings) > 1)
        self.question = named(QLineEdit(), "Question")
        self.expected = named(QLineEdit(placeholderText="Expected answer"), "Expected answer")
        self.expected.setFixedWidth(_EXPECTED_WIDTH)
        self.ask_button = button("Ask", self._ask, "primary")
        doubts = tuple(filter(None, map(doubt, answers.readings)))  # each is shown whole, with its own answer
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
        self.tabs.addTab(FindingsView(answers.findings), "Audit")
        self.tabs.addTab(provenance_view(answers), "Provenance")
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
        self.chooser.currentIndexChanged.connect(self._show_reading)
        self._show_reading()

    @property
    def reading(self) -> Reading:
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
        summary, diagnosis = self.answers.summary(self.chooser.currentIndex()), self.reading.diagnosis
        is_reworded = self.question.isModified() and self.question.text().strip() != self.reading.query.question.strip()
        if self.documents.is_edited or is_reworded:
            changed = "documents" if self.documents.is_edited else "question"
            summary = replace(summary, tone="caution", badge=f"Out of date: you changed the {changed}. Ask again")
        self.verdict.show_summary(summary)
        words = diagnosis.message if diagnosis else doubt(self.reading)
        tone = diagnosis.tone if diagnosis else "caution"
        self.remark.setText(f"{MARKS[tone]} {visible(words)}")
        set_style(self.remark, tone=tone)
        self.remark.setVisible(bool(words))
        self.test_button.setVisible(bool(self._can_ask and diagnosis and diagnosis.try_documents))

    def _ask(self) -> None:
        self.asked.emit(
            {
                "query_id": None if self.answers.search else self.reading.query.id,
                "question": self.question.text(),
                "expected": self.expected.text().strip() or None,
                "documents": self.documents.chosen_ids,
            }
        )

    def _test(self) -> None:
        if diagnosis := self.reading.diagnosis:
            self.documents.choose(diagnosis.try_documents)
            self._ask()

    def _name_the_action(self) -> None:
        retrieves = self.answers.search and not self.documents.chosen_ids
        self.ask_button.setText("Search and ask" if retrieves else "Ask over these documents")

    def _show_reading(self) -> None:
        reading = self.reading
        self.question.setText(reading.query.question.strip())
        self.question.setCursorPosition(0)
        self.expected.setText(reading.diagnosis.expected if reading.diagnosis else "")
        self.documents.show_reading(reading)
        self.history.set_beside(reading)
        marker = Span(MARKER, "accent", bold=True, fixed=True, marked=True)
        spans = [
            span for piece in reading.prompt.pieces for span in (marker, Span(visible(piece, keep="\n\t"), fixed=True))
        ]
        self.prompt.show_spans(
            [*spans[1:], Span(" " + visible(reading.anchor, keep="\n\t"), "caution", bold=True, fixed=True)]
        )
        if reading.plain:
            self.plain.show_reading(reading, reading.plain)


def _corpus_view(search: Search) -> QWidget:
    skipped, table = search.skipped, Table("Skipped files")
    columns = [
        Column("Skipped file", lambda n: visible(skipped[n].path), width=320, elide_start=True),
        Column("Reason", lambda n: visible(skipped[n].reason), stretch=True),
    ]
    table.show_rows(columns, len(skipped))
    words = label(
        f"{visible(search.folder)}: {search.describe()}{'' if skipped else ' No file was skipped.'}", wrap=True
    )
    words.setContentsMargins(GAP, TIGHT, GAP, 0)
    return card(words, table if skipped else None, grow=table)
