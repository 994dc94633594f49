# BRIDGE: for the views that have no presenter yet.
"""The base of every pyqtgraph plot: it follows the theme, and reports clicks in data coordinates."""

from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import pyqtgraph as pg
from PySide6.QtCore import QBuffer, QEvent, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFontMetrics, QImage, QPainter, QPen
from PySide6.QtSvg import QSvgGenerator
from PySide6.QtWidgets import QWidget

from engine.core.output import write_file
from engine.core.palette import Palette
from engine.core.wording import number
from gui.widgets.basics import GAP, TIGHT, WIDE, ask_where, colours, column

_PNG_SCALE = 2


@runtime_checkable
class _HasInputs(Protocol):
    """A widget around a plot, which knows the files that it was made from."""

    def may_write(self, path: Path) -> bool: ...


class WholeAxis(pg.AxisItem):  # type: ignore[misc]
    """An axis of counts, which has no ticks between whole numbers."""

    def tickSpacing(self, low: float, high: float, size: float) -> list[tuple[float, float]]:
        return [(step, 0) for step, _ in super().tickSpacing(low, high, size)[:2] if step >= 1 and step % 1 == 0] or [
            (1, 0)
        ]

    def tickStrings(self, values: list[float], scale: float, spacing: float) -> list[str]:
        return [f"{round(value):,}" for value in values]


class NumberAxis(pg.AxisItem):  # type: ignore[misc]
    """Numbers as the rest of the window spells them."""

    def __init__(self, orientation: str) -> None:
        super().__init__(orientation)
        if orientation == "left":  # left to itself, it finds too late that 0.0005 reaches under the title
            self.setWidth(QFontMetrics(self.font()).horizontalAdvance("0.00015") + WIDE + GAP)

    def tickStrings(self, values: list[float], scale: float, spacing: float) -> list[str]:
        return [number(value if abs(value) > spacing / 100 else 0, 4) for value in values]


class Plot(QWidget):
    """Subclasses put their items in `item` from `draw`, which runs again when the theme changes."""

    _palette: Palette | None = None

    def __init__(self, name: str, **axes: Any) -> None:
        super().__init__(accessibleName=name)
        # The stock menu offers an SVG export that raises.
        self.canvas = pg.PlotWidget(axisItems=axes, enableMenu=False)
        self.canvas.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.item = self.canvas.getPlotItem()
        self.view = self.item.getViewBox()
        self.item.hideButtons()
        self.item.setContentsMargins(0, GAP, TIGHT, 0)  # room for the last ticks' labels
        for side in ("left", "bottom"):  # once an axis has a label, this call would itself rescale it
            self.item.getAxis(side).enableAutoSIPrefix(False)
        self.view.setMouseEnabled(False, False)
        self.canvas.scene().sigMouseClicked.connect(self._on_scene_clicked)
        self.setLayout(column(self.canvas))
        self.setMinimumHeight(110)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        self.canvas.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)  # which leaves it to this widget
        for suffix in (".png", ".svg"):
            self.addAction(f"Save as {suffix[1:].upper()}…").triggered.connect(partial(self._choose_file, suffix))

    def draw(self, palette: Palette) -> None:
        """Add the plot's items."""

    def clicked_at(self, point: QPointF) -> None:
        """React to a click, given in data coordinates."""

    def redraw(self) -> None:
        self._palette = palette = colours()
        self.canvas.setBackground(palette.surface)
        for side in ("left", "bottom"):
            axis = self.item.getAxis(side)
            axis.setPen(self.pen(palette.border))
            axis.setTextPen(palette.muted)
            axis.setStyle(tickLength=4, maxTickLevel=1)
        self.item.clear()
        self.draw(palette)

    def name_axes(self, bottom: str, left: str = "") -> None:
        """pyqtgraph reads these as HTML, so they must not hold users' text."""
        for side, text in (("bottom", bottom), ("left", left)):
            self.item.getAxis(side).setLabel(text, color=colours().muted)

    def pen(self, colour: str | QColor, width: float = 1, **options: Any) -> QPen:
        """pyqtgraph's widths are in device pixels, which would leave a hairline at 200 %."""
        pen: QPen = pg.mkPen(colour, width=width * self.devicePixelRatioF(), **options)
        return pen

    def write(self, text: str, x: float, y: float, colour: str) -> None:
        """Plain text, centred above a point."""
        self.item.addItem(item := pg.TextItem(text, colour, anchor=(0.5, 1)), ignoreBounds=True)
        item.setPos(x, y)

    def save(self, path: str) -> None:
        """The plot as it is shown, as SVG if the name ends so, and otherwise as PNG."""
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

    def _choose_file(self, suffix: str) -> None:
        ask_where(self, "Plot", self.accessibleName(), suffix, self.save)

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.StyleChange and self._palette not in (None, colours()):
            self.redraw()

    def _on_scene_clicked(self, event: Any) -> None:
        if event.button() == Qt.MouseButton.LeftButton and self.view.sceneBoundingRect().contains(event.scenePos()):
            self.clicked_at(self.view.mapSceneToView(event.scenePos()))
