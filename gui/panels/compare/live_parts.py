"""These are the parts of the Live page: the prompt box, the two continuations, the tree and the layers."""

from collections.abc import Sequence
from dataclasses import replace

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeyEvent, QTextCursor
from PySide6.QtWidgets import QFrame, QHeaderView, QPlainTextEdit, QTreeWidget, QTreeWidgetItem

from engine.compare.analysis.branches import Branch
from engine.compare.display import exploring, passages
from engine.compare.live.job import Lens
from engine.core.wording import excerpt, number, visible
from gui.widgets.basics import GAP, PAD, TIGHT, column, label, named, tooltip
from gui.widgets.table import TableView
from gui.widgets.text_view import Span, TextView

_MOST_LINES = 5  # of the prompt box, before it scrolls
_LONGEST_TOOLTIP = 600
_PROMPT_TOKENS = 24


def prompt_shown(branch: Branch) -> int:
    """Give how many tokens of the prompt stand before the continuation. A chat's template would fill the view."""
    return 0 if branch.typed.is_chat else _PROMPT_TOKENS


class PromptBox(QPlainTextEdit):
    """Enter sends the prompt, and Shift+Enter starts a line. The box grows with its text."""

    entered = Signal()

    def __init__(self) -> None:
        super().__init__(tabChangesFocus=True)
        named(self, "Prompt").setProperty("role", "field")
        self.document().documentLayout().documentSizeChanged.connect(self._fit)
        self._fit()

    def fill(self, text: str) -> None:
        self.setPlainText(text)
        self.moveCursor(QTextCursor.MoveOperation.End)
        self.setFocus()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() not in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            super().keyPressEvent(event)
        elif event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.insertPlainText("\n")
        else:
            self.entered.emit()

    def _fit(self) -> None:
        lines = min(max(round(self.document().size().height()), 1), _MOST_LINES)
        self.setFixedHeight(lines * self.fontMetrics().lineSpacing() + PAD + TIGHT)


class OwnText(TextView):
    """It shows the candidate's own continuation, after the text that it shares with the reference."""

    is_spaced = True

    def __init__(self) -> None:
        super().__init__("The candidate’s continuation")

    def show_branch(self, branch: Branch, name: str) -> None:
        reading = branch.readings[name]
        shared = len(reading.columns) if reading.parts_at is None else reading.parts_at
        own = replace(branch, tokens=branch.tokens[:shared] + reading.own_tokens)
        pieces = passages.passage(own.layout(len(own.tokens)), own.text, range(len(own.tokens)), prompt_shown(branch))
        self.show_spans(
            Span(piece.text, "muted")
            if piece.row is None or piece.row < shared
            else Span(piece.text, "candidate", bold=piece.row == shared, marked=piece.row == shared)
            for piece in pieces
        )


class BranchTree(QTreeWidget):
    picked = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.setItemsExpandable(False)
        self.setRootIsDecorated(False)
        named(self, "Prompts and branches")
        self.setHeaderLabels(["Prompts and branches", "Goes on", "Mean KL", "Parts at"])
        self.header().setStretchLastSection(False)
        for place, mode in enumerate(
            2 * [QHeaderView.ResizeMode.Stretch] + 2 * [QHeaderView.ResizeMode.ResizeToContents]
        ):
            self.header().setSectionResizeMode(place, mode)
        self.items: list[QTreeWidgetItem] = []
        self.currentItemChanged.connect(self._on_moved)

    def show_branches(self, branches: Sequence[Branch], current: int, name: str) -> None:
        """Branches are added and undone only at the end, so the earlier items stay."""
        self.blockSignals(True)
        while len(self.items) > len(branches):
            (self.items[-1].parent() or self.invisibleRootItem()).removeChild(self.items.pop())
        for branch in branches[len(self.items) :]:
            parent = self.invisibleRootItem() if branch.parent is None else self.items[branch.parent]
            parent.addChild(item := QTreeWidgetItem())
            self.items.append(item)
        for item, branch in zip(self.items, branches, strict=True):
            for place, text in enumerate(_cells(branch, name)):
                item.setText(place, text)
            item.setToolTip(0, tooltip((branch.text.join(branch.prompt) or branch.typed.text)[-_LONGEST_TOOLTIP:]))
        self.expandAll()
        if branches:
            self.setCurrentItem(self.items[current])
        self.blockSignals(False)

    def _on_moved(self, item: QTreeWidgetItem | None) -> None:
        if item:
            self.picked.emit(self.items.index(item))


def _cells(branch: Branch, name: str) -> tuple[str, ...]:
    title = exploring.title(branch) if branch.parent is None else f"↳ {exploring.title(branch)}"
    rest = visible(excerpt(branch.text.join(branch.tokens[branch.given_count :]), 80))
    if (reading := branch.readings.get(name)) is None:
        return title, rest, "", ""
    return title, rest, number(reading.mean_kl), "–" if reading.parts_at is None else f"token {reading.parts_at + 1}"


class LensView(QFrame):
    def __init__(self) -> None:
        super().__init__()
        self.setProperty("role", "card")
        self.outcome, self.table = label(wrap=True), TableView("What each block would predict")
        self.table.setSelectionMode(TableView.SelectionMode.NoSelection)
        caption = label("Each block’s output is read through that side’s own head.", "caption", wrap=True)
        self.setLayout(column(self.outcome, self.table, caption, grow=self.table, margin=GAP + TIGHT))

    def show_lens(self, lens: Lens | None, otherwise: str = "") -> None:
        self.outcome.setText(exploring.layers_outcome(lens.columns, lens.text, lens.parts_at) if lens else otherwise)
        if lens:
            self.table.show_table(exploring.layers_table(lens.columns, lens.text))
        else:
            self.table.show_rows([], 0)
