"""A job reports its progress through a `Progress`, and learns from it that it was cancelled."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from engine.core.errors import Cancelled

_SECONDS_BETWEEN_STEPS = 0.1
_SECONDS_BEFORE_ESTIMATE = 0.5


@dataclass(frozen=True)
class Step:
    """A step says how far the current stage is. `fraction` is None when its length is unknown."""

    stage: str
    fraction: float | None = None
    seconds_left: float | None = None


@dataclass(frozen=True)
class Notice:
    """A notice is something the user should read while the job runs."""

    text: str


@dataclass(frozen=True)
class Partial:
    """This is a piece of the result, in a type that the job defines."""

    value: object


@dataclass(frozen=True)
class Saved:
    """From now on, the job can be resumed if it is stopped."""

    folder: Path


Event = Step | Notice | Partial | Saved


class Progress:
    """It reports to `listener`. After `cancel`, from any thread, the next report raises `Cancelled`."""

    def __init__(self, listener: Callable[[Event], None] = lambda event: None) -> None:
        self._listener = listener
        self._cancelled = threading.Event()
        self._stage = ""
        self._done = self._total = self._saved = 0
        self._started = self._reported = 0.0

    @property
    def cancelled(self) -> bool:
        return self._cancelled.is_set()

    def cancel(self) -> None:
        self._cancelled.set()

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled

    def report(self, event: Event) -> None:
        self.check()
        self._listener(event)

    def tell(self, event: Event) -> None:
        """Report even after a cancellation, as a job must while it winds down."""
        self._listener(event)

    def silent(self, *, with_notices: bool = True) -> "Progress":
        """Give a progress for a part of the job. It is cancelled with this one, whose own stage stays on show."""
        part = Progress(lambda event: self.tell(event) if with_notices and isinstance(event, Notice) else None)
        part._cancelled = self._cancelled
        return part

    def stage(self, name: str, total: int = 0, *, saved: int = 0) -> None:
        """Begin a stage of `total` units of work, or of unknown length. An earlier run did `saved` more."""
        self._stage, self._done, self._total, self._saved = name, 0, total, saved
        self._started = self._reported = time.monotonic()
        self.report(Step(name, saved / (saved + total) if total else None))

    def advance(self, units: int = 1) -> None:
        self.check()
        self._done += units
        now = time.monotonic()
        if not self._total or self._done <= 0 or now - self._reported < _SECONDS_BETWEEN_STEPS:
            return
        self._reported = now
        fraction = min(self._done / self._total, 1.0)
        elapsed = now - self._started
        seconds_left = elapsed * (1 - fraction) / fraction if elapsed >= _SECONDS_BEFORE_ESTIMATE else None
        of_whole = (self._saved + fraction * self._total) / (self._saved + self._total)
        self.report(Step(self._stage, of_whole, seconds_left))
