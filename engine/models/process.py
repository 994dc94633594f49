"""Jobs that need a model run in a long-lived child process.

Importing torch and loading a model hold the interpreter lock for up to a second at a time, which would freeze a window.
A child can also be stopped mid-load, and can crash without taking open results with it.
"""

import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, TypeVar

from engine.core.errors import Cancelled, Fault
from engine.core.progress import Progress

Request = TypeVar("Request")
Outcome = TypeVar("Outcome")

CANCEL = "cancel"
_SEE_THE_LOG = "Try again. If it happens again, Help → Copy diagnostics has the details for a bug report."
_POLL_SECONDS = 0.05
# A job that answers a cancellation within this time keeps its models loaded; otherwise the child is killed.
_CANCEL_GRACE_SECONDS = 1.5


@dataclass(frozen=True)
class Finished:
    """This is the child's last message for a job."""

    value: Any = None
    error: BaseException | None = None


def send(stream: IO[bytes], message: object) -> None:
    """Both ends of the pipe are our own code, so pickle is safe here."""
    stream.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    stream.flush()


class _Child:
    def __init__(self) -> None:
        # -P keeps the working folder, which may hold an `engine.py` of its own, off the import path.
        command = [sys.executable, "-P", "-m", "engine.models.worker"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, name="model process reader", daemon=True)
        self._reader.start()

    def send(self, message: object) -> None:
        assert self.process.stdin is not None
        with suppress(OSError):  # a dead child is reported through the inbox
            send(self.process.stdin, message)

    def kill(self) -> None:
        self.process.kill()
        self._reader.join()
        with suppress(OSError), self.process:  # closes the pipes and collects the exit status
            pass

    def _read(self) -> None:
        assert self.process.stdout is not None
        try:
            while True:
                self.inbox.put(pickle.load(self.process.stdout))
        except (EOFError, OSError, pickle.UnpicklingError):
            pass
        finally:
            self.inbox.put(None)


class ModelProcess:
    """It runs one job at a time. The child starts with the first job, and again after it has died or been stopped."""

    def __init__(self) -> None:
        self._child: _Child | None = None

    @property
    def pid(self) -> int | None:
        child = self._child
        return child.process.pid if child else None

    def run(self, job: Callable[[Request, Progress], Outcome], request: Request, progress: Progress) -> Outcome:
        """Call `job(request, progress)` in the child, relaying its reports and any cancellation."""
        if self._child is None or self._child.process.poll() is not None:
            self.stop()
            progress.stage("Starting the model process")
            self._child = _Child()
        self._child.send((job, request))
        finished = self._await_end(self._child, progress)
        if finished.error is not None:
            raise finished.error
        outcome: Outcome = finished.value
        return outcome

    def stop(self) -> None:
        """End the child, which frees every loaded model."""
        child, self._child = self._child, None
        if child:
            child.kill()

    def _await_end(self, child: _Child, progress: Progress) -> Finished:
        deadline = None
        while deadline is None or time.monotonic() < deadline:
            if progress.cancelled and deadline is None:
                child.send(CANCEL)
                deadline = time.monotonic() + _CANCEL_GRACE_SECONDS
            try:
                message = child.inbox.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if isinstance(message, Finished):
                return message
            if message is None:
                self.stop()
                raise _death(child.process.returncode)
            progress.tell(message)
        self.stop()
        raise Cancelled


def _death(status: int) -> Fault:
    if status >= 0:
        return Fault(f"The model process ended unexpectedly, with status {status}.", _SEE_THE_LOG)
    if (name := signal.Signals(-status).name) == "SIGKILL":
        return Fault(
            "The model process was killed, as the system does when memory runs out.",
            "Free some memory, or use a shorter context, and try again.",
        )
    return Fault(f"The model process crashed ({name}: {signal.strsignal(-status)}).", _SEE_THE_LOG)
