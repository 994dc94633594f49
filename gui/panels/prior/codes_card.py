"""This card shows the table of codes with each graph drawn in it, and the selected code in full."""

from PySide6.QtCore import QLineF, QPointF, QRect, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen, QPolygonF
from PySide6.QtWidgets import QApplication, QFrame, QWidget

from engine.core import jsonio
from engine.core.document import Text
from engine.core.wording import count, visible
from engine.prior.graphs import Graph
from engine.prior.method.prior import Answer
from engine.prior.ranking.presenter import CODE_COLUMN, RankingPresenter, agent_places
from gui.widgets.basics import GAP, PAD, STRETCH, TIGHT, ElidedLabel, button, colours, column, label, row
from gui.widgets.table import TableView

_DRAWN_ROW_HEIGHT = 46
_MARGIN = 6  # pixels around a graph in a cell

_NUMBERED_FROM_RADIUS = 8


class CodesCard(QFrame):
    noted = Signal(str)

    def __init__(self, presenter: RankingPresenter) -> None:
        super().__init__()
        self.setProperty("role", "card")
        self._presenter, self._prior = presenter, presenter.result.prior
        self.table = TableView("Codes", _DRAWN_ROW_HEIGHT if self._prior.has_graphs else 0)
        self.table.paint_column(CODE_COLUMN, self._paint_code)
        self.graph, self.name, self.facts = GraphView(116), ElidedLabel(role="figure"), label(role="muted", wrap=True)
        self.json_button = button("Copy JSON", self._copy_json, "quiet")
        self.mermaid_button = button("Copy Mermaid", self._copy_mermaid, "quiet")
        buttons = row(self.json_button, self.mermaid_button, STRETCH)
        words = column(STRETCH, self.name, self.facts, buttons, STRETCH, spacing=TIGHT)
        detail = row(self.graph, words, grow=words, spacing=PAD, margin=TIGHT)
        self.setLayout(column(self.table, detail, grow=self.table, margin=GAP))

    def show_code(self, code: int, answer: Answer) -> None:
        prior, team = self._prior, self._prior.team(code)
        graph = team if isinstance(team, Graph) else None
        self.graph.show_graph(graph)
        self.json_button.setVisible(team is not None)
        self.mermaid_button.setVisible(graph is not None)
        self.name.setText(visible(prior.code_name(code)))
        lines = [f"Code {code}. Only its name is known." if team else "A bare predictor file holds no graphs or runs."]
        if graph:
            lines = [f"Code {code}: {count(graph.n, 'agent')}, {count(len(graph.edges), 'edge')}."]
        if columns := self._presenter.history_columns():
            lines.append(" · ".join(f"{column.title} {Text.of(column.cell(code)).text}" for column in columns))
        if answer.estimates is not None:
            lines.append("Expected here: utility {:z.2f}, relative cost {:z.2f}.".format(*answer.estimates[code]))
        self.facts.setText("\n".join(lines))

    def _paint_code(self, painter: QPainter, cell: QRect, code: int) -> None:
        if isinstance(graph := self._prior.team(code), Graph):
            square = QRectF(cell.left(), cell.top(), cell.height(), cell.height())  # the code's number is at the right
            paint_graph(painter, square.adjusted(_MARGIN, _MARGIN, -_MARGIN, -_MARGIN), graph)

    def _copy_json(self) -> None:
        self._copy(jsonio.dumps(self._prior.team(self.table.selected or 0)), "JSON")

    def _copy_mermaid(self) -> None:
        if self.graph.graph:
            self._copy(self.graph.graph.mermaid(), "Mermaid")

    def _copy(self, text: str, form: str) -> None:
        QApplication.clipboard().setText(text)
        self.noted.emit(f"Copied {self.name.text()} as {form}")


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


def paint_graph(painter: QPainter, area: QRectF, graph: Graph) -> None:
    """Draw the agents on a circle, with an arrow from each agent to those that read it."""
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
