"""The Choose page plots size against KL over one table, with a size limit to drag."""

import math

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QDoubleSpinBox, QWidget

from engine.compare.display import choosing
from engine.compare.presenter import READING, ComparisonPresenter
from engine.compare.recipe.in_run import can_be_bettered
from engine.compare.result import Comparison
from engine.core.wording import count, size
from gui.panels.compare.pages import above_tables, other_tables
from gui.widgets.basics import ElidedLabel, button, card, column, label, named, row, split, tooltip
from gui.widgets.chart_card import ChartCard
from gui.widgets.table import TableView

_MOST_ROWS_AT_ONCE = 7  # under a chart


class SizeBox(QDoubleSpinBox):
    """It takes a size, in the unit of a chart whose largest size is given."""

    size_changed = Signal(object)  # bytes, which may not fit Qt's int

    def __init__(self, name: str, largest: float, least: int = 0) -> None:
        self._scale, unit = choosing.unit_for(largest)
        super().__init__(suffix=f" {unit}")
        named(self, name).setKeyboardTracking(False)
        self.setDecimals(max(0, 3 - math.floor(math.log10(largest / self._scale))))
        self.setSingleStep(10.0 ** (1 - self.decimals()))
        digit = 10.0 ** -self.decimals()
        self.setRange(math.ceil(least / self._scale / digit) * digit or self.singleStep(), 1e6)
        self.setButtonSymbols(QDoubleSpinBox.ButtonSymbols.NoButtons)
        self.setToolTip("Type a size, press Up or Down, or drag the dashed line.")
        self.valueChanged.connect(self._announce)

    @property
    def byte_count(self) -> int:
        return round(self.value() * self._scale)

    def show_size(self, byte_count: int) -> None:
        self.setValue(byte_count / self._scale)

    def drag_to(self, value: float) -> None:
        self.setValue(round(value, self.decimals() - 1))

    def _announce(self) -> None:
        self.size_changed.emit(self.byte_count)


class ChoosePage(QWidget):
    chosen = Signal(int)  # a candidate
    opened = Signal()
    limit_changed = Signal(object)  # bytes
    better_requested = Signal()

    def __init__(self, comparison: Comparison) -> None:
        super().__init__()
        self._comparison = comparison
        self.table, self.details = TableView("Candidates"), ElidedLabel(role="muted")
        self.table.show_table(choosing.table(comparison))
        self.table.horizontalHeader().setToolTip(tooltip(READING))
        self.table.picked.connect(self.chosen)
        self.table.activated.connect(self.opened)
        self.better_button = button("Make a better one", self.better_requested.emit)
        self.better_button.setToolTip("Choose a type for each tensor, for a file of any size.")
        page: QWidget = card(self.table, row(self.details, self.better_button, grow=self.details), grow=self.table)
        self.better_button.setVisible(can_be_bettered(comparison))
        self._chart_card = None
        if chart := choosing.chart(comparison):
            self.limit = SizeBox("Size limit", max(one.size_bytes for one in comparison.choice.contenders.values()))
            self.limit.show_size(comparison.choice.limit(comparison.size_limit_bytes))
            self.limit.size_changed.connect(self.limit_changed)
            self.extent = extent = ElidedLabel(_extent(comparison), "caption")
            extent.setAlignment(Qt.AlignmentFlag.AlignCenter)
            self._chart_card = ChartCard([chart], extent, label("Size limit"), self.limit, titled=False)
            self.plot = self._chart_card.plot
            self.plot.picked.connect(self.chosen)
            self.plot.rule_moved.connect(self.limit.drag_to)
            if len(comparison.candidates) <= _MOST_ROWS_AT_ONCE:
                self.table.fit_height(_MOST_ROWS_AT_ONCE)
                page.setMaximumHeight(page.sizeHint().height())
            page = split(Qt.Orientation.Vertical, (self._chart_card, 50), (page, 50))
        self.setLayout(column(above_tables(page, other_tables(ComparisonPresenter(comparison).ranking(), "candidate"))))

    def show_choice(self, comparison: Comparison, index: int) -> None:
        if comparison is not self._comparison:
            self._comparison = comparison
            self.table.show_table(choosing.table(comparison))
            if self._chart_card and (chart := choosing.chart(comparison)):
                self._chart_card.show_charts([chart])
        self.table.select(index)
        details = choosing.details(comparison, comparison.candidates[index])
        self.details.setText(f"{details} Double-click a row to see its tokens.".strip())
        if self._chart_card:
            self.plot.select(index)


def _extent(comparison: Comparison) -> str:
    stored = f" · reference {size(comparison.reference_size_bytes)}" if comparison.reference_size_bytes else ""
    bars = "Bars are 95 % intervals · " if any(one.aggregate.mean_kl_interval for one in comparison.candidates) else ""
    return f"{bars}{count(len(comparison.layout), 'row')}{stored}"
