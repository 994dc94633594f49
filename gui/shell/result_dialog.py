"""A result that belongs to no panel is shown in a dialog."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QLayout, QWidget

from engine.core.results import Summary
from gui.widgets.basics import PAD, STRETCH, Part, column, named, scrolling
from gui.widgets.verdict import VerdictCard

_WIDTH = 620
_MOST_OF_SCREEN = 0.85


class ResultDialog(QDialog):
    """Its verdict and the parts under it scroll, and its buttons stay in view."""

    def __init__(self, title: str, summary: Summary, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.verdict = VerdictCard()
        self.verdict.show_summary(summary)

    def fill(self, parts: Sequence[Part], buttons: QLayout) -> None:
        body = column(self.verdict, *parts, STRETCH)
        area = named(scrolling(body), self.windowTitle())
        area.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # it holds no control, so only then can the keyboard scroll it
        self.setLayout(column(area, buttons, grow=area, spacing=PAD, margin=PAD))
        self.ensurePolished()
        height = body.totalHeightForWidth(_WIDTH - 2 * PAD) + buttons.sizeHint().height() + 4 * PAD
        self.resize(_WIDTH, min(height, round(self.screen().availableGeometry().height() * _MOST_OF_SCREEN)))
