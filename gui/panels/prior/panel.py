"""The Prior panel imports a table, fits and checks a journal, and queries an open prior."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from PySide6.QtWidgets import QComboBox, QWidget

from engine.core.results import Result
from engine.core.wording import short_path
from engine.models.devices import Compute
from engine.opening import FormInput
from engine.prior.check.cross_validation import Policy
from engine.prior.check.job import CheckRequest, check
from engine.prior.check.result import LEARNERS, Check
from engine.prior.importing.job import Import, ImportRequest, import_runs
from engine.prior.importing.presenter import ImportPresenter
from engine.prior.importing.recognition import needs_importing
from engine.prior.method.settings import Head, Settings
from engine.prior.ranking.fit import FitRequest, fit
from engine.prior.ranking.predict import PredictRequest, predict
from engine.prior.ranking.result import Ranking
from gui.panels.prior.check_view import CheckView
from gui.panels.prior.importer import Importer, unused_path
from gui.panels.prior.view import RankingView
from gui.shell.catalogue import PanelEntry
from gui.shell.jobs import JobRunner
from gui.shell.panel import Panel
from gui.shell.user_data import UserData
from gui.widgets.basics import ask_where, button, named, row
from gui.widgets.form import Field, Form, read_request


class _Method(NamedTuple):
    title: str
    head: Head  # the one that answers
    trains: bool  # the networks


# By the policy of a check that such a fit puts to use.
_METHODS: dict[Policy | Literal["router"], _Method] = {
    "router": _Method("The router, which keeps to a budget and needs no settings", "kernel", False),
    "selector": _Method("The kernel head, with the MLP head and the selector beside it", "kernel", True),
    "mlp": _Method("The MLP head, with the kernel head and the selector beside it", "mlp", True),
    "kernel": _Method("The kernel head alone, which needs no training", "kernel", False),
}
_INTRODUCTION = (
    "Start from a table or a journal of past runs. Check says how much you could save, at the same quality, by "
    "choosing a model or a team for each query. Fit saves a prior that does the choosing. "
    "To query a prior that you have, open its folder."
)


class PriorPanel(Panel[Ranking | Check]):
    commands = "prior import", "prior check", "prior fit", "prior predict"

    def __init__(
        self, entry: PanelEntry, runner: JobRunner, compute: Callable[[], Compute], user_data: UserData
    ) -> None:
        super().__init__(entry, runner, compute, user_data)
        self.heads = named(QComboBox(), "Answer with")
        self.heads.addItems([method.title for method in _METHODS.values()])
        self.import_button = button("Import a table…", self.show_importer)
        self.fit_button = button("Fit", self._fit)
        buttons = self.import_button, self.fit_button
        self.form = form = Form([FitRequest, CheckRequest], _INTRODUCTION, "Check", self.on_start, *buttons)
        self.records = Field(form.options["records"], "A table to import, such as a CSV file, or a journal")
        form.add(self.records)
        form.add(Field(form.options["out"], "A new or empty folder; by default, one beside the journal"))
        self.budget = Field(
            form.options["budget"], "For Fit: the mean cost of a query; by default, what Check suggests"
        )
        form.add(self.budget)
        form.add("encoder")
        form.add_row("Answer with", row(self.heads))
        self.heads.currentIndexChanged.connect(self._on_method_chosen)
        form.add_the_rest("head", "selector", "kernel_only")  # "Answer with" sets these three
        self.importer = Importer(runner)
        self.importer.import_asked.connect(self._import)
        self.importer.closed.connect(self._close_importer)
        self.assemble(self.importer)
        self.importer.hide()

    def submit(self) -> None:
        if self._journal():
            head = None if self._method.head == Settings.head else self._method.head  # a fitted folder keeps its own
            kernel_only = not self._method.trains
            request = self.form.request(CheckRequest, head=head, kernel_only=kernel_only, compute=self.compute())
            self.start("Checking", check, request, needs_model=True)

    def build_view(self, result: Ranking | Check) -> QWidget:
        if isinstance(result, Check):
            (checked := CheckView(result)).noted.connect(self.noted)
            checked.point_used.connect(self._use_point)
            return checked
        view = RankingView(result)
        view.asked.connect(self._rank)
        view.check_asked.connect(self._check_prior)
        view.noted.connect(self.noted)
        if isinstance(self.view, RankingView):
            view.turn_like(self.view)
        return view

    def finish(self, request: object, result: Result) -> None:
        if isinstance(result, Import) and isinstance(request, ImportRequest):
            self.records.set(request.out)
            self._close_importer()
            summary = ImportPresenter(result).verdict()
            self.banner.say(f"Imported {summary.headline}", summary.tone, " ".join(result.warnings))
            self.banner.offer("Check it", self.on_start)
            self.banner.accept_button.setFocus()
            return
        if isinstance(request, FitRequest):
            self.saved.emit(request.out)
        self.keeps_results = isinstance(result, Check)  # a fit has its folder, and a query is quick to ask again
        super().finish(request, result)
        if self.isVisible():
            self.take_focus()
        is_of_form = isinstance(request, CheckRequest) and request.records == self.records.path()
        if isinstance(request, FitRequest):
            self.banner.say(f"Saved the prior in {short_path(request.out)}.", "good")
        elif isinstance(result, Check) and result.winner and is_of_form and not (result.curve and result.curve.claim):
            self.banner.say(f"To route with {LEARNERS[result.winner]}, fit a prior to these runs.", "good")
            self.banner.offer("Fit", partial(self._fit_for, result.winner))

    def take(self, form_input: FormInput) -> None:
        if form_input.more_paths or needs_importing(form_input.path):
            self.show_importer(form_input.path, form_input.more_paths)
        else:
            self.records.set(form_input.path)
            self._close_importer()

    def set_running(self, running: bool) -> None:
        super().set_running(running)
        for control in (self.import_button, self.fit_button, self.importer):
            control.setEnabled(not running)

    def take_focus(self) -> None:
        if self.importer.isVisible():
            self.importer.setFocus()
        else:
            super().take_focus()

    def show_importer(self, table: Path | None = None, more_tables: tuple[Path, ...] = ()) -> None:
        self.banner.hide()
        self.importer.show()
        self.importer.setFocus()
        self.form.hide()
        if table:
            self.importer.read([table, *more_tables])

    def as_shown(self, result: Result) -> Result:
        """Give the result at the temperature that the slider has now."""
        if isinstance(self.view, RankingView) and result is self.view.ranking and self.view.is_adjusted:
            return self.view.ranking.at_temperature(self.view.temperature)
        return result

    @property
    def _method(self) -> _Method:
        return list(_METHODS.values())[self.heads.currentIndex()]

    def _fit_for(self, policy: Policy) -> None:
        if policy != "selector" or not self._method.trains:  # the selector works with whichever head is chosen
            self.heads.setCurrentIndex(list(_METHODS).index(policy))
        self._fit()

    def _on_method_chosen(self) -> None:
        self.form.set_applies(["budget"], self._method is _METHODS["router"])

    def _use_point(self, budget: str) -> None:
        """Fit the runs that the shown check was made from, which need not be those in the form."""
        if not isinstance(result := self.result, Check):
            return
        with self.showing_errors():
            asked, settings = (
                CheckRequest.of_command(result.provenance.command),
                Settings(repeats=result.settings.repeats),
            )
            request = FitRequest(
                asked.records, Path(), settings, encoder=asked.encoder, budget=budget, checked=result.history
            )
            encoders = [item.name for item in result.provenance.inputs if item.role == "encoder"]
            if not asked.records.exists() and encoders and all(result.history.task_texts):
                request = replace(request, encoder=encoders[0], is_moved=True)
                ask_where(self, "Prior", f"{asked.records.stem}-prior", "", partial(self._start_fit, request))
            else:
                wanted = self.form["out"].path() if asked.records == self.records.path() else None
                request = replace(request, force=bool(wanted and self.form.controls["force"].value()))
                self._start_fit(request, wanted or unused_path(asked.records.resolve(), "-prior"))

    def _start_fit(self, request: FitRequest, out: Path | str) -> None:
        self.start("Fitting", fit, replace(request, out=Path(out), compute=self.compute()), needs_model=True)

    def _journal(self) -> Path | None:
        """Give the form's journal. If it is a table, open the importer instead."""
        if needs_importing(records := self.records.required_path()):
            self.show_importer(records)
            return None
        return records

    def _close_importer(self) -> None:
        self.form.show()
        self.form.setFocus()
        self.importer.hide()

    def _import(self, request: ImportRequest) -> None:
        self.start("Importing", import_runs, request, needs_model=False)

    def _fit(self) -> None:
        with self.showing_errors():
            if records := self._journal():
                out, (_, head, trains) = self.form["out"].path() or unused_path(records, "-prior"), self._method
                request = self.form.request(FitRequest, out=out, head=head, selector=trains)
                if self._method is _METHODS["router"]:
                    request = replace(request, budget=request.budget or "auto")
                self._start_fit(request, out)

    def _check_prior(self) -> None:
        if isinstance(opened := self.result, Ranking):
            path, kernel_only = Path(opened.source).expanduser(), opened.prior.networks is None
            request = CheckRequest(path, kernel_only=kernel_only, opened=opened, compute=self.compute())
            self.start("Checking", check, request, needs_model=True)

    def _rank(self, query: str | Path) -> None:
        """Choose for a text, or for a file of queries."""
        if isinstance(opened := self.result, Ranking) and isinstance(self.view, RankingView):
            given = {
                "path": Path(opened.source).expanduser(),
                "text" if isinstance(query, str) else "queries": query,
                "temperature": None if opened.is_routed else self.view.temperature,
                "opened": opened,
                "compute": self.compute(),
            }
            with self.showing_errors():
                request = read_request(PredictRequest, self.view.settings.values(), given)
                if not (request.encoder or (opened.prior.fit and opened.prior.fit.embedder)):
                    request = replace(request, encoder=self.form["encoder"].text())
                self.start("Choosing", predict, request, needs_model=True)
