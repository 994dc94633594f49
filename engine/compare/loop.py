"""The one comparison loop. It holds one batch of logits per side at a time, however many rows there are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.compare.layout import Layout
from engine.compare.meter import Meter
from engine.compare.sources.base import Rows
from engine.core.progress import Partial, Progress

_PARTIAL_RESULTS = 200  # at most, in one comparison


@dataclass(frozen=True, eq=False)
class FreshRows:
    """The partial result of a comparison: the first candidate's KL for the rows just compared."""

    first_row: int
    row_count: int  # of the whole comparison
    kl: np.ndarray


def compare_sources(
    reference: Rows,
    candidates: Sequence[tuple[Rows, Meter]],
    layout: Layout,
    progress: Progress,
    threads: int | None = None,
) -> None:
    """Measure every candidate into its meter, with one pass of the reference."""
    from engine.compare.kernel import RowKernel

    first = candidates[0][1].columns
    batch_rows = min(reference.batch_rows, *(candidate.batch_rows for candidate, _ in candidates))
    progress.stage("Comparing", len(layout) * len(candidates))
    shown = 0
    with RowKernel(threads) as kernel:
        for batch in layout.batches(batch_rows):
            expected, targets = reference.read(layout, batch), layout.targets(batch)
            for candidate, meter in candidates:
                progress.check()
                meter.add(batch.rows, expected, candidate.read(layout, batch), targets, kernel)
                progress.advance(len(batch))
            del expected  # before the next batch is made beside it
            if batch.rows.stop - shown >= len(layout) / _PARTIAL_RESULTS:
                progress.report(Partial(FreshRows(shown, len(layout), first.kl[shown : batch.rows.stop].copy())))
                shown = batch.rows.stop
