"""All background work is a job on a QThread, which reports to the window through signals."""

from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, QThread, Signal

from engine.core.errors import AnchorscopeError, Cancelled, explain
from engine.core.log import log, log_event
from engine.core.progress import Event, Progress, Saved
from engine.models.process import ModelProcess

Work = Callable[[Any, Progress], Any]


class Job(QThread):
    """Exactly one of `succeeded`, `failed` and `cancelled` is emitted, in the window's thread."""

    # Signal(object), because Qt's own int is 32 bits wide and its dict drops keys.
    reported = Signal(object)
    succeeded = Signal(object)
    failed = Signal(object)
    cancelled = Signal()

    def __init__(
        self, title: str, work: Work, request: Any, *, needs_model: bool = False, must_finish: bool = False
    ) -> None:
        super().__init__()
        self.must_finish = must_finish  # closing the window waits for it instead of cancelling it
        self.title, self.work, self.request, self.needs_model = title, work, request, needs_model
        self.progress = Progress(self._report)
        self.saved_in: Path | None = None  # where its progress is, once it can be resumed
        self.process: ModelProcess | None = None
        self._outcome: object = None
        self._error: BaseException | None = None

    def run(self) -> None:
        try:
            self.progress.check()
            if self.process:
                self._outcome = self.process.run(self.work, self.request, self.progress)
            else:
                self._outcome = self.work(self.request, self.progress)
        except (Exception, Cancelled) as error:  # Qt would only print it, and failure would look like success
            self._error = error
            log.info(
                "%s stopped: %s",
                self.title,
                str(error) or "cancelled",
                exc_info=not isinstance(error, AnchorscopeError | Cancelled),
            )

    def _report(self, event: Event) -> None:
        log_event(event)
        if isinstance(event, Saved):
            self.saved_in = event.folder
        self.reported.emit(event)

    def announce_end(self) -> None:
        if self._error is None:
            self.succeeded.emit(self._outcome)
        elif isinstance(self._error, Cancelled):
            self.cancelled.emit()
        else:
            self.failed.emit(explain(self._error))


class JobRunner(QObject):
    """It has two queues, so that a file can be opened while a model works. Each runs one job at a time, in order."""

    started = Signal(object)
    ended = Signal(object)
    idle = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.process = ModelProcess()
        self._queues: dict[bool, deque[Job]] = {True: deque(), False: deque()}  # by needs_model; the first is running

    @property
    def is_busy(self) -> bool:
        return any(self._queues.values())

    def submit(self, job: Job) -> bool:
        """Queue a job, and tell whether it started at once."""
        job.setParent(self)  # dropping the last reference to a running thread aborts the process
        job.process = self.process if job.needs_model else None
        job.finished.connect(self._on_finished)
        queue = self._queues[job.needs_model]
        queue.append(job)
        if len(queue) == 1:
            self._start(job)
        return len(queue) == 1

    def cancel_all(self) -> None:
        for queue in self._queues.values():
            for job in queue:
                if not job.must_finish:
                    job.progress.cancel()

    def unload_models(self) -> bool:
        """Free the models' memory, unless a job is using them."""
        if self._queues[True]:
            return False
        self.process.stop()
        return True

    def _start(self, job: Job) -> None:
        self.started.emit(job)
        job.start()

    def _on_finished(self) -> None:
        job = self.sender()
        assert isinstance(job, Job)
        job.wait()
        queue = self._queues[job.needs_model]
        queue.popleft()
        self.ended.emit(job)
        if queue:
            self._start(queue[0])
        job.announce_end()
        job.deleteLater()
        if not self.is_busy:
            self.idle.emit()
