"""A check: the verdict, each policy against the best fixed graph, and the tasks and runs behind each figure."""

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QApplication, QTabWidget, QWidget

from engine.core import jsonio
from engine.core.results import Tone
from engine.core.wording import count, number, visible
from engine.prior.check.report import method
from engine.prior.check.result import LEARNERS, POLICY_NAMES, Check
from gui.panels.prior.plots import CostPlot
from gui.panels.prior.runs_card import RunsCard, task_column
from gui.widgets.basics import GAP, button, card, column, label, row, split
from gui.widgets.evidence import FindingsView, provenance_view
from gui.widgets.interval import intervals
from gui.widgets.table import Column, Table
from gui.widgets.verdict import VerdictCard

_ACROSS, _DOWN = Qt.Orientation.Horizontal, Qt.Orientation.Vertical


class CheckView(QWidget):
    noted = Signal(str)

    def __init__(self, check: Check) -> None:
        super().__init__()
        self.check, self.verdict, self.tabs = check, VerdictCard(check.warnings), QTabWidget()
        self.verdict.show_summary(check.summary())
        self.policies = _PoliciesTab(check) if check.outcomes.scores else None
        if self.policies:
            self.tabs.addTab(self.policies, "Held-out tasks")
        self.configurations = _ConfigurationsTab(check)
        self.tabs.addTab(self.configurations, "Configurations")
        if check.next_runs:
            self.tabs.addTab(self._next_runs(), "Runs to do next")
        findings = check.findings()
        warnings = sum(finding.status == "warning" for finding in findings)
        self.tabs.addTab(FindingsView(findings), "Diagnostics" + f" ({count(warnings, 'warning')})" * bool(warnings))
        self.tabs.addTab(provenance_view(check), "Provenance")
        self.setLayout(column(self.verdict, self.tabs, grow=self.tabs))
        self.setFocusProxy(self.tabs)

    def _next_runs(self) -> QWidget:
        history, runs = self.check.history, self.check.next_runs
        self.next_runs, done = Table("Runs to do next"), RunsCard(history)
        columns = [
            task_column(history, np.array([run.task for run in runs])),
            Column("Run it under", lambda row: visible(runs[row].name), np.array([run.name for run in runs])),
        ]
        self.next_runs.show_rows(columns, len(runs))
        self.next_runs.picked.connect(lambda row: done.show_task(runs[row].task))
        self.next_runs.select(0)
        self.copy_button = button("Copy as JSON Lines", self._copy_next_runs)
        words = label("Graphs can be compared only on tasks that ran under each of them.", "muted", wrap=True)
        heading = row(words, self.copy_button, grow=words)
        heading.setContentsMargins(GAP, 0, 0, 0)
        return split(_ACROSS, (card(heading, self.next_runs, grow=self.next_runs), 60), (done, 40))

    def _copy_next_runs(self) -> None:
        runs = self.check.to_json()["next_runs"]
        QApplication.clipboard().setText("".join(jsonio.dumps(run) + "\n" for run in runs))
        self.noted.emit(f"Copied {count(len(runs), 'run')}")


class _PoliciesTab(QWidget):
    def __init__(self, check: Check) -> None:
        super().__init__()
        self._check, scores = check, check.outcomes.scores
        self._policies = policies = [policy for policy in POLICY_NAMES if policy in scores]
        self._scores = rows = [scores[policy] for policy in policies]
        self.table, self.tasks = Table("Policies"), Table("Held-out tasks")
        self.runs = RunsCard(check.history, check.settings.cost_weight)
        gaps = [(score.difference, *score.interval) for score in rows]
        columns = [
            Column("Policy", lambda row: POLICY_NAMES[policies[row]]),
            Column("Reward", lambda row: f"{rows[row].reward:z.3f}", numeric=True),
            Column("Utility", lambda row: f"{rows[row].utility:.3f}", numeric=True),
            Column(check.history.cost_title, lambda row: number(rows[row].cost), numeric=True),
            Column("Against best fixed", lambda row: str(rows[row]) * (policies[row] != "best_fixed"), numeric=True),
            Column("", lambda row: "", stretch=True, paint=intervals(gaps, self._tone)),
            Column("Reading", lambda row: check.reading(policies[row]), tone=self._tone),
        ]
        self.table.show_rows(columns, len(rows))
        self.table.setFixedHeight(
            self.table.horizontalHeader().sizeHint().height() + self.table.verticalHeader().length()
        )
        self.table.picked.connect(self._show_policy)
        self.tasks.picked.connect(self.runs.show_task)
        note = label(method(check), "caption", wrap=True)
        note.setContentsMargins(GAP, 0, GAP, 0)
        below = split(_ACROSS, (card(self.tasks), 51), (self.runs, 49))
        self.setLayout(column(card(self.table, note), below, grow=below))
        self.table.select(0)

    def _tone(self, row: int) -> Tone | None:
        score = self._scores[row]
        return None if self._policies[row] not in LEARNERS else "good" if score.gain else "bad" if score.loss else None

    def _show_policy(self, row: int) -> None:
        check, policy = self._check, self._policies[row]
        history, rewards = check.history, check.outcomes.by_task[policy][:, 0]
        differences = rewards - check.outcomes.by_task["best_fixed"][:, 0]
        picks, fixed, scored = check.picks.get(policy), check.picks["best_fixed"], np.flatnonzero(check.outcomes.scored)
        columns = [
            task_column(history),
            Column("Picked", lambda task: "" if picks is None else visible(history.team_names[picks[task]]), picks),
            Column("Fixed graph", lambda task: visible(history.team_names[fixed[task]]), fixed),
            Column("Difference", lambda task: f"{differences[task]:+z.2f}", differences, numeric=True),
        ]
        order = scored[np.argsort(-abs(differences[scored]), kind="stable")]
        self.tasks.show_rows(columns, order)
        if self.tasks.selected is None:
            self.tasks.select(int(order[0]))


class _ConfigurationsTab(QWidget):
    def __init__(self, check: Check) -> None:
        super().__init__()
        self._entries = entries = check.configurations
        history, self.table = check.history, Table("Configurations")
        self.runs = RunsCard(history, check.settings.cost_weight)
        points = np.array([(entry.mean_cost, entry.mean_utility) for entry in entries])
        self.costs = CostPlot([entry.name for entry in entries], points, history.cost_unit)

        def name(row: int) -> str:
            return visible(entries[row].name) + " (best fixed)" * (entries[row].team == check.best_fixed)

        columns = [
            Column("Configuration", name, stretch=True),
            Column("Runs", lambda row: f"{entries[row].runs:,}", np.array([e.runs for e in entries]), numeric=True),
            Column("Reward", lambda row: f"{entries[row].mean_reward:z.3f}", -np.arange(len(entries)), numeric=True),
            Column("Utility", lambda row: f"{points[row, 1]:.3f}", points[:, 1], numeric=True),
            Column(history.cost_title, lambda row: number(points[row, 0]), points[:, 0], numeric=True),
        ]
        self.table.show_rows(columns, len(entries))
        self.table.picked.connect(self._show_configuration)
        self.costs.point_picked.connect(self.table.select)
        listed = split(_DOWN, (card(self.table), 50), (self.runs, 50))
        self.setLayout(column(split(_ACROSS, (listed, 55), (card(self.costs), 45))))
        self.table.select(0)

    def _show_configuration(self, row: int) -> None:
        entry = self._entries[row]
        self.costs.select_point(row)
        self.runs.show_runs(np.flatnonzero(self.runs.history.runs.team == entry.team), f"of {entry.name}")
