"""A prior over graphs for one query, and the anchor tasks and runs that carry it."""

from pathlib import Path

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QBoxLayout, QComboBox, QFileDialog, QLineEdit, QSlider, QTabWidget, QWidget

from engine.core.wording import count, excerpt, number, percent, visible
from engine.prior.ranking.result import Ranking
from gui.panels.prior.codes_card import CodesCard, bar_beside
from gui.panels.prior.plots import CostPlot, MapPlot, TargetsPlot
from gui.panels.prior.runs_card import LONGEST_TEXT, RunsCard
from gui.widgets.basics import GAP, ElidedLabel, button, card, column, label, named, row, split
from gui.widgets.evidence import provenance_view
from gui.widgets.table import Column, Table
from gui.widgets.verdict import VerdictCard

_HIGHEST_TEMPERATURE = 64


class RankingView(QWidget):
    """One code and one anchor task are selected, in every table and plot at once."""

    asked = Signal(object, float)  # a text or the path of a file of queries, and the temperature
    check_asked = Signal()

    def __init__(self, ranking: Ranking) -> None:
        super().__init__()
        self.ranking, self._prior = ranking, ranking.prior
        self.temperature = ranking.queries[0].temperature if ranking.queries else ranking.prior.predictor.temperature
        self.is_adjusted = False
        self._make_controls()
        self._make_evidence()
        self.setLayout(self._arrange())
        self.setFocusProxy(self.query)
        self.slider.valueChanged.connect(self._on_temperature_moved)
        self.chooser.currentIndexChanged.connect(self._show_query)
        self.codes.picked.connect(self.pick_code)
        self.codes.clicked.connect(self._on_codes_clicked)
        self.anchors.picked.connect(self.pick_task)
        self.anchors.clicked.connect(self._on_anchors_clicked)
        self.map.point_picked.connect(self.pick_task)
        self.targets.cell_picked.connect(self._on_cell_picked)
        self._show_query()

    def pick_code(self, code: int) -> None:
        if code != self.codes.selected:
            self.codes.select(code)  # which calls this again
            return
        self._show_code(code)
        if self.runs:
            runs = np.flatnonzero(self._prior.run_codes == code)
            heaviest_first = np.argsort(-self.prediction.weights[self.runs.history.runs.task[runs]], kind="stable")
            self.runs.show_runs(runs[heaviest_first], f"of {self._prior.code_name(code)}")

    def pick_task(self, task: int) -> None:
        self.anchors.select(task)
        self.map.select_point(task)
        self.targets.select_cell(self.codes.selected or 0, task)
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
        prior = self._prior
        names = [prior.code_name(code) for code in range(prior.predictor.code_count)]
        self.codes_card, self.anchors = CodesCard(prior), Table("Anchor tasks")
        self.codes, self.graph = self.codes_card.table, self.codes_card.graph
        self.map, self.targets = MapPlot(prior.predictor), TargetsPlot(prior.predictor.soft_targets, names)
        self._map_key, self._anchors_key = ElidedLabel(role="caption"), ElidedLabel(role="caption")
        self.runs = prior.history and RunsCard(prior.history, prior.settings.cost_weight)
        self.tabs, self.costs = QTabWidget(), None
        self.tabs.addTab(card(self._anchors_key, self.anchors, grow=self.anchors), "Anchor tasks")
        self.tabs.addTab(card(self._map_key, self.map, grow=self.map), "Map")
        self.tabs.addTab(card(self.targets), "Soft targets")
        facts = []
        if fit := prior.fit:
            points = np.array([(code.mean_tokens, code.mean_utility) for code in fit.codes])
            self.costs = CostPlot(names, points, fit.cost_unit)
            self.costs.point_picked.connect(self.pick_code)
            self.tabs.addTab(card(self.costs), "Utility and cost")
            trained = ", ".join(f"{network}: {count(epochs, 'epoch')}" for network, epochs in fit.epochs.items())
            facts = [("Fitted to", fit.records_name), ("Encoder", fit.embedder or ""), ("Training", trained)]
        self.tabs.addTab(provenance_view(self.ranking, facts), "Provenance")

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
        """A click on the row that is already selected brings its runs back."""
        self.pick_code(self.codes.selected or 0)

    def _on_anchors_clicked(self) -> None:
        self.pick_task(self.anchors.selected or 0)

    def _on_cell_picked(self, code: int, task: int) -> None:
        self.pick_code(code)
        self.pick_task(task)

    def _show_query(self) -> None:
        if self.ranking.queries:
            self.query.setText(excerpt(self.ranking.queries[self.chooser.currentIndex()].label, 30_000))
            self.query.setCursorPosition(0)
        self._redraw()
        self.pick_code(self.answer.chosen)

    def _redraw(self) -> None:
        self.answer = self.ranking.answer(max(self.chooser.currentIndex(), 0), self.temperature)
        self.prediction = self.answer.kernel
        self._temperature_label.setText(f"Temperature {number(self.temperature)}")
        self.verdict.show_summary(self.ranking.summary(self.answer))
        self.codes_card.show_answer(self.answer)
        if self.codes.selected is not None:
            self._show_code(self.codes.selected)

    def _show_code(self, code: int) -> None:
        prior, prediction, queries = self._prior, self.prediction, self.ranking.queries
        self.codes_card.show_code(code, self.answer)
        self.map.show_prediction(prediction, code, queries[self.chooser.currentIndex()].vector if queries else None)
        sizes = "The star is the query, and larger tasks weigh more. " * bool(queries)
        self._map_key.setText(f"{sizes}Filled ones favour {visible(prior.code_name(code))}.")
        key = "Each task adds to the kernel head’s share for" if queries else "Each task’s own preference for"
        self._anchors_key.setText(f"{key} {visible(prior.code_name(code))}.")
        if self.costs:
            self.costs.select_point(code)
        self.targets.select_cell(code, self.anchors.selected)
        weights, targets = prediction.weights, prior.predictor.soft_targets[:, code]
        shares, relative = weights * targets, weights / weights.max()
        columns = [
            Column("Anchor task", lambda task: visible(excerpt(prior.task_text(task), LONGEST_TEXT)), stretch=True),
            Column("Soft target", lambda task: percent(float(targets[task])), targets, numeric=True, width=100),
        ]
        if queries:
            cosines, weighing = prediction.cosines, bar_beside(relative.item, "reference")
            columns[1:] = [
                Column("Weight", lambda task: percent(weights[task]), weights, numeric=True, width=104, paint=weighing),
                Column("Cosine", lambda task: f"{cosines[task]:z.2f}", cosines, numeric=True, width=72),
                Column("Adds", lambda task: percent(shares[task]), shares, numeric=True, width=68),
            ]
        self.anchors.show_rows(columns, np.lexsort((-targets, -weights)))
