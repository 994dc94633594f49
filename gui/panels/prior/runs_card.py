"""This card lists the runs behind whatever was last clicked."""

import numpy as np
from PySide6.QtWidgets import QFrame

from engine.prior.history import History
from engine.prior.presentation import runs_table, task_cell
from gui.widgets.basics import GAP, TIGHT, ElidedLabel, column
from gui.widgets.table import TableView

TASK_LINES = 2  # of a task's text in a table. Its tooltip has more


class RunsCard(QFrame):
    def __init__(self, history: History, cost_weight: float | None = None) -> None:
        """With a cost weight, it shows each run's reward."""
        super().__init__()
        self.setProperty("role", "card")
        self.history, self._cost_weight = history, cost_weight
        self.title, self.table = ElidedLabel(role="strong"), TableView("Runs", most_lines=TASK_LINES)
        self.title.setContentsMargins(GAP, 0, GAP, 0)
        self.setLayout(column(self.title, self.table, grow=self.table, spacing=TIGHT // 2, margin=GAP))

    def show_task(self, task: int) -> None:
        text = task_cell(self.history.task_text(task))
        self.show_runs(np.flatnonzero(self.history.runs.task == task), f"of “{text}”", of_one_task=True)

    def show_runs(self, runs: np.ndarray, what: str, *, of_one_task: bool = False) -> None:
        table = runs_table(self.history, runs, what, self._cost_weight, of_one_task=of_one_task)
        self.title.setText(table.title)
        self.table.show_table(table)
