"""How a candidate's KL is spread: over its values, over positions, and over the reference's confidence."""

from collections.abc import Sequence

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, Qt, Signal
from PySide6.QtWidgets import QComboBox, QStackedWidget, QWidget

from engine.compare.analysis.breakdown import Band
from engine.compare.analysis.candidate import Candidate
from engine.compare.display.series import KlSeries
from engine.compare.result import Comparison
from engine.core.palette import Palette
from gui.panels.compare.plots import DecadeAxis
from gui.widgets.basics import STRETCH, card, column, label, named, row, split
from gui.widgets.picking_plot import PickingPlot
from gui.widgets.plot import NumberAxis, WholeAxis
from gui.widgets.text_view import Span, TextView


class DistributionPage(QWidget):
    picked = Signal(int)

    def __init__(self, comparison: Comparison, candidate: Candidate, series: KlSeries) -> None:
        super().__init__()
        breakdown = comparison.breakdown(candidate)
        self.chooser, self.plots = named(QComboBox(), "Group the rows"), QStackedWidget()
        self._add("Rows by KL", DistributionPlot(series))
        for title, bands, axis in (
            ("KL by position", breakdown.by_position, "tokens before the row"),
            ("KL by confidence", breakdown.by_confidence, "probability of the reference’s top token (%)"),
        ):
            if bands:
                self._add(title, BandPlot(title, bands, axis))
        self.chooser.currentIndexChanged.connect(self.plots.setCurrentIndex)
        spans = _spans(breakdown.facts())
        if printed := candidate.as_llama_cpp_prints():
            spans += [Span("\nAs llama.cpp prints it\n", bold=True), *_spans(printed)]
        self.facts = TextView("Tail, flips and perplexity", spans)
        heading = row(self.chooser, STRETCH, label("Pick a bar to see one of its rows", "caption"))
        panes = (card(heading, self.plots, grow=self.plots), 68), (card(self.facts), 32)
        self.setLayout(column(split(Qt.Orientation.Horizontal, *panes)))

    def _add(self, title: str, plot: "DistributionPlot | BandPlot") -> None:
        plot.picked.connect(lambda place: self.picked.emit(plot.row_of(place)))
        self.chooser.addItem(title)
        self.plots.addWidget(plot)


def _spans(facts: Sequence[tuple[str, str]]) -> list[Span]:
    return [span for name, value in facts for span in (Span(f"{name}\n", "muted"), Span(f"{value}\n", bold=True))]


class DistributionPlot(PickingPlot):
    """How many rows have each KL. Only the bins that hold any can be picked."""

    def __init__(self, series: KlSeries) -> None:
        super().__init__("Distribution of KL", left=WholeAxis("left"), bottom=DecadeAxis("bottom"))
        self.series, self.selected = series, -1
        counts, edges = series.histogram()
        self._width = edges[1] - edges[0]
        self._counts, self._middles = counts[counts > 0], edges[:-1][counts > 0] + self._width / 2
        self.redraw()

    @property
    def length(self) -> int:
        return len(self._counts)

    def draw(self, palette: Palette) -> None:
        self.name_axes(self.series.axis_label, "rows")
        top = self._counts.max(initial=1)
        if self.length:
            self.item.addItem(_bars(self, self._middles, self._width * 0.9, self._counts, palette))
        for place, (name, height) in enumerate(self.series.landmarks()):
            level = top * (1.05, 0.6, 0.3)[place]
            self.item.plot([height, height], [0, level], pen=self.pen(palette.muted, style=Qt.PenStyle.DotLine))
            self.write(name, height, level, palette.muted)
        self.view.setRange(xRange=self.series.limits, padding=0.04)
        self.view.setYRange(0, top * 1.22, padding=0)

    def place_at(self, point: QPointF) -> int:
        return int(np.abs(self._middles - point.x()).argmin()) if self.length else -1

    def row_of(self, place: int) -> int:
        return int(np.abs(self.series.height - self._middles[place]).argmin())


class BandPlot(PickingPlot):
    """Mean KL in each band of rows, with its interval."""

    def __init__(self, name: str, bands: Sequence[Band], grouped_by: str) -> None:
        super().__init__(name, left=NumberAxis("left"))
        self._bands, self._grouped_by, self.selected = bands, grouped_by, -1
        self.redraw()

    @property
    def length(self) -> int:
        return len(self._bands)

    def draw(self, palette: Palette) -> None:
        self.name_axes(self._grouped_by, "mean KL (nats)")
        means = np.array([band.mean_kl for band in self._bands])
        self.item.addItem(_bars(self, np.arange(self.length), 0.6, means, palette))
        for place, band in enumerate(self._bands):
            if band.interval:
                self.item.plot([place, place], band.interval, pen=palette.text)
        self.item.getAxis("bottom").setTicks(
            [[(place, band.label.removesuffix(" %")) for place, band in enumerate(self._bands)]]
        )

    def row_of(self, place: int) -> int:
        return self._bands[place].worst_row


def _bars(
    plot: PickingPlot, middles: np.ndarray, width: float, heights: np.ndarray, palette: Palette
) -> pg.BarGraphItem:
    pens = [plot.selection_pen(palette) if place == plot.selected else pg.mkPen(None) for place in range(len(middles))]
    return pg.BarGraphItem(x=middles, width=width, height=heights, pens=pens, brush=palette.reference)
