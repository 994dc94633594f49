"""Every row in a table that sorts, filters and searches."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QDoubleValidator
from PySide6.QtWidgets import QComboBox, QLineEdit, QWidget

from engine.compare.analysis.breakdown import flip_kinds
from engine.compare.analysis.candidate import Candidate
from engine.compare.display import tables
from engine.compare.display.passages import rows_mentioning
from engine.compare.kernels.columns import Columns
from engine.compare.result import Comparison
from engine.core.wording import count
from gui.widgets.basics import card, column, label, named, row
from gui.widgets.table import TableView

_TYPING_MS = 200
_FILTERS: dict[str, Callable[[Columns], np.ndarray]] = {
    "All rows": lambda columns: np.ones(len(columns), bool),
    "Top token differs": lambda columns: ~columns.top1_match & ~columns.is_padding,
    "Confident flips": lambda columns: flip_kinds(columns)[1],
    "Near-tie flips": lambda columns: flip_kinds(columns)[0],
    "No finite KL": lambda columns: columns.is_nonfinite,
    "Padding": lambda columns: columns.is_padding,
}


class RowsPage(QWidget):
    picked = Signal(int)

    def __init__(self, comparison: Comparison, candidate: Candidate) -> None:
        super().__init__()
        self._comparison, self._candidate = comparison, candidate
        self._rows = tables.rows(comparison, candidate)
        self.table, self.extent = TableView("Rows"), label(role="caption")
        self.kind = named(QComboBox(), "Filter")
        self.kind.addItems(list(_FILTERS))
        self.least_kl = named(QLineEdit(placeholderText="KL from", clearButtonEnabled=True), "Least KL")
        self.least_kl.setFixedWidth(96)
        self.least_kl.setValidator(validator := QDoubleValidator(self))
        validator.setLocale(validator.locale().c())
        self.search = named(
            QLineEdit(placeholderText="Search the text and top tokens", clearButtonEnabled=True), "Search"
        )
        typing = QTimer(self, singleShot=True, interval=_TYPING_MS)
        typing.timeout.connect(self._filter)
        for field in (self.least_kl, self.search):
            field.textChanged.connect(lambda _: typing.start())
        self.kind.currentIndexChanged.connect(self._filter)
        self.table.picked.connect(self.picked)
        controls = row(self.kind, self.least_kl, self.search, self.extent, grow=self.search)
        self.setLayout(column(card(controls, self.table, grow=self.table)))
        self.setFocusProxy(self.table)
        self._filter()

    def select(self, row: int) -> None:
        self.table.select(row)

    def _filter(self) -> None:
        comparison, columns = self._comparison, self._candidate.columns
        shown = _FILTERS[self.kind.currentText()](columns)
        if self.least_kl.hasAcceptableInput():
            shown &= ~columns.is_padding
            shown &= ~(columns.kl < self.least_kl.validator().locale().toDouble(self.least_kl.text())[0])
        if words := self.search.text():
            shown &= rows_mentioning(words, comparison.layout, columns, comparison.token_text)
        rows = np.flatnonzero(shown)
        self.table.show_table(replace(self._rows, rows=rows))
        total = count(len(columns), "row")
        self.extent.setText(total if len(rows) == len(columns) else f"{len(rows):,} of {total}")
