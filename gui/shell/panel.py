"""Every panel has a form that starts a job, the view of a result, and messages in place."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QApplication, QLineEdit, QStackedWidget, QWidget

from engine.core import catalogue
from engine.core.errors import AnchorscopeError, ConsentNeeded, Fault, explain
from engine.core.options import Request
from engine.core.presenter import presenter_for
from engine.core.progress import Event, Notice, Partial, Progress
from engine.core.results import Result
from engine.core.unfinished import Unfinished
from engine.core.wording import short_path
from engine.models.devices import Compute
from engine.runs.resuming import resume
from engine.runs.run_file import SUFFIX
from gui.shell.catalogue import PanelEntry
from gui.shell.exports import REPORTS, RUN_FILE, Export
from gui.shell.jobs import Job, JobRunner, Work
from gui.shell.user_data import UserData, file_stem
from gui.widgets.banner import Banner
from gui.widgets.basics import (
    GAP,
    PAD,
    STRETCH,
    ElidedLabel,
    ask_where,
    button,
    column,
    label,
    menu_button,
    row,
    scrolling,
    tooltip,
)
from gui.widgets.form import Form, control_for

if TYPE_CHECKING:
    from engine.opening import FormInput

R = TypeVar("R", bound=Result)

_SAVED = "The progress is saved."


def _can_resume(job: Job) -> bool:
    return job.saved_in is not None and job.saved_in.exists()


def _write(order: tuple[Export, Result, Path], progress: Progress) -> Path:
    from engine.audit.protection import inputs_of, protect_inputs

    choice, result, path = order
    protect_inputs(path, inputs_of(result))
    choice.write(result, path)
    return path


class Panel(QWidget, Generic[R]):
    """A subclass gives `form` and `submit`, and usually `build_view`, then calls `assemble`."""

    produced = Signal(object)
    revised = Signal(object, object)  # a result, and what takes its place
    keep_requested = Signal(object)
    worked_on = Signal(object)  # a result that changes too often to keep each time, and is kept when it is closed
    compare_requested = Signal(object)  # hf2q evidence to plot
    form_input_offered = Signal(object)
    saved = Signal(object)
    noted = Signal(str)
    job_ended = Signal()
    page_changed = Signal()

    commands: tuple[str, ...] = ()  # that it has forms for. Its other jobs of the catalogue get a plain form and view
    exports: tuple[Export, ...] = REPORTS
    keeps_results = False  # whether its results are slow enough to make that closing the window should not lose them
    form: Form

    def __init__(
        self, entry: PanelEntry, runner: JobRunner, compute: Callable[[], Compute], user_data: UserData
    ) -> None:
        super().__init__()
        self.entry, self._runner, self.compute, self.user_data = entry, runner, compute, user_data
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.result: R | None = None
        self.view: QWidget | None = None
        self.job: Job | None = None
        self._started_from: QWidget | None = None
        self._revealed: QWidget | None = None
        self.banner = Banner()
        self._subtitle = ElidedLabel(role="muted")
        self._pages = QStackedWidget()
        self.switch_button = button("", self.switch)
        self.copy_button = button("Copy command", self.copy_command)
        self.save_button = button("Save run…", self.save_run)
        exports = {f"{choice.title}…": partial(self.choose_file, choice) for choice in self.exports}
        self.export_button = menu_button("Export", exports)

    def assemble(self, *under_form: QWidget, for_results: Sequence[QWidget] = ()) -> None:
        others = [job for job in catalogue.JOBS if job.panel == self.entry.name and job.command not in self.commands]
        self.plain_forms = {job.command: self._plain_form(job) for job in others}
        self._form_page = scrolling(column(self.form, *under_form, *self.plain_forms.values(), STRETCH))
        self._form_page.verticalScrollBar().rangeChanged.connect(
            self._scroll_to_revealed, Qt.ConnectionType.QueuedConnection
        )
        self._pages.addWidget(self._form_page)
        buttons = *for_results, self.switch_button, self.copy_button, self.save_button, self.export_button
        header = row(label(self.entry.name, "title"), self._subtitle, *buttons, grow=self._subtitle)
        header.insertSpacing(1, GAP // 2)
        layout = column(header, self.banner, self._pages, grow=self._pages)
        layout.setContentsMargins(PAD, GAP, PAD, GAP)
        self.setLayout(layout)
        self.show_form()

    def submit(self) -> None:
        """Read the form and `start` its job. It may raise `AnchorscopeError` for a field that will not do."""

    def build_view(self, result: R) -> QWidget:
        """By default, show all that the result's presenter describes."""
        from gui.widgets.blocks import ResultView  # which imports pyqtgraph

        return ResultView(presenter_for(result))

    def take(self, form_input: "FormInput") -> None:
        """Put an opened file into the form."""

    def take_drop(self, paths: Sequence[Path]) -> bool:
        """Use files that were dropped on the panel, and tell whether it did. Otherwise they are opened."""
        return False

    def as_shown(self, result: Result) -> Result:
        """Give a result with whatever the user has adjusted in its view, to be saved or repeated."""
        return result

    def show_partial(self, value: object) -> None:
        """Show a piece of the running job's result."""

    def finish(self, request: Any, result: Result) -> None:
        """Hand a job's result to the window, which lists it and has it shown."""
        self.produced.emit(result)

    def reveal(self, live_view: QWidget) -> None:
        """Show one of the widgets under the form, and scroll to it."""
        if live_view.isHidden():
            live_view.show()
            self._revealed = live_view

    def set_running(self, running: bool) -> None:
        self.form.start_button.setEnabled(not running)

    @property
    def shown_result(self) -> R | None:
        return self.result if self._pages.currentIndex() else None

    def on_start(self) -> None:
        with self.showing_errors():
            self.submit()

    @contextmanager
    def showing_errors(self, form: Form | None = None) -> Iterator[None]:
        try:
            yield
        except AnchorscopeError as error:
            self._say_error(form or self.form, error.cause, error.next_step)

    def revise(self, revision: R) -> None:
        """Put a changed result, which the view already shows, in place of the one it was made from."""
        old, self.result = self.result, revision
        self.revised.emit(old, revision)
        self._turn_to(self._pages.currentIndex())

    def refuses_for_now(self) -> bool:
        """A panel runs one job at a time. If it is running one, this says so."""
        if self.job:
            self.banner.say("Another job is running in this panel.", detail="Wait for it to end, or cancel it.")
        return self.job is not None

    def start(self, title: str, work: Work, request: Any, *, needs_model: bool) -> None:
        if self.refuses_for_now():
            return
        if isinstance(request, Request) and request.outputs():
            from engine.audit.protection import protect_inputs_of

            try:
                protect_inputs_of(request)
            except (AnchorscopeError, OSError) as error:
                self.banner.show_error(explain(error))
                return
        self.banner.hide()
        self.job = job = Job(title, work, request, needs_model=needs_model)
        job.reported.connect(self._on_reported)
        job.succeeded.connect(self._on_succeeded)
        job.failed.connect(self._on_failed)
        job.cancelled.connect(self._on_cancelled)
        self._started_from = QApplication.focusWidget()
        self.setFocus()  # a button that is disabled while it has the focus passes it to some unrelated control
        self.set_running(True)
        self.noted.emit("")
        if not self._runner.submit(job):
            self.banner.say("Waiting for the job that is running. This one will start when it ends.")

    def resume(self, run: Unfinished) -> None:
        self.show_form()  # where the job's partial results are shown
        self.start(f"Resuming {run.title}", resume, run, needs_model=True)

    def show_form(self) -> None:
        self._turn_to(0)

    def show_result(self, result: R | None) -> None:
        """Show a result, or drop the one shown."""
        if result is not self.result:
            old, self.result = self.view, result
            self.view = None if result is None else self._view_of(result)
            if not self.job:
                self.banner.hide()  # what it said was about something else
            if old:
                if old.isAncestorOf(QApplication.focusWidget() or self):
                    self.setFocus()
                self._pages.removeWidget(old)
                old.blockSignals(True)  # until it is deleted, it could still revise what is now another result
                old.deleteLater()
            if self.view:
                self._pages.addWidget(self.view)
        self._turn_to(int(result is not None))

    def switch(self) -> None:
        """Go from the result to the form, or back, with the keyboard's focus."""
        if not self.job:
            self.banner.hide()
        self._turn_to(1 - self._pages.currentIndex())
        self.take_focus()

    def copy_command(self) -> None:
        if self.result:
            QApplication.clipboard().setText(command := self.as_shown(self.result).provenance.command)
            self.noted.emit(f"Copied: {command}")

    def take_focus(self) -> None:
        (self.view if self.view and self.shown_result else self.form).setFocus()

    def offer_exports(self) -> None:
        menu = self.export_button.menu()
        menu.popup(self.export_button.mapToGlobal(self.export_button.rect().bottomLeft()))
        menu.setActiveAction(menu.actions()[0])

    def choose_file(self, choice: Export) -> None:
        if result := self.shown_result:
            write = partial(self.write_file, choice, result)
            ask_where(self, choice.title, choice.stem or file_stem(result.title), choice.suffix, write)

    def save_run(self) -> None:
        self.choose_file(RUN_FILE)

    def write_file(self, choice: Export, result: Result, path: str) -> None:
        order = choice, self.as_shown(result), Path(path)
        job = Job(f"Writing {Path(path).name}", _write, order, must_finish=True)
        job.succeeded.connect(self._on_written)
        job.failed.connect(self.banner.show_error)
        self._runner.submit(job)

    def may_write(self, path: Path) -> bool:
        """Tell whether a path leaves the inputs of the shown result alone. If it does not, the banner says why."""
        from engine.audit.protection import inputs_of, protect_inputs

        try:
            protect_inputs(path, inputs_of(self.shown_result) if self.shown_result else ())
        except AnchorscopeError as error:
            self.banner.show_error(error)
            return False
        return True

    def _plain_form(self, job: catalogue.Job) -> Form:
        kind = job.request_type

        def start() -> None:
            with self.showing_errors(form):
                request = form.request(kind, compute=self.compute())
                self.start(kind.name.capitalize(), job.run, request, needs_model=True)

        form = Form([kind], f"{kind.purpose[0].upper()}{kind.purpose[1:]}.", kind.name.split()[-1].capitalize(), start)
        for option in kind.options():
            if option.is_required or option.name in kind.exclusive:
                form.add(control_for(replace(option, is_required=option.is_required or kind.needs_one)))
        form.add_the_rest()
        return form

    def _view_of(self, result: R) -> QWidget:
        is_own = catalogue.job_for(result.kind).command in self.commands
        return self.build_view(result) if is_own else Panel.build_view(self, result)

    def _turn_to(self, page: int) -> None:
        self._pages.setCurrentIndex(page)
        shown = self.shown_result
        self._subtitle.setText(shown.title if shown else self.entry.question)
        self.switch_button.setText(self.entry.again if shown else "Back to the result")
        self.switch_button.setVisible(self.result is not None)
        self.copy_button.setToolTip(tooltip(shown.provenance.command) if shown else "")
        for action in (self.copy_button, self.save_button, self.export_button):
            action.setVisible(shown is not None)
        self.page_changed.emit()

    def _scroll_to_revealed(self) -> None:
        """A widget gets its place some time after it is shown, and the page then grows past it or past the focus."""
        if self.job and self._revealed and self._revealed.isVisible():
            self._form_page.ensureWidgetVisible(self._revealed, 0, 0)
        elif focused := QApplication.focusWidget():
            self._form_page.ensureWidgetVisible(focused, 0, 2 * PAD)  # which passes over one that is elsewhere

    def _end_job(self) -> Job:
        job, self.job = self.job, None
        assert job is not None
        self.set_running(False)
        self.job_ended.emit()
        return job

    def _stop_job(self) -> Job:
        """End a job that gave no result, and give the keyboard back to where it was started from."""
        job = self._end_job()
        if self.hasFocus():
            self.take_focus()
            if self._started_from in self.findChildren(QLineEdit) and self._started_from.isVisible():
                self._started_from.setFocus()
        return job

    def _on_reported(self, event: Event) -> None:
        if isinstance(event, Notice):
            self.banner.say(event.text)
        elif isinstance(event, Partial):
            self.show_partial(event.value)

    def _on_succeeded(self, result: Result) -> None:
        self.banner.hide()
        self.finish(self._end_job().request, result)

    def _on_failed(self, error: AnchorscopeError) -> None:
        job = self._stop_job()
        if isinstance(error, ConsentNeeded):
            agreed = replace(job.request, compute=replace(job.request.compute, ask_first=False))
            self.banner.ask(
                error.cause, "Go ahead", partial(self.start, job.title, job.work, agreed, needs_model=job.needs_model)
            )
        else:
            advice = f"{error.next_step} {_SAVED}" if _can_resume(job) else error.next_step
            form = next((form for form in self.findChildren(Form) if type(job.request) in form.requests), None)
            self._say_error(form, error.cause, advice.strip())
            if isinstance(error, Fault) or _can_resume(job):
                self.banner.offer("Try again", self._again(job))

    def _say_error(self, form: Form | None, cause: str, advice: str) -> None:
        """The engine's advice names flags, which are the fields of the form if that is in view."""
        if form and form.isVisible():
            form.point_at(advice)
            cause, advice = form.in_labels(cause), form.in_labels(advice)
        self.banner.say(cause, "bad", advice)

    def _on_cancelled(self) -> None:
        job = self._stop_job()
        self.banner.say(f"Cancelled. {_SAVED if _can_resume(job) else 'Nothing was written.'}")
        if _can_resume(job):
            self.banner.offer("Resume", self._again(job))

    def _again(self, job: Job) -> Callable[[], None]:
        """Return what starts an ended job once more, from any progress that it saved."""
        request = replace(job.request, resume=True) if _can_resume(job) and job.work is not resume else job.request
        return partial(self.start, job.title, job.work, request, needs_model=job.needs_model)

    def _on_written(self, path: Path) -> None:
        self.noted.emit(f"Wrote {short_path(path)}")
        if path.suffix == SUFFIX:
            self.saved.emit(path)
