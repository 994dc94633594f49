"""These labels keep users' text as text, and these layouts share one spacing scale."""

import sys
from collections.abc import Callable, Mapping
from typing import TypeVar

from PySide6 import QtGui
from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QFont, QFontDatabase, QKeySequence, QPainter, QPaintEvent, QShortcut
from PySide6.QtWidgets import (
    QApplication,
    QBoxLayout,
    QFileDialog,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLayout,
    QMenu,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QSplitter,
    QVBoxLayout,
    QWidget,
)

from engine.core.palette import DARK, LIGHT, Palette

TIGHT, GAP, PAD, WIDE = 4, 8, 16, 24
STRETCH = None  # in a row or column, the space that is left over

Widget = TypeVar("Widget", bound=QWidget)
Part = QWidget | QLayout | None


def colours() -> Palette:
    """Return the palette in use."""
    return DARK if QApplication.palette().window().color().lightness() < 128 else LIGHT


def fixed_font() -> QFont:
    font = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont)
    font.setPointSizeF(QApplication.font().pointSizeF() * 0.92)
    return font


def set_style(widget: QWidget, **properties: str) -> None:
    """Set the properties that the style sheet selects on."""
    for name, value in properties.items():
        widget.setProperty(name, value)
    widget.style().unpolish(widget)
    widget.style().polish(widget)


def named(widget: Widget, name: str) -> Widget:
    """Give a widget that has no label of its own a name for screen readers."""
    widget.setAccessibleName(name)
    return widget


def tooltip(text: str) -> str:
    """Tooltips guess at HTML and have no plain mode."""
    return QtGui.Qt.convertFromPlainText(text, Qt.WhiteSpaceMode.WhiteSpaceNormal) if text else ""


def label(text: str = "", role: str = "", *, wrap: bool = False) -> QLabel:
    """Make a label that never takes its text for HTML, as QLabel otherwise does with a token such as <s>."""
    widget = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    widget.setProperty("role", role)
    if wrap:
        widget.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        widget.setMinimumWidth(1)  # a long unbroken word must not widen the window
    return widget


class ElidedLabel(QLabel):
    """This one line gives way when space is short. Its tooltip holds the whole text."""

    def __init__(self, text: str = "", role: str = "") -> None:
        super().__init__(textFormat=Qt.TextFormat.PlainText)
        self.setProperty("role", role)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.setText(text)

    def setText(self, text: str) -> None:
        super().setText(" ".join(text.split("\n")))
        self.setToolTip(tooltip(text))

    def minimumSizeHint(self) -> QSize:
        return QSize(0, super().minimumSizeHint().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        area = self.contentsRect()
        # A label's own width is rounded, and may be a fraction of a pixel less than its text's.
        text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, area.width() + 1)
        with QPainter(self) as painter:
            painter.drawText(area, self.alignment(), text)


def button(text: str, on_click: Callable[[], object] | None = None, role: str = "") -> QPushButton:
    widget = QPushButton(text, autoDefault=True)  # otherwise Enter presses it only in a dialog
    widget.setProperty("role", role)
    if on_click:
        widget.clicked.connect(lambda: on_click())
    return widget


def menu_button(text: str, entries: Mapping[str, Callable[[], object]] | None = None) -> QPushButton:
    widget = button(text, role="menu")
    widget.setMenu(menu := QMenu(widget))
    for title, on_chosen in (entries or {}).items():
        menu.addAction(title.replace("&", "&&"), on_chosen)
    return widget


def on_keys(widget: QWidget, on_press: Callable[[], object], *keys: str) -> None:
    """React to any of `keys` while the focus is in `widget`."""
    shortcut = QShortcut(widget)
    shortcut.setKeys([QKeySequence(key) for key in keys])
    shortcut.setContext(Qt.ShortcutContext.WidgetWithChildrenShortcut)
    shortcut.activated.connect(on_press)


def toggle(text: str) -> QPushButton:
    """Make a button that stays down. It gains a tick, so that colour is not the only sign."""
    widget = button(text)
    widget.setCheckable(True)
    widget.toggled.connect(lambda checked: widget.setText(f"✓ {text}" if checked else text))
    return widget


def row(*parts: Part, grow: Part = None, spacing: int = GAP, margin: int = 0) -> QBoxLayout:
    return _fill(QHBoxLayout(), parts, grow, spacing, margin)


def column(*parts: Part, grow: Part = None, spacing: int = GAP, margin: int = 0) -> QBoxLayout:
    return _fill(QVBoxLayout(), parts, grow, spacing, margin)


def holding(layout: QLayout, role: str = "") -> QFrame:
    frame = QFrame()
    frame.setProperty("role", role)
    frame.setLayout(layout)
    return frame


def card(*parts: Part, grow: Part = None, margin: int = GAP) -> QFrame:
    return holding(column(*parts, grow=grow, margin=margin), "card")


def empty_state(message: str, action: QPushButton | None = None) -> QFrame:
    """Make a card that says why there is nothing to show, and perhaps how to get something."""
    words = label(message, "muted", wrap=True)
    words.setAlignment(Qt.AlignmentFlag.AlignCenter)
    middle = row(STRETCH, words, STRETCH)
    middle.setStretchFactor(words, 3)  # a line across the whole window is hard to read
    return card(STRETCH, middle, *([row(STRETCH, action, STRETCH)] if action else []), STRETCH, margin=WIDE)


def ask_where(parent: QWidget, title: str, stem: str, suffix: str, on_chosen: Callable[[str], object]) -> None:
    dialog = QFileDialog(parent, f"Save {title}", "", f"{title} (*{suffix})")
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(suffix)
    # Linux desktops' own dialogs may add the suffix only after looking for a file to replace, and so never ask.
    dialog.setOption(QFileDialog.Option.DontUseNativeDialog, sys.platform == "linux")
    dialog.selectFile(stem + suffix)
    dialog.fileSelected.connect(on_chosen)
    dialog.finished.connect(dialog.deleteLater)
    dialog.open()


def scrolling(layout: QLayout) -> QScrollArea:
    area = QScrollArea(widgetResizable=True)
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    area.setWidget(holding(layout, "scrolled"))
    return area


def split(orientation: Qt.Orientation, *shares: tuple[QWidget, int]) -> QSplitter:
    """Make panes with their relative sizes."""
    splitter = QSplitter(orientation, childrenCollapsible=False, handleWidth=GAP)
    for widget, _ in shares:
        splitter.addWidget(widget)
    splitter.setSizes([share * 1000 for _, share in shares])
    return splitter


def _fill(layout: QBoxLayout, parts: tuple[Part, ...], grow: Part, spacing: int, margin: int) -> QBoxLayout:
    layout.setSpacing(spacing)
    layout.setContentsMargins(margin, margin, margin, margin)
    for part in parts:
        if part is None:
            layout.addStretch(1)
        elif isinstance(part, QLayout):
            layout.addLayout(part, int(part is grow))
        else:
            layout.addWidget(part, int(part is grow))
    return layout
