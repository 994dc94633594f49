"""The Method tab of a prior shows the heads' codes for one query, and the anchor tasks and runs behind them."""

import numpy as np
from PySide6.QtCore import QPointF, Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QSlider, QTabWidget, QWidget

from engine.core.chart import Chart, Image
from engine.core.wording import number
from engine.prior.method.prior import Answer
from engine.prior.ranking.presenter import RankingPresenter
from gui.panels.prior.codes_card import CodesCard
from gui.panels.prior.runs_card import TASK_LINES, RunsCard
from gui.widgets.basics import ElidedLabel, card, column, holding, label, named, row, split
from gui.widgets.chart import ChartView
from gui.widgets.chart_card import ChartCard
from gui.widgets.table import TableView

_HIGHEST_TEMPERATURE = 64


class HeadsTab(QWidget):
    """One code and one anchor task are selected, in every table and chart at once."""

    def __init__(self, presenter: RankingPresenter, answer: Answer, temperature: float) -> None:
        super().__init__()
        self._presenter, self._prior, self.answer, self._index = presenter, presenter.result.prior, answer, 0
        self.slider = named(QSlider(Qt.Orientation.Horizontal), "Temperature")
        self.slider.setMaximum(_HIGHEST_TEMPERATURE)
        self.slider.setValue(round(min(max(temperature, 0), _HIGHEST_TEMPERATURE)))
        self.slider.setFixedWidth(120)
        self.slider.setEnabled(bool(presenter.result.queries))
        self.slider.setToolTip("A higher temperature lets the nearest anchor tasks count for more in the kernel head.")
        self._temperature_label = label()
        self._temperature_label.setMinimumWidth(self.fontMetrics().horizontalAdvance("Temperature 64 "))
        self.temperature_control = holding(row(self._temperature_label, self.slider))  # for the view to place
        policy = self.temperature_control.sizePolicy()
        policy.setRetainSizeWhenHidden(True)  # a tab widget measures its corner only when it is resized
        self.temperature_control.setSizePolicy(policy)
        self._make_evidence()
        evidence = split(Qt.Orientation.Vertical, (self.tabs, 62), *([(self.runs, 38)] if self.runs else []))
        self.setLayout(column(split(Qt.Orientation.Horizontal, (self.codes_card, 49), (evidence, 51))))
        self.codes.picked.connect(self.pick_code)
        self.codes.clicked.connect(self._on_codes_clicked)
        self.anchors.picked.connect(self.pick_task)
        self.anchors.clicked.connect(self._on_anchors_clicked)

    def show_answer(self, index: int, answer: Answer, temperature: float) -> None:
        self._index, self.answer = index, answer
        self._temperature_label.setText(f"Temperature {number(temperature)}")
        self.codes.show_table(self._presenter.codes_table(answer))
        if self.codes.selected is not None:
            self._show_code(self.codes.selected)

    def pick_code(self, code: int) -> None:
        if code != self.codes.selected:
            self.codes.select(code)  # which calls this again
            return
        self._show_code(code)
        if self.runs:
            runs = np.flatnonzero(self._prior.run_codes == code)
            heaviest_first = np.argsort(-self.answer.kernel.weights[self.runs.history.runs.task[runs]], kind="stable")
            self.runs.show_runs(runs[heaviest_first], f"of {self._prior.code_name(code)}")

    def pick_task(self, task: int) -> None:
        self.anchors.select(task)
        for chart in self.task_charts.values():
            chart.select(task)
        if self.runs:
            self.runs.show_task(task)

    def _make_evidence(self) -> None:
        prior, presenter = self._prior, self._presenter
        self.codes_card, self.anchors = CodesCard(presenter), TableView("Anchor tasks", most_lines=TASK_LINES)
        self.codes, self.graph = self.codes_card.table, self.codes_card.graph
        self.runs = prior.history and RunsCard(prior.history, prior.settings.cost_weight)
        self.tabs, self._anchors_title = QTabWidget(), ElidedLabel(role="caption")
        self.tabs.addTab(card(self._anchors_title, self.anchors, grow=self.anchors), "Anchor tasks")
        self._cards: dict[str, ChartCard] = {}
        task_charts = presenter.task_charts(0, self.answer, self.answer.chosen)
        self.task_charts = {title: self._add_chart(title, chart) for title, chart in task_charts.items()}
        self.code_charts = {title: self._add_chart(title, chart) for title, chart in presenter.code_charts().items()}
        for view in self.task_charts.values():
            view.picked.connect(self.pick_task)
        for view in self.code_charts.values():
            view.picked.connect(self.pick_code)

    def _add_chart(self, title: str, chart: Chart) -> ChartView:
        if any(isinstance(mark, Image) for mark in chart.marks):
            self.tabs.addTab(card(view := _HeatMap(chart)), title)
            view.code_picked.connect(self.pick_code)
            return view
        self._cards[title] = ChartCard([chart], titled=False)
        self.tabs.addTab(self._cards[title], title)
        return self._cards[title].plot

    def _on_codes_clicked(self) -> None:
        """Show the code's runs again, even if the click was on the row that is already selected."""
        self.pick_code(self.codes.selected or 0)

    def _on_anchors_clicked(self) -> None:
        self.pick_task(self.anchors.selected or 0)

    def _show_code(self, code: int) -> None:
        self.codes_card.show_code(code, self.answer)
        anchors = self._presenter.anchors_table(self.answer, code)
        self._anchors_title.setText(anchors.title)
        self.anchors.show_table(anchors)
        for title, chart in self._presenter.task_charts(self._index, self.answer, code).items():
            view = self.task_charts[title]
            if title in self._cards:
                self._cards[title].show_charts([chart])
            elif chart is not view.chart:
                view.show_chart(chart)
            if self.anchors.selected is not None:
                view.select(self.anchors.selected)
        for view in self.code_charts.values():
            view.select(code)


class _HeatMap(ChartView):
    """The image has a row for each code. A click, Up or Down picks a code as well as a task."""

    code_picked = Signal(int)

    def clicked_at(self, point: QPointF) -> None:
        self._pick_cell(round(point.y()), round(point.x()))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if step := {Qt.Key.Key_Up: -1, Qt.Key.Key_Down: 1}.get(Qt.Key(event.key())):
            self._pick_cell(int(np.asarray(self._targets.y)[0]) + step, self.selected)
        else:
            super().keyPressEvent(event)

    def _pick_cell(self, code: int, place: int) -> None:
        low, high = self.chart.ranges[1]
        if low < code < high:
            self.code_picked.emit(code)
        self._pick(min(max(place, 0), self._target_count - 1))
