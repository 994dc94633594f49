"""A form's fields come from the options that its job's request declares, and the form only lays them out."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QShowEvent
from PySide6.QtWidgets import QCheckBox, QComboBox, QFileDialog, QFrame, QGridLayout, QLayout, QLineEdit, QWidget

from engine.core.files import user_path
from engine.core.options import BadOption, Option, Request, options_of
from engine.core.wording import without_flags
from engine.models.devices import Compute
from gui.widgets.basics import GAP, PAD, STRETCH, TIGHT, button, column, label, named, row, toggle, tooltip

R = TypeVar("R", bound=Request)

_FILE_ROLES = "file", "path", "source"
_FOLDER_ROLES = "folder", "path", "model", "source", "output folder"
_NAME_ROLES = "path", "model", "source"  # which may also be a link
_HALF_LINE, _BUTTON = 50, 11  # characters that a field beside another has room for, and that a button takes of them
_FLAG_OR_COMMAND = re.compile(r"--[a-z0-9]+(?:-[a-z0-9]+)*|`[^`]*`")


class Control(QWidget):
    """A control is the widget of one option."""

    changed = Signal()
    entered = Signal()

    def __init__(self, option: Option, widget: QWidget, *others: QWidget) -> None:
        super().__init__()
        self.option = option
        self.fits_half = True  # of a form's line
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
        self.box.setMinimumWidth(1)  # its longest choice must not widen its column
        super().__init__(option, self.box)
        if option.default is None:
            self.box.addItem(_capitalised(option.unset or "none"), None)
        for value, words in (option.choices or {}).items():
            self.box.addItem(words, value)
        self.set(option.default)
        self.fits_half = all(len(self.box.itemText(index)) <= _HALF_LINE for index in range(self.box.count()))
        self.box.currentIndexChanged.connect(self.changed)

    def value(self) -> object:
        return None if self.box.currentData() == self.option.default else self.box.currentData()

    def set(self, value: str | None) -> None:
        self.box.setCurrentIndex(max(0, self.box.findData(value)))


class Field(Control):
    """A field is a line of text. One for a path has buttons that browse, and a dropped file or link fills it."""

    def __init__(self, option: Option, hint: str = "") -> None:
        self.edit = QLineEdit(placeholderText=hint or _hint(option))
        self.edit.setAcceptDrops(False)
        super().__init__(option, self.edit)
        if option.role in (*_FILE_ROLES, "output file"):
            self.line.addWidget(named(button("File…", self._choose_file), f"{option.label}: choose a file"))
        if option.role in _FOLDER_ROLES:
            self.line.addWidget(named(button("Folder…", self._choose_folder), f"{option.label}: choose a folder"))
        self.fits_half = len(self.edit.placeholderText()) + _BUTTON * (self.line.count() - 1) <= _HALF_LINE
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
        event.setAccepted(bool(self._dropped(event)))

    def dropEvent(self, event: QDropEvent) -> None:
        self.take(self._dropped(event))

    def _dropped(self, event: QDropEvent) -> list[str]:
        urls = (url for url in event.mimeData().urls() if url.isLocalFile() or self.option.role in _NAME_ROLES)
        return [url.toLocalFile() or url.toString() for url in urls]

    def take(self, paths: Sequence[str]) -> None:
        """A field for several files gains them, with semicolons between."""
        self.set("; ".join(filter(None, [self.text(), *paths])) if self.option.repeats else paths[0])

    def _choose_file(self) -> None:
        title, start = self.option.label, self.text() or ""
        if self.option.repeats:
            self.take(QFileDialog.getOpenFileNames(self, title)[0])
        elif self.option.is_output:  # the form has a switch for replacing a file
            unasked = QFileDialog.Option.DontConfirmOverwrite
            self.set(QFileDialog.getSaveFileName(self, title, start, options=unasked)[0] or start)
        else:
            self.set(QFileDialog.getOpenFileName(self, title, start)[0] or start)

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
        self.requests = requests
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
        return read_request(kind, self._applicable(), given)

    def values(self) -> dict[str, object]:
        """Return what the user gave, unchecked."""
        return {control.option.name: value for control in self._applicable() if (value := control.value()) is not None}

    def add(self, *fields: str | Control, folded: bool = False) -> None:
        """Add a line of one or two fields, each an option's name or a special control.

        Folded fields are hidden until they are asked for, or filled.
        """
        line = self._grid.rowCount()
        for place, field in enumerate(fields):
            control = control_for(self.options[field]) if isinstance(field, str) else field
            self.controls[control.option.name] = control
            self._labels[control] = label("" if isinstance(control, Switch) else control.option.label)
            self._grid.addWidget(self._labels[control], line, 2 * place)
            self._grid.addWidget(control, line, 2 * place + 1, 1, 3 if len(fields) == 1 else 1)
            control.entered.connect(self.start_button.click)
            if self.focusProxy() is None:
                self.setFocusProxy(control)
            if folded:
                self._folded.append(control)
                self._show(control)
                self.more.show()
                control.changed.connect(self._unfold)
        self._put_actions_last()

    def add_the_rest(self, *left_out: str) -> None:
        """Fold away every other option, so that a new one reaches the window with no change to its form."""
        elsewhere = {*left_out, *self.controls, *(option.name for option in options_of(Compute))}
        # The options that no command records say where a result is saved, which the window asks afterwards.
        rest = [option for name, option in self.options.items() if name not in elsewhere and option.recorded != "never"]
        if "force" in self.options.keys() - elsewhere and any(one.option.is_output for one in self.controls.values()):
            rest.append(self.options["force"])
        controls = [control_for(option) for option in rest]
        wide = [control for control in controls if not control.fits_half]
        narrow = [control for control in controls if control.fits_half and not isinstance(control, Switch)]
        switches = [control for control in controls if isinstance(control, Switch)]
        for group, in_a_line in ((wide, 1), (narrow, 2), (switches, 2)):
            for start in range(0, len(group), in_a_line):
                self.add(*group[start : start + in_a_line], folded=True)

    def add_row(self, name: str, layout: QLayout) -> None:
        line = self._grid.rowCount()
        self._grid.addWidget(label(name), line, 0)
        self._grid.addLayout(layout, line, 1, 1, 3)
        self._put_actions_last()

    def set_applies(self, names: Iterable[str], applies: bool) -> None:
        """A field that does not apply is hidden, and is left out of the request."""
        for control in (self.controls[name] for name in names):
            self._inapplicable = self._inapplicable - {control} if applies else self._inapplicable | {control}
            self._show(control)

    def in_labels(self, message: str) -> str:
        """Put the fields' labels in place of the flags that a message names, except in a quoted command."""
        labels = {control.option.flag: control.option.called("form") for control in self.controls.values()}
        return _FLAG_OR_COMMAND.sub(lambda found: labels.get(found[0], found[0]), without_flags(message))

    def point_at(self, advice: str) -> None:
        """Show the field whose flag the advice names first, and give it the keyboard."""
        by_flag = {control.option.flag: control for control in self._applicable()}
        if control := next(filter(None, map(by_flag.get, _FLAG_OR_COMMAND.findall(advice))), None):
            if control in self._folded:
                self._unfold()
            control.setFocus()

    def _applicable(self) -> list[Control]:
        return [control for control in self.controls.values() if control not in self._inapplicable]

    def _show(self, control: Control) -> None:
        visible = control not in self._inapplicable and (control not in self._folded or self.more.isChecked())
        self._labels[control].setVisible(visible)
        control.setVisible(visible)

    def _show_folded(self) -> None:
        for control in self._folded:
            self._show(control)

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


def control_for(option: Option) -> Control:
    if option.kind is bool:
        return Switch(option)
    return Choice(option) if option.choices and not option.repeats else Field(option)


def _hint(option: Option) -> str:
    if option.unset:
        return _capitalised(option.unset)
    if option.choices:
        return f"Any of {', '.join(option.choices)}"
    words = option.help.partition(";")[0]  # the tooltip has the rest
    return option.default_words or (_capitalised(words) if option.is_required else f"Optional: {words}")


def _capitalised(words: str) -> str:
    return words[:1].upper() + words[1:]
