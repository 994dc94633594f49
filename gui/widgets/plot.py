"""The base of every pyqtgraph plot: it follows the theme, and reports clicks in data coordinates."""

from typing import Any

import pyqtgraph as pg
from PySide6.QtCore import QEvent, QPointF, Qt
from PySide6.QtWidgets import QWidget

from engine.core.palette import Palette
from gui.widgets.basics import colours, column


class WholeAxis(pg.AxisItem):  # type: ignore[misc]
    """An axis of counts, which has no ticks between whole numbers."""

    def tickSpacing(self, low: float, high: float, size: float) -> list[tuple[float, float]]:
        return [(step, 0) for step, _ in super().tickSpacing(low, high, size)[:2] if step >= 1 and step % 1 == 0] or [
            (1, 0)
        ]

    def tickStrings(self, values: list[float], scale: float, spacing: float) -> list[str]:
        return [f"{round(value):,}" for value in values]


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
        self.view.setMouseEnabled(False, False)
        self.canvas.scene().sigMouseClicked.connect(self._on_scene_clicked)
        self.setLayout(column(self.canvas))
        self.setMinimumHeight(110)

    def draw(self, palette: Palette) -> None:
        """Add the plot's items."""

    def clicked_at(self, point: QPointF) -> None:
        """React to a click, given in data coordinates."""

    def redraw(self) -> None:
        self._palette = palette = colours()
        self.canvas.setBackground(palette.surface)
        for side in ("left", "bottom"):
            axis = self.item.getAxis(side)
            axis.enableAutoSIPrefix(False)
            axis.setPen(palette.border)
            axis.setTextPen(palette.muted)
            axis.setStyle(tickLength=4, maxTickLevel=1)
        self.item.clear()
        self.draw(palette)

    def name_axes(self, bottom: str, left: str = "") -> None:
        """pyqtgraph reads these as HTML, so they must not hold users' text."""
        for side, text in (("bottom", bottom), ("left", left)):
            self.item.getAxis(side).setLabel(text, color=colours().muted)

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.StyleChange and self._palette not in (None, colours()):
            self.redraw()

    def _on_scene_clicked(self, event: Any) -> None:
        if event.button() == Qt.MouseButton.LeftButton and self.view.sceneBoundingRect().contains(event.scenePos()):
            self.clicked_at(self.view.mapSceneToView(event.scenePos()))
