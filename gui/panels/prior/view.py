"""The view of a ranking shows the codes for one query, and the anchor tasks and runs behind them."""

from pathlib import Path

import numpy as np
from PySide6.QtCore import QPointF, Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QBoxLayout, QComboBox, QFileDialog, QLineEdit, QSlider, QTabWidget, QWidget

from engine.core.chart import Chart, Image
from engine.core.wording import excerpt, number, visible
from engine.prior.ranking.presenter import RankingPresenter
from engine.prior.ranking.result import Ranking
from gui.panels.prior.codes_card import CodesCard
from gui.panels.prior.runs_card import RunsCard
from gui.widgets.basics import GAP, ElidedLabel, button, card, column, label, named, row, split
from gui.widgets.chart import ChartView
from gui.widgets.chart_card import ChartCard
from gui.widgets.evidence import provenance_view
from gui.widgets.table import TableView
from gui.widgets.verdict import VerdictCard

_HIGHEST_TEMPERATURE = 64


class RankingView(QWidget):
    """One code and one anchor task are selected, in every table and chart at once."""

    asked = Signal(object, float)  # a text or the path of a file of queries, and the temperature
    check_asked = Signal()

    def __init__(self, ranking: Ranking) -> None:
        super().__init__()
        self.ranking, self._prior, self._presenter = ranking, ranking.prior, RankingPresenter(ranking)
        self.temperature = ranking.queries[0].temperature if ranking.queries else ranking.prior.predictor.temperature
        self.is_adjusted = False
        self._make_controls()
        self.answer = ranking.answer(0, self.temperature)
        self._make_evidence()
        self.setLayout(self._arrange())
        self.setFocusProxy(self.query)
        self.slider.valueChanged.connect(self._on_temperature_moved)
        self.chooser.currentIndexChanged.connect(self._show_query)
        self.codes.picked.connect(self.pick_code)
        self.codes.clicked.connect(self._on_codes_clicked)
        self.anchors.picked.connect(self.pick_task)
        self.anchors.clicked.connect(self._on_anchors_clicked)
        self._show_query()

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

    def _make_controls(self) -> None:
        ranking = self.ranking
        self.query = named(QLineEdit(placeholderText="Describe a task, and press Enter"), "Query")
        self.rank_button = button("Rank", self._ask, "primary")
        self.query.returnPressed.connect(self.rank_button.click)
        self.check_button = button("Should I believe it?", self.check_asked.emit)
        self.check_button.setToolTip("Hold out whole tasks, and compare with always using the best graph.")
        self.check_button.setEnabled(self._prior.history is not None)
        self.slider = named(QSlider(Qt.Orientation.Horizontal), "Temperature")
        self.slider.setMaximum(_HIGHEST_TEMPERATURE)
        self.slider.setValue(round(min(max(self.temperature, 0), _HIGHEST_TEMPERATURE)))
        self.slider.setFixedWidth(120)
        self.slider.setEnabled(bool(ranking.queries))
        self.slider.setToolTip("A higher temperature lets the nearest anchor tasks count for more in the kernel head.")
        self._temperature_label = label()
        self._temperature_label.setMinimumWidth(self.fontMetrics().horizontalAdvance("Temperature 64 "))
        self.chooser = named(QComboBox(self), "Query shown")
        self.chooser.addItems([visible(excerpt(query.label, 50)) for query in ranking.queries])
        self.verdict = VerdictCard(ranking.warnings, self.chooser)
        self.chooser.setVisible(len(ranking.queries) > 1)

    def _make_evidence(self) -> None:
        prior, presenter = self._prior, self._presenter
        self.codes_card, self.anchors = CodesCard(presenter), TableView("Anchor tasks")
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
        self.tabs.addTab(provenance_view(self.ranking, presenter.fit_facts()), "Provenance")

    def _add_chart(self, title: str, chart: Chart) -> ChartView:
        if any(isinstance(mark, Image) for mark in chart.marks):
            self.tabs.addTab(card(view := _HeatMap(chart)), title)
            view.code_picked.connect(self.pick_code)
            return view
        self._cards[title] = ChartCard([chart], titled=False)
        self.tabs.addTab(self._cards[title], title)
        return self._cards[title].plot

    def _arrange(self) -> QBoxLayout:
        evidence = split(Qt.Orientation.Vertical, (self.tabs, 62), *([(self.runs, 38)] if self.runs else []))
        body = split(Qt.Orientation.Horizontal, (self.codes_card, 49), (evidence, 51))
        asking = self.query, self.rank_button, button("From a file…", self._ask_file)
        top = row(*asking, self._temperature_label, self.slider, self.check_button, grow=self.query)
        top.insertSpacing(5, GAP)
        top.insertSpacing(3, GAP)
        return column(top, self.verdict, body, grow=body)

    def _ask(self) -> None:
        self.asked.emit(self.query.text(), self.temperature)

    def _ask_file(self) -> None:
        if chosen := QFileDialog.getOpenFileName(self, "Queries as JSON Lines")[0]:
            self.asked.emit(Path(chosen), self.temperature)

    def _on_temperature_moved(self, value: int) -> None:
        self.temperature, self.is_adjusted = float(value), True
        self._redraw()

    def _on_codes_clicked(self) -> None:
        """Show the code's runs again, even if the click was on the row that is already selected."""
        self.pick_code(self.codes.selected or 0)

    def _on_anchors_clicked(self) -> None:
        self.pick_task(self.anchors.selected or 0)

    def _show_query(self) -> None:
        if self.ranking.queries:
            self.query.setText(excerpt(self.ranking.queries[self.chooser.currentIndex()].label, 30_000))
            self.query.setCursorPosition(0)
        self._redraw()
        self.pick_code(self.answer.chosen)

    def _redraw(self) -> None:
        self.answer = self.ranking.answer(max(self.chooser.currentIndex(), 0), self.temperature)
        self._temperature_label.setText(f"Temperature {number(self.temperature)}")
        self.verdict.show_summary(self._presenter.verdict(self.answer))
        self.codes.show_table(self._presenter.codes_table(self.answer))
        if self.codes.selected is not None:
            self._show_code(self.codes.selected)

    def _show_code(self, code: int) -> None:
        self.codes_card.show_code(code, self.answer)
        anchors = self._presenter.anchors_table(self.answer, code)
        self._anchors_title.setText(anchors.title)
        self.anchors.show_table(anchors)
        for title, chart in self._presenter.task_charts(max(self.chooser.currentIndex(), 0), self.answer, code).items():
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
