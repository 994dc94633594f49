"""This form maps a table's columns, with a preview of the journal that the mapping would give."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QFrame, QGridLayout, QSizePolicy, QWidget

import resources
from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from engine.core.palette import MARKS
from engine.core.results import Tone
from engine.core.wording import excerpt, visible
from engine.prior.history import PER_RUN, UNKNOWN_UNIT
from engine.prior.importing.job import Import, ImportRequest, preview
from engine.prior.importing.presenter import ImportPresenter
from engine.prior.importing.roles import ROLES
from gui.panels.prior.runs_card import RunsCard
from gui.shell.jobs import Job, JobRunner
from gui.widgets.basics import GAP, PAD, TIGHT, button, card, column, holding, label, named, row, set_style, tooltip
from gui.widgets.form import Field, Switch, read_request
from gui.widgets.table import TableView

_FIELDS_IN_A_ROW = 3
# What every table needs comes first, and what only graphs and vectors need comes last.
_ORDER = (
    *("text", "label", "utility", "cost", "extra_cost", "cost_unit", "task_id", "models", "utility_max"),
    *("topology", "agents", "query", "embedder"),
)
_UNIT_HINTS = {UNKNOWN_UNIT: "Not stated; such as USD", PER_RUN: ""}
_PREVIEW_HEIGHT = 200
_MOST_CHARACTERS = 2**24  # of the tables' paths; Qt's own limit would cut a few hundred files short
# The help of these is too long for a narrow field, or true only of the command.
_HINTS = {
    "table": "One table, a file for each model, or a folder of them",
    "models": "Names, with commas",
    "agents": "To draw chain, star…",
    "embedder": "If known",
    "out": "A new file",
}
_WHAT_IS_READ = (
    "CSV, JSON, Parquet and workbooks are read, with a row for each run or a column for each model. Each run needs a "
    "task, a model or team, and a score. A cost is optional."
)


def unused_path(path: Path, ending: str) -> Path:
    """Find a name that is not taken yet next to a file, or in the home folder if nothing can be saved there."""
    folder = path.absolute().parent
    if not os.access(folder, os.W_OK) or folder.is_relative_to(resources.EXAMPLES):
        path = Path.home() / path.name
    candidate, number = path.with_name(f"{path.stem}{ending}"), 1
    while candidate.exists():
        number += 1
        candidate = path.with_name(f"{path.stem}-{number}{ending}")
    return candidate


class Importer(QWidget):
    import_asked = Signal(object)
    closed = Signal()

    def __init__(self, runner: JobRunner) -> None:
        super().__init__()
        self._runner = runner
        self._job: Job | None = None
        self._chosen: dict[str, str] = {}  # the roles that the user set; the rest are guessed
        self.previewed: Import | None = None
        self.fields = {
            option.name: Field(
                replace(option, repeats=True) if option.name == "table" else option, _HINTS.get(option.name, "")
            )
            for option in ImportRequest.options()
            if option.name not in (*ROLES, "force", "more_tables")
        }
        self.table, self.out = self.fields["table"], self.fields["out"]
        self.force = Switch(next(option for option in ImportRequest.options() if option.name == "force"))
        self._settings = [field for field in self.fields.values() if field not in (self.table, self.out)]
        self.choosers = {role: self._chooser(role) for role in ROLES}
        self.state, self._advice = label(role="strong", wrap=True), label(wrap=True)
        self.arrangement = label(wrap=True)
        self.back_button, self.import_button = button("Back", self.closed.emit), button("Import", self._ask, "primary")
        self.bad_rows = TableView("Bad rows")
        self.bad_rows.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.runs: RunsCard | None = None
        self._bad_card = card(self.bad_rows)
        self._panes = row(self._bad_card, grow=self._bad_card)
        self._room = holding(self._panes)
        self._room.setMinimumHeight(_PREVIEW_HEIGHT)
        self.setLayout(column(self._arrange(), self._room, grow=self._room))
        self.setFocusProxy(self.table)
        self.table.edit.setMaxLength(_MOST_CHARACTERS)
        self.table.edit.textChanged.connect(self._on_table_changed)
        for field in self.fields.values():
            field.entered.connect(self._on_entered)
        for field in self._settings:
            field.changed.connect(self._refresh)
        self._show(None)

    def _chooser(self, role: str) -> QComboBox:
        chooser = named(QComboBox(), ROLES[role].label)
        chooser.setToolTip(tooltip(ROLES[role].help))
        chooser.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        chooser.activated.connect(lambda: self.choose(role, chooser.currentData()))
        return chooser

    def read(self, tables: Sequence[Path]) -> None:
        self.table.set("")  # so that the same tables are read again
        self.table.set("; ".join(map(str, tables)))

    def choose(self, role: str, name: str) -> None:
        self._chosen[role] = name
        self._refresh()

    def _arrange(self) -> QFrame:
        grid = QGridLayout()
        grid.setHorizontalSpacing(GAP)
        grid.setVerticalSpacing(GAP)
        grid.addWidget(label(self.table.option.label), 0, 0)
        grid.addWidget(self.table, 0, 1, 1, 2 * _FIELDS_IN_A_ROW - 1)
        controls: dict[str, tuple[str, QWidget]] = {
            role: (ROLES[role].label, box) for role, box in self.choosers.items()
        }
        controls |= {field.option.name: (field.option.label, field) for field in self._settings}
        for index, (title, control) in enumerate(controls[name] for name in dict.fromkeys([*_ORDER, *controls])):
            line, place = divmod(index, _FIELDS_IN_A_ROW)
            grid.addWidget(caption := label(title), 1 + line, 2 * place)
            caption.setIndent(GAP if place else 0)
            grid.addWidget(control, 1 + line, 2 * place + 1)
            grid.setColumnStretch(2 * place + 1, 1)
        actions = self.force, self.back_button, self.import_button
        saving = row(label(self.out.option.label), self.out, *actions, grow=self.out)
        findings = column(self.state, self.arrangement, self._advice, spacing=TIGHT // 2, margin=TIGHT)
        return card(grid, findings, saving, margin=PAD)

    def _request(self, out: Path | None) -> ImportRequest:
        paths = self._table_paths()
        given = {**self._chosen, "table": next(iter(paths), None), "more_tables": paths[1:], "out": out}
        return read_request(ImportRequest, [*self.fields.values(), self.force], given)

    def _ask(self) -> None:
        try:
            self.import_asked.emit(self._request(self.out.required_path()))
        except AnchorscopeError as error:
            self._say_error(error)

    def _on_entered(self) -> None:
        if self._table_paths():
            self.import_button.click()
        else:  # a folder that was typed is read only now
            self.table.edit.setModified(False)
            self._on_table_changed()

    def _on_table_changed(self) -> None:
        self._chosen.clear()
        if paths := self._table_paths():
            first = paths[0].absolute()
            holds_all = (up for up in first.parents if all(path.absolute().is_relative_to(up) for path in paths))
            beside = next(holds_all, first.parent) / "runs" if paths[1:] else paths[0]
            self.out.set(unused_path(beside, "-journal.jsonl"))
        self._refresh()

    def _table_paths(self) -> list[Path]:
        """Return the tables' paths, or none while any of them is not yet a file or a folder."""
        typed = self.table.value()
        names = typed if isinstance(typed, list) else [typed] if typed else []
        paths = [user_path(str(name)) for name in names]
        # A path that is being typed passes through every folder above its file, and those may be huge.
        is_whole = all(os.path.isfile(path) for path in paths)  # noqa: PTH113 (Path's raises on a name that is too long)
        is_typing = self.table.edit.isModified()
        return (
            paths if is_whole or (not is_typing and all(path.name and os.path.exists(path) for path in paths)) else []
        )

    def _refresh(self) -> None:
        if self._job:
            self._job.progress.cancel()
        self._job = None
        if not self._table_paths():
            self._show(None)
            return
        try:
            request = self._request(None)
        except AnchorscopeError as error:
            self._say_error(error)
            return
        self._job = Job(f"Reading {request.table.name}", preview, request)
        self._job.succeeded.connect(self._on_previewed)
        self._job.failed.connect(self._on_previewed)
        self._runner.submit(self._job)

    def _on_previewed(self, outcome: Import | AnchorscopeError) -> None:
        if self.sender() is self._job:  # the answer to an earlier mapping is dropped
            self._show(outcome if isinstance(outcome, Import) else None)
            if isinstance(outcome, AnchorscopeError):
                self._say_error(outcome)

    def _say(self, state: str, advice: str, tone: Tone | None = None) -> None:
        self.state.setText(f"{MARKS[tone]} {state}" if tone else state)
        set_style(self.state, tone=tone or "")
        self._advice.setText(ImportRequest.in_labels(advice))
        self._advice.setVisible(bool(advice))

    def _say_error(self, error: AnchorscopeError) -> None:
        self._say(error.cause, error.next_step, "bad")

    def _show(self, found: Import | None) -> None:
        self.previewed = found
        for role, chooser in self.choosers.items():
            chooser.clear()
            for name in ("", *found.columns) if found else ():
                chooser.addItem(visible(excerpt(name, 60)) or "(none)", name)
            chooser.setCurrentIndex(chooser.findData(found.mapping.columns.get(role, "")) if found else -1)
            chooser.setEnabled(found is not None)
        self.import_button.setEnabled(bool(found and found.history))
        self.arrangement.setText(visible(found.layout) if found else "")
        self.arrangement.setVisible(bool(found and found.layout))
        self._show_rows(found)
        if found is None:
            if self.table.text():
                self._say("There is no such file.", "If it is a folder, press Enter to read its tables.")
            else:
                self._say("Choose a table of past runs.", _WHAT_IS_READ)
            return
        unit = found.mapping.cost_unit or ""
        self.fields["cost_unit"].edit.setPlaceholderText(_UNIT_HINTS.get(unit, unit))
        summary = ImportPresenter(found).verdict()
        cautions = "\n".join(f"{MARKS['caution']} {visible(warning)}" for warning in found.warnings)
        advice = found.failure.next_step if found.failure else cautions
        self._say(ImportRequest.in_labels(summary.headline), advice, summary.tone)

    def _show_rows(self, found: Import | None) -> None:
        if self.runs:
            self.runs.hide()
            self.runs.deleteLater()
        self.runs = RunsCard(found.history) if found and found.history else None
        if self.runs:
            self.runs.show_runs(np.arange(len(self.runs.history.runs)), "to be recorded")
            self._panes.insertWidget(0, self.runs, 2)
            QWidget.setTabOrder(self.import_button, self.runs.table)
            self.runs.show()
        bad = found.bad_rows if found else ()
        if found:
            prefix = f"{found.title} "
            table = ImportPresenter(found).bad_rows_table(
                lambda text: ImportRequest.in_labels(text.removeprefix(prefix))
            )
            self.bad_rows.show_table(table)
        self._bad_card.setVisible(bool(bad))
        self._room.setVisible(bool(bad or self.runs))
