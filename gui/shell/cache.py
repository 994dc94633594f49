"""This dialog lists the cached references, and clears them."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QWidget

from engine.compare.cache.job import CacheContents, CachePresenter
from engine.core.wording import visible
from gui.widgets.basics import PAD, STRETCH, button, card, column, label, row, scrolling
from gui.widgets.verdict import VerdictCard

_WIDTH, _MOST_HEIGHT = 560, 520


class CacheDialog(QDialog):
    def __init__(self, contents: CacheContents, clear: Callable[[], object], parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Cached references")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        presenter = CachePresenter(contents)
        self.verdict = VerdictCard()
        self.verdict.show_summary(presenter.verdict())
        entries = [
            column(label(visible(name), "strong", wrap=True), label(visible(words), "muted", wrap=True), spacing=0)
            for name, words in presenter.references()
        ]
        notes = [label(visible(words), "muted", wrap=True) for words in (*contents.warnings, presenter.advice())]
        body = column(self.verdict, *([card(column(*entries), margin=PAD)] if entries else []), *notes, STRETCH)
        self.clear_button = button("Clear the cache", clear)
        self.clear_button.clicked.connect(self.close)
        self.clear_button.setEnabled(bool(entries))
        self.clear_button.setAutoDefault(False)
        self.close_button = button("Close", self.close, "primary")
        buttons, area = row(self.clear_button, STRETCH, self.close_button), scrolling(body)
        self.setLayout(column(area, buttons, grow=area, spacing=PAD, margin=PAD))
        self.close_button.setFocus()
        self.ensurePolished()
        height = body.totalHeightForWidth(_WIDTH - 2 * PAD) + buttons.sizeHint().height() + 4 * PAD
        self.resize(_WIDTH, min(height, _MOST_HEIGHT))
