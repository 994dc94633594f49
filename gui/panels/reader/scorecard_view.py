"""This view counts the wrong answers by cause, and leads from each to its evidence and to an earlier run's answer."""

from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QFileDialog, QTabWidget, QWidget

from engine.core.document import CellBar, Column, Text
from engine.core.palette import MARKS
from engine.core.results import Tone
from engine.core.wording import visible
from engine.reader.scorecard.presenter import CAUSES, ScorecardPresenter, known_text
from engine.reader.scorecard.result import Case, Scorecard
from engine.runs.run_file import SUFFIX
from gui.panels.reader.answers_view import add_common_tabs, corpus_view
from gui.panels.reader.evidence_view import EvidenceView
from gui.widgets.basics import GAP, card, column, label, menu_button, split
from gui.widgets.table import TableView
from gui.widgets.text_view import Span, TextView
from gui.widgets.verdict import VerdictCard


class CaseView(QWidget):
    def __init__(self, result: Scorecard) -> None:
        super().__init__()
        self.answer = TextView("Selected answer")
        self.evidence = EvidenceView(result.search, is_narrow=bool(result.earlier))
        self.answer.fit_height()
        self.setLayout(column(card(self.answer), self.evidence, grow=self.evidence))

    def show_case(self, case: Case, caption: str = "") -> None:
        tone: Tone = "bad" if case.cause else "good"
        spans = [
            Span(f"{visible(caption)}\n" if caption else "", "muted"),
            Span(visible(case.question) + "\n", bold=True),
            Span(f"{MARKS[tone]} ", tone),
            Span(visible(case.reading.anchor, keep="\n")),
            Span(f"\nKnown: {visible(known_text(case))}", "muted"),
        ]
        if case.cause and case.reading.diagnosis:
            spans += [Span(f"\n{visible(case.reading.diagnosis.message)}", tone)]
        self.answer.show_spans(spans)
        self.evidence.show_answer(case.reading)


class ScorecardView(QWidget):
    earlier_chosen = Signal(object)  # a scorecard, or the name of its run file

    def __init__(self, result: Scorecard, others: Sequence[Scorecard]) -> None:
        super().__init__()
        self._presenter, self._result = ScorecardPresenter(result), result
        earlier = {
            f"{number}: {visible(other.title)}": partial(self.earlier_chosen.emit, other)
            for number, other in reversed(list(enumerate(others, 1)))
            if other.cases is not result.cases
        }
        self.beside_button = menu_button("Set beside", {**earlier, "A saved run…": self._choose_file})
        self.beside_button.setToolTip("Show what was mended and broken since an earlier evaluation")
        self.verdict = VerdictCard(result.warnings, self.beside_button)
        self.verdict.show_summary(self._presenter.verdict())

        self._groups = self._make_groups()
        self.groups, self.questions = TableView("Causes"), TableView("Questions", most_lines=2)
        self.case, self.earlier = CaseView(result), CaseView(result)
        lists = QWidget()
        self.advice = label(role="muted", wrap=True)
        self.advice.setContentsMargins(GAP, 0, GAP, 0)
        listing = card(self.advice, self.questions, grow=self.questions)
        lists.setLayout(column(card(self.groups), listing, grow=listing))
        panes = [(lists, 48), (self.case, 52)]
        if result.earlier:
            panes = [(lists, 36), (self.earlier, 32), (self.case, 32)]
        self.earlier.setParent(self)
        self.earlier.setVisible(bool(result.earlier))
        tabs = QTabWidget()
        tabs.addTab(split(Qt.Orientation.Horizontal, *panes), "Questions")
        tabs.addTab(corpus_view(result.search), "Corpus")
        add_common_tabs(tabs, self._presenter)
        self.setLayout(column(self.verdict, tabs, grow=tabs))

        names, _, members = zip(*self._groups, strict=True)
        bar = CellBar(lambda row: len(members[row]) / len(result.cases))
        columns = [
            Column("Outcome", names.__getitem__, stretch=True),
            Column("Questions", lambda row: f"{len(members[row]):,}", numeric=True, drawing=bar),
        ]
        self.groups.show_rows(columns, len(names))
        self.groups.fit_height(len(names))
        self.groups.picked.connect(self._show_group)
        self.questions.picked.connect(self._show_case)
        self.groups.select(0)

    def _make_groups(self) -> list[tuple[Text, str, list[int]]]:
        result = self._result

        def having(cause: str | None) -> list[int]:
            return [place for place, case in enumerate(result.cases) if case.cause == cause]

        groups = [(Text("Broken", "bad"), "", result.broken), (Text("Mended", "good"), "", result.mended)]
        groups += [(Text(CAUSES[cause][0], "bad"), CAUSES[cause][1], having(cause)) for cause in result.causes]
        return [group for group in (*groups, (Text("Right", "good"), "", having(None))) if group[2]]

    def _show_group(self, place: int) -> None:
        _, advice, rows = self._groups[place]
        self.advice.setText(advice)
        self.advice.setVisible(bool(advice))
        table = self._presenter.question_table(rows)
        self.questions.show_rows(table.columns[:1] if self._result.earlier else table.columns, rows)
        self.questions.select(rows[0])
        self._show_case(rows[0])

    def _show_case(self, place: int) -> None:
        earlier = self._result.earlier
        self.case.show_case(self._result.cases[place], "This run" if earlier else "")
        if earlier:
            self.earlier.setVisible(bool(before := earlier.cases[place]))
            if before:
                self.earlier.show_case(before, earlier.title)

    def _choose_file(self) -> None:
        dialog = QFileDialog(self, "Choose an earlier evaluation", "", f"Run (*{SUFFIX})")
        dialog.setFileMode(QFileDialog.FileMode.ExistingFile)
        dialog.fileSelected.connect(self.earlier_chosen)
        dialog.finished.connect(dialog.deleteLater)
        dialog.open()
