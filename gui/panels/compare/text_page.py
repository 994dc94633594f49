"""The input is shown as running text, with each token shaded by the KL of the row that predicts it."""

from bisect import bisect_right

from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent, QMouseEvent, QTextCharFormat, QTextCursor, QTextOption
from PySide6.QtWidgets import QTextEdit, QWidget

from engine.compare.analysis.candidate import Candidate
from engine.compare.display import passages
from engine.compare.kernels.columns import CANDIDATE, REFERENCE
from engine.compare.result import Comparison
from engine.core.palette import DEEPEST_SHADE
from engine.core.wording import number, visible
from gui.widgets.basics import ElidedLabel, button, card, colours, column, label, row
from gui.widgets.text_view import space_lines

_PAGE_ROWS = 1000


def shade_legend(deepest: float) -> str:
    return f"Deepest shade: KL {number(deepest)} or more. Dotted: the top token differs."


class TextPage(QWidget):
    picked = Signal(int)

    def __init__(self, comparison: Comparison, candidate: Candidate) -> None:
        super().__init__()
        self._layout = comparison.layout
        self.text, deepest = ShadedText(), passages.deepest_kl(candidate.columns)
        self.text.show_rows(comparison, candidate, deepest)
        self.text.picked.connect(self.picked)
        self._extent = label(role="caption")
        legend = ElidedLabel(shade_legend(deepest), "caption")
        self._back = button("‹", lambda: self.picked.emit(self.text.rows.start - 1), "quiet")
        self._on = button("›", lambda: self.picked.emit(self.text.rows.stop), "quiet")
        for turn, name in ((self._back, "Earlier rows"), (self._on, "Later rows")):
            turn.setAccessibleName(name)
            turn.setVisible(len(self._layout) > _PAGE_ROWS)
        foot = row(legend, self._extent, self._back, self._on, grow=legend)
        self.setLayout(column(card(self.text, foot, grow=self.text)))
        self.setFocusProxy(self.text)

    def select(self, row: int) -> None:
        self.text.select(row)
        rows = self.text.rows
        self._extent.setText(f"Rows {self._layout.ordinal(rows[0]):,}–{self._layout.ordinal(rows[-1]):,}")
        self._back.setEnabled(rows.start > 0)
        self._on.setEnabled(rows.stop < len(self._layout))


class ShadedText(QTextEdit):
    """It shows one page of rows, so that its cost does not grow with the run. Left and Right step through them."""

    picked = Signal(int)

    def __init__(self) -> None:
        self.rows = range(0)
        super().__init__(readOnly=True, tabChangesFocus=True, undoRedoEnabled=False)
        self.setAccessibleName("Text, shaded by KL")
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.viewport().setCursor(Qt.CursorShape.PointingHandCursor)
        self._selected = 0
        self._spans: list[tuple[int, int]] = []  # of each row of the page, as positions in the document

    def show_rows(
        self, comparison: Comparison, candidate: Candidate, deepest: float, unscored: int = passages.UNSCORED_TOKENS
    ) -> None:
        """They appear with the next `select`. `deepest` is the KL that gets the full shade."""
        self._comparison, self._columns, self._deepest, self.rows = comparison, candidate.columns, deepest, range(0)
        self._unscored = unscored

    def show_unshaded(self, text: str) -> None:
        self.rows = range(0)
        self.clear()
        self.setCurrentCharFormat(QTextCharFormat())
        self.setPlainText(visible(text, keep="\n"))

    def select(self, row: int) -> None:
        self._selected = row
        if row not in self.rows:
            start = row - row % _PAGE_ROWS
            self.rows = range(start, min(start + _PAGE_ROWS, len(self._columns)))
            self._fill()
        cursor = self.cursor_at(row)
        self.setTextCursor(cursor)
        cursor.setPosition(self._spans[row - self.rows.start][1], QTextCursor.MoveMode.KeepAnchor)
        mark = QTextEdit.ExtraSelection()
        mark.cursor = cursor
        mark.format.setBackground(QColor(colours().accent))
        mark.format.setForeground(QColor(colours().on_accent))
        self.setExtraSelections([mark])
        self._scroll_to_selection()

    def cursor_at(self, row: int) -> QTextCursor:
        cursor = QTextCursor(self.document())
        cursor.setPosition(self._spans[row - self.rows.start][0])
        return cursor

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        if self.rows and event.button() == Qt.MouseButton.LeftButton and not self.textCursor().hasSelection():
            cursor = self.cursorForPosition(point := event.position().toPoint())
            # A cursor goes to the nearest gap, which for the right half of a letter is the one after it.
            position = cursor.position()
            if self.cursorRect(cursor).center().x() > point.x() and not cursor.atBlockStart():
                position -= 1
            place = bisect_right(self._spans, position, key=lambda span: span[0]) - 1
            self.picked.emit(self.rows.start + max(place, 0))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if self.rows and (step := {Qt.Key.Key_Left: -1, Qt.Key.Key_Right: 1}.get(Qt.Key(event.key()))):
            self.picked.emit(min(max(self._selected + step, 0), len(self._columns) - 1))
        else:
            super().keyPressEvent(event)

    def event(self, event: QEvent) -> bool:
        handled = super().event(event)
        if self.rows and event.type() == QEvent.Type.StyleChange:
            self.rows = range(0)
            self.select(self._selected)
        elif self.rows and event.type() in (QEvent.Type.Show, QEvent.Type.Resize):
            self._scroll_to_selection()
        return handled

    def _scroll_to_selection(self) -> None:
        line, room = self.cursorRect(), self.viewport().height()
        if line.top() < line.height() or line.bottom() > room - line.height():  # keep a line in view on each side
            self.document().size()  # lays out the whole page, which sets the scroll bar's range
            self.verticalScrollBar().setValue(self.verticalScrollBar().value() + line.center().y() - room // 2)

    def _fill(self) -> None:
        comparison, columns, palette = self._comparison, self._columns, colours()
        self.clear()
        self._spans = []
        cursor, tint = QTextCursor(self.document()), QColor(palette.candidate)
        cursor.beginEditBlock()
        space_lines(cursor)
        for piece in passages.passage(comparison.layout, comparison.token_text, self.rows, self._unscored):
            style, start = QTextCharFormat(), cursor.position()
            style.setForeground(QColor(palette.muted if piece.row is None else palette.text))
            if piece.row is not None:
                tint.setAlphaF(DEEPEST_SHADE * passages.shade(columns, piece.row, self._deepest))
                style.setBackground(tint)
                if columns.argmax[piece.row, REFERENCE] != columns.argmax[piece.row, CANDIDATE]:
                    style.setUnderlineStyle(QTextCharFormat.UnderlineStyle.DotLine)
                    style.setUnderlineColor(QColor(palette.muted))
            cursor.insertText(piece.text, style)
            if piece.row is not None:
                self._spans.append((start, cursor.position()))
        cursor.endEditBlock()
