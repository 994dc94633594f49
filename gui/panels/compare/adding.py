"""This dialog adds to a run a candidate that is typed, such as a Hugging Face name or a server's address."""

from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QDialog, QWidget

from engine.core.errors import AnchorscopeError
from engine.runs.extension import ExtendRequest
from gui.panels.compare.form import SourceField
from gui.widgets.banner import Banner
from gui.widgets.basics import PAD, STRETCH, button, column
from gui.widgets.form import Form

_INTRODUCTION = "The new candidate is scored on this run’s own tokens. The earlier candidates are not run again."
_WIDTH = 900


class AddingDialog(QDialog):
    asked = Signal(object)  # a request, which has yet to be given its run

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Add a candidate")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.banner = Banner()
        self.form = form = Form([ExtendRequest], _INTRODUCTION, "Add", self._ask, button("Cancel", self.reject))
        candidate = replace(form.options["candidates"], repeats=False)
        hint = "A Hugging Face name or link, a server’s address, a file or a folder"
        self._sources = SourceField(candidate, hint), SourceField(form.options["reference"])
        for source in self._sources:
            form.add(source)
            source.changed.connect(self._show_what_applies)
        form.add("model_name")
        self._show_what_applies()
        form.add_the_rest("run")
        self.setLayout(column(self.banner, form, STRETCH, margin=PAD))
        form.start_button.setDefault(True)  # or Enter in a field would also press the first button
        form.setFocus()
        self.resize(_WIDTH, 0)

    def _show_what_applies(self) -> None:
        self.form.set_applies(["model_name"], any(source.is_server for source in self._sources))

    def _ask(self) -> None:
        try:
            if not self.form["variants"].text():
                self.form["candidates"].required()
            self.asked.emit(self.form.request(ExtendRequest, run=Path()))
        except AnchorscopeError as error:
            self.banner.show_error(error)
        else:
            self.accept()
