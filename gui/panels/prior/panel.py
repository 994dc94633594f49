"""The Prior panel's form: importing a table, fitting and checking a journal, and querying an open prior."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from PySide6.QtWidgets import QApplication, QComboBox, QWidget

from engine.core.errors import AnchorscopeError
from engine.core.results import Result
from engine.models.devices import Compute
from engine.opening import Ingredient
from engine.prior.check.job import CheckRequest, check
from engine.prior.check.result import Check
from engine.prior.embedding import DEFAULT_ENCODER
from engine.prior.fitting import Head, Settings
from engine.prior.importing.job import Import, ImportRequest, import_runs
from engine.prior.importing.table import is_run_table
from engine.prior.jobs import FitRequest, PredictRequest, fit, predict
from engine.prior.result import Ranking
from gui.panels.prior.check_view import CheckView
from gui.panels.prior.importer import Importer, beside
from gui.panels.prior.view import RankingView
from gui.shell.catalogue import PanelEntry
from gui.shell.jobs import JobRunner
from gui.shell.panel import Export, Panel
from gui.widgets.basics import button, named, row
from gui.widgets.form import Field, Form

_DEFAULTS = Settings()
# The head that answers, and whether the networks are trained.
_HEADS: dict[str, tuple[Head, bool]] = {
    "The kernel head, with the MLP head and the selector beside it": ("kernel", True),
    "The MLP head, with the kernel head and the selector beside it": ("mlp", True),
    "The kernel head alone, which needs no training": ("kernel", False),
}


class PriorPanel(Panel[Ranking | Check]):
    def __init__(self, entry: PanelEntry, runner: JobRunner, compute: Callable[[], Compute]) -> None:
        super().__init__(entry, runner, compute)
        self.records = Field("Journal", "JSON Lines with one run a line, or a table to import", files=True)
        self.out = Field("Save the prior in", "A new or empty folder; by default, one beside the journal", folders=True)
        self.encoder = Field("Encoder", f"For texts: the journal’s embedder, or else {DEFAULT_ENCODER}", folders=True)
        self.heads = named(QComboBox(), "Answer with")
        self.heads.addItems(list(_HEADS))
        self.gamma = Field("Sharpness γ", str(_DEFAULTS.gamma))
        self.cost_weight = Field("Cost weight λ", str(_DEFAULTS.cost_weight))
        self.temperature = Field("Temperature β", str(_DEFAULTS.temperature))
        self.capacity = Field("Code limit", str(_DEFAULTS.capacity))
        self.seed = Field("Seed", str(_DEFAULTS.seed))
        self.profiles = Field("Agents’ profiles", "For the check: one a line", files=True)
        introduction = (
            "Fit makes each task an anchor task that remembers which graphs paid. Check holds out whole tasks, and "
            "says whether that beats always using one graph. To query a prior you already have, open its folder."
        )
        self.import_button = button("Import a table…", self.show_importer)
        self.check_button = button("Check", self._check_journal)
        self.form = Form(introduction, "Fit", self.on_start, self.import_button, self.check_button)
        for field in (self.records, self.out, self.encoder):
            self.form.add(field)
        self.form.add_row("Answer with", row(self.heads))
        self.form.add(self.gamma, self.cost_weight)
        self.form.add(self.temperature, self.capacity)
        self.form.add(self.seed, self.profiles)
        self.importer = Importer(runner)
        self.importer.import_asked.connect(self._import)
        self.importer.closed.connect(self._close_importer)
        self.assemble(self.importer)
        self.importer.hide()

    def submit(self) -> None:
        if records := self._journal():
            out = self.out.path() or beside(records, "-prior")
            request = FitRequest(
                records, out, self._settings(), self.encoder.text(), compute=self.compute(), selector=self._trains
            )
            self.start("Fitting", fit, request, needs_model=True)

    def build_view(self, result: Ranking | Check) -> QWidget:
        if isinstance(result, Check):
            (checked := CheckView(result)).noted.connect(self.noted)
            return checked
        view = RankingView(result)
        view.text_asked.connect(self._rank_text)
        view.file_asked.connect(self._rank_file)
        view.check_asked.connect(self._check_prior)
        view.codes_card.noted.connect(self.noted)
        if isinstance(self.view, RankingView):
            view.tabs.setCurrentIndex(self.view.tabs.currentIndex())
        return view

    def finish(self, request: object, result: Result) -> None:
        if isinstance(result, Import) and isinstance(request, ImportRequest):
            self.records.set(request.out)
            self._close_importer()
            summary = result.summary()
            self.banner.say(f"Imported {summary.headline}", summary.tone, "Now check it, or fit a prior to it.")
            return
        if isinstance(request, FitRequest):
            self.saved.emit(request.out)
        self.keeps_results = isinstance(result, Check)  # a fit has its folder, and a query is quick to ask again
        super().finish(request, result)
        if isinstance(self.view, RankingView) and self.isVisible():
            self.view.query.setFocus()

    def take(self, ingredient: Ingredient) -> None:
        if is_run_table(ingredient.path):
            self.show_importer(ingredient.path)
        else:
            self.records.set(ingredient.path)
            self._close_importer()

    def set_running(self, running: bool) -> None:
        super().set_running(running)
        self.check_button.setEnabled(not running)
        self.importer.setEnabled(not running)

    def write_file(self, choice: Export, result: Result, path: str) -> None:
        super().write_file(choice, self._as_shown(result), path)

    def show_importer(self, table: Path | None = None) -> None:
        self.banner.hide()
        self.importer.show()
        self.importer.setFocus()
        self.form.hide()
        if table:
            self.importer.table.set("")  # so that the same table is read again
            self.importer.table.set(table)

    def _as_shown(self, result: Result) -> Result:
        """At the temperature that the slider has now."""
        if isinstance(self.view, RankingView) and result is self.view.ranking and self.view.is_adjusted:
            return self.view.ranking.at_temperature(self.view.temperature)
        return result

    def _copy_command(self) -> None:
        if self.result:
            QApplication.clipboard().setText(command := self._as_shown(self.result).provenance.command)
            self.noted.emit(f"Copied: {command}")

    @property
    def _trains(self) -> bool:
        return _HEADS[self.heads.currentText()][1]

    def _settings(self) -> Settings:
        return Settings(
            self.gamma.number(float, _DEFAULTS.gamma),
            self.cost_weight.number(float, _DEFAULTS.cost_weight),
            self.temperature.number(float, _DEFAULTS.temperature),
            self.capacity.number(int, _DEFAULTS.capacity, lowest=1),
            _HEADS[self.heads.currentText()][0],
            self.seed.number(int, _DEFAULTS.seed, lowest=0),
        )

    def _journal(self) -> Path | None:
        """A table goes to the importer first."""
        if is_run_table(records := self.records.required_path()):
            self.show_importer(records)
            return None
        return records

    def _close_importer(self) -> None:
        self.form.show()
        self.form.setFocus()
        self.importer.hide()

    def _import(self, request: ImportRequest) -> None:
        self.start("Importing", import_runs, request, needs_model=False)

    def _check_journal(self) -> None:
        try:
            if records := self._journal():
                changes = {
                    name: value for name, value in asdict(self._settings()).items() if value != getattr(_DEFAULTS, name)
                }
                request = CheckRequest(
                    records,
                    changes,
                    self.encoder.text(),
                    self.profiles.path(),
                    not self._trains,
                    compute=self.compute(),
                )
                self.start("Checking", check, request, needs_model=True)
        except AnchorscopeError as error:
            self.banner.show_error(error)

    def _check_prior(self) -> None:
        if isinstance(opened := self.result, Ranking):
            request = CheckRequest(Path(opened.source).expanduser(), opened=opened, compute=self.compute())
            self.start("Checking", check, request, needs_model=True)

    def _rank_text(self, text: str, temperature: float) -> None:
        self._rank(text, None, temperature)

    def _rank_file(self, path: str, temperature: float) -> None:
        self._rank(None, Path(path), temperature)

    def _rank(self, text: str | None, queries: Path | None, temperature: float) -> None:
        if isinstance(opened := self.result, Ranking):
            path = Path(opened.source).expanduser()
            request = PredictRequest(
                path, text, queries, temperature, opened.top, head=opened.head, opened=opened, compute=self.compute()
            )
            self.start("Ranking", predict, request, needs_model=True)
