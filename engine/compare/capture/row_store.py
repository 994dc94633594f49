"""A line of numbers for each row, kept in a checkpoint until it is needed: hidden states, or a base file's rows."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from engine.compare.inputs.layout import Batch, Layout
from engine.compare.running.loop import announce_saved_rows, for_each_batch
from engine.core.checkpoint import Checkpoint, saving_afterwards
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress

_PREFIX = "rows-"
_MOST_BYTES = 2**25  # held in memory between saves


@dataclass(frozen=True, eq=False)
class _Piece:
    rows: np.ndarray  # [n], rising
    values: np.ndarray  # [n, width]
    largest_error: float


class RowStore:
    def __init__(self, checkpoint: Checkpoint, layout: Layout) -> None:
        self._checkpoint, self._layout = checkpoint, layout
        self._names: list[str] = []
        self._holder = np.full(len(layout), -1)  # for each row, its place in `_names`
        self._fresh: list[_Piece] = []
        self._last_read: tuple[int, _Piece] | None = None
        self.largest_error = 0.0
        for name in checkpoint.names(_PREFIX):
            if piece := checkpoint.load(name, _Piece):
                self._list(name, piece)

    def fill(
        self,
        make: Callable[[Batch], tuple[np.ndarray, float]],
        batch_rows: int,
        stage: str,
        progress: Progress,
        among: np.ndarray | None = None,
    ) -> None:
        """Store the rows that are missing. `make` gives a batch's values, and how far they are from the truth."""
        pending = (self._holder < 0) if among is None else (self._holder < 0) & among
        announce_saved_rows(int((self._holder >= 0).sum()), self._layout, progress)
        progress.stage(stage, int(pending.sum()))

        def store(batch: Batch) -> None:
            self._fresh.append(_Piece(np.arange(batch.rows.start, batch.rows.stop), *make(batch)))
            if self._checkpoint.is_due or sum(piece.values.nbytes for piece in self._fresh) > _MOST_BYTES:
                self._save()
            progress.advance(len(batch))

        with saving_afterwards(self._save):
            for_each_batch(store, self._layout, batch_rows, pending, progress)

    def read(self, rows: slice) -> np.ndarray:
        wanted, holders = np.arange(rows.start, rows.stop), self._holder[rows]
        runs = np.split(wanted, np.flatnonzero(np.diff(holders)) + 1)
        pieces = (self._load(int(self._holder[run[0]])) for run in runs)
        return np.concatenate(
            [piece.values[np.searchsorted(piece.rows, run)] for run, piece in zip(runs, pieces, strict=True)]
        )

    def _save(self) -> None:
        if fresh := self._fresh:
            piece = _Piece(
                np.concatenate([part.rows for part in fresh]),
                np.concatenate([part.values for part in fresh]),
                max(part.largest_error for part in fresh),
            )
            self._checkpoint.save(name := _PREFIX + uuid.uuid4().hex, piece)
            self._list(name, piece)
            self._fresh = []

    def _list(self, name: str, piece: _Piece) -> None:
        self._holder[piece.rows] = len(self._names)
        self._names.append(name)
        self.largest_error = max(self.largest_error, piece.largest_error)

    def _load(self, holder: int) -> _Piece:
        assert holder >= 0, "these rows were never stored"
        if self._last_read is None or self._last_read[0] != holder:
            if (piece := self._checkpoint.load(self._names[holder], _Piece)) is None:
                raise AnchorscopeError(f"A file in {self._checkpoint.folder} was damaged or removed during the run.")
            self._last_read = holder, piece
        return self._last_read[1]
