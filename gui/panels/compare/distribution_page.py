"""How a candidate's KL is spread: over its values, over positions, and over the reference's confidence."""

from collections.abc import Sequence

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, Qt, Signal
from PySide6.QtWidgets import QComboBox, QStackedWidget, QWidget

from engine.compare.breakdown import Band
from engine.compare.candidate import Candidate
from engine.compare.result import Comparison
from engine.compare.series import KlSeries
from engine.core.palette import Palette
from gui.panels.compare.plots import DecadeAxis
from gui.widgets.basics import STRETCH, card, column, label, named, row, split
from gui.widgets.plot import NumberAxis, Plot, WholeAxis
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
        spans = [span for name, value in breakdown.facts() for span in (Span(f"{name}\n", "muted"), Span(f"{value}\n"))]
        if printed := candidate.as_llama_cpp_prints():
            spans.append(Span("\nAs llama.cpp prints it\n", bold=True))
            spans += [span for name, value in printed for span in (Span(f"{name}\n", "muted"), Span(f"{value}\n"))]
        self.facts = TextView("Tail, flips and perplexity", spans)
        heading = row(self.chooser, STRETCH, label("Click a bar to see one of its rows", "caption"))
        panes = (card(heading, self.plots, grow=self.plots), 68), (card(self.facts), 32)
        self.setLayout(column(split(Qt.Orientation.Horizontal, *panes)))

    def _add(self, title: str, plot: "DistributionPlot | BandPlot") -> None:
        plot.picked.connect(self.picked)
        self.chooser.addItem(title)
        self.plots.addWidget(plot)


class DistributionPlot(Plot):
    """How many rows have each KL. A click picks the row nearest that value."""

    picked = Signal(int)

    def __init__(self, series: KlSeries) -> None:
        super().__init__("Distribution of KL", left=WholeAxis("left"), bottom=DecadeAxis("bottom"))
        self.series = series
        self.redraw()

    def draw(self, palette: Palette) -> None:
        self.name_axes(self.series.axis_label, "rows")
        counts, edges = self.series.histogram()
        bars = {"x0": edges[:-1], "width": np.diff(edges) * 0.9, "height": counts}
        self.item.addItem(pg.BarGraphItem(**bars, pen=pg.mkPen(None), brush=palette.reference))
        top = max(counts.max(), 1)
        for place, (name, height) in enumerate(self.series.landmarks()):
            level = top * (1.05, 0.6, 0.3)[place]
            self.item.plot([height, height], [0, level], pen=pg.mkPen(palette.muted, style=Qt.PenStyle.DotLine))
            self.write(name, height, level, palette.muted)
        self.view.setYRange(0, top * 1.22, padding=0)

    def clicked_at(self, point: QPointF) -> None:
        self.picked.emit(int(np.abs(self.series.height - point.x()).argmin()))


class BandPlot(Plot):
    """Mean KL in each band of rows, with its interval. A click picks the band's worst row."""

    picked = Signal(int)

    def __init__(self, name: str, bands: Sequence[Band], grouped_by: str) -> None:
        super().__init__(name, left=NumberAxis("left"))
        self._bands, self._grouped_by = bands, grouped_by
        self.redraw()

    def draw(self, palette: Palette) -> None:
        self.name_axes(self._grouped_by, "mean KL (nats)")
        bars = {"x": np.arange(len(self._bands)), "width": 0.6, "height": [band.mean_kl for band in self._bands]}
        self.item.addItem(pg.BarGraphItem(**bars, pen=pg.mkPen(None), brush=palette.reference))
        for place, band in enumerate(self._bands):
            if band.interval:
                self.item.plot([place, place], band.interval, pen=palette.text)
        self.item.getAxis("bottom").setTicks(
            [[(place, band.label.removesuffix(" %")) for place, band in enumerate(self._bands)]]
        )

    def clicked_at(self, point: QPointF) -> None:
        if 0 <= (place := round(point.x())) < len(self._bands):
            self.picked.emit(self._bands[place].worst_row)
