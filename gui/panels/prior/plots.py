"""The prior's plots: the map of tasks, the soft targets, and utility against cost."""

import html
from collections.abc import Sequence

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QKeyEvent

from engine.core.palette import Palette
from engine.core.wording import percent, visible
from engine.prior.method.kernel import Prediction, Predictor, spread
from engine.prior.ranking.layout import TaskMap, by_favourite
from engine.prior.ranking.report import short_name
from gui.widgets.picking_plot import PickingPlot
from gui.widgets.plot import NumberAxis

_CLICK_REACH_PIXELS = 14
_MOST_SIZED = 80  # anchor tasks whose marker shows their weight
_MOST_LABELLED = 16


class _PointsPlot(PickingPlot):
    """A click picks the nearest point, and the arrow keys go from left to right. A ring marks the selected one."""

    point_picked = Signal(int)

    def __init__(self, name: str, points: np.ndarray) -> None:
        super().__init__(name, bottom=NumberAxis("bottom"))
        self.points, self.order = points, np.argsort(points[:, 0], kind="stable")  # [N, 2], and the points by place
        self.selected = -1
        self.picked.connect(lambda place: self.point_picked.emit(int(self.order[place])))

    @property
    def length(self) -> int:
        return len(self.points)

    def place_at(self, point: QPointF) -> int:
        distances = np.hypot(*((self.points[self.order] - (point.x(), point.y())) / self.view.viewPixelSize()).T)
        return int(distances.argmin()) if distances.min() <= _CLICK_REACH_PIXELS else -1

    def select(self, place: int) -> None:
        self.selected = place
        self._ring.setData(pos=self.points[self.order[[place]]])

    def select_point(self, point: int) -> None:
        self.select(int(np.argmax(self.order == point)))

    def add_ring(self, palette: Palette) -> None:
        self._ring = pg.ScatterPlotItem(pen=self.selection_pen(palette), brush=None, size=22)
        self.item.addItem(self._ring, ignoreBounds=True)
        if self.selected >= 0:
            self.select(self.selected)


class MapPlot(_PointsPlot):
    """The wheel zooms and dragging pans."""

    def __init__(self, predictor: Predictor) -> None:
        task_map = TaskMap.of(predictor)
        super().__init__("Map of the anchor tasks", task_map.points)
        self.task_map, self._favourites = task_map, predictor.soft_targets.argmax(axis=1)
        self._shown: tuple[Prediction, int, np.ndarray | None] | None = None
        self.view.setMouseEnabled(True, True)
        self.redraw()

    def show_prediction(self, prediction: Prediction, code: int, query: np.ndarray | None) -> None:
        self._shown = prediction, code, query
        heaviest = prediction.heaviest(0 if query is None else _MOST_SIZED)
        drawn = np.union1d(spread(len(self.points)), heaviest)
        sizes = np.full(len(self.points), 7 if len(drawn) < 100 else 4)
        sizes[heaviest] += (12 * np.sqrt(prediction.weights[heaviest] / prediction.weights.max())).astype(int)
        favours = self._favourites[drawn] == code
        for item, tasks in ((self._others, drawn[~favours]), (self._favouring, drawn[favours])):
            item.setData(pos=self.points[tasks], size=sizes[tasks])
        if query is not None:
            self._query.setData(pos=[self.task_map.place(query)])

    def draw(self, palette: Palette) -> None:
        self.name_axes(f"two principal axes, with {percent(self.task_map.explained)} of the tasks’ variance")
        tint = pg.mkColor(palette.reference)
        tint.setAlphaF(0.7)
        self._others = pg.ScatterPlotItem(pen=self.pen(palette.muted), brush=None)
        self._favouring = pg.ScatterPlotItem(pen=None, brush=tint)
        # Hollow and unlabelled, because the anchor tasks that matter most lie under it and beside it.
        self._query = pg.ScatterPlotItem(pen=self.pen(palette.candidate, 2), brush=None, symbol="star", size=30)
        for item in (self._others, self._favouring, self._query):
            self.item.addItem(item)
        self.add_ring(palette)
        if self._shown:
            self.show_prediction(*self._shown)


class CostPlot(_PointsPlot):
    def __init__(self, names: Sequence[str], points: np.ndarray, cost_unit: str) -> None:
        """Each point is a mean cost and a mean utility."""
        super().__init__("Utility against cost", points)
        self._names, self._cost_unit = names, cost_unit
        self.redraw()
        low, high = points[:, 1].min(), points[:, 1].max()
        room = max(0.25 * (high - low), 0.03)
        dearest = points[:, 0].max()
        self.view.setRange(xRange=(-0.03 * dearest, 1.3 * dearest), yRange=(low - room, high + room), padding=0)

    def draw(self, palette: Palette) -> None:
        self.name_axes(f"mean cost ({html.escape(visible(self._cost_unit))})", "mean utility")
        self.item.addItem(pg.ScatterPlotItem(pos=self.points, pen=None, brush=palette.reference, size=11))
        for name, point in zip(self._names[:_MOST_LABELLED], self.points, strict=False):
            self.item.addItem(text := pg.TextItem(f"   {short_name(name)}", palette.text, anchor=(0, 0.5)))
            text.setPos(*point)
        self.add_ring(palette)


class TargetsPlot(PickingPlot):
    """A column for each anchor task and a row for each code. The wheel zooms along the tasks."""

    cell_picked = Signal(int, int)  # the code and the task

    def __init__(self, soft_targets: np.ndarray, names: Sequence[str]) -> None:
        super().__init__("Soft targets")
        self._targets, self._names, self.order = soft_targets, names, by_favourite(soft_targets)
        self._code, self.selected = 0, -1
        self.picked.connect(lambda place: self.cell_picked.emit(self._code, int(self.order[place])))
        tasks, codes = soft_targets.shape
        self.view.invertY()
        self.view.setMouseEnabled(x=True, y=False)
        self.view.setLimits(xMin=0, xMax=tasks, minXRange=min(tasks, 8))
        self.view.setRange(xRange=(0, tasks), yRange=(0, codes), padding=0)
        self.redraw()

    @property
    def length(self) -> int:
        return len(self._targets)

    def select(self, place: int) -> None:
        self.selected = place
        self._outline.setData(place + np.array([0, 1, 1, 0, 0]), self._code + np.array([0, 0, 1, 1, 0]))

    def select_cell(self, code: int, task: int | None) -> None:
        self._code = code
        if task is not None:
            self.select(int(np.argmax(self.order == task)))

    def draw(self, palette: Palette) -> None:
        highest = float(self._targets.max()) or 1.0
        self.name_axes(f"anchor tasks by favourite code; the fullest colour is {percent(highest)}")
        self.item.getAxis("left").setTicks([[(code + 0.5, short_name(name)) for code, name in enumerate(self._names)]])
        self.item.getAxis("bottom").setTicks([[]])
        image = pg.ImageItem(self._targets[self.order], axisOrder="col-major", levels=(0, highest))
        image.setLookupTable(pg.ColorMap([0, 1], [palette.surface, palette.reference]).getLookupTable())
        image.setRect(QRectF(0, 0, *self._targets.shape))
        self._outline = pg.PlotCurveItem(pen=self.selection_pen(palette))
        for item in (image, self._outline):
            self.item.addItem(item)
        if self.selected >= 0:
            self.select(self.selected)

    def clicked_at(self, point: QPointF) -> None:
        self._pick_cell(int(point.y()), int(point.x()))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if step := {Qt.Key.Key_Up: -1, Qt.Key.Key_Down: 1}.get(Qt.Key(event.key())):
            self._pick_cell(self._code + step, self.selected)
        else:
            super().keyPressEvent(event)

    def _pick_cell(self, code: int, place: int) -> None:
        tasks, codes = self._targets.shape
        self.cell_picked.emit(int(np.clip(code, 0, codes - 1)), int(self.order[np.clip(place, 0, tasks - 1)]))
