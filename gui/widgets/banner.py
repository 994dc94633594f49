"""A banner shows a message in place, so that it never blocks the window or hides what is open."""

from collections.abc import Callable

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFrame

from engine.core.errors import AnchorscopeError
from engine.core.palette import MARKS
from engine.core.results import Tone
from engine.core.wording import without_flags
from gui.widgets.basics import GAP, button, column, label, row, set_style


class Banner(QFrame):
    shown = Signal(bool)

    def __init__(self) -> None:
        super().__init__()
        self._mark = label(role="strong")
        self._message = label(wrap=True)
        self._detail = label(role="muted", wrap=True)
        self._on_accept: Callable[[], object] | None = None
        self.accept_button = button("", self._accept, "primary")
        self._on_other: Callable[[], object] | None = None
        self.other_button = button("", self._other)
        self.dismiss_button = button("Dismiss", self.hide)
        words = column(self._message, self._detail, spacing=2)
        self.setLayout(
            row(self._mark, words, self.accept_button, self.other_button, self.dismiss_button, grow=words, margin=GAP)
        )
        self.hide()

    def setVisible(self, visible: bool) -> None:
        super().setVisible(visible)
        self.shown.emit(visible)

    def text(self) -> str:
        return f"{self._message.text()} {self._detail.text()}".strip()

    def say(self, message: str, tone: Tone = "neutral", detail: str = "") -> None:
        self._mark.setText(f" {MARKS[tone]} ")
        self._message.setText(without_flags(message))
        self._detail.setText(without_flags(detail))
        self._detail.setVisible(bool(detail))
        self.accept_button.hide()
        self.other_button.hide()
        self.dismiss_button.setText("Dismiss")
        set_style(self._mark, tone=tone)
        set_style(self, role="banner", tone=tone)
        self.show()

    def show_error(self, error: AnchorscopeError) -> None:
        self.say(error.cause, "bad", error.next_step)

    def ask(self, message: str, action: str, on_accept: Callable[[], object]) -> None:
        self.say(message, "caution")
        self.offer(action, on_accept)
        self.accept_button.setFocus()
        self.dismiss_button.setText("Cancel")

    def offer(self, action: str, on_accept: Callable[[], object]) -> None:
        """Add a way forward to the message that is shown."""
        self._on_accept = on_accept
        self.accept_button.setText(action)
        self.accept_button.show()

    def offer_other(self, action: str, on_chosen: Callable[[], object]) -> None:
        self._on_other = on_chosen
        self.other_button.setText(action)
        self.other_button.show()

    def _other(self) -> None:
        self.hide()
        if self._on_other:
            self._on_other()

    def _accept(self) -> None:
        self.hide()
        if self._on_accept:
            self._on_accept()
