"""The partial result of a comparison: one candidate's KL for the rows just compared."""

from dataclasses import dataclass

import numpy as np

from engine.compare.kernels.metrics import RowMetrics
from engine.core.progress import Partial, Progress

_MOST_REPORTS = 200  # for one candidate


@dataclass(frozen=True, eq=False)
class FreshRows:
    name: str
    row_count: int  # of the whole comparison
    rows: np.ndarray
    kl: np.ndarray


class RowFeed:
    """Reports each of a meter's rows once, starting with those that a resumed run already has."""

    def __init__(self, name: str, meter: RowMetrics, progress: Progress) -> None:
        self._name, self._meter, self._progress = name, meter, progress
        self._is_taken = meter.measured.copy()
        self._waiting: list[int] = np.flatnonzero(meter.measured).tolist()

    def add(self, rows: slice) -> None:
        """These have been measured."""
        self._waiting += (rows.start + np.flatnonzero(~self._is_taken[rows])).tolist()
        self._is_taken[rows] = True
        if len(self._waiting) * _MOST_REPORTS >= (row_count := len(self._is_taken)):
            fresh, self._waiting = np.array(self._waiting), []
            self._progress.report(Partial(FreshRows(self._name, row_count, fresh, self._meter.columns.kl[fresh])))
