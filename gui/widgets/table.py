"""A table over columns of any length. Rows are known by their number in the data, however they are sorted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, QRect, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QColor, QPainter, QPalette, QResizeEvent
from PySide6.QtWidgets import QAbstractItemView, QHeaderView, QStyledItemDelegate, QStyleOptionViewItem, QTableView

from engine.core.results import Tone
from gui.widgets.basics import GAP, PAD, colours, on_keys, tooltip

Index = QModelIndex | QPersistentModelIndex
Painter = Callable[[QPainter, QRect, int], None]

_BAR_OPACITY = 0.38
_CELL_PADDING = 5  # pixels on each side, as in window.qss
_ROWS_MEASURED = 60
_WIDEST_CHARACTERS = 30
_LONGEST_TOOLTIP = 800


@dataclass(frozen=True, eq=False)
class Column:
    title: str
    text: Callable[[int], str]
    keys: np.ndarray | None = None  # makes it sortable
    numeric: bool = False
    stretch: bool = False
    width: int | None = None  # in pixels; by default it fits the first rows
    tone: Callable[[int], Tone | None] | None = None
    paint: Painter | None = None  # draws beside or instead of the text
    elide_start: bool = False


def bar(share: Callable[[int], float], colour: str) -> Painter:
    """A bar behind the cell's text, filling `share(row)` of its width. `colour` is a palette field."""

    def paint(painter: QPainter, cell: QRect, row: int) -> None:
        height = min(cell.height() - GAP // 2, painter.fontMetrics().height() + GAP // 2)
        area = QRectF(
            cell.left() + GAP / 2,
            cell.top() + (cell.height() - height) / 2,
            (cell.width() - GAP) * np.nan_to_num(share(row)),
            height,
        )
        painter.setOpacity(_BAR_OPACITY)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(getattr(colours(), colour)))
        painter.drawRoundedRect(area, 3, 3)

    return paint


class _Model(QAbstractTableModel):
    def __init__(self, parent: QTableView) -> None:
        super().__init__(parent)
        self.columns: Sequence[Column] = ()
        self.order = np.arange(0)
        self.sorted: tuple[int, bool] | None = None  # the column, and whether it falls

    def rowCount(self, parent: Index | None = None) -> int:
        return 0 if parent and parent.isValid() else len(self.order)

    def columnCount(self, parent: Index | None = None) -> int:
        return 0 if parent and parent.isValid() else len(self.columns)

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        column, row = self.columns[index.column()], int(self.order[index.row()])
        if role == Qt.ItemDataRole.DisplayRole:
            return column.text(row)
        if role == Qt.ItemDataRole.ToolTipRole and not column.numeric:
            return tooltip(column.text(row)[:_LONGEST_TOOLTIP])
        if role == Qt.ItemDataRole.ForegroundRole and column.tone and (tone := column.tone(row)):
            return QColor(colours().of(tone))
        return _alignment(column) if role == Qt.ItemDataRole.TextAlignmentRole else None

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if orientation == Qt.Orientation.Vertical or section >= len(self.columns):
            return None
        if role == Qt.ItemDataRole.TextAlignmentRole:
            return _alignment(self.columns[section])
        if role == Qt.ItemDataRole.ToolTipRole and self.columns[section].keys is not None:
            return "Click to sort. In the table, S sorts by the next column and R reverses."
        arrow = {(section, True): " ▾", (section, False): " ▴"}.get(self.sorted, "") if self.sorted else ""
        return self.columns[section].title + arrow if role == Qt.ItemDataRole.DisplayRole else None


class _Delegate(QStyledItemDelegate):
    def __init__(self, model: _Model) -> None:
        super().__init__(model)
        self._model = model

    def initStyleOption(self, option: QStyleOptionViewItem, index: Index) -> None:
        super().initStyleOption(option, index)
        if self._model.columns[index.column()].elide_start:
            option.textElideMode = Qt.TextElideMode.ElideLeft
        if colour := index.data(Qt.ItemDataRole.ForegroundRole):  # Qt would draw every selected cell in one colour
            option.palette.setColor(QPalette.ColorRole.HighlightedText, colour)

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        """Qt measures wrapped text in the whole cell, but draws it inside the style sheet's padding."""
        padded = QStyleOptionViewItem(option)
        padded.rect = option.rect.adjusted(_CELL_PADDING, 0, -_CELL_PADDING, 0)
        return super().sizeHint(padded, index)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        super().paint(painter, option, index)
        if (column := self._model.columns[index.column()]).paint:
            painter.save()
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            column.paint(painter, option.rect, int(self._model.order[index.row()]))
            painter.restore()


class Table(QTableView):
    """Sorting uses index arrays, because Qt's proxy model takes seconds for 50,000 rows."""

    picked = Signal(int)

    def __init__(self, name: str, row_height: int = 0) -> None:
        super().__init__(showGrid=False, wordWrap=False)
        self.setAccessibleName(name)
        self.setTabKeyNavigation(False)
        self._model = _Model(self)
        self._selected: int | None = None
        self.setModel(self._model)
        self.setItemDelegate(_Delegate(self._model))
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)  # Select All freezes on a million rows
        self.setHorizontalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(row_height or self.fontMetrics().height() + GAP + 2)
        self.horizontalHeader().setHighlightSections(False)
        self.horizontalHeader().sectionClicked.connect(self._sort_again)
        on_keys(self, self._sort_by_next, "S")
        on_keys(self, self._reverse, "R")
        self.selectionModel().selectionChanged.connect(self._on_selection_changed)

    @property
    def selected(self) -> int | None:
        return self._selected

    def show_rows(self, columns: Sequence[Column], rows: int | np.ndarray) -> None:
        """Show that many rows, or the given row numbers. The sorting and the selection carry over."""
        self._model.beginResetModel()
        self._model.columns = columns
        self._model.order = np.arange(rows) if isinstance(rows, int) else rows
        self._model.endResetModel()
        self._fit_columns()
        if self._model.sorted:
            self.sort_by(self._model.sorted[0], falling=self._model.sorted[1])
        else:
            self._restore_selection()

    def sort_by(self, section: int, *, falling: bool) -> None:
        keys = self._model.columns[section].keys
        if keys is not None:
            self._model.sorted = section, falling
            rows = np.sort(self._model.order)[:: -1 if falling else 1]  # either way, ties keep the data's order
            self._model.beginResetModel()
            self._model.order = rows[np.argsort(keys[rows], kind="stable")][:: -1 if falling else 1]
            self._model.endResetModel()
            self._restore_selection()

    def select(self, row: int) -> None:
        """Select a row by its number in the data, and announce it if that is a change."""
        changed, self._selected = row != self._selected, row
        self._restore_selection()
        if changed:
            self.picked.emit(row)

    def keyboardSearch(self, search: str) -> None:
        """Qt's own asks for the text of every row, which freezes a long table at the touch of a letter."""

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        if event.size().height() != event.oldSize().height() and self._selected is not None:
            self.scrollTo(self.currentIndex())

    def _restore_selection(self) -> None:
        for place in np.flatnonzero(self._model.order == self._selected):
            self.setCurrentIndex(self._model.index(int(place), 0))

    def _fit_columns(self) -> None:
        header, metrics = self.horizontalHeader(), self.fontMetrics()
        sample = [*self._model.order[:_ROWS_MEASURED].tolist(), *self._model.order[-1:].tolist()]
        for section, column in enumerate(self._model.columns):
            header.setSectionResizeMode(
                section, QHeaderView.ResizeMode.Stretch if column.stretch else QHeaderView.ResizeMode.Interactive
            )
            if not column.stretch:
                title = metrics.horizontalAdvance(column.title) + (PAD if column.keys is not None else 0)
                widest = max(
                    [title, *(metrics.horizontalAdvance(column.text(row)[:_WIDEST_CHARACTERS]) for row in sample)]
                )
                header.resizeSection(section, column.width or widest + PAD + GAP)

    def _sort_again(self, section: int) -> None:
        """Numbers first fall and text first rises. Sorting by the same column again reverses it."""
        sorted_by, was_falling = self._model.sorted or (None, False)
        self.sort_by(section, falling=not was_falling if sorted_by == section else self._model.columns[section].numeric)

    def _sort_by_next(self) -> None:
        if sortable := [section for section, column in enumerate(self._model.columns) if column.keys is not None]:
            last = self._model.sorted[0] if self._model.sorted else -1
            self._sort_again(next((section for section in sortable if section > last), sortable[0]))

    def _reverse(self) -> None:
        if self._model.sorted:
            self._sort_again(self._model.sorted[0])

    def _on_selection_changed(self) -> None:
        for index in self.selectionModel().selectedRows():
            if (row := int(self._model.order[index.row()])) != self._selected:
                self._selected = row
                self.picked.emit(row)


def _alignment(column: Column) -> Qt.AlignmentFlag:
    return (
        Qt.AlignmentFlag.AlignRight if column.numeric else Qt.AlignmentFlag.AlignLeft
    ) | Qt.AlignmentFlag.AlignVCenter
