# BRIDGE: for the views that have no presenter yet.
"""A plot of things in a row, one of which is selected, by the mouse or by the keyboard."""

import pyqtgraph as pg
from PySide6.QtCore import QPointF, Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent, QPainter, QPaintEvent, QPen

from engine.core.palette import Palette
from gui.widgets.basics import colours
from gui.widgets.plot import Plot


class PickingPlot(Plot):
    """A subclass gives `length`, and draws the thing that is `selected`. By default, thing n is at x = n."""

    picked = Signal(int)  # by the user

    def __init__(self, name: str, **axes: pg.AxisItem) -> None:
        super().__init__(name, **axes)
        self.selected = 0
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setAccessibleDescription("The arrow keys, Home and End move the selection.")
        self.setContentsMargins(1, 1, 1, 1)  # for the ring

    @property
    def length(self) -> int:
        raise NotImplementedError

    def place_at(self, point: QPointF) -> int:
        return round(point.x())

    def select(self, place: int) -> None:
        self.selected = place
        self.redraw()

    def selection_pen(self, palette: Palette) -> QPen:
        return self.pen(palette.text, 1.5)

    def clicked_at(self, point: QPointF) -> None:
        self._pick(self.place_at(point))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        places = dict.fromkeys((Qt.Key.Key_Left, Qt.Key.Key_Up), self.selected - 1)
        places |= dict.fromkeys((Qt.Key.Key_Right, Qt.Key.Key_Down), self.selected + 1)
        places |= {Qt.Key.Key_Home: 0, Qt.Key.Key_End: self.length - 1}
        if (place := places.get(Qt.Key(event.key()))) is None:
            super().keyPressEvent(event)
        else:
            self._pick(place)

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.hasFocus():
            with QPainter(self) as painter:
                painter.setPen(QColor(colours().accent))
                painter.drawRect(self.rect().adjusted(0, 0, -1, -1))

    def _pick(self, place: int) -> None:
        if 0 <= place < self.length:
            self.select(place)
            self.picked.emit(place)
