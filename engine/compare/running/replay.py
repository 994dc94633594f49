"""A reference's rows are stored in a checkpoint, so that its logits can be made again after it has been unloaded."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from engine.compare.inputs.layout import Batch, Layout
from engine.compare.kernels.rows import Dense, RowSource, as_rows
from engine.compare.running.loop import announce_saved_rows, for_each_batch
from engine.compare.sources.base import LogitSource
from engine.compare.sources.model import ModelSource
from engine.core.checkpoint import Checkpoint, saving_afterwards
from engine.core.errors import AnchorscopeError
from engine.core.output import announce_disk_use
from engine.core.progress import Progress
from engine.models.batches import with_room

if TYPE_CHECKING:
    import torch

_ROWS_PIECE = "rows-"
_MOST_BYTES = 2**25  # held in memory between saves


@dataclass(frozen=True, eq=False)
class StoredRows:
    rows: np.ndarray  # [n], rising
    values: np.ndarray  # [n, width]
    largest_error: float


class RowStore:
    """It keeps numbers for each row in a checkpoint until they are needed: hidden states, or a base file's rows."""

    def __init__(self, checkpoint: Checkpoint, layout: Layout) -> None:
        self._checkpoint, self._layout = checkpoint, layout
        self._names: list[str] = []
        self._piece_of_row = np.full(len(layout), -1)  # for each row, its place in `_names`
        self._unsaved: list[StoredRows] = []
        self._last_read: tuple[int, StoredRows] | None = None
        self.largest_error = 0.0
        for name in checkpoint.names(_ROWS_PIECE):
            if piece := checkpoint.load(name, StoredRows):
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
        if among is not None:  # whole sequences, since a comparison's batches need not lie where these do
            among = np.isin(self._layout.sequence, self._layout.sequence[among])
        pending = (self._piece_of_row < 0) if among is None else (self._piece_of_row < 0) & among
        announce_saved_rows(saved := int((self._piece_of_row >= 0).sum()), self._layout, progress)
        progress.stage(stage, int(pending.sum()), saved=saved if among is None else 0)

        def store(batch: Batch) -> None:
            self._unsaved.append(StoredRows(np.arange(batch.rows.start, batch.rows.stop), *make(batch)))
            if self._checkpoint.is_due or sum(piece.values.nbytes for piece in self._unsaved) > _MOST_BYTES:
                self._save()
            progress.advance(len(batch))

        with saving_afterwards(self._save):
            for_each_batch(store, self._layout, batch_rows, pending, progress)

    def read(self, rows: slice) -> np.ndarray:
        wanted, piece_indices = np.arange(rows.start, rows.stop), self._piece_of_row[rows]
        runs = np.split(wanted, np.flatnonzero(np.diff(piece_indices)) + 1)
        pieces = (self._load(int(self._piece_of_row[run[0]])) for run in runs)
        return np.concatenate(
            [piece.values[np.searchsorted(piece.rows, run)] for run, piece in zip(runs, pieces, strict=True)]
        )

    def _save(self) -> None:
        if unsaved := self._unsaved:
            piece = StoredRows(
                np.concatenate([part.rows for part in unsaved]),
                np.concatenate([part.values for part in unsaved]),
                max(part.largest_error for part in unsaved),
            )
            self._checkpoint.save(name := _ROWS_PIECE + uuid.uuid4().hex, piece)
            self._list(name, piece)
            self._unsaved = []

    def _list(self, name: str, piece: StoredRows) -> None:
        self._piece_of_row[piece.rows] = len(self._names)
        self._names.append(name)
        self.largest_error = max(self.largest_error, piece.largest_error)

    def _load(self, piece_index: int) -> StoredRows:
        assert piece_index >= 0, "these rows were never stored"
        if self._last_read is None or self._last_read[0] != piece_index:
            if (piece := self._checkpoint.load(self._names[piece_index], StoredRows)) is None:
                raise AnchorscopeError(f"A file in {self._checkpoint.folder} was damaged or removed during the run.")
            self._last_read = piece_index, piece
        return self._last_read[1]


class Replay:
    """It runs a reference once and stores the input of its head, from which the logits can be made again.

    Only the rows set in `among` are stored, and each is checked against the true logits.
    `out` is the capture that they will be copied into, if any. `keep` is given each batch's logits and head input.
    """

    def __init__(
        self,
        source: ModelSource,
        layout: Layout,
        checkpoint: Checkpoint,
        among: np.ndarray | None = None,
        out: Path | None = None,
        keep: Callable[[Batch, Dense, np.ndarray], object] | None = None,
    ) -> None:
        from engine.compare.sources import head  # it imports torch

        self.batch_rows = source.batch_rows
        hidden, logits = with_room(lambda: _probe(source, layout), source.progress)
        self.head = with_room(lambda: head.find_head(source.forward.model, hidden, logits), source.progress)
        self.row_example = head.to_bits(hidden[0])
        self._loaded = head.LoadedHead(self.head, source.name, source.context)
        states = self.row_example.nbytes * len(layout)
        if out:
            announce_disk_use(out, states + self.head.weight.bits.nbytes, out.name, source.progress, scratch=states)
        else:
            announce_disk_use(checkpoint.folder, states, f"The capture of {source.name}", source.progress)

        def record(batch: Batch) -> tuple[np.ndarray, float]:
            hidden, logits = head.run_with_head_input(source.forward, layout, batch)
            bits = head.to_bits(hidden)
            if keep:
                keep(batch, as_rows(logits), bits)
            return bits, head.check_replay(self._loaded.logits(bits), logits, must_be_finite=out is not None)

        self.states = RowStore(checkpoint, layout)
        self.states.fill(record, self.batch_rows, f"Capturing {source.name}", source.progress, among)

    def read(self, layout: Layout, batch: Batch) -> Dense:
        return as_rows(self._loaded.logits(self.states.read(batch.rows)))

    def unload(self) -> None:
        self._loaded.store.close()
        del self._loaded, self.head


class StoredLogits:
    """It runs a reference that has no head to replay, and stores the logits of the rows set in `among`."""

    def __init__(
        self, source: LogitSource, rows: RowSource, layout: Layout, checkpoint: Checkpoint, among: np.ndarray
    ) -> None:
        def record(batch: Batch) -> tuple[np.ndarray, float]:
            logits = rows.read(layout, batch)
            assert isinstance(logits, np.ndarray)
            return logits.copy(), 0.0

        byte_count = 4 * (source.width or 0) * int(among.sum())
        announce_disk_use(checkpoint.folder, byte_count, f"The logits of {source.name}", source.progress)
        self.batch_rows, self._logits = source.batch_rows, RowStore(checkpoint, layout)
        self._logits.fill(record, self.batch_rows, f"Running {source.name}", source.progress, among)

    def read(self, layout: Layout, batch: Batch) -> np.ndarray:
        return self._logits.read(batch.rows)


def _probe(source: ModelSource, layout: Layout) -> tuple["torch.Tensor", "torch.Tensor"]:
    """Give the head's input and the logits of the first rows that are not all NaN, which would show no scale or cap."""
    from engine.compare.sources.head import PROBED_ROWS, run_with_head_input

    for rows in (layout.first_rows(PROBED_ROWS), layout):  # the first costs only a short pass
        forward = source.forward.restarted()
        for batch in rows.batches(PROBED_ROWS):
            source.progress.check()
            hidden, logits = run_with_head_input(forward, rows, batch)
            if logits.isfinite().any():
                return hidden, logits
    return hidden, logits
