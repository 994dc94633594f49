"""Running a reference once, so that its logits can be made again from its head alone."""

from pathlib import Path

import numpy as np

from engine.compare.capture import heads
from engine.compare.capture.row_store import RowStore
from engine.compare.inputs.layout import Batch, Layout
from engine.compare.kernels.rows import Dense, as_rows
from engine.compare.sources.model import ModelSource
from engine.core.checkpoint import Checkpoint
from engine.core.output import announce_disk_use

_PROBED_ROWS = 16  # enough to tell a head's scale and cap


class Replay:
    """Stores what goes into the model's head for the rows set in `among`. Each is checked against the true logits.

    `out` is the capture that they will be copied into, if any.
    """

    def __init__(
        self,
        source: ModelSource,
        layout: Layout,
        checkpoint: Checkpoint,
        among: np.ndarray | None = None,
        out: Path | None = None,
    ) -> None:
        self.batch_rows = source.batch_rows
        probe = layout.first_rows(_PROBED_ROWS)
        hidden, logits = heads.watch_head(source.forward.afresh(), probe, next(probe.batches(_PROBED_ROWS)))
        self.head = heads.find_head(source.forward.model, hidden, logits)
        self._loaded = heads.LoadedHead(self.head, source.setting.device.name)
        self.row_example = heads.to_bits(hidden[0])
        states = self.row_example.nbytes * len(layout)
        if out:
            announce_disk_use(out, states + self.head.weight.bits.nbytes, out.name, source.progress, scratch=states)
        else:
            announce_disk_use(checkpoint.folder, states, f"The capture of {source.name}", source.progress)

        def record(batch: Batch) -> tuple[np.ndarray, float]:
            hidden, logits = heads.watch_head(source.forward, layout, batch)
            bits = heads.to_bits(hidden)
            return bits, heads.check_replay(self._loaded.logits(bits), logits)

        if among is not None:  # whole sequences, since a comparison's batches need not lie where these do
            among = np.isin(layout.sequence, layout.sequence[among])
        self.states = RowStore(checkpoint, layout)
        self.states.fill(record, self.batch_rows, f"Capturing {source.name}", source.progress, among)

    def read(self, layout: Layout, batch: Batch) -> Dense:
        return as_rows(self._loaded.logits(self.states.read(batch.rows)))
