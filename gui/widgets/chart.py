"""A presenter's charts are drawn with pyqtgraph. They follow the theme, and are picked from by mouse or keyboard."""

import html
import math
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QBuffer, QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QBrush, QColor, QFontMetrics, QImage, QKeyEvent, QPainter, QPaintEvent, QPen
from PySide6.QtSvg import QSvgGenerator
from PySide6.QtWidgets import QWidget

from engine.core.chart import (
    FAINT,
    Arrows,
    Axis,
    Bars,
    Chart,
    Image,
    Intervals,
    Labels,
    Line,
    Mark,
    Points,
    Rule,
    Targets,
)
from engine.core.output import write_file
from engine.core.wording import visible
from gui.widgets.basics import GAP, TIGHT, WIDE, ask_where, colours, column
from gui.widgets.dot_labels import DotLabels

_PNG_SCALE = 2
_MOST_POINTS = 5000  # drawing stays quick up to a few thousand markers
_FEW_POINTS = 150
_LARGE_POINT, _SMALL_POINT, _RING = 8, 4, 16  # pixels
_ARROW_GAP = 0.12  # of its length
# For each shape: pyqtgraph's symbol, and how much wider it must be to look as large as a circle.
_SHAPES = {
    "circle": ("o", 1),
    "diamond": ("d", 1.5),
    "square": ("s", 1),
    "cross": ("x", 1.5),
    "star": ("star", 1.5),
}


@runtime_checkable
class _HasInputs(Protocol):
    """A widget around a chart may know the files that the chart was made from."""

    def may_write(self, path: Path) -> bool: ...


class _AxisItem(pg.AxisItem):  # type: ignore[misc]
    _axis = Axis()

    def show_axis(self, axis: Axis, pen: QPen) -> None:
        self._axis, palette = axis, colours()
        self.setPen(pen)
        self.setTextPen(palette.muted)
        self.setStyle(tickLength=4, maxTickLevel=1)
        self.setLabel(html.escape(visible(axis.label)), color=palette.muted)  # pyqtgraph reads it as HTML
        self.resizeEvent()  # nothing else centres a new label
        names = [(place, visible(name.partition("\n")[0])) for place, name in axis.named_ticks() or ()]
        self.setTicks(None if axis.named_ticks() is None else [names])
        self.setVisible(not axis.hidden)
        if self.orientation == "left":  # left to itself, it finds too late that 0.0005 reaches under the title
            is_wide = axis.scale == "linear" and axis.ticks is None and not axis.hidden
            self.setWidth(QFontMetrics(self.font()).horizontalAdvance("0.00015") + WIDE + GAP if is_wide else None)

    def tickSpacing(self, low: float, high: float, size: float) -> list[tuple[float, float]]:
        levels: list[tuple[float, float]] = super().tickSpacing(low, high, size)
        if self._axis.scale == "linear":
            return levels
        return [(step, 0) for step, _ in levels[:2] if step >= 1 and step % 1 == 0] or [(1, 0)]

    def tickStrings(self, values: list[float], scale: float, spacing: float) -> list[str]:
        return [self._axis.tick_text(value if abs(value) > spacing / 100 else 0) for value in values]

    def generateDrawSpecs(self, painter: QPainter) -> Any:
        """pyqtgraph draws named ticks over each other when there is no room for them all."""
        if (specs := super().generateDrawSpecs(painter)) is None or self._axis.ticks is None:
            return specs
        line, ticks, texts = specs
        kept: list[Any] = []
        for text in texts:
            if not (kept and kept[-1][0].intersects(text[0])):
                kept.append(text)
        return line, ticks, kept


class ChartView(QWidget):
    """It shows one chart at a time. If that has targets, a click or an arrow key picks one."""

    picked = Signal(int)  # by the user: the row that the target stands for
    rule_moved = Signal(float)  # while the user drags it

    def __init__(self, chart: Chart) -> None:
        self._palette = colours()
        super().__init__()
        self.chart, self.selected = chart, -1  # a place among the targets
        # The stock menu offers an SVG export that raises.
        self.canvas = pg.PlotWidget(axisItems={side: _AxisItem(side) for side in ("left", "bottom")}, enableMenu=False)
        self.canvas.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.item = self.canvas.getPlotItem()
        self.view = self.item.getViewBox()
        self.item.hideButtons()
        self.item.setContentsMargins(0, GAP, TIGHT, 0)  # room for the last ticks' labels
        for side in ("left", "bottom"):  # once an axis has a label, this call would itself rescale it
            self.item.getAxis(side).enableAutoSIPrefix(False)
        self.view.disableAutoRange()
        self.setLayout(column(self.canvas))
        self.setContentsMargins(1, 1, 1, 1)  # for the ring of the keyboard's focus
        self.setMinimumHeight(110)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        self.canvas.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)  # which leaves it to this widget
        for suffix in (".png", ".svg"):
            self.addAction(f"Save as {suffix[1:].upper()}…").triggered.connect(partial(self._choose_file, suffix))
        self._scatters: dict[Mark, pg.ScatterPlotItem] = {}
        self._centred_texts: list[tuple[pg.TextItem, str]] = []
        self.dot_labels: list[DotLabels] = []
        self.handle = pg.InfiniteLine(movable=True)  # one for good, since the chart is redrawn while it is dragged
        self.handle.setCursor(Qt.CursorShape.SizeHorCursor)
        self.handle.addMarker("<|>", 0.95, GAP + TIGHT)
        self.handle.sigDragged.connect(self._on_dragged)  # a lambda would keep this view alive for good
        self.fit()
        self._draw()
        self.canvas.scene().sigMouseClicked.connect(self._on_scene_clicked)
        self.view.sigXRangeChanged.connect(self._place_points)
        self.view.sigResized.connect(self._keep_texts_inside)

    def show_chart(self, chart: Chart) -> None:
        """The zoom carries over if the axes are the same, and so does the selection if the targets are rows."""
        old, self.chart = self.chart, chart
        if self._targets.row_of or self.selected >= self._target_count:
            self.selected = -1
        self._scatters = {}
        if chart.zoom == old.zoom == "x" and chart.ranges[0] == old.ranges[0]:
            self.view.setYRange(*chart.ranges[1], padding=0)
        elif not (chart.zoom == old.zoom == "xy" and chart.ranges == old.ranges):
            self.fit()
        self._draw()

    def select(self, row: int) -> None:
        """Select the target that stands for a row, if there is one, without announcing it."""
        if row_of := self._targets.row_of:
            self._select_place(next((place for place in range(self._target_count) if row_of(place) == row), -1))
        else:
            self._select_place(row if row < self._target_count else -1)

    def fit(self) -> None:
        chart = self.chart
        (low, high), y_range = chart.ranges
        self.view.setMouseEnabled(x="x" in chart.zoom, y="y" in chart.zoom)
        self.view.invertX(chart.x.inverted)
        self.view.invertY(chart.y.inverted)
        self.view.setAspectLocked(chart.equal_scales)
        if chart.zoom == "x":
            self.view.setLimits(xMin=low, xMax=high, minXRange=min(8, high - low))
        else:
            self.view.setLimits(xMin=None, xMax=None, minXRange=None)
        self.view.setRange(xRange=(low, high), yRange=y_range, padding=0)

    def zoom(self, factor: float) -> None:
        """Zoom along x, about the selected target."""
        x = self._selected_point[0]
        self.view.scaleBy(x=factor, center=None if x is None else (x, 0))

    def clicked_at(self, point: QPointF) -> None:
        """Pick the target that is nearest on screen, whether or not it is among the points drawn."""
        if self._target_count:
            axes = zip((self._targets.x, self._targets.y), point.toTuple(), self.view.viewPixelSize(), strict=True)
            distances = np.zeros(self._target_count)
            for values, clicked, per_pixel in axes:
                if values is not None:
                    distances += (np.subtract(values, clicked) / per_pixel) ** 2
            self._pick(int(np.nan_to_num(distances, nan=np.inf).argmin()))

    def save(self, path: str) -> None:
        """Save the chart as it is shown, as SVG if the name ends so, and otherwise as PNG."""
        owner = self.parentWidget()
        while owner and not isinstance(owner, _HasInputs):
            owner = owner.parentWidget()
        if isinstance(owner, _HasInputs) and not owner.may_write(Path(path)):
            return
        buffer, size = QBuffer(), self.canvas.size()
        is_vector = path.lower().endswith(".svg")
        surface = QSvgGenerator() if is_vector else QImage(size * _PNG_SCALE, QImage.Format.Format_RGB32)
        if isinstance(surface, QSvgGenerator):
            surface.setOutputDevice(buffer)
            surface.setSize(size)
            surface.setViewBox(self.canvas.rect())
            surface.setResolution(self.logicalDpiX())  # at any other, the axes no longer match the data
            surface.setTitle(self.accessibleName())
        else:
            surface.setDevicePixelRatio(_PNG_SCALE)
        with QPainter(surface) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            self.canvas.render(painter, QRectF(self.canvas.rect()), self.canvas.viewport().rect())
        if isinstance(surface, QImage):
            surface.save(buffer, "PNG")  # type: ignore[call-overload]
        write_file(Path(path), bytes(buffer.data().data()), force=True)  # the dialog has already asked

    def keyPressEvent(self, event: QKeyEvent) -> None:
        places = dict.fromkeys((Qt.Key.Key_Left, Qt.Key.Key_Up), self.selected - 1)
        places |= dict.fromkeys((Qt.Key.Key_Right, Qt.Key.Key_Down), self.selected + 1)
        places |= {Qt.Key.Key_Home: 0, Qt.Key.Key_End: self._target_count - 1}
        if (place := places.get(Qt.Key(event.key()))) is None:
            super().keyPressEvent(event)
        elif 0 <= place < self._target_count:
            self._pick(place)

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.hasFocus():
            with QPainter(self) as painter:
                painter.setPen(QColor(colours().accent))
                painter.drawRect(self.rect().adjusted(0, 0, -1, -1))

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.StyleChange and self._palette != colours():
            self._draw()

    @property
    def _has_image(self) -> bool:
        return any(isinstance(mark, Image) for mark in self.chart.marks)

    @property
    def _targets(self) -> Targets:
        return self.chart.targets or Targets()

    @property
    def _target_count(self) -> int:
        return max(0 if values is None else int(np.size(values)) for values in (self._targets.x, self._targets.y))

    @property
    def _selected_point(self) -> tuple[float | None, float | None]:
        x, y = (
            None if values is None or self.selected < 0 else float(np.asarray(values)[self.selected])
            for values in (self._targets.x, self._targets.y)
        )
        return x, y

    def _pick(self, place: int) -> None:
        self._select_place(place)
        row_of = self._targets.row_of
        self.picked.emit(row_of(place) if row_of else place)

    def _select_place(self, place: int) -> None:
        self.selected = place
        self._show_selection()
        x, (low, high) = self._selected_point[0], self.view.viewRange()[0]
        if self.chart.zoom and x is not None and not low <= x <= high:
            self.view.translateBy(x=x - (low + high) / 2)

    def _show_selection(self) -> None:
        """Only these items move, since there may be thousands of others."""
        x, y = self._selected_point
        has_ring = x is not None and y is not None
        self._ring.setVisible(has_ring)
        self._cursor.setVisible(has_ring and self.chart.zoom == "x")
        self._band.setVisible(self.selected >= 0 and not has_ring)
        if has_ring:
            self._ring.setData([x], [y], **self._ring_style(x, y))
            self._cursor.setPos(x)
        elif (middle := y if x is None else x) is not None:
            self._band.setRegion((middle - self._targets.width / 2, middle + self._targets.width / 2))

    def _ring_style(self, x: float | None, y: float | None) -> dict[str, Any]:
        """The ring outlines a cell of an image, and otherwise stands clear of the point that it holds."""
        if self._has_image:
            return {"symbol": "s", "size": 1, "pxMode": False}
        drawn = (scatter.data for scatter in self._scatters.values())
        sizes = [size for spots in drawn for size in spots["size"][(spots["x"] == x) & (spots["y"] == y)]]
        return {"size": max(_RING, max(sizes, default=0) + GAP)}

    def _draw(self) -> None:
        self._palette = palette = colours()
        chart = self.chart
        self.setAccessibleName(visible(chart.title))
        self.setAccessibleDescription("The arrow keys, Home and End move the selection." if chart.targets else "")
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus if chart.targets else Qt.FocusPolicy.NoFocus)
        self.canvas.setBackground(palette.surface)
        self.item.getAxis("bottom").show_axis(chart.x, self._pen(palette.border))
        self.item.getAxis("left").show_axis(chart.y, self._pen(palette.border))
        self.item.clear()
        self._scatters, self._centred_texts, self.dot_labels = {}, [], []
        direction = "horizontal" if self._targets.x is None else "vertical"
        self._band = pg.LinearRegionItem(
            orientation=direction, brush=palette.selection, pen=pg.mkPen(None), movable=False
        )
        self._cursor = pg.InfiniteLine(pen=self._pen(palette.muted, style=Qt.PenStyle.DotLine))
        self._ring = pg.ScatterPlotItem(pen=self._pen(palette.text, 1.5), brush=None)
        items = [item for mark in chart.marks for item in self._items(mark)]
        for depth, item in enumerate([self._band, self._cursor, *items, self._ring]):
            item.setZValue(depth)
            self.item.addItem(item, ignoreBounds=True)
        if self._has_image:  # which would hide a band behind it
            self._band.setZValue(self._ring.zValue())
            self._band.setBrush(pg.mkBrush(None))
            for edge in self._band.lines:
                edge.setPen(self._pen(palette.text, 1.5))
        self._place_points()
        self._keep_texts_inside()
        self._show_selection()

    def _items(self, mark: Mark) -> list[Any]:
        colour = QColor(self._palette.colour(mark.colour))
        match mark:
            case Points():
                outline = 2 if mark.shape == "star" else 1
                pen, brush = (self._pen(colour, outline), None) if mark.hollow else (None, colour)
                self._scatters[mark] = pg.ScatterPlotItem(pen=pen, brush=brush, symbol=_SHAPES[mark.shape][0])
                return [self._scatters[mark]]
            case Bars():
                return [self._bars(mark, colour)] if np.size(mark.places) else []
            case Line():
                colour.setAlphaF(FAINT if mark.faint else 1)
                x, y, pen = np.asarray(mark.x, float), np.asarray(mark.y, float), self._pen(colour, mark.width)
                line = pg.PlotDataItem(
                    x, y, pen=pen, connect="finite", antialias=not mark.faint or len(x) < _FEW_POINTS
                )
                line.setDownsampling(ds=max(1, len(x) // _MOST_POINTS), method="peak")
                return [line]
            case Intervals():
                ends = np.column_stack([mark.lows, mark.highs]).astype(float)
                known = np.isfinite(ends).all(axis=1)
                across, along = np.asarray(mark.places, float)[known].repeat(2), ends[known].ravel()
                x, y = (along, across) if mark.horizontal else (across, along)
                return [pg.PlotCurveItem(x, y, connect="pairs", pen=self._pen(colour, mark.width))]
            case Rule() if mark.is_movable:
                return self._movable(mark, colour)
            case Rule():
                (_, right), (_, top) = self.chart.ranges
                pen = self._pen(colour, style=Qt.PenStyle.DotLine)
                fill = self._palette.surface if mark.text else None
                depth = [other for other in self.chart.marks if isinstance(other, Rule)].index(mark)
                # Each further text is a line lower, and right of its rule, where it hides none of a histogram's peak.
                anchor = (1, 1) if mark.horizontal else (0 if depth else 0.5, -depth)
                text = pg.TextItem(visible(mark.text), colour, anchor=anchor, fill=fill)
                text.setPos(*((right, mark.at) if mark.horizontal else (mark.at, top)))
                return [pg.InfiniteLine(mark.at, 0 if mark.horizontal else 90, pen), text]
            case Labels() if mark.side == "around":
                self.dot_labels.append(labels := DotLabels(mark, self._palette, self._pen(self._palette.muted)))
                return [labels.lines, *labels.texts]
            case Labels():
                return self._texts(mark, colour)
            case Arrows():
                pairs = zip(np.asarray(mark.tails, float), np.asarray(mark.heads, float), strict=True)
                return [item for tail, head in pairs for item in self._arrow(tail, head, colour)]
            case Image():
                rows, columns = mark.values.shape
                image = pg.ImageItem(mark.values, axisOrder="row-major", levels=(0, mark.deepest))
                image.setLookupTable(pg.ColorMap([0, 1], [self._palette.surface, colour]).getLookupTable())
                image.setRect(QRectF(-0.5, -0.5, columns, rows))
                return [image]

    def _movable(self, rule: Rule, colour: QColor) -> list[Any]:
        ends, (_, top) = self.chart.ranges
        self.handle.setPen(self._pen(colour, 1.5, style=Qt.PenStyle.DashLine))
        self.handle.setHoverPen(self._pen(colour, 3))
        self.handle.setBounds(ends)
        self.handle.setValue(rule.at)
        is_on_right = self.handle.value() > np.average(ends, weights=(1, 4))
        text = pg.TextItem(f"  {visible(rule.text)}  ", colour, anchor=(int(is_on_right), 0))
        text.setPos(self.handle.value(), top)
        return [self.handle, text]

    def _bars(self, bars: Bars, colour: QColor) -> pg.BarGraphItem:
        places, lengths, starts = (np.asarray(values, float) for values in (bars.places, bars.lengths, bars.starts))
        if bars.horizontal:
            shape = {"y": places, "height": bars.width, "x0": starts, "width": lengths}
        else:
            shape = {"x": places, "width": bars.width, "y0": starts, "height": lengths}
        if bars.hatched:
            return pg.BarGraphItem(**shape, pen=colour, brush=QBrush(colour, Qt.BrushStyle.BDiagPattern))
        return pg.BarGraphItem(**shape, pen=pg.mkPen(None), brush=colour)

    def _texts(self, labels: Labels, colour: QColor) -> list[pg.TextItem]:
        items = []
        for x, y, text in zip(np.asarray(labels.x), np.asarray(labels.y), labels.texts, strict=True):
            if labels.side == "above":
                item = pg.TextItem(visible(text), colour, anchor=(0.5, 1))
                self._centred_texts.append((item, visible(text)))
            else:
                item = pg.TextItem(f"  {visible(text)}", colour, anchor=(0, 0.5))
            item.setPos(x, y)
            items.append(item)
        return items

    def _arrow(self, tail: np.ndarray, head: np.ndarray, colour: QColor) -> list[Any]:
        along = head - tail
        tip = head - _ARROW_GAP * along
        angle = 180 - math.degrees(math.atan2(along[1], along[0]))  # on screen, where an arrow at 0 points left
        shaft = pg.PlotCurveItem(*np.array([tail, tip]).T, pen=self._pen(colour), antialias=True)
        return [shaft, pg.ArrowItem(pos=tip.tolist(), angle=angle, headLen=7, tipAngle=40, pen=None, brush=colour)]

    def _place_points(self) -> None:
        if not self._scatters:
            return
        low, high = self.view.viewRange()[0]
        sample = self.chart.sample(_MOST_POINTS, (low, high))
        places_in_view = high - low if self.chart.x.scale == "whole" else 0  # a running job has yet to fill them
        usual = _LARGE_POINT if max(places_in_view, sum(map(len, sample.values()))) < _FEW_POINTS else _SMALL_POINT
        for points, places in sample.items():
            x, y, sizes = (values[places] for values in points.by_x)
            size = np.asarray(points.size).item() if np.ndim(points.size) == 0 else sizes
            self._scatters[points].setData(x, y, size=np.round(usual * _SHAPES[points.shape][1] * size))

    def _keep_texts_inside(self) -> None:
        """A text that is centred on a place near an edge slides inwards, where it would be cut off."""
        (low, high), room = self.view.viewRange()[0], self.view.width()
        for labels in self.dot_labels:
            labels.place(self.view)
        for item, text in self._centred_texts:
            metrics = QFontMetrics(item.textItem.font())
            item.setText(metrics.elidedText(text, Qt.TextElideMode.ElideMiddle, int(room) - GAP))
            width, place = item.textItem.boundingRect().width(), (item.pos().x() - low) / (high - low) * room
            left = max(0, min(place - width / 2, room - width))
            item.setAnchor(((place - left) / width, 1))

    def _pen(self, colour: str | QColor, width: float = 1, **options: Any) -> QPen:
        """pyqtgraph's widths are in device pixels, which would leave a hairline at 200 %."""
        pen: QPen = pg.mkPen(colour, width=width * self.devicePixelRatioF(), **options)
        return pen

    def _choose_file(self, suffix: str) -> None:
        ask_where(self, "Plot", self.accessibleName(), suffix, self.save)

    def _on_dragged(self) -> None:
        self.rule_moved.emit(self.handle.value())

    def _on_scene_clicked(self, event: Any) -> None:
        if event.button() == Qt.MouseButton.LeftButton and self.view.sceneBoundingRect().contains(event.scenePos()):
            self.clicked_at(self.view.mapSceneToView(event.scenePos()))
