"""The fields of a job's form. Each reads its own value, and names itself when that value will not do."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QShowEvent
from PySide6.QtWidgets import QFileDialog, QFrame, QGridLayout, QLayout, QLineEdit, QWidget

from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from gui.widgets.basics import GAP, PAD, STRETCH, TIGHT, button, column, label, named, row, toggle

Number = TypeVar("Number", int, float)


class Field(QWidget):
    """A line of text. `files` and `folders` add buttons that browse for one; a file dropped on it fills it."""

    entered = Signal()

    def __init__(
        self,
        name: str,
        placeholder: str = "",
        *,
        files: bool = False,
        folders: bool = False,
    ) -> None:
        super().__init__(acceptDrops=files or folders)
        self.name = name
        self.edit = named(QLineEdit(placeholderText=placeholder), name)
        self.edit.setAcceptDrops(False)
        self.edit.returnPressed.connect(self.entered)
        self.setFocusProxy(self.edit)
        buttons = [button("File…", self._choose_file)] if files else []
        buttons += [button("Folder…", self._choose_folder)] if folders else []
        self.line = row(self.edit, *buttons, grow=self.edit, spacing=TIGHT)
        self.setLayout(self.line)

    def set(self, value: object) -> None:
        self.edit.setText(str(value))

    def text(self) -> str | None:
        """What was typed, less the spaces and quotes that come with a pasted path."""
        return self.edit.text().strip().strip('"') or None

    def required(self) -> str:
        if (text := self.text()) is None:
            self.edit.setFocus()
            raise AnchorscopeError(f"“{self.name}” is empty.", "Fill it in, then start again.")
        return text

    def path(self) -> Path | None:
        return self.required_path() if self.text() else None

    def required_path(self) -> Path:
        return user_path(self.required())

    def number(self, kind: type[Number], default: Number, lowest: Number | None = None) -> Number:
        if (text := self.text()) is None:
            return default
        try:
            value = kind(text)
            if lowest is None or value >= lowest:
                return value
        except ValueError:
            pass
        self.edit.setFocus()
        wanted = "a whole number" if kind is int else "a number"
        raise AnchorscopeError(
            f"“{self.name}” is {text!r}.", f"Give {wanted}{'' if lowest is None else f' of {lowest} or more'}."
        )

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(any(url.isLocalFile() for url in event.mimeData().urls()))

    def dropEvent(self, event: QDropEvent) -> None:
        self.set(event.mimeData().urls()[0].toLocalFile())

    def _choose_file(self) -> None:
        if chosen := QFileDialog.getOpenFileName(self, self.name, self.text() or "")[0]:
            self.set(chosen)

    def _choose_folder(self) -> None:
        if chosen := QFileDialog.getExistingDirectory(self, self.name, self.text() or ""):
            self.set(chosen)


class Form(QFrame):
    """A card of labelled fields in two columns, with one start button. Enter in any field also starts."""

    def __init__(self, introduction: str, action: str, on_start: Callable[[], object], *other_actions: QWidget) -> None:
        super().__init__()
        self.setProperty("role", "card")
        self.start_button = button(action, on_start, "primary")
        self._actions = (*other_actions, self.start_button)
        self._grid = QGridLayout()
        self._labels: dict[Field, QWidget] = {}
        self._grid.setHorizontalSpacing(PAD)
        self._grid.setVerticalSpacing(GAP)
        for field_column in (1, 3):
            self._grid.setColumnStretch(field_column, 1)
        words = label(introduction, "muted", wrap=True)
        self.setLayout(column(words, self._grid, row(STRETCH, *self._actions), spacing=GAP + TIGHT, margin=PAD))

    def add(self, first: Field, beside: Field | None = None) -> None:
        line = self._grid.rowCount()
        for place, field in enumerate(filter(None, (first, beside))):
            self._labels[field] = label(field.name)
            self._grid.addWidget(self._labels[field], line, 2 * place)
            self._grid.addWidget(field, line, 2 * place + 1, 1, 1 if beside else 3)
            field.entered.connect(self.start_button.click)
        if self.focusProxy() is None:
            self.setFocusProxy(first)
        self._put_actions_last()

    def show_field(self, field: Field, visible: bool) -> None:
        """Show or hide a field with its label."""
        self._labels[field].setVisible(visible)
        field.setVisible(visible)

    def add_row(self, name: str, layout: QLayout) -> None:
        line = self._grid.rowCount()
        self._grid.addWidget(label(name), line, 0)
        self._grid.addLayout(layout, line, 1, 1, 3)
        self._put_actions_last()

    def showEvent(self, event: QShowEvent) -> None:
        """The fields of all the forms on a page start at one edge, which stays put when a hidden field is shown."""
        page = self.parentWidget()
        grids = [form._grid for form in (page.findChildren(Form) if page else [self])]
        items = (grid.itemAtPosition(line, 0) for grid in grids for line in range(grid.rowCount()))
        widths = (caption.sizeHint().width() for item in items if item and (caption := item.widget()))
        self._grid.setColumnMinimumWidth(0, max(widths, default=0))

    def _put_actions_last(self) -> None:
        """The buttons were made first, but belong last in the Tab order."""
        fields = (
            child for child in self.findChildren(QWidget) if child.window() is self and child not in self._actions
        )
        stops = [child for child in fields if child.focusPolicy() & Qt.FocusPolicy.TabFocus]
        for earlier, later in pairwise([stops[-1], *self._actions]):
            QWidget.setTabOrder(earlier, later)


class FoldingForm(Form):
    """Its rarer fields are hidden until they are asked for, or filled."""

    def __init__(self, introduction: str, action: str, on_start: Callable[[], object], *other_actions: QWidget) -> None:
        more = toggle("More settings")
        super().__init__(introduction, action, on_start, more, *other_actions)
        self.more = more

    def add_folded(self, *fields: Field) -> None:
        self.add(*fields)
        for field in fields:
            self.show_field(field, False)
            self.more.toggled.connect(partial(self.show_field, field))
            field.edit.textChanged.connect(self._unfold)

    def _unfold(self) -> None:
        self.more.setChecked(True)
