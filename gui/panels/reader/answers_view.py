"""This shows a question with its answer and evidence. The other arm, the features and the prompt are in tabs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from PySide6.QtCore import QEvent, QObject, Qt, QTimer, Signal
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
from engine.reader.result import Answer, Answers, Draft, PlainAnswer, Search
from engine.reader.templates import MARKER
from gui.panels.reader.documents import DocumentsView
from gui.panels.reader.evidence_view import EvidenceView
from gui.widgets.basics import GAP, TIGHT, button, card, column, holding, label, named, row, set_style, split
from gui.widgets.blocks import BlocksView, charts_in
from gui.widgets.evidence import FindingsView, provenance_view
from gui.widgets.table import TableView
from gui.widgets.text_view import Span, TextView
from gui.widgets.verdict import VerdictCard

_EXPECTED_WIDTH = 220
_SELECTING = QEvent.Type.MouseMove, QEvent.Type.MouseButtonRelease, QEvent.Type.KeyRelease, QEvent.Type.FocusOut
_OTHERWISE = {
    "plain": "Ask R²AG",
    "r2ag": "Ask plain RAG",
    "given": "Ask plain RAG",
    "none": "Answer anyway",
    "train": "Train an R²-Former for this model",
}


class AnswersView(QWidget):
    asked = Signal(object)  # the fields of the earlier request that change
    training_requested = Signal(str)  # for this model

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
        self.explain_button = button("Explain", self._explain)
        self.explain_button.setToolTip("Measure which sentences the answer rests on")
        self.other_button = button("", self._do_otherwise)
        self._actions = holding(row(self.explain_button, self.other_button))
        self.verdict = VerdictCard([words for words in answers.warnings if not words.endswith(doubts)], self._actions)
        self.verdict.headline.setTextInteractionFlags(
            Qt.TextInteractionFlag.TextSelectableByMouse | Qt.TextInteractionFlag.TextSelectableByKeyboard
        )
        can_shade = any(own.attribution for own in answers.readings)
        self.verdict.headline.setFocusPolicy(Qt.FocusPolicy.StrongFocus if can_shade else Qt.FocusPolicy.ClickFocus)
        self.verdict.headline.setAccessibleName("Answer")
        self.verdict.headline.installEventFilter(self)
        self.evidence = EvidenceView(answers.search)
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
        self.tabs.addTab(self.evidence, "Evidence")
        self.tabs.addTab(self.documents, "Passages and features")
        self.tabs.setTabVisible(self.tabs.addTab(self.plain, "Both arms"), any(own.plain for own in answers.readings))
        self.tabs.addTab(card(self.prompt), "Prompt")
        self.tabs.addTab(self.history, "History")
        if answers.search:
            self.tabs.addTab(corpus_view(answers.search), "Corpus")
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
        self.question.textEdited.connect(self._name_the_action)
        self.chooser.currentIndexChanged.connect(self._show_answer)
        self._show_answer()

    @property
    def answer(self) -> Answer:
        return self.answers.readings[self.chooser.currentIndex()]

    @property
    def _is_reworded(self) -> bool:
        return self.question.isModified() and self.question.text().strip() != self.answer.query.question.strip()

    @property
    def _chosen_ids(self) -> tuple[str, ...]:
        """Documents that were only answered from anyway are not kept for another question."""
        is_over = self._is_reworded and self.answer.has_weak_evidence and not self.documents.is_edited
        return () if is_over else self.documents.chosen_ids

    def start_asking(self) -> None:
        self.is_asking = True
        self.verdict.show_summary(answer_so_far(""))
        for part in (self.remark, self.test_button, self._actions):
            part.hide()
        for stale in (self.ask_button, self.tabs):  # the tabs still show the earlier question
            stale.setEnabled(False)

    def show_draft(self, draft: Draft) -> None:
        self.verdict.show_summary(answer_so_far(draft.text))
        self.evidence.show_draft(draft)
        if not self.tabs.isEnabled():
            self.tabs.setEnabled(True)
            self.tabs.tabBar().setEnabled(False)
            self.tabs.setCurrentWidget(self.evidence)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """A label does not signal its selection, and changes it only after this has seen the event."""
        if event.type() in _SELECTING:
            QTimer.singleShot(0, self, self._shade)
        return False

    def _shade(self) -> None:
        if self.is_asking or not (attribution := self.answer.attribution):
            return
        headline, anchor = self.verdict.headline, self.answer.anchor
        start, end, subject = 0, len(anchor), "the answer. Select some of its words to see what lies behind those"
        if words := headline.selectedText():
            before = anchor.encode("utf-16-le", "surrogatepass")[: 2 * headline.selectionStart()]  # as Qt counts
            start = len(before.decode("utf-16-le", "surrogatepass"))
            end, subject = start + len(words), f"“{visible(excerpt(words, 60))}”"
        read = " The model read only those in bold." if self.answer.read and self.answer.arm != "given" else ""
        self.evidence.shade(attribution.effects_on(start, end), f"Shaded sentences support {subject}.{read}")

    def stop_asking(self) -> None:
        """Go back to this result's own answer. A new one is a result of its own."""
        self.is_asking = False
        self.ask_button.setEnabled(True)
        self.tabs.setEnabled(True)
        self.tabs.tabBar().setEnabled(True)
        self._show_verdict()
        self._show_evidence()

    def _show_evidence(self) -> None:
        self.evidence.show_answer(self.answer)
        self._shade()

    def _show_verdict(self) -> None:
        if self.is_asking:
            return
        summary, diagnosis = AnswersPresenter(self.answers).verdict(self.chooser.currentIndex()), self.answer.diagnosis
        if self.documents.is_edited or self._is_reworded:
            changed = "documents" if self.documents.is_edited else "question"
            summary = replace(summary, tone="caution", badge=f"Out of date: you changed the {changed}. Ask again")
        self.verdict.show_summary(summary)
        words = diagnosis.message if diagnosis else relevance_warning(self.answer)
        tone = diagnosis.tone if diagnosis else "caution"
        self.remark.setText(f"{MARKS[tone]} {visible(words)}")
        set_style(self.remark, tone=tone)
        self.remark.setVisible(bool(words))
        self.test_button.setVisible(bool(self._can_ask and diagnosis and diagnosis.try_documents))
        answer = self.answer
        self._actions.setVisible(self._can_ask)
        self.explain_button.setVisible(answer.found and not answer.attribution)
        self.other_button.setText(_OTHERWISE[answer.arm if self.answers.has_markers or not answer.found else "train"])

    def _explain(self) -> None:
        self._ask(explain=True)

    def _do_otherwise(self) -> None:
        answer = self.answer
        if not answer.found:
            self._ask(documents=tuple(document.id for document in answer.query.documents))
        elif self.answers.has_markers:
            self._ask(arm="r2ag" if answer.arm == "plain" else "plain")
        else:
            self.training_requested.emit(self.answers.model)

    def _ask(self, **more: Any) -> None:
        self.asked.emit(
            {
                "query_id": None if self.answers.search else self.answer.query.id,
                "question": self.question.text(),
                "expected": self.expected.text().strip() or None,
                "documents": self._chosen_ids,
                "answer": None,
            }
            | more
        )

    def _test(self) -> None:
        if diagnosis := self.answer.diagnosis:
            self.documents.choose(diagnosis.try_documents)
            self._ask()

    def _name_the_action(self) -> None:
        retrieves = self.answers.search and not self._chosen_ids
        self.ask_button.setText("Search and ask" if retrieves else "Ask over these documents")

    def _show_answer(self) -> None:
        answer = self.answer
        self.question.setText(answer.query.question.strip())
        self.question.setCursorPosition(0)
        self.expected.setText(answer.diagnosis.expected if answer.diagnosis else "")
        self.documents.show_answer(answer)
        self._show_evidence()
        self.history.set_beside(answer)
        marker = Span(MARKER, "accent", bold=True, fixed=True, marked=True)
        spans = [
            span for piece in answer.prompt.pieces for span in (marker, Span(visible(piece, keep="\n\t"), fixed=True))
        ]
        said = Span(" " + visible(answer.anchor, keep="\n\t"), "caution", bold=True, fixed=True)
        self.prompt.show_spans([*spans[1:], said] if answer.found else [Span("The model was not asked.", "muted")])
        self.tabs.setTabEnabled(self.tabs.indexOf(self.plain), answer.plain is not None)
        if answer.plain:
            self.plain.show_answer(answer.plain)


class PlainView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.answers, self.tokens = TextView("Both answers"), TableView("KL by token")
        self.setLayout(column(split(Qt.Orientation.Horizontal, (card(self.answers), 60), (card(self.tokens), 40))))

    def show_answer(self, plain: PlainAnswer) -> None:
        self.answers.show_spans(
            [
                Span("R²AG\n", "reference", bold=True),
                Span(visible(plain.r2ag_answer, keep="\n\t") + "\n\n"),
                Span("Plain RAG\n", "candidate", bold=True),
                Span(visible(plain.answer, keep="\n\t") + "\n\n"),
                Span(KL_LEGEND, "muted"),
            ]
        )
        self.tokens.show_table(token_table(plain))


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


def corpus_view(search: Search) -> QWidget:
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
