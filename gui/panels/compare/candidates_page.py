"""Several candidates, ranked by paired differences, with size against KL. Picking one shows it."""

import math
from collections.abc import Sequence

import pyqtgraph as pg
from PySide6.QtCore import QPointF, Qt, Signal
from PySide6.QtWidgets import QWidget

from engine.compare.analysis import ranking
from engine.compare.display.report import outcome_column
from engine.compare.display.series import SizePoint
from engine.compare.result import Comparison
from engine.core.document import Text
from engine.core.palette import Palette
from engine.core.wording import size, visible
from gui.panels.compare.plots import DecadeAxis
from gui.widgets.basics import card, column, label, row, split
from gui.widgets.picking_plot import PickingPlot
from gui.widgets.plot import NumberAxis
from gui.widgets.table import Column, Table


class CandidatesPage(QWidget):
    chosen = Signal(int)

    def __init__(self, comparison: Comparison) -> None:
        super().__init__()
        self._pairs, self._names = comparison.pairs, [candidate.name for candidate in comparison.candidates]
        self._order = [standing.index for standing in comparison.standings]
        self.table, self.difference = Table("Candidates"), label(role="muted", wrap=True)
        self.table.show_rows(_columns(comparison), len(self._order))
        self.table.picked.connect(lambda place: self.chosen.emit(self._order[place]))
        self.setFocusProxy(self.table)
        verdict = label(ranking.verdict(comparison.candidates, comparison.standings, self._pairs), "strong", wrap=True)
        stored = comparison.reference_size_bytes
        self.reference_size = label(f"Reference: {size(stored)}" if stored else "", "muted")
        heading = row(verdict, self.reference_size, grow=verdict)
        panes = [(card(heading, self.table, self.difference, grow=self.table), 60)]
        self._points = sorted(SizePoint.all_of(comparison.candidates), key=lambda point: point.megabytes)
        self.plot = SizePlot(self._points) if len(self._points) > 1 else None
        if self.plot:
            self.plot.picked.connect(lambda place: self.chosen.emit(self._points[place].index))
            panes.append((card(self.plot), 40))
        self.setLayout(column(split(Qt.Orientation.Horizontal, *panes)))

    def show_candidate(self, index: int) -> None:
        self.table.select(place := self._order.index(index))
        neighbours = [{self._names[index], self._names[other]} for other in self._order[max(0, place - 1) : place + 2]]
        self.difference.setText("\n".join(pair.sentence() for pair in self._pairs if {pair.a, pair.b} in neighbours))
        if self.plot:
            self.plot.select(next((place for place, point in enumerate(self._points) if point.index == index), -1))


def _columns(comparison: Comparison) -> list[Column]:
    """The intervals are left to the sentences under the table."""
    standings = comparison.standings
    ranked = [comparison.candidates[standing.index] for standing in standings]
    columns = [
        Column("#", lambda n: str(standings[n].place or "–")),
        Column("Candidate", lambda n: visible(ranked[n].name), stretch=True),
        Column("Size", lambda n: ranked[n].size_text, numeric=True),
        Column("Mean KL", lambda n: ranked[n].kl_text(ranked[n].aggregate.mean_kl_reference_to_native), numeric=True),
    ]
    return columns + [_marked(heading, cells) for heading, cells in outcome_column(comparison, ranked).items()]


def _marked(heading: str, cells: Sequence[Text]) -> Column:
    return Column(heading, lambda n: cells[n].marked, tone=lambda n: cells[n].tone)


class SizePlot(PickingPlot):
    def __init__(self, points: Sequence[SizePoint]) -> None:
        super().__init__("Size against KL", left=DecadeAxis("left"), bottom=NumberAxis("bottom"))
        self._points = points
        self.redraw()

    @property
    def length(self) -> int:
        return len(self._points)

    def draw(self, palette: Palette) -> None:
        self.name_axes("size of the weights (MB)", "mean KL (nats)")
        for place, point in enumerate(self._points):
            x, ring = [point.megabytes], self.selection_pen(palette) if place == self.selected else None
            self.item.plot(x * 2, [point.low, point.high], pen=palette.text)
            self.item.addItem(pg.ScatterPlotItem(x, [point.height], pen=ring, brush=palette.reference, size=10))
            self.write(point.name, point.megabytes, point.high, palette.text)
        least, most = (pick(point.megabytes for point in self._points) for pick in (min, max))
        room = max(0.25 * (most - least), 0.02 * most)
        self.view.setRange(xRange=(least - room, most + room), yRange=SizePoint.limits(self._points), padding=0.06)

    def place_at(self, point: QPointF) -> int:
        per_x, per_y = self.view.viewPixelSize()
        away = [math.hypot((p.megabytes - point.x()) / per_x, (p.height - point.y()) / per_y) for p in self._points]
        return away.index(min(away))
