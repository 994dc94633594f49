"""The fields of a job's form. Each reads its own value, and names itself when that value will not do."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QCompleter, QFileDialog, QFormLayout, QFrame, QLayout, QLineEdit, QWidget

from engine.core.errors import AnchorscopeError
from gui.widgets.basics import GAP, PAD, STRETCH, TIGHT, WIDE, button, column, label, named, row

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
        suggestions: tuple[str, ...] = (),
    ) -> None:
        super().__init__(acceptDrops=files or folders)
        self.name = name
        self.edit = named(QLineEdit(placeholderText=placeholder), name)
        self.edit.setAcceptDrops(False)
        self.edit.returnPressed.connect(self.entered)
        self.setFocusProxy(self.edit)
        if suggestions:
            self.edit.setCompleter(
                QCompleter(
                    suggestions,
                    self,
                    filterMode=Qt.MatchFlag.MatchContains,
                    caseSensitivity=Qt.CaseSensitivity.CaseInsensitive,
                )
            )
        buttons = [button("File…", self._choose_file)] if files else []
        buttons += [button("Folder…", self._choose_folder)] if folders else []
        self.setLayout(row(self.edit, *buttons, spacing=TIGHT))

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
        return Path(text).expanduser() if (text := self.text()) else None

    def required_path(self) -> Path:
        return Path(self.required()).expanduser()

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
    """A card of labelled fields with one start button. Enter in any field also starts."""

    def __init__(self, introduction: str, action: str, on_start: Callable[[], object]) -> None:
        super().__init__()
        self.setProperty("role", "card")
        self.start_button = button(action, on_start, "primary")
        self._rows = QFormLayout(horizontalSpacing=PAD, verticalSpacing=GAP)
        self._rows.setLabelAlignment(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
        self._rows.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        introduction_label = label(introduction, "muted", wrap=True)
        self.setLayout(
            column(introduction_label, self._rows, row(STRETCH, self.start_button), spacing=GAP + TIGHT, margin=PAD)
        )

    def add(self, first: Field, *beside: Field) -> None:
        line = row(first)
        for field in beside:
            line.addSpacing(WIDE - GAP)
            line.addWidget(label(field.name))
            line.addWidget(field)
        for field in (first, *beside):
            field.entered.connect(self.start_button.click)
        self.add_row(first.name, line)
        if self.focusProxy() is None:
            self.setFocusProxy(first)

    def add_row(self, name: str, layout: QLayout) -> None:
        self._rows.addRow(label(name), layout)
        # The start button was made first, but belongs last in the Tab order.
        last = next(
            child for child in reversed(self.findChildren(QWidget)) if child.focusPolicy() & Qt.FocusPolicy.TabFocus
        )
        if last is not self.start_button:
            QWidget.setTabOrder(last, self.start_button)
