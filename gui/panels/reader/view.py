"""A question with its answer, the documents that it rests on, and the prompt that the model saw."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QBoxLayout, QComboBox, QLineEdit, QTabWidget, QWidget

from engine.core.palette import MARKS
from engine.core.wording import excerpt, number, visible
from engine.reader.corpus.search import Search
from engine.reader.doubts import doubt
from engine.reader.result import Answers, Reading
from engine.reader.templates import MARKER
from gui.panels.reader.documents import DocumentsView
from gui.panels.reader.history import HistoryView
from gui.widgets.basics import button, card, column, label, named, row, split
from gui.widgets.evidence import FindingsView, provenance_view
from gui.widgets.table import Column, Table, bar
from gui.widgets.text_view import Span, TextView
from gui.widgets.verdict import VerdictCard

_KL_LEGEND = (
    "Plain RAG is the same model with the same documents and no markers. Both are fed the R²AG answer; the KL of "
    "R²AG’s next-token distribution from plain RAG’s shows how far the markers move the model at each token."
)


class AnswersView(QWidget):
    # The id of the query, the question, and the ids of the documents to read, or none to leave that to the reader.
    asked = Signal(str, str, object)

    def __init__(self, answers: Answers, history: Sequence[Reading], *, can_ask: bool) -> None:
        super().__init__()
        self.answers, self.is_asking = answers, False
        self.chooser = named(QComboBox(self), "Query")
        self.chooser.addItems([visible(excerpt(reading.query.id, 30)) for reading in answers.readings])
        self.chooser.setVisible(len(answers.readings) > 1)
        self.question = named(QLineEdit(), "Question")
        self.ask_button = button("Ask", self._ask, "primary")
        doubts = tuple(filter(None, map(doubt, answers.readings)))  # each is shown whole, with its own answer
        self.verdict = VerdictCard([warning for warning in answers.warnings if not warning.endswith(doubts)])
        self.doubt = label(wrap=True)
        self.doubt.setProperty("tone", "caution")
        lines = self.verdict.layout()
        assert isinstance(lines, QBoxLayout)
        lines.insertWidget(lines.indexOf(self.verdict.headline) + 1, self.doubt)
        self.documents = DocumentsView(answers, can_edit=can_ask)
        self.prompt, self.both_answers = TextView("Prompt"), TextView("Both answers")
        self.tokens, self.history = Table("KL by token"), HistoryView(history)
        self.tabs = QTabWidget()
        self.tabs.addTab(self.documents, "Documents")
        beside = split(Qt.Orientation.Horizontal, (card(self.both_answers), 60), (card(self.tokens), 40))
        self.tabs.setTabVisible(self.tabs.addTab(beside, "Beside plain RAG"), answers.readings[0].plain is not None)
        self.tabs.addTab(card(self.prompt), "Prompt and answer")
        self.tabs.addTab(self.history, "History")
        if answers.search:
            self.tabs.addTab(_corpus_view(answers.search), "Corpus")
        self.tabs.addTab(FindingsView(answers.findings), "Audit")
        self.tabs.addTab(provenance_view(answers), "Provenance")
        asking = row(self.chooser, self.question, self.ask_button, grow=self.question)
        self.setLayout(column(asking, self.verdict, self.tabs, grow=self.tabs))
        self.ask_button.setVisible(can_ask)
        if can_ask:
            self.question.returnPressed.connect(self.ask_button.click)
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
        self.doubt.hide()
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
        summary, words = self.answers.summary(self.chooser.currentIndex()), doubt(self.reading)
        is_reworded = self.question.isModified() and self.question.text().strip() != self.reading.query.question.strip()
        if self.documents.is_edited or is_reworded:
            changed = "documents" if self.documents.is_edited else "question"
            summary = replace(summary, badge=f"Out of date: you changed the {changed} after this answer. Ask again")
        self.verdict.show_summary(summary)
        self.doubt.setText(f"{MARKS['caution']} {visible(words)}")
        self.doubt.setVisible(bool(words))

    def _ask(self) -> None:
        self.asked.emit(self.reading.query.id, self.question.text(), self.documents.chosen_ids)

    def _name_the_action(self) -> None:
        retrieves = self.answers.search and not self.documents.chosen_ids
        self.ask_button.setText("Search and ask" if retrieves else "Ask over these documents")

    def _show_reading(self) -> None:
        reading = self.reading
        self.question.setText(reading.query.question.strip())
        self.question.setCursorPosition(0)
        self.documents.show_reading(reading)
        self.history.set_beside(reading)
        marker = Span(MARKER, "accent", bold=True, fixed=True, marked=True)
        spans = [
            span for piece in reading.prompt.pieces for span in (marker, Span(visible(piece, keep="\n\t"), fixed=True))
        ]
        self.prompt.show_spans(
            [*spans[1:], Span(" " + visible(reading.anchor, keep="\n\t"), "caution", bold=True, fixed=True)]
        )
        if plain := reading.plain:
            self.both_answers.show_spans(
                [
                    Span("R²AG\n", "reference", bold=True),
                    Span(visible(reading.anchor, keep="\n\t") + "\n\n"),
                    Span("Plain RAG\n", "candidate", bold=True),
                    Span(visible(plain.answer, keep="\n\t") + "\n\n"),
                    Span(_KL_LEGEND, "muted"),
                ]
            )
            kl, tokens = np.array(plain.kl), reading.spelled_tokens
            shares = bar(lambda n: kl[n] / max(kl.max(), 1), "candidate")
            columns = [
                Column(
                    "Token of the R²AG answer",
                    lambda n: f"“{visible(tokens[n])}”" if tokens[n] == plain.tokens[n] else tokens[n].strip(),
                    stretch=True,
                ),
                Column("KL (nats)", lambda n: number(kl[n]), kl, numeric=True, width=160, paint=shares),
            ]
            self.tokens.show_rows(columns, len(kl))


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
    return card(words, table if skipped else None, grow=table)
