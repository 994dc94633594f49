"""A field above a table narrows its rows."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from PySide6.QtWidgets import QFrame, QLineEdit, QWidget

from engine.core.document import Table, Text
from engine.core.wording import count
from gui.widgets.basics import GAP, column, label, named, row
from gui.widgets.table import TableView

_FEW_ROWS = 12  # that need no filter


class FilteredTable(QFrame):
    """A row stays if its words hold every word that is typed, in any letter case.

    A row's words are by default its cells that are not numbers.
    """

    def __init__(
        self,
        table: Table,
        heading: QWidget | None = None,
        *,
        words: Callable[[int], str] | None = None,
        most_lines: int = 1,
    ) -> None:
        super().__init__()
        self.setProperty("role", "card")
        self._table, self._words = table, words or self._cells
        self.filter = named(QLineEdit(placeholderText="Filter", clearButtonEnabled=True), f"Filter the {table.noun}s")
        self.table = TableView(f"{table.noun.capitalize()}s", most_lines=most_lines)
        self.extent = label(role="muted")
        self.filter.textChanged.connect(self._narrow)
        layout = column(margin=GAP)
        if heading:
            layout.addWidget(heading)
        if len(table.order) > _FEW_ROWS:
            layout.addLayout(row(self.filter, self.extent, grow=self.filter))
        layout.addWidget(self.table)
        self.setLayout(layout)
        self.table.show_table(table)
        self.extent.setText(count(len(table.order), table.noun))

    def select(self, row: int) -> None:
        """Select a row, even one that the filter hides."""
        if not all(word in self._folded[row] for word in self.filter.text().casefold().split()):
            self.filter.clear()
        self.table.select(row)

    def _cells(self, row: int) -> str:
        return " ".join(Text.of(column.cell(row)).text for column in self._table.columns if not column.numeric)

    @cached_property
    def _folded(self) -> dict[int, str]:
        return {row: self._words(row).casefold() for row in map(int, self._table.order)}

    def _narrow(self, text: str) -> None:
        rows = self._table.order
        for word in text.casefold().split():
            folded = self._folded
            rows = [row for row in rows if word in folded[row]]
        self.table.show_rows(self._table.columns, np.array(rows, np.int64))
        total = count(len(self._table.order), self._table.noun)
        self.extent.setText(total if len(rows) == len(self._table.order) else f"{len(rows):,} of {total}")
