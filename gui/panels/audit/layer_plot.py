"""How far each tensor of a diff has moved, by layer."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF

from engine.audit.diff.series import AXIS_LABEL, LayerSeries
from engine.core.palette import Palette
from gui.widgets.picking_plot import PickingPlot

_MOST_POINTS = 5000  # past this drawing is slow, so the highest and a sample of the rest are drawn
_FEW_POINTS = 400


class LayerPlot(PickingPlot):
    def __init__(self, series: LayerSeries) -> None:
        super().__init__("Change per layer")
        self.series = series
        self.view.setRange(xRange=series.x_limits, yRange=series.y_limits, padding=0)
        self.redraw()

    @property
    def length(self) -> int:
        return len(self.series.x)

    def place_at(self, point: QPointF) -> int:
        per_x, per_y = self.view.viewPixelSize()
        return int(np.hypot((self.series.x - point.x()) / per_x, (self.series.height - point.y()) / per_y).argmin())

    def select(self, place: int) -> None:
        """Only the ring moves, since there may be thousands of points."""
        self.selected = place
        self._ring.setData([self.series.x[place]], [self.series.height[place]])

    def draw(self, palette: Palette) -> None:
        series = self.series
        self.name_axes("layer", AXIS_LABEL)
        self.item.getAxis("bottom").setTicks([series.x_ticks])
        self.item.getAxis("left").setTicks([series.y_ticks])
        for height, _ in series.y_ticks:
            self.item.addItem(pg.InfiniteLine(height, 0, self.pen(palette.border, width=0.5)))
        layers = np.flatnonzero(np.isfinite(series.layer_height))
        ends = np.add.outer(layers, [-0.42, 0.42]).ravel()
        pen = self.pen(palette.muted, width=2)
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
        self._ring = pg.ScatterPlotItem(pen=self.selection_pen(palette), brush=None, size=15)
        self.item.addItem(self._ring)
        self.select(self.selected)
