"""With nothing open, the window shows each panel's question."""

from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QFrame, QGridLayout, QPushButton, QWidget

from gui.shell.catalogue import PANELS, PanelEntry
from gui.widgets.basics import GAP, PAD, STRETCH, WIDE, button, card, column, holding, label, named, row, scrolling


class Home(QWidget):
    panel_requested = Signal(object)
    open_requested = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        grid = QGridLayout()
        grid.setSpacing(PAD)
        for index, entry in enumerate(PANELS):
            grid.addWidget(self._card(entry), *divmod(index, 2))
            grid.setColumnStretch(index % 2, 1)
        heading = label("What is this artifact, and what does it do?", "title")
        hint = label(
            "Drop a file or folder anywhere in the window. Opening one runs no code from it and contacts no one.",
            "muted",
            wrap=True,
        )
        content = holding(column(column(heading, hint), grid, spacing=WIDE))
        content.setMaximumWidth(960)
        centred = row(STRETCH, content, STRETCH)
        centred.setStretchFactor(content, 100)
        self.setLayout(column(scrolling(column(STRETCH, centred, STRETCH, margin=WIDE))))

    def take_focus(self) -> None:
        self.findChildren(QPushButton)[0].setFocus()

    def _card(self, entry: PanelEntry) -> QFrame:
        name = label(entry.name, "strong")
        name.setProperty("tone", "neutral")
        question = label(entry.question, "headline", wrap=True)
        question.setAlignment(Qt.AlignmentFlag.AlignTop)
        start = button(entry.action, partial(self.panel_requested.emit, entry), "primary")
        examples = [
            named(button("Open an example", partial(self.open_requested.emit, example.path)), f"Open {example.title}")
            for example in entry.examples[:1]
        ]
        buttons = row(start, *examples, STRETCH)
        buttons.setContentsMargins(0, GAP, 0, 0)
        return card(
            name, question, label(entry.explanation, "muted", wrap=True), STRETCH, buttons, margin=WIDE - GAP // 2
        )
