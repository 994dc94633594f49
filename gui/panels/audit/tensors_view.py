"""The tensors of an audited model."""

from collections.abc import Callable, Sequence

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from engine.audit.report import by_type
from engine.core.document import Table
from engine.core.wording import size, visible
from engine.models.tensors import Tensor, natural_order
from gui.widgets.basics import card, column, split
from gui.widgets.filtered_table import FilteredTable, ranks
from gui.widgets.table import Column, bar
from gui.widgets.text_view import Span, TextView, facts


class TensorsView(QWidget):
    """Every tensor, beside the selected one's place in its file and the totals of each type."""

    def __init__(self, tensors: Sequence[Tensor], shortened: Callable[[str], str]) -> None:
        super().__init__()
        self._shortened = shortened
        self._tensors = rows = sorted(tensors, key=lambda tensor: natural_order(tensor.name))
        sizes = np.array([tensor.byte_count for tensor in rows], float)
        shares = sizes / max(sizes.max(), 1)
        columns = [
            Column("Tensor", lambda row: visible(rows[row].name), np.arange(len(rows)), stretch=True, elide_start=True),
            Column("Type", lambda row: visible(rows[row].type), ranks([tensor.type for tensor in rows])),
            Column(
                "Shape", lambda row: rows[row].shape_text, np.array([tensor.elements for tensor in rows]), numeric=True
            ),
            Column(
                "Size",
                lambda row: size(sizes[row]),
                sizes,
                numeric=True,
                width=120,
                paint=bar(shares.item, "reference"),
            ),
        ]
        self.listing = FilteredTable(
            Table(columns, len(rows), noun="tensor"),
            words=lambda row: f"{rows[row].name} {rows[row].type} {rows[row].file}",
        )
        self.detail = TextView("Selected tensor")
        totals = "\n".join(f"{amount} of {name}: {room}" for name, amount, _, room in by_type(rows))
        self._totals = facts([("All tensors, by type", totals)], fixed=False)
        self.listing.table.picked.connect(self._show_detail)
        self.listing.select(0)
        self.setLayout(column(split(Qt.Orientation.Horizontal, (self.listing, 69), (card(self.detail), 31))))

    def _show_detail(self, row: int) -> None:
        tensor = self._tensors[row]
        heading = [
            Span(f"{visible(tensor.name)}\n", bold=True),
            Span(f"{tensor.elements:,} values of {visible(tensor.type)}\n\n"),
        ]
        place = facts(
            [("Stored in", f"{visible(self._shortened(tensor.file))}\nbytes {tensor.start:,} to {tensor.end:,}")],
            fixed=False,
        )
        self.detail.show_spans(heading + place + self._totals)
