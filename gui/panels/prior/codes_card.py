"""A bar for each code from each head, with its graph drawn, and the selected code in full."""

from collections.abc import Callable

import numpy as np
from PySide6.QtCore import QRect, QRectF, Signal
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QApplication, QFrame

from engine.core import jsonio
from engine.core.document import CellBar
from engine.core.palette import Colour
from engine.core.wording import count, number, percent, visible
from engine.prior.graphs import Graph
from engine.prior.method.prior import Answer, Prior
from gui.panels.prior.graph_drawing import GraphView, paint_graph
from gui.widgets.basics import GAP, PAD, STRETCH, TIGHT, ElidedLabel, button, column, label, row
from gui.widgets.table import Column, Table

_DRAWN_ROW_HEIGHT = 46
_DRAWING_MARGIN = 6
_BAR_WIDTH = 96


class CodesCard(QFrame):
    noted = Signal(str)

    def __init__(self, prior: Prior) -> None:
        super().__init__()
        self.setProperty("role", "card")
        self._prior, self._has_graphs = prior, bool(prior.codebook and prior.codebook.n)
        self.table = Table("Codes", _DRAWN_ROW_HEIGHT * self._has_graphs)
        self.graph, self.name, self.facts = GraphView(116), ElidedLabel(role="figure"), label(role="muted", wrap=True)
        self.json_button = button("Copy JSON", self._copy_json, "quiet")
        self.mermaid_button = button("Copy Mermaid", self._copy_mermaid, "quiet")
        buttons = row(self.json_button, self.mermaid_button, STRETCH)
        words = column(STRETCH, self.name, self.facts, buttons, STRETCH, spacing=TIGHT)
        detail = row(self.graph, words, grow=words, spacing=PAD, margin=TIGHT)
        self.setLayout(column(self.table, detail, grow=self.table, margin=GAP))

    def show_answer(self, answer: Answer) -> None:
        drawing = Column("Graph", lambda code: "", width=_DRAWN_ROW_HEIGHT + PAD, paint=self._paint_code)
        columns = [
            drawing if self._has_graphs else Column("Code", str, numeric=True, width=52),
            Column("Name", lambda code: visible(self._prior.code_name(code)), stretch=True),
        ]
        fullest = float(max(head.max() for head in (answer.kernel.prior, answer.mlp) if head is not None))
        if answer.mlp is None or (scores := answer.scores) is None:
            columns.append(_shares("Prior", answer.kernel.prior, fullest, "reference", 2 * _BAR_WIDTH))
        else:
            columns += [
                _shares("Kernel", answer.kernel.prior, fullest, "reference", _BAR_WIDTH),
                _shares("MLP", answer.mlp, fullest, "candidate", _BAR_WIDTH),
                Column(
                    "Selector",
                    lambda code: f"{'✓ ' * (code == answer.chosen)}{scores[code]:z.2f}" * (code in answer.candidates),
                    numeric=True,
                    tone=lambda code: "good" if code == answer.chosen else None,
                ),
            ]
        self.table.show_rows(columns, np.array(answer.top_codes()))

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
        if fit := prior.fit:
            facts = fit.codes[code]
            lines.append(f"Past means: utility {facts.mean_utility:.2f}, {number(facts.mean_tokens)} {fit.cost_unit}.")
        if answer.estimates is not None:
            lines.append("Expected here: utility {:z.2f}, relative cost {:z.2f}.".format(*answer.estimates[code]))
        self.facts.setText("\n".join(lines))

    def _paint_code(self, painter: QPainter, cell: QRect, code: int) -> None:
        if isinstance(graph := self._prior.team(code), Graph):
            paint_graph(painter, QRectF(cell).adjusted(0, _DRAWING_MARGIN, 0, -_DRAWING_MARGIN), graph)

    def _copy_json(self) -> None:
        self._copy(jsonio.dumps(self._prior.team(self.table.selected or 0)), "JSON")

    def _copy_mermaid(self) -> None:
        if self.graph.graph:
            self._copy(self.graph.graph.mermaid(), "Mermaid")

    def _copy(self, text: str, form: str) -> None:
        QApplication.clipboard().setText(text)
        self.noted.emit(f"Copied {self.name.text()} as {form}")


def bar_beside(share: Callable[[int], float], colour: Colour) -> CellBar:
    return CellBar(share, colour, beside=True)


def _shares(title: str, prior: np.ndarray, fullest: float, colour: Colour, width: int) -> Column:
    """The bars are drawn against the `fullest` share, because against 100 % they would be slivers."""
    shares = prior.astype(np.float64)
    paint = bar_beside((shares / fullest).item, colour)
    return Column(title, lambda code: percent(shares[code]), numeric=True, width=width, paint=paint)
