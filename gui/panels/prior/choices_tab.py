"""A prior opens on what to expect of each choice, with the past tasks that say so and their runs."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from engine.prior.history import History
from engine.prior.method.prior import Answer
from engine.prior.ranking.choices import Choices
from gui.panels.prior.runs_card import TASK_LINES, RunsCard
from gui.widgets.basics import GAP, ElidedLabel, card, column, split
from gui.widgets.table import TableView

_SHORT_NAME = 24  # characters. With no longer ones, the choices leave more room to the tasks


class ChoicesTab(QWidget):
    def __init__(self, choices: Choices, history: History, answer: Answer) -> None:
        super().__init__()
        self._choices, self._answer = choices, answer
        self.table, self.runs = TableView("Choices"), RunsCard(history)
        self.tasks = TableView("Past tasks", most_lines=TASK_LINES)
        self.title = ElidedLabel(role="strong")
        self.title.setContentsMargins(GAP, 0, GAP, 0)
        evidence = split(Qt.Orientation.Vertical, (card(self.title, self.tasks, grow=self.tasks), 58), (self.runs, 42))
        share = 53 if max(map(len, history.team_names)) > _SHORT_NAME else 44
        self.setLayout(column(split(Qt.Orientation.Horizontal, (card(self.table), share), (evidence, 100 - share))))
        self.table.picked.connect(self._show_choice)
        self.tasks.picked.connect(self.runs.show_task)

    def show_answer(self, answer: Answer) -> None:
        self._answer = answer
        self.table.show_table(table := self._choices.table(answer))
        self.table.clear_selection()
        self.tasks.clear_selection()
        self.table.select(int(table.order[0]))

    def _show_choice(self, code: int) -> None:
        self.tasks.show_table(table := self._choices.tasks_table(self._answer, code))
        self.title.setText(table.title)
        if self.tasks.selected is None:
            self.tasks.select(int(table.order[0]))
