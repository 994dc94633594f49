"""A part of a job that can be cancelled, and leaves the job's own stage on show."""

from engine.core.progress import Progress


class Quiet(Progress):
    def __init__(self, outer: Progress) -> None:
        super().__init__()
        self._outer = outer

    @property
    def cancelled(self) -> bool:
        return self._outer.cancelled
