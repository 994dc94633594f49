"""Drawing a team's graph: agents on a circle, and an arrow from each agent to those who read it."""

from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen, QPolygonF
from PySide6.QtWidgets import QWidget

from engine.prior.graphs import Graph
from engine.prior.ranking.layout import agent_places
from gui.widgets.basics import colours

_NUMBERED_FROM_RADIUS = 8


def paint_graph(painter: QPainter, area: QRectF, graph: Graph) -> None:
    palette = colours()
    side = min(area.width(), area.height())
    radius = min(side / 14, side * 1.1 / graph.n, 12)
    ring = side / 2 - radius - 1
    places = [area.center() + QPointF(x, -y) * ring for x, y in agent_places(graph.n).tolist()]
    for source, reader in graph.edges:
        _paint_arrow(painter, QLineF(places[source], places[reader]), radius, QColor(palette.muted))
    connected = {agent for edge in graph.edges for agent in edge}
    for agent, place in enumerate(places):
        painter.setPen(QPen(QColor(palette.reference), 1))
        painter.setBrush(QColor(palette.reference if agent in connected else palette.surface))
        painter.drawEllipse(place, radius, radius)
        if radius >= _NUMBERED_FROM_RADIUS:
            painter.setPen(QColor(palette.on_accent if agent in connected else palette.muted))
            painter.drawText(QRectF(place.x() - 20, place.y() - 20, 40, 40), Qt.AlignmentFlag.AlignCenter, str(agent))


def _paint_arrow(painter: QPainter, line: QLineF, radius: float, colour: QColor) -> None:
    along = (line.p2() - line.p1()) / line.length()
    across = QPointF(-along.y(), along.x())
    tip, head = line.p2() - along * (radius + 1), 2 + radius * 0.6
    painter.setPen(QPen(colour, 0.6 + radius / 16))
    painter.drawLine(line.p1(), tip - along * head)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(colour)
    painter.drawPolygon(
        QPolygonF([tip, tip - along * head + across * head * 0.42, tip - along * head - across * head * 0.42])
    )


class GraphView(QWidget):
    def __init__(self, side: int) -> None:
        super().__init__(accessibleName="Selected graph")
        self.setFixedSize(side, side)
        self.setToolTip("An arrow points at the agent that reads.")
        self.graph: Graph | None = None

    def show_graph(self, graph: Graph | None) -> None:
        self.graph = graph
        self.setVisible(graph is not None)
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.graph:
            with QPainter(self) as painter:
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                paint_graph(painter, QRectF(self.rect()), self.graph)
