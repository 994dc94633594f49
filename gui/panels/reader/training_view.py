"""This shows the loss curves, while they grow and when training has ended, and what to do with the reader next."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QTabWidget, QWidget

from engine.core.chart import Chart
from engine.reader.training.presenter import TrainingPresenter, loss_charts, step_text
from engine.reader.training.result import Losses, Training
from gui.widgets.basics import ElidedLabel, button, column, row
from gui.widgets.blocks import charts_in
from gui.widgets.chart_card import ChartCard
from gui.widgets.evidence import provenance_view
from gui.widgets.verdict import VerdictCard

NextStep = Callable[[Training], None]

_REDRAW_MS = 200
_LEAST_HEIGHT = 230


class LossCard(ChartCard):
    """It shows one chart. Its caption gives the selected step, which at first is the last."""

    def __init__(self, chart: Chart) -> None:
        super().__init__([chart], caption := ElidedLabel(role="caption"))
        self.caption = caption
        caption.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.plot.picked.connect(self._describe_step)

    def show_last_step(self, chart: Chart) -> None:
        self.show_charts([chart])
        self.plot.select(np.size(chart.targets.x) - 1 if chart.targets and chart.targets.x is not None else -1)
        self._describe_step(self.plot.selected)

    def _describe_step(self, place: int) -> None:
        self.caption.setText(step_text(self.plot.chart, place))


class LossCurves(QWidget):
    """It shows charts side by side: those of a result, or those of the losses that a running job has reported."""

    def __init__(self) -> None:
        super().__init__(minimumHeight=_LEAST_HEIGHT)
        self.losses, self.cards, self._row = Losses(), list[LossCard](), row()
        self.setLayout(self._row)
        self._timer = QTimer(self, singleShot=True, interval=_REDRAW_MS)  # warm-up reports hundreds of steps a second
        self._timer.timeout.connect(self._draw)

    def show_charts(self, charts: Iterable[Chart]) -> None:
        for place, chart in enumerate(charts):
            if place == len(self.cards):
                self.cards.append(LossCard(chart))
                self._row.addWidget(self.cards[place], 1)
            self.cards[place].show_last_step(chart)

    def extend(self, more: Losses) -> None:
        is_first = not self.losses.warming
        self.losses.extend(more)
        if is_first:
            self._draw()
        elif not self._timer.isActive():
            self._timer.start()

    def _draw(self) -> None:
        self.show_charts(loss_charts(self.losses, is_running=True))


class TrainingView(QWidget):
    def __init__(self, training: Training, on_ask: NextStep, on_audit: NextStep, on_evaluate: NextStep) -> None:
        super().__init__()
        presenter = TrainingPresenter(training)
        self.verdict, self.curves = VerdictCard(training.warnings), LossCurves()
        self.verdict.show_summary(presenter.verdict())
        self.curves.show_charts(charts_in(block for section in presenter.sections() for block in section.blocks))
        self.ask_button = button("Ask with it", partial(on_ask, training))
        self.audit_button = button("Audit it", partial(on_audit, training))
        self.evaluate_button = button("Evaluate it", partial(on_evaluate, training), "primary")
        folder, tabs = ElidedLabel(f"Saved in {training.folder}", "muted"), QTabWidget()
        tabs.addTab(self.curves, "Losses")
        tabs.addTab(provenance_view(training, presenter.facts()), "Provenance")
        actions = row(folder, self.ask_button, self.audit_button, self.evaluate_button, grow=folder)
        self.setLayout(column(self.verdict, actions, tabs, grow=tabs))
