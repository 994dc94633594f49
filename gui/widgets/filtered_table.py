"""A table with a field above it that narrows its rows."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QFrame, QLineEdit

from engine.core.wording import count
from gui.widgets.basics import GAP, column, label, named, row
from gui.widgets.table import Column, Table

_FEW_ROWS = 12  # that need no filter
_MOST_WRAPPED_ROWS = 200  # each is measured whenever a column changes width


def ranks(texts: Sequence[str]) -> np.ndarray:
    """Sorting keys for a column of text. An array of the texts would give each row the room of the longest."""
    keys = np.empty(len(texts), np.int64)
    keys[sorted(range(len(texts)), key=texts.__getitem__)] = np.arange(len(texts))
    return keys


class FilteredTable(QFrame):
    """A card. A row stays if `words(row)` holds every word that is typed, in any letter case.

    With `wraps`, the first rows grow to hold all of their text.
    """

    def __init__(
        self, noun: str, columns: Sequence[Column], row_count: int, words: Callable[[int], str], *, wraps: bool = False
    ) -> None:
        super().__init__()
        self.setProperty("role", "card")
        self._noun, self._columns, self._row_count, self._words = noun, columns, row_count, words
        self.filter = named(QLineEdit(placeholderText="Filter", clearButtonEnabled=True), f"Filter the {noun}s")
        self.table = Table(f"{noun.capitalize()}s")
        if wraps:
            self.table.setWordWrap(True)
            fitting = QTimer(self, singleShot=True, interval=0)  # once, after a run of changes
            fitting.timeout.connect(self._fit_rows)
            self.table.horizontalHeader().sectionResized.connect(lambda: fitting.start())
            self.table.model().modelReset.connect(fitting.start)
        self.tally = label(role="muted")
        self.filter.textChanged.connect(self._narrow)
        top = [row(self.filter, self.tally, grow=self.filter)] if row_count > _FEW_ROWS else []
        self.setLayout(column(*top, self.table, margin=GAP))
        self._narrow("")

    def select(self, row: int) -> None:
        """Select a row, even one that the filter hides."""
        if not self._keeps(row, self.filter.text().casefold().split()):
            self.filter.clear()
        self.table.select(row)

    @cached_property
    def _folded(self) -> list[str]:
        return [self._words(row).casefold() for row in range(self._row_count)]

    def _fit_rows(self) -> None:
        lowest = self.table.verticalHeader().defaultSectionSize()
        for place in range(min(self.table.model().rowCount(), _MOST_WRAPPED_ROWS)):
            self.table.setRowHeight(place, max(lowest, self.table.sizeHintForRow(place) + GAP))

    def _keeps(self, row: int, wanted: list[str]) -> bool:
        return all(word in self._folded[row] for word in wanted)

    def _narrow(self, text: str) -> None:
        rows: Sequence[int] = range(self._row_count)
        for word in text.casefold().split():
            folded = self._folded
            rows = [row for row in rows if word in folded[row]]
        self.table.show_rows(self._columns, np.array(rows, np.int64))
        total = count(self._row_count, self._noun)
        self.tally.setText(total if len(rows) == self._row_count else f"{len(rows):,} of {total}")
