"""KL against the rows, of a finished comparison and of one that is running."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, Qt

from engine.compare.display.series import KlSeries, height_label, kl_height
from engine.compare.running.fresh_rows import FreshRows
from engine.core.palette import Palette
from engine.core.wording import number
from gui.widgets.picking_plot import PickingPlot
from gui.widgets.plot import Plot, WholeAxis

# Drawing stays quick up to a few thousand markers; past that, a sample and the peaks are drawn.
_MOST_POINTS = 5000
_FEW_ROWS = 150
_CLICK_REACH_PIXELS = 10


class DecadeAxis(WholeAxis):
    """An axis of KL heights, which are logarithms to base 10."""

    def tickStrings(self, values: list[float], scale: float, spacing: float) -> list[str]:
        return [height_label(value) for value in values]


class KlPlot(PickingPlot):
    """KL per row. The wheel zooms and dragging pans, along the rows only."""

    def __init__(self, series: KlSeries) -> None:
        super().__init__("KL per row", left=DecadeAxis("left"), bottom=WholeAxis("bottom"))
        self.series = series
        self.view.setMouseEnabled(x=True, y=False)
        self.view.disableAutoRange()
        self.redraw()
        self.view.sigXRangeChanged.connect(self._place_markers)
        self.fit()

    @property
    def length(self) -> int:
        return len(self.series.height)

    def fit(self) -> None:
        rows = self.length
        low, high = -0.5 - rows * 0.01, rows * 1.01 - 0.5
        self.view.setLimits(xMin=low, xMax=high, minXRange=min(8, high - low))
        self.view.setRange(xRange=(low, high), yRange=self.series.limits, padding=0.08)
        self._place_markers()

    def zoom(self, factor: float) -> None:
        """About the selected row."""
        self.view.scaleBy(x=factor, center=(self.selected, 0))

    def show_series(self, series: KlSeries) -> None:
        self.series = series
        self.redraw()
        self.view.setYRange(*series.limits, padding=0.08)

    def select(self, place: int) -> None:
        self.selected = row = place
        self._cursor.setPos(row)
        self._ring.setData([row], [self.series.height[row]])
        low, high = self.view.viewRange()[0]
        if not low <= row <= high:
            self.view.translateBy(x=row - (low + high) / 2)

    def draw(self, palette: Palette) -> None:
        self.name_axes("row", self.series.axis_label)
        self._cursor = pg.InfiniteLine(pen=self.pen(palette.muted, style=Qt.PenStyle.DotLine))
        self._points = pg.ScatterPlotItem(pen=None, brush=palette.reference)
        self._flips = pg.ScatterPlotItem(pen=None, brush=palette.candidate, symbol="d")
        self._broken = pg.ScatterPlotItem(pen=None, brush=palette.bad, symbol="x")
        self._ring = pg.ScatterPlotItem(pen=self.selection_pen(palette), brush=None, size=16)
        for item in (self._cursor, self._points, self._flips, self._broken, self._ring):
            self.item.addItem(item)
        self.select(self.selected)
        self._place_markers()

    def place_at(self, point: QPointF) -> int:
        """The nearest row on screen, looked up in the whole series rather than among the markers drawn."""
        per_x, per_y = self.view.viewPixelSize()
        reach = _CLICK_REACH_PIXELS * per_x + 0.5
        rows = np.arange(max(0, int(np.ceil(point.x() - reach))), min(self.length, int(point.x() + reach) + 1))
        distance = np.hypot((rows - point.x()) / per_x, (self.series.height[rows] - point.y()) / per_y)
        return int(rows[distance.argmin()]) if len(rows) else -1

    def _place_markers(self) -> None:
        series, (low, high) = self.series, self.view.viewRange()[0]
        start, stop = max(0, int(low)), max(1, int(high) + 2)
        size = 8 if stop - start < _FEW_ROWS else 4
        items = (self._points, 0), (self._flips, 2), (self._broken, 5)
        for (item, extra), rows in zip(items, series.markers(_MOST_POINTS, start, stop), strict=True):
            item.setData(rows, series.height[rows], size=size + extra)


class LivePlot(Plot):
    """The rows of a running comparison."""

    def __init__(self) -> None:
        super().__init__("KL so far", left=DecadeAxis("left"), bottom=WholeAxis("bottom"))
        self.setFixedHeight(170)
        self.restart()

    def restart(self) -> None:
        self._name, self._kl, self._done = "", np.empty(0), 0
        self.redraw()

    def add(self, fresh: FreshRows) -> str:
        """Take in more rows, and say where the comparison stands."""
        if fresh.name != self._name:
            self._name, self._kl, self._done = fresh.name, np.full(fresh.row_count, np.nan), 0
            self.view.setXRange(0, fresh.row_count)
        self._kl[fresh.rows] = fresh.kl
        self._done += len(fresh.rows)
        self.redraw()
        finite = self._kl[np.isfinite(self._kl)]
        return (
            f"Partial result for {fresh.name}: mean KL {number(finite.mean() if len(finite) else None)} "
            f"over {self._done:,} of {fresh.row_count:,} rows"
        )

    def draw(self, palette: Palette) -> None:
        self.name_axes("row", "KL (nats)")
        rows = np.flatnonzero(np.isfinite(self._kl))[:: max(1, self._done // _MOST_POINTS)]
        self.item.addItem(
            pg.ScatterPlotItem(rows, kl_height(self._kl[rows]), pen=None, brush=palette.reference, size=3)
        )
