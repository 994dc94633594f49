"""The questions asked so far, any of which can be set beside the one on show."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from engine.core.wording import excerpt, percent, visible
from engine.reader.report import signed
from engine.reader.result import Reading
from gui.widgets.basics import card, column, split
from gui.widgets.table import Column, Table
from gui.widgets.text_view import Span, TextView


class HistoryView(QWidget):
    def __init__(self, readings: Sequence[Reading]) -> None:
        super().__init__()
        self._readings = newest = readings[::-1]
        self.table, self.own, self.other = Table("History"), TextView("This answer"), TextView("Selected answer")
        columns = [
            Column("Question", lambda n: visible(excerpt(newest[n].query.question, 200)), stretch=True),
            Column("Hypothesis", lambda n: visible(excerpt(newest[n].anchor, 200)), stretch=True),
        ]
        self.table.show_rows(columns, len(newest))
        answers = split(Qt.Orientation.Horizontal, (card(self.own), 50), (card(self.other), 50))
        self.setLayout(column(split(Qt.Orientation.Vertical, (card(self.table), 35), (answers, 65))))
        self.table.picked.connect(self._show_other)

    def set_beside(self, reading: Reading) -> None:
        self.own.show_spans(_described("This answer", reading))
        others = [place for place, other in enumerate(self._readings) if other is not reading]
        if others:
            self.table.select(others[0])
        else:
            self.other.show_spans([Span("Ask another question, and it can be set beside this one.", "muted")])

    def _show_other(self, place: int) -> None:
        self.other.show_spans(_described("Selected answer", self._readings[place]))


def _described(title: str, reading: Reading) -> list[Span]:
    spans = [
        Span(f"{title}\n", "muted"),
        Span(visible(reading.query.question.strip()) + "\n"),
        Span(visible(reading.anchor, keep="\n") + "\n", "caution", bold=True),
    ]
    effects = reading.effects
    for place, relevance in enumerate(reading.relevance):
        effect = f"effect {signed(effects.effect[place])}, " if effects else ""
        spans += [
            Span(f"\n{visible(reading.cite(place))}", bold=place in reading.rests_on),
            Span(f"  {effect}relevance {percent(relevance)}", "muted"),
        ]
    return spans
