"""The Audit panel holds the forms of an audit and a diff, and the buttons that go on from a result."""

import posixpath
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QPushButton, QWidget

from engine.audit.diff.job import DiffRequest
from engine.audit.diff.result import Difference
from engine.audit.job import run_audit
from engine.audit.presenter import AuditPresenter
from engine.audit.request import AuditRequest
from engine.audit.result import Audit
from engine.audit.seal import USUAL_NAME, Seal, SealPresenter, SealRequest, run_seal
from engine.compare.sources.gguf_folder import GgufFolder
from engine.core.catalogue import job_to_run
from engine.core.results import Result
from engine.models.devices import Compute
from engine.opening import FormInput, comparable_paths
from gui.panels.audit.view import CHECK_FURTHER, AuditView
from gui.shell.catalogue import PanelEntry
from gui.shell.jobs import JobRunner
from gui.shell.panel import Panel
from gui.shell.user_data import UserData
from gui.widgets.basics import button, menu_button
from gui.widgets.form import Field, Form

_AUDIT = (
    "An audit finds the digests that came with a download, checks them all, and reads its structure. "
    "It runs no code from the artifact and writes nothing beside it. It stays offline unless you tick the check "
    "against Hugging Face."
)
_DIFF = "A diff shows which tensors and settings differ between two models, however they are sharded or stored."
_MOST_MENU_ENTRIES = 30


class AuditPanel(Panel[Audit | Difference]):
    commands = "audit", "seal", "diff"

    def __init__(
        self, entry: PanelEntry, runner: JobRunner, compute: Callable[[], Compute], user_data: UserData
    ) -> None:
        super().__init__(entry, runner, compute, user_data)
        self.seal_button = button("Seal the folder…", self._choose_seal)
        self.seal_button.setToolTip("Write a list of its files’ SHA-256 digests, to check them against later.")
        self.form = Form([AuditRequest], _AUDIT, "Audit", self.on_start, self.seal_button)
        for line in (["path"], ["expect_sha256"], ["against"], ["online", "scan"], ["repo"]):
            self.form.add(*line)
        self.form.controls["online"].changed.connect(self._show_what_applies)
        self._show_what_applies()
        self.diff_form = Form([DiffRequest], _DIFF, "Diff", self._start_diff)
        self.diff_form.add("a")
        self.diff_form.add("b")
        for form in (self.form, self.diff_form):
            form.add_the_rest()
        self.assemble(self.diff_form)

    def submit(self) -> None:
        request = self.form.request(AuditRequest, threads=self.compute().threads)
        self.start("Auditing", run_audit, request, needs_model=False)

    def build_view(self, result: Audit | Difference) -> QWidget:
        if isinstance(result, Audit):
            presenter = AuditPresenter(result)
            return AuditView(presenter, self._next_step(presenter), self._other_steps(result))
        from gui.panels.audit.diff_view import DifferenceView  # it brings in the plotting library

        compare = button("Compare their behaviour", partial(self._offer, result.models), "primary")
        return DifferenceView(result, compare if result.models else None)

    def finish(self, request: object, result: Result) -> None:
        if isinstance(result, Seal):
            summary = SealPresenter(result).verdict()
            detail = " ".join([*result.warnings[1:3], f"The list’s own SHA-256 is {result.sha256}."])
            self.banner.say(summary.headline, summary.tone, detail)
        else:
            super().finish(request, result)

    def set_running(self, running: bool) -> None:
        super().set_running(running)
        for other in (self.seal_button, self.diff_form.start_button):
            other.setEnabled(not running)

    def _show_what_applies(self) -> None:
        self.form.set_applies(["repo"], bool(self.form.controls["online"].value()))

    def _start_diff(self) -> None:
        with self.showing_errors(self.diff_form):
            job, request = job_to_run(self.diff_form.request(DiffRequest, threads=self.compute().threads))
            self.start("Comparing the files", job.run, request, needs_model=False)

    def _choose_seal(self) -> None:
        with self.showing_errors():
            self._ask_where_to_seal(self.form["path"].required_path())

    def _ask_where_to_seal(self, folder: Path) -> None:
        dialog = QFileDialog(self, "Save the checksum list", str(folder))
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.selectFile(USUAL_NAME)
        dialog.fileSelected.connect(partial(self._seal, folder))
        dialog.finished.connect(dialog.deleteLater)
        dialog.open()

    def _seal(self, folder: Path, out: str) -> None:
        """The file dialog has already asked before replacing a file."""
        request = SealRequest(folder, Path(out), force=True, threads=self.compute().threads)
        self.start("Sealing", run_seal, request, needs_model=False)

    def _offer(self, sources: Sequence[str]) -> None:
        """A pair is a whole comparison. One model joins those that the form holds."""
        for place, source in enumerate(sources):
            starts_afresh = place == 0 and len(sources) > 1
            self.form_input_offered.emit(FormInput("source", Path(source).expanduser(), starts_afresh))

    def _next_step(self, presenter: AuditPresenter) -> QPushButton | None:
        """Make a button that goes on to use what was audited."""
        audit = presenter.result
        if audit.verdict == "failed" or audit.doubts:
            return None
        if audit.artifact_kind.startswith("reader_"):
            artifact = FormInput("reader artifact", Path(audit.path).expanduser())
            return button("Ask this reader", partial(self.form_input_offered.emit, artifact), "primary")
        if models := audit.contents.models if audit.contents else ():
            if len(models) == 1:
                return button("Compare it", partial(self._offer, models), "primary")
            if GgufFolder.recognises(audit.path):
                folder = FormInput("source", Path(audit.path).expanduser(), starts_afresh=True)
                return button("Compare them all", partial(self.form_input_offered.emit, folder), "primary")
            offers = {
                presenter.shortened(Path(model).as_posix()): partial(self._offer, [model])
                for model in models[:_MOST_MENU_ENTRIES]
            }
            shared = len(posixpath.commonprefix(list(offers)).rpartition("/")[0])
            return menu_button("Compare", {name[shared:].lstrip("/"): offer for name, offer in offers.items()})
        plots = {
            "Recomputed from the target files" if target.is_dir() else target.name: partial(
                self.compare_requested.emit, target
            )
            for target in comparable_paths(audit)[:_MOST_MENU_ENTRIES]
        }
        return menu_button("Plot the comparison", plots) if plots else None

    def _other_steps(self, audit: Audit) -> list[QPushButton]:
        steps = [button(CHECK_FURTHER, partial(self._turn_to_form, audit, self.form["expect_sha256"]))]
        if audit.contents:
            steps.append(button("Diff…", partial(self._turn_to_form, audit, self.diff_form["b"])))
            if audit.verdict != "failed" and not audit.doubts and (folder := Path(audit.path).expanduser()).is_dir():
                steps.append(button("Seal…", partial(self._ask_where_to_seal, folder)))
        return steps

    def _turn_to_form(self, audit: Audit, next_field: Field) -> None:
        self.form["path"].set(audit.path)
        if audit.contents:
            self.diff_form["a"].set(audit.path)
        self.show_form()
        next_field.setFocus()
