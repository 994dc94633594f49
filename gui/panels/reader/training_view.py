"""Loss curves, while they grow and when training has ended, and what to do with the reader next."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, Qt, QTimer
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QTabWidget, QWidget

from engine.core.palette import Palette
from engine.core.wording import number
from engine.reader.training.result import Losses, Training, smoothed
from gui.widgets.basics import ElidedLabel, button, card, column, label, row
from gui.widgets.evidence import provenance_view
from gui.widgets.picking_plot import PickingPlot
from gui.widgets.plot import WholeAxis
from gui.widgets.verdict import VerdictCard

_REDRAW_MS = 200
_LEAST_HEIGHT = 230
_FAINT = 70  # of 255


class LossPlot(PickingPlot):
    """Each step faintly, under a running mean. `caption` gives the selected step, which at first is the last."""

    def __init__(self, name: str, colour: str, waiting: str) -> None:
        super().__init__(name, bottom=WholeAxis("bottom"))
        self._colour, self._waiting = colour, waiting
        self.losses: Sequence[float] = ()
        self._first = 1
        self.caption = label(role="caption")

    @property
    def length(self) -> int:
        return len(self.losses)

    def show_losses(self, losses: Sequence[float], first_step: int) -> None:
        self.losses, self._first = losses, first_step
        self.select(len(losses) - 1)

    def place_at(self, point: QPointF) -> int:
        return round(point.x()) - self._first

    def draw(self, palette: Palette) -> None:
        self.name_axes("step" if self._first > 0 else "step (up to 0, the R²-Former learns alone)", "nats")
        if not self.losses:
            self.caption.setText(self._waiting)
            return
        steps, means, place = self._first + np.arange(len(self.losses)), smoothed(self.losses), self.selected
        self.caption.setText(
            f"step {steps[place]:,}: {number(self.losses[place])}, running mean {number(means[place])}"
        )
        faint = QColor(getattr(palette, self._colour))
        self.item.plot(steps, means, pen=self.pen(faint, 2), antialias=True)
        self.item.plot(
            [steps[place]], [means[place]], symbol="o", symbolSize=7, symbolPen=None, symbolBrush=QColor(faint)
        )
        faint.setAlpha(_FAINT)
        self.item.plot(steps, np.array(self.losses), pen=pg.mkPen(faint), autoDownsample=True, downsampleMethod="peak")
        if self._first <= 0:
            self.item.addLine(x=0.5, pen=self.pen(palette.muted, style=Qt.PenStyle.DashLine))
        self.view.setRange(xRange=(steps[0], max(steps[-1], steps[0] + 1)), yRange=(0, max(self.losses)))


class LossCurves(QWidget):
    def __init__(self) -> None:
        super().__init__(minimumHeight=_LEAST_HEIGHT)
        self._losses = Losses()
        self.answer = LossPlot("Answer loss", "candidate", "no step with the language model")
        self.relevance = LossPlot("Relevance loss", "reference", "")
        cards = (
            card(row(label(plot.accessibleName(), "strong"), None, plot.caption), plot, grow=plot)
            for plot in (self.answer, self.relevance)
        )
        self.setLayout(layout := row(*cards))
        for place in range(layout.count()):
            layout.setStretch(place, 1)
        self._timer = QTimer(self, singleShot=True, interval=_REDRAW_MS)  # warming reports hundreds of steps a second
        self._timer.timeout.connect(self.draw)

    def clear(self) -> None:
        self._losses = Losses()

    def extend(self, more: Losses) -> None:
        is_first = not self._losses.warming
        self._losses.extend(more)
        if is_first:
            self.draw()
        elif not self._timer.isActive():
            self._timer.start()

    def draw(self) -> None:
        losses = self._losses
        self.answer.show_losses([*losses.answer], 1)
        self.relevance.show_losses(losses.warming + losses.relevance, 1 - len(losses.warming))


NextStep = Callable[[Training], None]


class TrainingView(QWidget):
    def __init__(self, training: Training, on_ask: NextStep, on_audit: NextStep, on_evaluate: NextStep) -> None:
        super().__init__()
        self.verdict, self.curves = VerdictCard(training.warnings), LossCurves()
        self.verdict.show_summary(training.summary())
        self.curves.extend(training.losses)
        self.ask_button = button("Ask with it", partial(on_ask, training))
        self.audit_button = button("Audit it", partial(on_audit, training))
        self.evaluate_button = button("Evaluate it", partial(on_evaluate, training), "primary")
        folder, tabs = ElidedLabel(f"Saved in {training.folder}", "muted"), QTabWidget()
        tabs.addTab(self.curves, "Losses")
        tabs.addTab(provenance_view(training, training.facts()), "Provenance")
        actions = row(folder, self.ask_button, self.audit_button, self.evaluate_button, grow=folder)
        self.setLayout(column(self.verdict, actions, tabs, grow=tabs))
