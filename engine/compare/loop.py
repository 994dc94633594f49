"""The one comparison loop. It holds one batch of logits per side at a time, however many rows there are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.compare.columns import Columns
from engine.compare.layout import Layout
from engine.compare.sources.base import Rows
from engine.core.progress import Partial, Progress

_BATCH_BYTES = 2**27  # of float32 logits, per side


@dataclass(frozen=True, eq=False)
class FreshRows:
    """The partial result of a comparison: the first candidate's KL for the rows just compared."""

    first_row: int
    row_count: int  # of the whole comparison
    kl: np.ndarray


def compare_sources(
    reference: Rows,
    candidates: Sequence[Rows],
    layout: Layout,
    progress: Progress,
    threads: int | None = None,
    *,
    in_token_order: bool = False,
) -> list[Columns]:
    """Compare every candidate with one pass of the reference. `in_token_order` sums KL exactly as hf2q does."""
    from engine.compare import token_order
    from engine.compare.kernel import RowKernel

    results = [Columns.allocate(len(layout)) for _ in candidates]
    progress.stage("Comparing", len(layout) * len(candidates))
    with RowKernel(threads) as kernel:
        for batch in layout.batches(max(1, _BATCH_BYTES // (4 * reference.width))):
            expected, targets = reference.read(layout, batch), layout.targets(batch)
            for candidate, columns in zip(candidates, results, strict=True):
                progress.check()
                found = candidate.read(layout, batch)
                kernel.compare(expected, found, targets, columns[batch.rows])
                if in_token_order:
                    columns.kl[batch.rows] = list(map(token_order.kl, expected, found))
                progress.advance(len(batch))
            progress.report(Partial(FreshRows(batch.rows.start, len(layout), results[0].kl[batch.rows].copy())))
    return results
