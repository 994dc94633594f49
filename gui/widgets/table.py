"""A table shows columns of any length. Rows are known by their number in the data, however they are sorted."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PySide6.QtCore import (
    QAbstractTableModel,
    QLineF,
    QModelIndex,
    QPersistentModelIndex,
    QPointF,
    QRect,
    QRectF,
    QSize,
    Qt,
    QTimer,
    Signal,
)
from PySide6.QtGui import QColor, QPainter, QPalette, QPen, QResizeEvent
from PySide6.QtWidgets import QAbstractItemView, QHeaderView, QStyledItemDelegate, QStyleOptionViewItem, QTableView

from engine.core import document
from engine.core.document import CellBar, CellInterval, Keys, Rows, Text
from engine.core.wording import percent, visible
from gui.widgets.basics import GAP, PAD, TIGHT, colours, on_keys, tooltip

Index = QModelIndex | QPersistentModelIndex
Painter = Callable[[QPainter, QRect, int], None]

_BAR_OPACITY = 0.38
_DOT_RADIUS = 3
_LEAST_STRETCH = 190  # pixels that a secondary column must leave to one that stretches
_CELL_PADDING = 5  # pixels on each side, as in window.qss
_ROWS_MEASURED = 60
_WIDEST_CHARACTERS = 30
_WIDEST_NAME = 38  # characters; a shard such as model-00001-of-00003.safetensors has 32
_LONGEST_TOOLTIP = 800


def _paint_bar(bar: CellBar, painter: QPainter, cell: QRect, row: int) -> None:
    metrics, share = painter.fontMetrics(), float(np.nan_to_num(bar.share(row)))
    height = min(cell.height() - GAP // 2, metrics.height() + GAP // 2)
    area = QRectF(cell.left() + GAP / 2, cell.top() + (cell.height() - height) / 2, cell.width() - GAP, height)
    if bar.beside:  # it grows leftwards from just before a percentage, so that it is plain whose it is
        area.setRight(area.right() - metrics.horizontalAdvance(percent(0.888)) - GAP - TIGHT)
        area.setLeft(area.right() - area.width() * share)
    else:
        area.setWidth(area.width() * share)
    painter.setOpacity(_BAR_OPACITY)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(QColor(colours().colour(bar.colour)))
    painter.drawRoundedRect(area, 3, 3)


def _paint_interval(intervals: CellInterval, painter: QPainter, cell: QRect, row: int) -> None:
    values = [0.0, *(value for entry in intervals.values for value in entry)]
    low, span = min(values), (max(values) - min(values)) or 1
    palette, height = colours(), cell.top() + cell.height() / 2
    zero, middle, *ends = (
        cell.left() + GAP + (cell.width() - 2 * GAP) * (value - low) / span for value in (0, *intervals.values[row])
    )
    painter.setPen(QColor(palette.muted))
    painter.drawLine(QLineF(zero, cell.top(), zero, cell.bottom() + 1))
    colour = QColor(palette.of(tone) if (tone := intervals.tone(row)) else palette.muted)
    painter.setPen(QPen(colour, 2))
    painter.setBrush(colour)
    if ends:
        painter.drawLine(QLineF(ends[0], height, ends[1], height))
    painter.drawEllipse(QPointF(middle, height), _DOT_RADIUS, _DOT_RADIUS)


def _sort_keys(keys: "Keys") -> np.ndarray:
    """Texts become their ranks, because an array of them would give each row the room of the longest."""
    if isinstance(keys, np.ndarray) or not (keys and isinstance(keys[0], str)):
        return np.asarray(keys)
    ranks = np.empty(len(keys), np.int64)
    ranks[sorted(range(len(keys)), key=keys.__getitem__)] = np.arange(len(keys))
    return ranks


class _Model(QAbstractTableModel):
    def __init__(self, parent: QTableView) -> None:
        super().__init__(parent)
        self.columns: Sequence[document.Column] = ()
        self.order = np.arange(0)
        self.sorted: tuple[int, bool] | None = None  # the column, and whether it falls

    def rowCount(self, parent: Index | None = None) -> int:
        return 0 if parent and parent.isValid() else len(self.order)

    def columnCount(self, parent: Index | None = None) -> int:
        return 0 if parent and parent.isValid() else len(self.columns)

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        column, row = self.columns[index.column()], int(self.order[index.row()])
        if role == Qt.ItemDataRole.DisplayRole:
            return _one_line(column, row)
        if role == Qt.ItemDataRole.ToolTipRole and not column.numeric:
            return tooltip(visible(Text.of(column.cell(row)).marked[:_LONGEST_TOOLTIP], keep="\n"))
        if role == Qt.ItemDataRole.ForegroundRole:
            text = Text.of(column.cell(row))
            if text.tone or text.muted:
                return QColor(colours().of(text.tone) if text.tone else colours().muted)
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
        self.painters: dict[str, Painter] = {}  # by the column's title

    def initStyleOption(self, option: QStyleOptionViewItem, index: Index) -> None:
        super().initStyleOption(option, index)
        column = self._model.columns[index.column()]
        if column.elide_start:
            option.textElideMode = Qt.TextElideMode.ElideLeft
        if column.elide_start or not column.stretch:  # a name or a number is hard to read once it is broken
            option.features &= ~QStyleOptionViewItem.ViewItemFeature.WrapText
        if colour := index.data(Qt.ItemDataRole.ForegroundRole):  # Qt would draw every selected cell in one colour
            option.palette.setColor(QPalette.ColorRole.HighlightedText, colour)

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        """Qt measures wrapped text in the whole cell, but draws it inside the style sheet's padding."""
        padded = QStyleOptionViewItem(option)
        padded.rect = option.rect.adjusted(_CELL_PADDING, 0, -_CELL_PADDING, 0)
        return super().sizeHint(padded, index)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        super().paint(painter, option, index)
        column, row = self._model.columns[index.column()], int(self._model.order[index.row()])
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if isinstance(column.drawing, CellBar):
            _paint_bar(column.drawing, painter, option.rect, row)
        elif isinstance(column.drawing, CellInterval):
            _paint_interval(column.drawing, painter, option.rect, row)
        elif paint := self.painters.get(column.title):
            paint(painter, option.rect, row)
        painter.restore()


class TableView(QTableView):
    """A row grows to `most_lines` to hold the text of a column that stretches.

    Sorting uses index arrays, because Qt's proxy model takes seconds for 50,000 rows.
    """

    picked = Signal(int)

    def __init__(self, name: str, row_height: int = 0, *, most_lines: int = 1) -> None:
        super().__init__(showGrid=False, wordWrap=most_lines > 1)
        self._most_lines = most_lines
        self._fitting = QTimer(self, singleShot=True, interval=0)  # once, after a run of changes
        self.setAccessibleName(name)
        self.setTabKeyNavigation(False)
        self._model = _Model(self)
        self._selected: int | None = None
        self.setModel(self._model)
        self._delegate = _Delegate(self._model)
        self._widths: dict[int, int] = {}  # of the columns that do not stretch
        self.setItemDelegate(self._delegate)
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
        if most_lines > 1:
            self._fitting.timeout.connect(self._fit_rows)
            self._model.modelReset.connect(self._fitting.start)
            for change in (self.horizontalHeader().sectionResized, self.verticalScrollBar().valueChanged):
                change.connect(lambda: self._fitting.start())

    @property
    def selected(self) -> int | None:
        return self._selected

    def show_table(self, table: document.Table) -> None:
        """Show a presenter's table. The user's sorting and the selection carry over."""
        self.show_rows(table.columns, table.rows, table.falling_by)

    def paint_column(self, title: str, paint: Painter) -> None:
        """Draw in the cells of a column what a presenter cannot describe, such as a graph."""
        self._delegate.painters[title] = paint

    def fit_height(self, most_rows: int) -> None:
        """Be as tall as the rows, up to that many."""
        rows = min(len(self._model.order), most_rows) * self.verticalHeader().defaultSectionSize()
        self.setFixedHeight(self.horizontalHeader().sizeHint().height() + rows)

    def show_rows(self, columns: Sequence[document.Column], rows: "int | Rows", falling_by: str = "") -> None:
        """Show that many rows, or the given row numbers. The sorting follows its column's title."""
        title, falling = falling_by, True
        if self._model.sorted:
            title, falling = self._model.columns[self._model.sorted[0]].title, self._model.sorted[1]
        titles = [column.title for column in columns]
        self._model.beginResetModel()
        self._model.sorted = (titles.index(title), falling) if title and title in titles else None
        self._model.columns = columns
        self._model.order = np.arange(rows) if isinstance(rows, int) else np.asarray(rows, np.int64)
        self._model.endResetModel()
        self._fit_columns()
        if self._model.sorted:
            self.sort_by(self._model.sorted[0], falling=self._model.sorted[1])
        else:
            self._restore_selection()

    def sort_by(self, section: int, *, falling: bool) -> None:
        keys = self._model.columns[section].keys
        if keys is not None:
            values = _sort_keys(keys() if callable(keys) else keys)
            self._model.sorted = section, falling
            rows = np.sort(self._model.order)[:: -1 if falling else 1]  # either way, ties keep the data's order
            self._model.beginResetModel()
            self._model.order = rows[np.argsort(values[rows], kind="stable")][:: -1 if falling else 1]
            self._model.endResetModel()
            self._restore_selection()

    def select(self, row: int) -> None:
        """Select a row by its number in the data, and announce it if that is a change."""
        changed, self._selected = row != self._selected, row
        self._restore_selection()
        if changed:
            self.picked.emit(row)

    def clear_selection(self) -> None:
        self._selected = None
        self.selectionModel().clear()
        self.scrollToTop()

    def keyboardSearch(self, search: str) -> None:
        """Qt's own asks for the text of every row, which freezes a long table at the touch of a letter."""

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._hide_what_does_not_fit()
        self._fitting.start()
        if event.size().height() != event.oldSize().height() and self._selected is not None:
            self.scrollTo(self.currentIndex())

    def _restore_selection(self) -> None:
        for place in np.flatnonzero(self._model.order == self._selected):
            self.setCurrentIndex(self._model.index(int(place), 0))

    def _fit_columns(self) -> None:
        header, metrics = self.horizontalHeader(), self.fontMetrics()
        sample = [*self._model.order[:_ROWS_MEASURED].tolist(), *self._model.order[-1:].tolist()]
        self._widths = {}
        for section, column in enumerate(self._model.columns):
            header.showSection(section)
            header.setSectionResizeMode(
                section, QHeaderView.ResizeMode.Stretch if column.stretch else QHeaderView.ResizeMode.Interactive
            )
            if not column.stretch:
                title = metrics.horizontalAdvance(column.title) + (PAD if column.keys is not None else 0)
                longest = _WIDEST_NAME if column.elide_start else _WIDEST_CHARACTERS
                widest = max([title, *(metrics.horizontalAdvance(_one_line(column, row)[:longest]) for row in sample)])
                least = title + GAP + TIGHT if title else 0
                self._widths[section] = max(column.width or widest + PAD + GAP, least)
                header.resizeSection(section, self._widths[section])
        self._hide_what_does_not_fit()

    def _fit_rows(self) -> None:
        """Only the rows on screen are measured. They may push the selected one off it, which is then brought back."""
        lowest, first = self.verticalHeader().defaultSectionSize(), max(self.rowAt(0), 0)
        tallest = lowest + (self._most_lines - 1) * self.fontMetrics().lineSpacing()
        bar, area = self.verticalScrollBar(), self.viewport().rect()
        was_in_view, was_at_end = area.contains(self.visualRect(self.currentIndex())), 0 < bar.value() == bar.maximum()
        for place in range(first, min(first + area.height() // lowest + 1, len(self._model.order))):
            self.setRowHeight(place, min(max(lowest, self.sizeHintForRow(place) + GAP), tallest))
        self.updateGeometries()  # or the scroll bar would keep its old range for a while
        if was_at_end:
            self.scrollToBottom()
        elif was_in_view:
            self.scrollTo(self.currentIndex())

    def _hide_what_does_not_fit(self) -> None:
        """Secondary columns are shown from the left, as far as there is room."""
        columns = self._model.columns
        widths = [self._widths.get(section, column.width or _LEAST_STRETCH) for section, column in enumerate(columns)]
        room = self.width() - sum(width for width, column in zip(widths, columns, strict=True) if not column.secondary)
        for section, column in enumerate(columns):
            if column.secondary:
                room -= widths[section]
                self.setColumnHidden(section, room < 0)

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


def _one_line(column: document.Column, row: int) -> str:
    return visible(Text.of(column.cell(row)).marked.replace("\n", " "))


def _alignment(column: document.Column) -> Qt.AlignmentFlag:
    return (
        Qt.AlignmentFlag.AlignRight if column.numeric else Qt.AlignmentFlag.AlignLeft
    ) | Qt.AlignmentFlag.AlignVCenter
