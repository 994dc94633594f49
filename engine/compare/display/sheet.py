"""A comparison's rows as a table, for CSV."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np

from engine.compare.analysis.breakdown import flip_margins
from engine.compare.analysis.candidate import Candidate
from engine.compare.kernels.columns import NONFINITE_CAUSES, PADDING
from engine.compare.result import Comparison
from engine.core.document import Sheet

_ROWS_AT_ONCE = 2**14
_HEADERS = (
    *("candidate", "row", "sequence", "prefix_token_count"),
    *("kl", "accuracy", "max_abs", "top1_match", "flip_margin"),
    *("reference_token_id", "candidate_token_id", "true_token_id"),
    *("reference_token", "candidate_token", "true_token"),
    *("reference_true_logprob", "candidate_true_logprob", "run_is_finished", "nonfinite_cause"),
)


def sheet(comparison: Comparison) -> Sheet:
    return Sheet(_HEADERS, (row for candidate in comparison.candidates for row in _rows(comparison, candidate)))


def _rows(comparison: Comparison, candidate: Candidate) -> Iterator[tuple[str | float | None, ...]]:
    layout, text = comparison.layout, comparison.token_text
    spelled: dict[int | None, str] = {token: text.join([token]) for token in text.pieces}
    causes = {code: name for code, (name, _) in NONFINITE_CAUSES.items()} | {PADDING: "padding"}
    for batch in layout.batches(_ROWS_AT_ONCE):
        part = candidate.columns[batch.rows]
        targets = [None if token < 0 else token for token in layout.targets(batch).tolist()]
        tokens = *part.argmax.T.tolist(), targets
        yield from zip(
            repeat(candidate.name),
            map(layout.ordinal, range(batch.rows.start, batch.rows.stop)),
            repeat(layout.sequence_ids[batch.sequence]),
            layout.prefix_length[batch.rows].tolist(),
            part.kl.tolist(),
            repeat(candidate.accuracy),
            part.max_abs.tolist(),
            part.top1_match.astype(int).tolist(),
            np.where(part.top1_match, np.nan, flip_margins(part)).tolist(),
            *tokens,
            *(map(spelled.get, column) for column in tokens),
            *part.target_logprobs.T.tolist(),
            repeat(int(not comparison.planned_row_count)),
            map(causes.get, part.nonfinite_cause.tolist()),
        )
