"""A comparison's plots."""

from collections.abc import Sequence

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, Qt, Signal
from PySide6.QtGui import QBrush, QColor

from engine.compare.loop import FreshRows
from engine.compare.series import KlSeries, height_label, kl_height
from engine.compare.trajectories import Trajectory
from engine.core.palette import Palette
from engine.core.wording import excerpt, number, visible
from gui.widgets.plot import Plot, WholeAxis

# Drawing stays quick up to a few thousand markers; past that, a sample and the peaks are drawn.
_MOST_POINTS = 5000
_MOST_MARKED = 600
_FEW_ROWS = 150
_CLICK_REACH_PIXELS = 10


class DecadeAxis(WholeAxis):
    """An axis of KL heights, which are logarithms to base 10."""

    def tickStrings(self, values: list[float], scale: float, spacing: float) -> list[str]:
        return [height_label(value) for value in values]


class KlPlot(Plot):
    """KL per row. The wheel zooms and dragging pans, along the rows only."""

    picked = Signal(int)

    def __init__(self, series: KlSeries) -> None:
        super().__init__("KL per row", left=DecadeAxis("left"), bottom=WholeAxis("bottom"))
        self.series, self._selected = series, 0
        self.view.setMouseEnabled(x=True, y=False)
        self.view.disableAutoRange()
        self.redraw()
        self.view.sigXRangeChanged.connect(self._place_markers)
        self.fit()

    def fit(self) -> None:
        rows = len(self.series.height)
        low, high = -0.5 - rows * 0.01, rows * 1.01 - 0.5
        self.view.setLimits(xMin=low, xMax=high, minXRange=min(8, high - low))
        self.view.setRange(xRange=(low, high), yRange=self.series.limits, padding=0.04)
        self._place_markers()

    def show_series(self, series: KlSeries) -> None:
        self.series = series
        self.redraw()
        self.view.setYRange(*series.limits, padding=0.04)

    def select(self, row: int) -> None:
        self._selected = row
        self._cursor.setPos(row)
        self._ring.setData([row], [self.series.height[row]])
        low, high = self.view.viewRange()[0]
        if not low <= row <= high:
            self.view.translateBy(x=row - (low + high) / 2)

    def draw(self, palette: Palette) -> None:
        self.name_axes("row", self.series.axis_label)
        self._cursor = pg.InfiniteLine(pen=pg.mkPen(palette.muted, style=Qt.PenStyle.DotLine))
        self._points = pg.ScatterPlotItem(pen=None, brush=palette.reference)
        self._flips = pg.ScatterPlotItem(pen=None, brush=palette.candidate, symbol="d")
        self._broken = pg.ScatterPlotItem(pen=None, brush=palette.bad, symbol="x")
        self._ring = pg.ScatterPlotItem(pen=pg.mkPen(palette.text, width=1.5), brush=None, size=16)
        for item in (self._cursor, self._points, self._flips, self._broken, self._ring):
            self.item.addItem(item)
        self.select(self._selected)
        self._place_markers()

    def clicked_at(self, point: QPointF) -> None:
        """The nearest row on screen, looked up in the whole series rather than among the markers drawn."""
        per_x, per_y = self.view.viewPixelSize()
        reach = _CLICK_REACH_PIXELS * per_x + 0.5
        rows = np.arange(
            max(0, int(np.ceil(point.x() - reach))), min(len(self.series.height), int(point.x() + reach) + 1)
        )
        if len(rows):
            distance = np.hypot((rows - point.x()) / per_x, (self.series.height[rows] - point.y()) / per_y)
            self.picked.emit(int(rows[distance.argmin()]))

    def _place_markers(self) -> None:
        series, (low, high) = self.series, self.view.viewRange()[0]
        start, stop = max(0, int(low)), max(1, int(high) + 2)
        size = 8 if stop - start < _FEW_ROWS else 4
        drawn = series.sample(_MOST_POINTS, start, stop)
        for item, rows, extra in (
            (self._points, drawn[~series.flipped[drawn] & ~series.nonfinite[drawn]], 0),
            (self._flips, drawn[series.flipped[drawn]], 2),
            (self._broken, series.worst(series.nonfinite, _MOST_MARKED, start, stop), 5),
        ):
            item.setData(rows, series.height[rows], size=size + extra)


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
        self.item.addItem(
            pg.BarGraphItem(
                x0=edges[:-1], width=np.diff(edges) * 0.9, height=counts, pen=pg.mkPen(None), brush=palette.reference
            )
        )

    def clicked_at(self, point: QPointF) -> None:
        self.picked.emit(int(np.abs(self.series.height - point.x()).argmin()))


class DivergencePlot(Plot):
    """A bar per prompt: solid while both sides generate the same tokens, hatched afterwards."""

    picked = Signal(int)

    def __init__(self, trajectories: Sequence[Trajectory]) -> None:
        super().__init__("First divergence", bottom=WholeAxis("bottom"))
        self.trajectories, self._selected = trajectories, 0
        self.view.invertY()
        self.redraw()

    def select(self, index: int) -> None:
        self._selected = index
        self.redraw()

    def draw(self, palette: Palette) -> None:
        self.name_axes("tokens in common")
        same = np.array([trajectory.matching_prefix for trajectory in self.trajectories])
        lengths = np.array([trajectory.length for trajectory in self.trajectories])
        places, no_pen = np.arange(len(same)), pg.mkPen(None)
        hatch = QBrush(QColor(palette.candidate), Qt.BrushStyle.BDiagPattern)
        for bars in (
            {
                "x0": 0,
                "y": [self._selected],
                "width": lengths.max(),
                "height": 0.95,
                "brush": palette.selection,
                "pen": no_pen,
            },
            {"x0": 0, "y": places, "width": same, "height": 0.55, "brush": palette.reference, "pen": no_pen},
            {
                "x0": same,
                "y": places,
                "width": lengths - same,
                "height": 0.55,
                "brush": hatch,
                "pen": palette.candidate,
            },
        ):
            self.item.addItem(pg.BarGraphItem(**bars))
        ticks = [(place, visible(excerpt(item.stable_id, 20))) for place, item in enumerate(self.trajectories)]
        self.item.getAxis("left").setTicks([ticks[:: max(1, len(ticks) // 8)]])
        self.view.setRange(xRange=(0, lengths.max()), yRange=(-0.5, max(len(same), 3) - 0.5), padding=0.02)

    def clicked_at(self, point: QPointF) -> None:
        if 0 <= (index := round(point.y())) < len(self.trajectories):
            self.picked.emit(index)


class LivePlot(Plot):
    """The rows of a running comparison."""

    def __init__(self) -> None:
        super().__init__("KL so far", left=DecadeAxis("left"), bottom=WholeAxis("bottom"))
        self.setFixedHeight(170)
        self._kl, self._done = np.empty(0), 0
        self.redraw()

    def add(self, fresh: FreshRows) -> str:
        """Take in more rows, and say where the comparison stands."""
        if fresh.first_row == 0:
            self._kl = np.empty(fresh.row_count)
            self.view.setXRange(0, fresh.row_count)
        self._done = fresh.first_row + len(fresh.kl)
        self._kl[fresh.first_row : self._done] = fresh.kl
        self.redraw()
        finite = self._kl[: self._done][np.isfinite(self._kl[: self._done])]
        return (
            f"Partial result: mean KL {number(finite.mean() if len(finite) else None)} "
            f"over {self._done:,} of {fresh.row_count:,} rows"
        )

    def draw(self, palette: Palette) -> None:
        self.name_axes("row", "KL (nats)")
        rows = np.arange(0, self._done, max(1, self._done // _MOST_POINTS))
        rows = rows[np.isfinite(self._kl[rows])]
        self.item.addItem(
            pg.ScatterPlotItem(rows, kl_height(self._kl[rows]), pen=None, brush=palette.reference, size=3)
        )
