"""This view draws linked documents. Each points at those it names by hash; a link is confirmed, broken or absent."""

from collections import defaultdict
from itertools import pairwise

from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent, QMouseEvent, QPainter, QPainterPath, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from engine.audit.result import Audit
from engine.core.findings import Link, LinkStatus
from engine.core.palette import MARKS
from engine.core.wording import visible
from gui.widgets.basics import GAP, TIGHT, WIDE, colours

# Line style and palette field: the style alone tells them apart.
_LINES: dict[LinkStatus, tuple[Qt.PenStyle, str]] = {
    "confirmed": (Qt.PenStyle.SolidLine, "good"),
    "broken": (Qt.PenStyle.DashLine, "bad"),
    "absent": (Qt.PenStyle.DotLine, "muted"),
}
_STEPS = {Qt.Key.Key_Up: -1, Qt.Key.Key_Left: -1, Qt.Key.Key_Down: 1, Qt.Key.Key_Right: 1}
_GUTTER = 64
_WIDEST_BOX = 290


class ChainView(QWidget):
    picked = Signal(str)

    def __init__(self, audit: Audit) -> None:
        super().__init__(accessibleName="Chain of documents", focusPolicy=Qt.FocusPolicy.StrongFocus)
        self.roles, self._links = audit.roles, audit.links
        self._present = {finding.subject for finding in audit.findings}
        self._failed = {finding.subject for finding in audit.findings if finding.status == "failed"}
        self._layers = _layers(audit.links)
        self._marked = ""
        self._box_height = 2 * self.fontMetrics().height() + TIGHT
        self.setMinimumHeight(max(map(len, self._layers)) * (self._box_height + TIGHT) + self.fontMetrics().height())

    def mark(self, name: str) -> None:
        self._marked = name
        self.update()

    def boxes(self) -> dict[str, QRectF]:
        width = min(_WIDEST_BOX, (self.width() - 2 - _GUTTER * (len(self._layers) - 1)) / len(self._layers))
        step = (self.width() - 2 - width) / max(1, len(self._layers) - 1)
        room = self.height() - self.fontMetrics().height()
        return {
            name: QRectF(
                1 + depth * step, room * (place + 0.5) / len(layer) - self._box_height / 2, width, self._box_height
            )
            for depth, layer in enumerate(self._layers)
            for place, name in enumerate(layer)
        }

    def mousePressEvent(self, event: QMouseEvent) -> None:
        for name, box in self.boxes().items():
            if box.contains(event.position()):
                self.picked.emit(name)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if (step := _STEPS.get(Qt.Key(event.key()))) is None:
            super().keyPressEvent(event)
            return
        names = list(self.boxes())
        place = names.index(self._marked) + step if self._marked in names else 0
        self.picked.emit(names[place % len(names)])

    def paintEvent(self, event: QPaintEvent) -> None:
        boxes = self.boxes()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for link in self._links:
                self._paint_link(painter, link, self._route(boxes[link.source], boxes[link.target], boxes))
            for name, box in boxes.items():
                self._paint_box(painter, name, box)
            self._paint_legend(painter)

    def _route(self, source: QRectF, target: QRectF, boxes: dict[str, QRectF]) -> list[QPointF]:
        """Give a link's waypoints. It crosses a column in a gap, so that it never seems to touch another document."""
        start, end = QPointF(source.right(), source.center().y()), QPointF(target.left(), target.center().y())
        points = [start]
        for layer in self._layers:
            passed = [boxes[name] for name in layer]
            if start.x() < passed[0].left() < end.x():
                gaps = [passed[0].top() - TIGHT, passed[-1].bottom() + TIGHT]
                gaps += [(upper.bottom() + lower.top()) / 2 for upper, lower in pairwise(passed)]
                height = min(gaps, key=lambda gap: abs(gap - (start.y() + end.y()) / 2))
                points += [QPointF(passed[0].left(), height), QPointF(passed[0].right(), height)]
        return [*points, end]

    def _paint_link(self, painter: QPainter, link: Link, route: list[QPointF]) -> None:
        path = QPainterPath(route[0])
        for start, end in pairwise(route):
            bend = QPointF((end.x() - start.x()) / 2, 0)
            path.cubicTo(start + bend, end - bend, end)
        stands_out = link.status == "broken" or self._marked in (link.source, link.target)
        painter.setOpacity(1 if stands_out else 0.55)
        painter.strokePath(path, _pen(link.status, 2 if stands_out else 1.2))
        painter.setOpacity(1)

    def _paint_box(self, painter: QPainter, name: str, box: QRectF) -> None:
        palette, present, failed = colours(), name in self._present, name in self._failed
        edge = palette.bad if failed else palette.accent if name == self._marked else palette.border
        width = 2 if name == self._marked and self.hasFocus() else 1
        painter.setPen(QPen(QColor(edge), width, Qt.PenStyle.SolidLine if present else Qt.PenStyle.DashLine))
        painter.setBrush(
            QColor(palette.selection if name == self._marked else palette.window if present else palette.surface)
        )
        painter.drawRoundedRect(box, 6, 6)
        role = self.roles.get(name, "")
        heading = role[:1].upper() + role[1:]
        if failed:
            heading = f"{MARKS['bad']} {heading}"
        lines = (
            (heading, palette.bad if failed else palette.text if present else palette.muted, Qt.AlignmentFlag.AlignTop),
            (visible(name) if present else "absent", palette.muted, Qt.AlignmentFlag.AlignBottom),
        )
        inner = box.adjusted(GAP, 2, -GAP, -2)
        for text, colour, alignment in lines:
            painter.setPen(QColor(colour))
            painter.drawText(
                inner, alignment, self.fontMetrics().elidedText(text, Qt.TextElideMode.ElideMiddle, int(inner.width()))
            )

    def _paint_legend(self, painter: QPainter) -> None:
        metrics, x = self.fontMetrics(), 2.0
        middle = self.height() - metrics.height() / 2
        for status in _LINES:
            painter.setPen(_pen(status, 2))
            painter.drawLine(QPointF(x, middle), QPointF(x + WIDE, middle))
            painter.setPen(QColor(colours().muted))
            painter.drawText(QPointF(x + WIDE + GAP, self.height() - metrics.descent()), status)
            x += 2 * WIDE + metrics.horizontalAdvance(status)


def _pen(status: LinkStatus, width: float) -> QPen:
    style, colour = _LINES[status]
    return QPen(QColor(getattr(colours(), colour)), width, style)


def _layers(links: tuple[Link, ...]) -> list[list[str]]:
    """Put each document in a column right of all that name it, and as close as it can be to those that it names."""
    depth = dict.fromkeys((name for link in links for name in (link.source, link.target)), 0)
    for _ in range(min(len(depth), 8)):  # hf2q's longest chain is shorter than this
        for link in links:
            depth[link.target] = max(depth[link.target], depth[link.source] + 1)
    for name in sorted(depth, key=depth.__getitem__, reverse=True):
        depth[name] = min((depth[link.target] - 1 for link in links if link.source == name), default=depth[name])
    layers = defaultdict(list)
    for name, level in depth.items():
        layers[level].append(name)
    return [layers[level] for level in sorted(layers)]
