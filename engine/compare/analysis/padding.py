"""Rows that only fill a batch to one length. They say nothing of either model, so they are in no figure."""

from dataclasses import replace

import numpy as np

from engine.compare.inputs.layout import Layout
from engine.compare.kernels.columns import Columns
from engine.core.results import Provenance

_SHORTEST_PAD_RUN = 8  # real text seldom starts or ends with so many of one token


def without_padding(columns: Columns, layout: Layout, provenance: Provenance, *, ran_a_model: bool) -> Columns:
    """The columns with their padding marked.

    Only a file has rows that were filled in. A text or a chat has no pad tokens, but given token ids may.
    """
    rows = np.zeros(len(columns), bool) if ran_a_model else columns.uniform_rows()
    if layout.has_tokens and any(entry.role == "tokens" for entry in provenance.inputs):
        rows |= pad_token_rows(layout)
    if not (rows & ~columns.is_padding).any():
        return columns
    marked = replace(
        columns, kl=columns.kl.copy(), max_abs=columns.max_abs.copy(), nonfinite_cause=columns.nonfinite_cause.copy()
    )
    marked.mark_padding(rows)
    return marked


def pad_token_rows(layout: Layout) -> np.ndarray:
    """Which rows [N] follow only pad tokens, or predict one that ends their sequence.

    Two dumps have no tokenizer to name the pad token, so it is known by a long run at either end of some sequence.
    """
    tokens, starts, ends = layout.tokens, layout.offsets[:-1], layout.offsets[1:]
    edges = np.union1d(np.flatnonzero(tokens[1:] != tokens[:-1]) + 1, layout.offsets)  # of the runs of one token
    leading = edges[np.searchsorted(edges, starts, "right")] - starts
    trailing = ends - edges[np.searchsorted(edges, ends) - 1]
    first, last, lengths = tokens[starts], tokens[ends - 1], ends - starts
    has_text = leading < lengths
    left_pads = first[has_text & (leading >= _SHORTEST_PAD_RUN)]
    right_pads = last[has_text & (trailing >= _SHORTEST_PAD_RUN)]
    text_start = np.where(np.isin(first, left_pads), leading, 0)
    text_end = np.where(np.isin(last, right_pads), lengths - trailing, lengths)
    rows: np.ndarray = (layout.prefix_length <= text_start[layout.sequence]) | (
        layout.prefix_length >= text_end[layout.sequence]
    )
    return rows
