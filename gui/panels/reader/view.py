"""A question with its answer, its documents and the prompt that the model saw."""

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QLineEdit, QTabWidget, QWidget

from engine.core.wording import excerpt, percent, visible
from engine.reader.artifact import FEATURE_NAMES, MARKER
from engine.reader.result import Answers, Reading
from gui.widgets.basics import button, card, column, named, row, split
from gui.widgets.evidence import FindingsView, provenance_view
from gui.widgets.table import Column, Table, bar
from gui.widgets.text_view import Span, TextView, facts
from gui.widgets.verdict import VerdictCard

_LEGEND = (
    "Relevance is the R²-Former’s estimate that the document supports the answer. "
    "Rerank is its cosine with the question, "
    "neighbor with the documents beside it, and precedent with those before it."
)


class AnswersView(QWidget):
    asked = Signal(str, str)  # the id of the query whose documents to use, and the question

    def __init__(self, answers: Answers, *, can_ask: bool) -> None:
        super().__init__()
        self.answers, self.is_asking = answers, False
        self.chooser = named(QComboBox(self), "Query")
        self.chooser.addItems([visible(excerpt(reading.query.id, 30)) for reading in answers.readings])
        self.chooser.setVisible(len(answers.readings) > 1)
        self.question = named(QLineEdit(), "Question")
        self.ask_button = button("Ask over these documents", self._ask, "primary")
        self.verdict = VerdictCard(answers.warnings)
        self.documents = Table("Documents", row_height=2 * self.fontMetrics().height())
        self.document, self.prompt = TextView("Selected document"), TextView("Prompt")
        self.tabs = QTabWidget()
        self.tabs.addTab(
            split(Qt.Orientation.Horizontal, (card(self.documents), 68), (card(self.document), 32)), "Documents"
        )
        self.tabs.addTab(card(self.prompt), "Prompt and answer")
        self.tabs.addTab(FindingsView(answers.findings), "Audit")
        self.tabs.addTab(provenance_view(answers), "Provenance")
        self.setLayout(
            column(
                row(self.chooser, self.question, self.ask_button, grow=self.question),
                self.verdict,
                self.tabs,
                grow=self.tabs,
            )
        )
        self.ask_button.setVisible(can_ask)
        if can_ask:
            self.question.returnPressed.connect(self.ask_button.click)
        else:
            self.question.setEnabled(False)
            self.question.setToolTip("This is a saved answer. Choose Reader set-up to ask a question.")
        self.documents.picked.connect(self._show_document)
        self.chooser.currentIndexChanged.connect(self._show_reading)
        self._show_reading()

    @property
    def reading(self) -> Reading:
        return self.answers.readings[self.chooser.currentIndex()]

    def stop_asking(self) -> None:
        """Go back to this result's own answer. A new one is a result of its own."""
        self.is_asking = False
        self.ask_button.setEnabled(True)
        self.tabs.setEnabled(True)
        self.verdict.show_summary(self.answers.summary(self.chooser.currentIndex()))

    def _ask(self) -> None:
        self.is_asking = True
        self.asked.emit(self.reading.query.id, self.question.text())
        for stale in (self.ask_button, self.tabs):  # the tabs still show the earlier question
            stale.setEnabled(False)

    def _show_reading(self) -> None:
        reading = self.reading
        documents, relevance = reading.query.documents, reading.relevance
        self.question.setText(reading.query.question.strip())
        self.question.setCursorPosition(0)
        self.verdict.show_summary(self.answers.summary(self.chooser.currentIndex()))
        columns = [
            Column("#", lambda n: str(n + 1), np.arange(len(documents)), numeric=True, width=40),
            Column("Document", lambda n: visible(documents[n].title.strip() or documents[n].id), stretch=True),
            Column(
                "Relevance",
                lambda n: percent(relevance[n]),
                np.array(relevance),
                numeric=True,
                width=130,
                paint=bar(relevance.__getitem__, "reference"),
            ),
            *(_feature_column(reading, name) for name in FEATURE_NAMES),
        ]
        self.documents.show_rows(columns, len(documents))
        self.documents.select(best := int(np.argmax(relevance)))
        self._show_document(best)
        marker = Span(MARKER, "accent", bold=True, fixed=True, marked=True)
        spans = [
            span for piece in reading.prompt.pieces for span in (marker, Span(visible(piece, keep="\n\t"), fixed=True))
        ]
        self.prompt.show_spans(
            [*spans[1:], Span(" " + visible(reading.anchor, keep="\n\t"), "caution", bold=True, fixed=True)]
        )

    def _show_document(self, index: int) -> None:
        document = self.reading.query.documents[index]
        heading = Span(f"[{index + 1}] {document.title.strip() or document.id}\n", bold=True)
        details = facts([("Id", document.id), ("Corpus revision", document.corpus_revision)])
        self.document.show_spans([heading, Span(f"{document.text.strip()}\n\n"), *details, Span(_LEGEND, "muted")])


def _feature_column(reading: Reading, name: str) -> Column:
    values = np.array([getattr(row, name) for row in reading.features])
    return Column(name.capitalize(), lambda n: f"{values[n]:.3f}", values, numeric=True)
