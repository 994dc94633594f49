"""This view shows styled, read-only text. It is built through a cursor, so nothing in it is parsed as markup."""

from collections.abc import Iterable
from dataclasses import dataclass

from PySide6.QtCore import QEvent, QSizeF, Qt
from PySide6.QtGui import QColor, QFont, QTextCharFormat, QTextCursor, QTextOption
from PySide6.QtWidgets import QTextEdit

from engine.core.palette import DEEPEST_SHADE
from gui.widgets.basics import colours, fixed_font


@dataclass(frozen=True)
class Span:
    text: str
    colour: str = "text"  # a palette field
    bold: bool = False
    fixed: bool = False
    marked: bool = False
    shade: float = 0  # of a tint behind it, up to 1


def facts(pairs: Iterable[tuple[str, str | None]], *, fixed: bool = True) -> list[Span]:
    """Put each value under its label, leaving out the empty ones."""
    return [
        span
        for name, value in pairs
        if value
        for span in (Span(f"{name}\n", "muted"), Span(f"{value}\n\n", fixed=fixed))
    ]


def space_lines(cursor: QTextCursor) -> None:
    """Leave room between the shades of neighbouring lines."""
    spacing = cursor.blockFormat()
    spacing.setLineHeight(4, spacing.LineHeightTypes.LineDistanceHeight.value)
    cursor.setBlockFormat(spacing)


class TextView(QTextEdit):
    is_spaced = False

    def __init__(self, name: str, spans: Iterable[Span] = ()) -> None:
        self._spans: list[Span] = []
        super().__init__(readOnly=True, tabChangesFocus=True, undoRedoEnabled=False)
        self.setAccessibleName(name)
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.show_spans(spans)

    def show_spans(self, spans: Iterable[Span]) -> None:
        self._spans = list(spans)
        self.clear()
        cursor, palette = QTextCursor(self.document()), colours()
        cursor.beginEditBlock()
        if self.is_spaced:
            space_lines(cursor)
        for span in self._spans:
            style = QTextCharFormat()
            if span.fixed:
                style.setFont(fixed_font())
            if span.bold:
                style.setFontWeight(QFont.Weight.DemiBold)
            if span.marked:
                style.setBackground(QColor(palette.selection))
            elif span.shade:
                tint = QColor(palette.candidate)
                tint.setAlphaF(DEEPEST_SHADE * span.shade)
                style.setBackground(tint)
            style.setForeground(QColor(getattr(palette, span.colour)))
            cursor.insertText(span.text, style)
        cursor.endEditBlock()
        self.moveCursor(QTextCursor.MoveOperation.Start)

    def fit_height(self) -> None:
        """Be as tall as the text, at whatever width."""
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.document().documentLayout().documentSizeChanged.connect(self._take_height)

    def _take_height(self, size: QSizeF) -> None:
        self.setFixedHeight(round(size.height()) + 2 * self.frameWidth())

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.StyleChange and self._spans:
            self.show_spans(self._spans)
