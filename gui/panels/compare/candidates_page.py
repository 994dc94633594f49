"""Several candidates, ranked by paired differences, with size against KL. Picking one shows it."""

from collections.abc import Sequence

import pyqtgraph as pg
from PySide6.QtCore import QPointF, Qt, Signal
from PySide6.QtWidgets import QWidget

from engine.compare.report import ranking_table
from engine.compare.result import Comparison
from engine.compare.series import SizePoint
from engine.core.document import Text
from engine.core.palette import Palette
from gui.panels.compare.plots import DecadeAxis
from gui.widgets.basics import card, column, label, split
from gui.widgets.plot import NumberAxis, Plot
from gui.widgets.table import Column, Table


class CandidatesPage(QWidget):
    chosen = Signal(int)

    def __init__(self, comparison: Comparison) -> None:
        super().__init__()
        self._standings = comparison.standings
        self.verdict, self.table = label(comparison.ranking_verdict(), "strong", wrap=True), Table("Candidates")
        self.difference = label(role="muted", wrap=True)
        self._pairs, self._names = comparison.pairs, [candidate.name for candidate in comparison.candidates]
        ranking = ranking_table(comparison)
        cells = [[Text.of(cell) for cell in row] for row in ranking.rows]

        for standing, line in zip(self._standings, cells, strict=True):  # the sentences below give the intervals
            candidate = comparison.candidates[standing.index]
            line[ranking.headers.index("Mean KL")] = Text(
                candidate.kl_text(candidate.aggregate.mean_kl_reference_to_native)
            )

        def column_of(title: str, index: int) -> Column:
            title = "#" if title == "Place" else title
            numeric, stretch = index in ranking.numeric, title == "Candidate"
            return Column(
                title, lambda n: cells[n][index].marked, None, numeric, stretch, tone=lambda n: cells[n][index].tone
            )

        shown = ("Place", "Candidate", "Size", "Mean KL", "Gate")
        self.table.show_rows(
            [column_of(title, index) for index, title in enumerate(ranking.headers) if title in shown], len(cells)
        )
        self.table.picked.connect(lambda place: self.chosen.emit(self._standings[place].index))
        panes = [(card(self.verdict, self.table, self.difference, grow=self.table), 60)]
        self.plot = SizePlot(points) if len(points := SizePoint.all_of(comparison.candidates)) > 1 else None
        if self.plot:
            self.plot.picked.connect(self.chosen)
            panes.append((card(self.plot), 40))
        self.setLayout(column(split(Qt.Orientation.Horizontal, *panes)))

    def show_candidate(self, index: int) -> None:
        self.table.select([standing.index for standing in self._standings].index(index))
        name = self._names[index]
        self.difference.setText("\n".join([pair.sentence() for pair in self._pairs if name in (pair.a, pair.b)][:4]))
        if self.plot:
            self.plot.selected = index
            self.plot.redraw()


class SizePlot(Plot):
    picked = Signal(int)

    def __init__(self, points: Sequence[SizePoint]) -> None:
        super().__init__("Size against KL", left=DecadeAxis("left"), bottom=NumberAxis("bottom"))
        self._points, self.selected = points, 0
        self.redraw()

    def draw(self, palette: Palette) -> None:
        self.name_axes("size of the weights (MB)", "mean KL (nats)")
        for point in self._points:
            x, ring = [point.megabytes], pg.mkPen(palette.text, width=1.5) if point.index == self.selected else None
            self.item.plot(x * 2, [point.low, point.high], pen=palette.text)
            self.item.addItem(pg.ScatterPlotItem(x, [point.height], pen=ring, brush=palette.reference, size=10))
            self.write(point.name, point.megabytes, point.high, palette.text)
        least, most = (pick(point.megabytes for point in self._points) for pick in (min, max))
        room = 0.25 * (most - least) or 0.1 * most
        self.view.setRange(xRange=(least - room, most + room), yRange=SizePoint.limits(self._points), padding=0.06)

    def clicked_at(self, point: QPointF) -> None:
        per_x, per_y = self.view.viewPixelSize()
        nearest = min(
            self._points, key=lambda p: abs(complex((p.megabytes - point.x()) / per_x, (p.height - point.y()) / per_y))
        )
        self.picked.emit(nearest.index)
