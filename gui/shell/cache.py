"""This dialog lists the cached references, and clears them."""

from collections.abc import Callable

from PySide6.QtWidgets import QWidget

from engine.compare.cache.job import CacheContents, CachePresenter
from engine.core.wording import visible
from gui.shell.result_dialog import ResultDialog
from gui.widgets.basics import PAD, STRETCH, button, card, column, label, row


class CacheDialog(ResultDialog):
    def __init__(self, contents: CacheContents, clear: Callable[[], object], parent: QWidget) -> None:
        presenter = CachePresenter(contents)
        super().__init__("Cached references", presenter.verdict(), parent)
        entries = [
            column(label(visible(name), "strong", wrap=True), label(visible(words), "muted", wrap=True), spacing=0)
            for name, words in presenter.references()
        ]
        notes = [label(visible(words), "muted", wrap=True) for words in (*contents.warnings, presenter.advice())]
        listing = [card(column(*entries), margin=PAD)] if entries else []
        self.clear_button = button("Clear the cache", clear)
        self.clear_button.clicked.connect(self.close)
        self.clear_button.setEnabled(bool(entries))
        self.clear_button.setAutoDefault(False)
        self.close_button = button("Close", self.close, "primary")
        self.fill([*listing, *notes], row(self.clear_button, STRETCH, self.close_button))
        self.close_button.setFocus()
