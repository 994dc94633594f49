"""This is the one comparison loop. It holds one batch of logits per side at a time, however many rows there are."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from engine.compare.inputs.layout import Batch, Layout
from engine.compare.kernels.metrics import RowMetrics
from engine.compare.kernels.rows import RowSource
from engine.core.progress import Notice, Progress
from engine.core.wording import count
from engine.models.batches import Batches


def compare_sources(
    reference: RowSource,
    candidates: Sequence[tuple[RowSource, RowMetrics]],
    layout: Layout,
    progress: Progress,
    threads: int | None = None,
    *,
    among: np.ndarray | None = None,
    after_batch: Callable[[Batch], object] = lambda batch: None,
    stage: str = "Comparing",
) -> None:
    """Measure the rows set in `among` that each candidate still lacks, with one pass of the reference."""
    from engine.compare.kernels.cpu import RowKernel

    lacking = [~metrics.measured if among is None else ~metrics.measured & among for _, metrics in candidates]
    saved = sum(int(metrics.measured.sum()) for _, metrics in candidates) if among is None else 0
    progress.stage(stage, sum(int(rows.sum()) for rows in lacking), saved=saved)

    def measure(batch: Batch) -> None:
        expected, targets = reference.read(layout, batch), layout.targets(batch)
        for candidate, metrics in candidates:
            progress.check()
            if missing := int((~metrics.measured[batch.rows]).sum()):
                metrics.add(batch.rows, expected, candidate.read(layout, batch), targets, kernel)
                progress.advance(missing)
        after_batch(batch)

    batch_rows = min(reference.batch_rows, *(candidate.batch_rows for candidate, _ in candidates))
    with RowKernel(threads) as kernel:
        for_each_batch(measure, layout, batch_rows, np.any(lacking, axis=0), progress)


def announce_saved_rows(saved: int, layout: Layout, progress: Progress) -> None:
    if saved:
        progress.report(Notice(f"Resuming: {saved:,} of {count(len(layout), 'row')} are saved."))


def for_each_batch(
    work: Callable[[Batch], object], layout: Layout, batch_rows: int, pending: np.ndarray, progress: Progress
) -> None:
    """Do each batch that has a pending row.

    Batches lie where they would with every row pending, because their shape decides how a model's sums are rounded.
    """
    batches = Batches(batch_rows, "row", progress)

    def work_if_pending(sequence: int, rows: slice) -> None:
        if pending[rows].any():
            work(Batch(sequence, rows))

    for whole in layout.batches(batch_rows):
        list(batches.cover(whole.rows.start, whole.rows.stop, partial(work_if_pending, whole.sequence)))
