"""The view of a check has the verdict, the curve, the configurations and the method, and the runs behind them."""

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QFocusEvent
from PySide6.QtWidgets import QApplication, QTabWidget, QWidget

from engine.core import jsonio
from engine.core.wording import count
from engine.prior.check.presenter import CheckPresenter
from engine.prior.check.result import Check
from engine.prior.history import PER_RUN
from gui.panels.prior.curve_tab import CurveTab
from gui.panels.prior.runs_card import TASK_LINES, RunsCard
from gui.widgets.basics import GAP, button, card, column, holding, label, row, split
from gui.widgets.chart_card import ChartCard
from gui.widgets.evidence import FindingsView, provenance_view
from gui.widgets.filtered_table import FilteredTable
from gui.widgets.table import TableView
from gui.widgets.verdict import VerdictCard

_ACROSS, _DOWN = Qt.Orientation.Horizontal, Qt.Orientation.Vertical


class CheckView(QWidget):
    noted = Signal(str)
    point_used = Signal(str)  # a budget

    def __init__(self, check: Check) -> None:
        super().__init__()
        presenter = CheckPresenter(check)
        self.check, self.verdict, self.tabs = check, VerdictCard(check.warnings), QTabWidget()
        self.verdict.show_summary(presenter.verdict())
        self.curve = CurveTab(presenter.routed) if presenter.routed else None
        if self.curve and check.curve:
            self.tabs.addTab(self.curve, "Cost and quality" if check.curve.has_costs else "Quality")
            self.curve.point_used.connect(self.point_used)
        self.configurations = _ConfigurationsTab(presenter)
        self.tabs.addTab(self.configurations, "Configurations")
        if check.next_runs:
            self.tabs.addTab(self._next_runs_tab(presenter), "Runs to do next")
        self.policies = _PoliciesTab(presenter) if check.outcomes.scores else None
        self.tabs.addTab(self._method_tab(presenter), "Method")
        self.tabs.addTab(provenance_view(check), "Provenance")
        self.setLayout(column(self.verdict, self.tabs, grow=self.tabs))

    def focusInEvent(self, event: QFocusEvent) -> None:
        """A focus proxy would make Tab skip all that stands before it."""
        first = (self.curve.slider, self.curve.use_button) if self.curve else ()
        next((control for control in first if control.isVisible()), self.tabs).setFocus()

    def _method_tab(self, presenter: CheckPresenter) -> QWidget:
        self.method = QTabWidget()
        if presenter.routed:
            words = label(presenter.routed.method(), "muted", wrap=True)
            words.setContentsMargins(GAP, 0, GAP, 0)
            (points := TableView("Budgets")).show_table(presenter.routed.points_table())
            self.method.addTab(card(words, points, grow=points), "Router")
        if self.policies:
            self.method.addTab(self.policies, "Heads")
        findings = self.check.findings()
        warnings = sum(finding.status == "warning" for finding in findings)
        title = f"Diagnostics ({count(warnings, 'warning')})" if warnings else "Diagnostics"
        self.method.addTab(FindingsView(findings), title)
        return self.method

    def _next_runs_tab(self, presenter: CheckPresenter) -> QWidget:
        self.copy_button = button("Copy as JSON Lines", self._copy_next_runs)
        words = label("Configurations can be compared only on tasks that ran under each of them.", "muted", wrap=True)
        heading = row(words, self.copy_button, grow=words)
        heading.setContentsMargins(GAP, 0, 0, 0)
        listing = FilteredTable(presenter.next_runs_table(), holding(heading), most_lines=TASK_LINES)
        self.next_runs, done = listing.table, RunsCard(self.check.history)
        self.next_runs.picked.connect(done.show_task)
        self.next_runs.select(self.check.next_runs[0].task)
        return split(_ACROSS, (listing, 60), (done, 40))

    def _copy_next_runs(self) -> None:
        runs = self.check.to_json()["next_runs"]
        QApplication.clipboard().setText("".join(jsonio.dumps(run) + "\n" for run in runs))
        self.noted.emit(f"Copied {count(len(runs), 'run')}")


class _PoliciesTab(QWidget):
    def __init__(self, presenter: CheckPresenter) -> None:
        super().__init__()
        self._presenter, check = presenter, presenter.result
        self.table, self.tasks = TableView("Policies"), TableView("Held-out tasks", most_lines=TASK_LINES)
        self.runs = RunsCard(check.history, check.settings.cost_weight)
        self.table.show_table(presenter.policies_table())
        self.table.fit_height(len(presenter.policies))
        self.table.picked.connect(self._show_policy)
        self.tasks.picked.connect(self.runs.show_task)
        note = label(presenter.method(), "caption", wrap=True)
        note.setContentsMargins(GAP, 0, GAP, 0)
        below = split(_ACROSS, (card(self.tasks), 58), (self.runs, 42))
        self.setLayout(column(card(self.table, note), below, grow=below))
        self.table.select(0)

    def _show_policy(self, row: int) -> None:
        table = self._presenter.tasks_table(self._presenter.policies[row])
        self.tasks.show_table(table)
        if self.tasks.selected is None:
            self.tasks.select(int(table.order[0]))


class _ConfigurationsTab(QWidget):
    def __init__(self, presenter: CheckPresenter) -> None:
        super().__init__()
        self._check = check = presenter.result
        self.table, self.runs = TableView("Configurations"), RunsCard(check.history)
        self.charts = ChartCard(presenter.charts())
        self.table.show_table(table := presenter.configurations_table())
        self.table.picked.connect(self._show_configuration)
        self.charts.plot.picked.connect(self.table.select)
        listed = split(_DOWN, (card(self.table), 45), (self.runs, 55))
        self.setLayout(column(split(_ACROSS, (listed, 60), (self.charts, 40))))
        self.charts.setVisible(check.history.cost_unit != PER_RUN)
        self.table.select(int(table.order[0]))

    def _show_configuration(self, row: int) -> None:
        entry = self._check.configurations[row]
        self.charts.plot.select(row)
        self.runs.show_runs(np.flatnonzero(self._check.history.runs.team == entry.team), f"of {entry.name}")
