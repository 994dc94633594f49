"""The records behind whatever was last clicked."""

import numpy as np
from PySide6.QtWidgets import QFrame

from engine.core.wording import count, excerpt, number, visible
from engine.prior.journal.history import History
from gui.widgets.basics import GAP, TIGHT, ElidedLabel, column
from gui.widgets.table import Column, Table

LONGEST_TEXT = 600


def task_column(history: History, tasks: np.ndarray | None = None) -> Column:
    """`tasks` gives each row's task, where rows are not tasks themselves."""

    def text(row: int) -> str:
        return visible(excerpt(history.task_text(row if tasks is None else tasks[row]), LONGEST_TEXT))

    return Column("Task", text, stretch=True)


class RunsCard(QFrame):
    def __init__(self, history: History, cost_weight: float | None = None) -> None:
        """With a cost weight, it shows each run's reward."""
        super().__init__()
        self.setProperty("role", "card")
        self.history, self.title, self.table = history, ElidedLabel(role="strong"), Table("Runs")
        self.title.setContentsMargins(GAP, 0, GAP, 0)
        self.setLayout(column(self.title, self.table, grow=self.table, spacing=TIGHT // 2, margin=GAP))
        runs = history.runs
        self._task = task_column(history, runs.task)
        self._team = Column("Configuration", lambda run: visible(history.team_names[runs.team[run]]), runs.team)
        self._figures = [
            Column("Utility", lambda run: number(runs.utility[run]), runs.utility, numeric=True),
            Column(history.cost_title, lambda run: number(runs.cost[run]), runs.cost, numeric=True),
            Column("Line", lambda run: f"{runs.line[run]:,}", runs.line, numeric=True),
        ]
        if cost_weight is not None:
            rewards = history.rewards(cost_weight)
            self._figures.insert(2, Column("Reward", lambda run: f"{rewards[run]:z.2f}", rewards, numeric=True))

    def show_task(self, task: int) -> None:
        runs = np.flatnonzero(self.history.runs.task == task)
        self.title.setText(
            f"{count(len(runs), 'run')} of “{visible(excerpt(self.history.task_text(task), LONGEST_TEXT))}”"
        )
        team = Column(self._team.title, self._team.text, self._team.keys, stretch=True)
        self.table.show_rows([team, *self._figures], runs)

    def show_runs(self, runs: np.ndarray, what: str) -> None:
        self.title.setText(f"{count(len(runs), 'run')} {visible(what)}")
        is_mixed = len(np.unique(self.history.runs.team[runs])) > 1
        self.table.show_rows([self._task, *[self._team] * is_mixed, *self._figures], runs)
