"""A form's fields come from the options that its job's request declares, and the form only lays them out."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QShowEvent
from PySide6.QtWidgets import QCheckBox, QComboBox, QFileDialog, QFrame, QGridLayout, QLayout, QLineEdit, QWidget

from engine.core.files import user_path
from engine.core.options import BadOption, Option, Request, options_of
from engine.models.devices import Compute
from gui.widgets.basics import GAP, PAD, STRETCH, TIGHT, button, column, label, named, row, toggle, tooltip

R = TypeVar("R", bound=Request)

_FILE_ROLES = "file", "path", "source"
_FOLDER_ROLES = "folder", "path", "model", "source", "output folder"


class Control(QWidget):
    """A control is the widget of one option."""

    changed = Signal()
    entered = Signal()

    def __init__(self, option: Option, widget: QWidget, *others: QWidget) -> None:
        super().__init__()
        self.option = option
        self.setToolTip(tooltip(_capitalised(option.help) + "."))
        self.setFocusProxy(named(widget, option.label))
        self.line = row(widget, *others, grow=widget, spacing=TIGHT)
        self.setLayout(self.line)

    def value(self) -> object:
        """Return what the user gave, which the request has yet to check. It is None if the default stands."""
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError


class Switch(Control):
    def __init__(self, option: Option) -> None:
        self.box = QCheckBox(option.label)
        super().__init__(option, self.box)
        self.box.toggled.connect(self.changed)

    def value(self) -> bool | None:
        return self.box.isChecked() or None

    def set(self, value: bool) -> None:
        self.box.setChecked(value)


class Choice(Control):
    def __init__(self, option: Option) -> None:
        self.box = QComboBox()
        super().__init__(option, self.box)
        if option.default is None:
            self.box.addItem(_capitalised(option.unset or "none"), None)
        for value, words in (option.choices or {}).items():
            self.box.addItem(words, value)
        self.set(option.default)
        self.box.currentIndexChanged.connect(self.changed)

    def value(self) -> object:
        return None if self.box.currentData() == self.option.default else self.box.currentData()

    def set(self, value: str | None) -> None:
        self.box.setCurrentIndex(max(0, self.box.findData(value)))


class Field(Control):
    """A field is a line of text. One for a path has buttons that browse, and a dropped file fills it."""

    def __init__(self, option: Option, hint: str = "") -> None:
        self.edit = QLineEdit(placeholderText=hint or _hint(option))
        self.edit.setAcceptDrops(False)
        super().__init__(option, self.edit)
        if option.role in _FILE_ROLES:
            self.line.addWidget(button("File…", self._choose_file))
        if option.role in _FOLDER_ROLES:
            self.line.addWidget(button("Folder…", self._choose_folder))
        self.setAcceptDrops(option.role in _FILE_ROLES + _FOLDER_ROLES)
        self.edit.returnPressed.connect(self.entered)
        self.edit.textChanged.connect(self.changed)

    def value(self) -> object:
        text = self.text()
        if not (text and self.option.repeats) or os.path.exists(text):
            return text
        return [name for part in text.split(";" if self.option.role else ",") if (name := part.strip().strip('"'))]

    def set(self, value: object) -> None:
        self.edit.setText(str(value))

    def text(self) -> str | None:
        """Return what was typed, less the spaces and quotes that come with a pasted path or hash."""
        text = self.edit.text().strip()
        return (text if self.option.metavar == "TEXT" else text.strip('"')) or None

    def required(self) -> str:
        if (text := self.text()) is None:
            self.edit.setFocus()
            raise self.option.refusal("form", "is empty", "Fill it in, then start again.")
        return text

    def path(self) -> Path | None:
        return self.required_path() if self.text() else None

    def required_path(self) -> Path:
        return user_path(self.required())

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(any(url.isLocalFile() for url in event.mimeData().urls()))

    def dropEvent(self, event: QDropEvent) -> None:
        self._take([url.toLocalFile() for url in event.mimeData().urls()])

    def _take(self, paths: Sequence[str]) -> None:
        """A field for several files gains them, with semicolons between."""
        self.set("; ".join(filter(None, [self.text(), *paths])) if self.option.repeats else paths[0])

    def _choose_file(self) -> None:
        if self.option.repeats:
            self._take(QFileDialog.getOpenFileNames(self, self.option.label)[0])
        elif chosen := QFileDialog.getOpenFileName(self, self.option.label, self.text() or "")[0]:
            self.set(chosen)

    def _choose_folder(self) -> None:
        if chosen := QFileDialog.getExistingDirectory(self, self.option.label, self.text() or ""):
            self.set(chosen)


def read_request(kind: type[R], controls: Iterable[Control], given: Mapping[str, object]) -> R:
    """Make a request of the controls' values, with `given` in place of any. A bad value gets the keyboard's focus."""
    by_name = {control.option.name: control for control in controls}
    values = {name: control.value() for name, control in by_name.items()} | dict(given)
    try:
        return kind.of({name: value for name, value in values.items() if value is not None}, "form")
    except BadOption as error:
        if error.name in by_name:
            by_name[error.name].setFocus()
        raise


class Form(QFrame):
    """A form is a card of fields in two columns, with one start button. Enter in any field also starts.

    It has the options of all of `requests`. Lay some out with `add`, then call `add_the_rest`.
    """

    def __init__(
        self,
        requests: Sequence[type[Request]],
        introduction: str,
        action: str,
        on_start: Callable[[], object],
        *other_actions: QWidget,
    ) -> None:
        super().__init__()
        self.setProperty("role", "card")
        self.options: dict[str, Option] = {}
        for option in (option for request in requests for option in request.options()):
            self.options.setdefault(option.name, option)
        self.controls: dict[str, Control] = {}
        self.start_button, self.more = button(action, on_start, "primary"), toggle("More settings")
        self._actions = (self.more, *other_actions, self.start_button)
        self._grid = QGridLayout()
        self._labels: dict[Control, QWidget] = {}
        self._folded: list[Control] = []
        self._inapplicable: set[Control] = set()
        self._grid.setHorizontalSpacing(PAD)
        self._grid.setVerticalSpacing(GAP)
        for field_column in (1, 3):
            self._grid.setColumnStretch(field_column, 1)
        words = label(introduction, "muted", wrap=True)
        self.setLayout(column(words, self._grid, row(STRETCH, *self._actions), spacing=GAP + TIGHT, margin=PAD))
        self.more.hide()
        self.more.toggled.connect(self._show_folded)

    def __getitem__(self, name: str) -> Field:
        field = self.controls[name]
        assert isinstance(field, Field)
        return field

    def request(self, kind: type[R], **given: object) -> R:
        applicable = (control for control in self.controls.values() if control not in self._inapplicable)
        return read_request(kind, applicable, given)

    def add(self, *fields: str | Control, folded: bool = False) -> None:
        """Add a line of one or two fields, each an option's name or a special control.

        Folded fields are hidden until they are asked for, or filled.
        """
        line = self._grid.rowCount()
        for place, field in enumerate(fields):
            control = _control_for(self.options[field]) if isinstance(field, str) else field
            self.controls[control.option.name] = control
            self._labels[control] = label("" if isinstance(control, Switch) else control.option.label)
            self._grid.addWidget(self._labels[control], line, 2 * place)
            self._grid.addWidget(control, line, 2 * place + 1, 1, 3 if len(fields) == 1 else 1)
            control.entered.connect(self.start_button.click)
            if self.focusProxy() is None:
                self.setFocusProxy(control)
            if folded:
                self._folded.append(control)
                self._show(control, self.more.isChecked())
                self.more.show()
                control.changed.connect(self._unfold)
        self._put_actions_last()

    def add_the_rest(self, *left_out: str) -> None:
        """Fold away every other option, so that a new one reaches the window with no change to its form."""
        elsewhere = {*left_out, *self.controls, *(option.name for option in options_of(Compute))}
        names = [name for name, option in self.options.items() if name not in elsewhere and option.recorded != "never"]
        for start in range(0, len(names), 2):
            self.add(*names[start : start + 2], folded=True)

    def add_row(self, name: str, layout: QLayout) -> None:
        line = self._grid.rowCount()
        self._grid.addWidget(label(name), line, 0)
        self._grid.addLayout(layout, line, 1, 1, 3)
        self._put_actions_last()

    def set_applies(self, control: Control, applies: bool) -> None:
        """A field that does not apply is hidden, and is left out of the request."""
        self._inapplicable = self._inapplicable - {control} if applies else self._inapplicable | {control}
        self._show(control, applies)

    def _show(self, control: Control, visible: bool) -> None:
        self._labels[control].setVisible(visible)
        control.setVisible(visible)

    def _show_folded(self, visible: bool) -> None:
        for control in self._folded:
            self._show(control, visible)

    def _unfold(self) -> None:
        self.more.setChecked(True)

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


def _control_for(option: Option) -> Control:
    if option.kind is bool:
        return Switch(option)
    return Choice(option) if option.choices and not option.repeats else Field(option)


def _hint(option: Option) -> str:
    if option.unset:
        return _capitalised(option.unset)
    words = option.help.partition(";")[0]  # the tooltip has the rest
    return option.default_words or (_capitalised(words) if option.is_required else f"Optional: {words}")


def _capitalised(words: str) -> str:
    return words[:1].upper() + words[1:]
