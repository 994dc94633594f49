"""How far each tensor of a diff has moved, by layer."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, Signal

from engine.audit.diff.series import AXIS_LABEL, LayerSeries
from engine.core.palette import Palette
from gui.widgets.plot import Plot

_MOST_POINTS = 5000  # past this drawing is slow, so the highest and a sample of the rest are drawn
_FEW_POINTS = 400


class LayerPlot(Plot):
    picked = Signal(int)  # a row of the diff's changes

    def __init__(self, series: LayerSeries) -> None:
        super().__init__("Change per layer")
        self.series = series
        self._selected: int | None = None
        self.view.setRange(xRange=series.x_limits, yRange=series.y_limits, padding=0)
        self.redraw()

    def select(self, row: int | None) -> None:
        self._selected = row
        chosen = self.series.rows == row
        self._ring.setData(self.series.x[chosen], self.series.height[chosen])

    def draw(self, palette: Palette) -> None:
        series = self.series
        self.name_axes("layer", AXIS_LABEL)
        self.item.getAxis("bottom").setTicks([series.x_ticks])
        self.item.getAxis("left").setTicks([series.y_ticks])
        for height, _ in series.y_ticks:
            self.item.addItem(pg.InfiniteLine(height, 0, pg.mkPen(palette.border, width=0.5)))
        layers = np.flatnonzero(np.isfinite(series.layer_height))
        ends = np.add.outer(layers, [-0.42, 0.42]).ravel()
        pen = pg.mkPen(palette.muted, width=2)
        self.item.addItem(pg.PlotCurveItem(ends, series.layer_height[layers].repeat(2), connect="pairs", pen=pen))
        highest_first = np.argsort(-series.height, kind="stable")
        drawn = np.union1d(highest_first[: _MOST_POINTS // 5], highest_first[:: len(highest_first) // _MOST_POINTS + 1])
        size = 6 if len(drawn) < _FEW_POINTS else 3
        for points, colour, symbol, extra in (
            (drawn[series.is_measured[drawn]], palette.reference, "o", 0),
            (drawn[~series.is_measured[drawn]], palette.candidate, "x", 2),
        ):
            self.item.addItem(
                pg.ScatterPlotItem(
                    series.x[points], series.height[points], pen=None, brush=colour, symbol=symbol, size=size + extra
                )
            )
        self._ring = pg.ScatterPlotItem(pen=pg.mkPen(palette.text, width=1.5), brush=None, size=15)
        self.item.addItem(self._ring)
        self.select(self._selected)

    def clicked_at(self, point: QPointF) -> None:
        per_x, per_y = self.view.viewPixelSize()
        distance = np.hypot((self.series.x - point.x()) / per_x, (self.series.height - point.y()) / per_y)
        self.picked.emit(int(self.series.rows[distance.argmin()]))
