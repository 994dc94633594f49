"""Live's jobs run in the model process, and a newer request takes the place of an older one."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, Signal

from engine.compare.analysis.branches import Branch
from engine.compare.live.job import LensRequest, LiveRequest, continue_branch, look_at_layers
from engine.compare.result import Comparison
from engine.compare.sources.reopening import RecordedPair
from engine.core.errors import AnchorscopeError, ConsentNeeded
from engine.core.progress import Event, Partial
from engine.models.devices import Compute
from gui.shell.jobs import Job, JobRunner, Work
from gui.widgets.banner import Banner


class LiveJobs(QObject):
    grew = Signal(object)  # the branch so far
    ended = Signal()
    agreed = Signal()  # to the download that a job stopped at
    looked = Signal(object, object)  # a request, and its lens or None

    def __init__(
        self,
        comparison: Comparison,
        run_file: Path | None,
        runner: JobRunner,
        compute: Callable[[], Compute],
        banner: Banner,
    ) -> None:
        super().__init__()
        self.pairs = [RecordedPair.of(comparison, index, run_file) for index in range(len(comparison.candidates))]
        self._names = [candidate.name for candidate in comparison.candidates]
        self._runner, self._compute, self._banner = runner, compute, banner
        self._job: Job | None = None
        self._is_streaming = self._is_looking = self._has_consent = False
        self.was_used = False  # until then, merely looking at a run must load nothing

    @property
    def is_running(self) -> bool:
        return self._job is not None

    def grow(self, index: int, branch: Branch, new_tokens: int) -> None:
        pair = self.pairs[index]
        assert pair is not None
        self.supersede()
        request = LiveRequest(pair, self._names[index], branch, self._agreed(), new_tokens)
        self._job = job = self._make("Live", continue_branch, request)
        job.reported.connect(self._on_reported)
        job.succeeded.connect(self._on_succeeded)
        job.cancelled.connect(self._on_ended)
        self.destroyed.connect(lambda *_, cancel=job.progress.cancel: cancel())  # with the view of its run
        self._runner.submit(job)

    def look(self, index: int, tokens: tuple[int, ...]) -> None:
        """Only one is asked for at a time. Whoever gets its answer asks again if the selection has moved on."""
        if (pair := self.pairs[index]) and not self._is_looking:
            self._is_looking = True
            job = self._make("Reading the layers", look_at_layers, LensRequest(pair, tokens, self._agreed()))
            for outcome in (job.succeeded, job.cancelled):
                outcome.connect(self._on_looked)
            self._runner.submit(job)

    def supersede(self) -> None:
        """A job that is still loading the models is left to do so, since cancelling it would unload them all."""
        if self._job and self._is_streaming:
            self._job.progress.cancel()
        self._job, self._is_streaming = None, False

    def stop(self) -> None:
        if self._job:
            self._job.progress.cancel()

    def _agreed(self) -> Compute:
        return replace(self._compute(), ask_first=not self._has_consent)

    def _make(self, title: str, work: Work, request: Any) -> Job:
        self.was_used = True
        self._banner.hide()
        job = Job(title, work, request, needs_model=True)
        job.failed.connect(self._on_failed)
        return job

    def _on_reported(self, event: Event) -> None:
        if isinstance(event, Partial) and isinstance(job := self.sender(), Job):
            if job is self._job:
                self._is_streaming = True
                self.grew.emit(event.value)
            else:
                job.progress.cancel()

    def _on_succeeded(self, branch: Branch) -> None:
        if self.sender() is self._job:
            self.grew.emit(branch)
        self._on_ended()

    def _on_ended(self) -> None:
        if self.sender() is self._job:
            self._job, self._is_streaming, self._has_consent = None, False, False
            self.ended.emit()

    def _on_looked(self, lens: object = None) -> None:
        job = self.sender()
        assert isinstance(job, Job)
        self._is_looking = False
        self.looked.emit(job.request, lens)

    def _on_failed(self, error: AnchorscopeError) -> None:
        job = self.sender()
        assert isinstance(job, Job)
        if isinstance(error, ConsentNeeded):
            self._banner.ask(error.cause, "Go ahead", self._go_ahead)
        else:
            self._banner.show_error(error)
        if isinstance(job.request, LensRequest):
            self._on_looked()
        else:
            self._on_ended()

    def _go_ahead(self) -> None:
        self._has_consent = True
        self.agreed.emit()
