"""Greedy continuations: where each prompt's first diverges, and the two side by side."""

from collections.abc import Sequence

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QBrush, QColor
from PySide6.QtWidgets import QComboBox, QWidget

from engine.compare.analysis.token_text import TokenText
from engine.compare.analysis.trajectories import Trajectory
from engine.core.palette import Palette
from engine.core.wording import excerpt, visible
from gui.widgets.basics import card, column, label, named, row, split
from gui.widgets.picking_plot import PickingPlot
from gui.widgets.plot import WholeAxis
from gui.widgets.text_view import Span, TextView

_PROMPT_TOKENS = 12


class DivergencePage(QWidget):
    def __init__(self, trajectories: Sequence[Trajectory], text: TokenText) -> None:
        super().__init__()
        self._text, self._trajectories = text, trajectories
        self.plot, self.margin = DivergencePlot(trajectories), label(wrap=True)
        self.sides = TextView("The reference’s continuation"), TextView("The candidate’s continuation")
        self.chooser = named(
            QComboBox(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon), "Prompt"
        )
        self.chooser.addItems([f"{visible(item.stable_id)}: {item.outcome()}" for item in trajectories])
        self.chooser.currentIndexChanged.connect(self._show)
        self.plot.picked.connect(self.chooser.setCurrentIndex)
        texts = card(self.chooser, self.margin, sides := row(*self.sides), grow=sides)
        self.setLayout(column(split(Qt.Orientation.Horizontal, (card(self.plot), 35), (texts, 65))))
        self._show(0)

    def _show(self, index: int) -> None:
        trajectory, text = self._trajectories[index], self._text
        self.plot.select(index)
        unrecorded = "A receipt records the hashes of both continuations, but not their tokens."
        self.margin.setText(trajectory.margin_text(text) if trajectory.reference_tokens else unrecorded)
        self.margin.setVisible(bool(self.margin.text()))
        lead = "…" * (len(trajectory.prompt) > _PROMPT_TOKENS) + text.join(trajectory.prompt[-_PROMPT_TOKENS:])
        same, continued = trajectory.matching_prefix, (trajectory.reference_tokens, trajectory.candidate_tokens)
        for view, name, tokens in zip(self.sides, ("reference", "candidate"), continued, strict=True):
            parts = (visible(text.join(part)) for part in (tokens[:same], tokens[same : same + 1], tokens[same + 1 :]))
            shared, first, rest = parts
            spans = [Span(visible(lead), "muted"), Span(shared), Span(first, name, True, marked=True), Span(rest, name)]
            view.show_spans([Span(f"{name.capitalize()}\n", name, bold=True), *spans] if tokens else [])


class DivergencePlot(PickingPlot):
    """A bar per prompt: solid while both sides generate the same tokens, hatched afterwards."""

    def __init__(self, trajectories: Sequence[Trajectory]) -> None:
        super().__init__("First divergence", bottom=WholeAxis("bottom"))
        self.trajectories = trajectories
        self.view.invertY()
        self.redraw()

    @property
    def length(self) -> int:
        return len(self.trajectories)

    def draw(self, palette: Palette) -> None:
        self.name_axes("tokens in common")
        same = np.array([trajectory.matching_prefix for trajectory in self.trajectories])
        lengths = np.array([trajectory.length for trajectory in self.trajectories])
        places, longest, no_pen = np.arange(len(same)), lengths.max(), pg.mkPen(None)
        hatch = QBrush(QColor(palette.candidate), Qt.BrushStyle.BDiagPattern)
        for bars in (
            pg.BarGraphItem(x0=0, y=[self.selected], width=longest, height=0.95, brush=palette.selection, pen=no_pen),
            pg.BarGraphItem(x0=0, y=places, width=same, height=0.55, brush=palette.reference, pen=no_pen),
            pg.BarGraphItem(x0=same, y=places, width=lengths - same, height=0.55, brush=hatch, pen=palette.candidate),
        ):
            self.item.addItem(bars)
        ticks = [(place, visible(excerpt(item.stable_id, 20))) for place, item in enumerate(self.trajectories)]
        self.item.getAxis("left").setTicks([ticks[:: max(1, len(ticks) // 8)]])
        self.view.setRange(xRange=(0, longest), yRange=(-0.5, max(len(same), 3) - 0.5), padding=0.02)

    def place_at(self, point: QPointF) -> int:
        return round(point.y())
