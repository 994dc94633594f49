"""Differences drawn in a table's cells."""

from collections.abc import Callable, Sequence

from PySide6.QtCore import QLineF, QPointF, QRect
from PySide6.QtGui import QColor, QPainter, QPen

from engine.core.results import Tone
from gui.widgets.basics import GAP, colours
from gui.widgets.table import Painter

_DOT_RADIUS = 3


def intervals(rows: Sequence[tuple[float, ...]], tone: Callable[[int], Tone | None]) -> Painter:
    """Each row is a difference, then any ends of its interval. They share one scale, with an upright line at 0."""
    values = [0.0, *(value for row in rows for value in row)]
    low, span = min(values), (max(values) - min(values)) or 1

    def paint(painter: QPainter, cell: QRect, row: int) -> None:
        palette, height = colours(), cell.top() + cell.height() / 2
        zero, middle, *ends = (
            cell.left() + GAP + (cell.width() - 2 * GAP) * (value - low) / span for value in (0, *rows[row])
        )
        painter.setPen(QColor(palette.muted))
        painter.drawLine(QLineF(zero, cell.top(), zero, cell.bottom() + 1))
        colour = QColor(palette.of(own) if (own := tone(row)) else palette.muted)
        painter.setPen(QPen(colour, 2))
        painter.setBrush(colour)
        if ends:
            painter.drawLine(QLineF(ends[0], height, ends[1], height))
        painter.drawEllipse(QPointF(middle, height), _DOT_RADIUS, _DOT_RADIUS)

    return paint
