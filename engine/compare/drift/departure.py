"""This module finds where dumped activations first depart from a model's, which is run on the same tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from engine.compare.analysis.layers import LayerProfile, MeanRelativeError
from engine.compare.drift.activations import Activation, Activations, summarise
from engine.compare.inputs.layout import Batch, Layout
from engine.compare.running.isolation import Blocks, Trace, at_rows, hidden_out
from engine.compare.sources.forward import ForwardPass
from engine.compare.sources.model import ModelSource
from engine.core.errors import AnchorscopeError
from engine.core.wording import count
from engine.models.loading import text_decoder


def against_model(
    source: ModelSource,
    dumped: Activations,
    whole: Layout,
    layout: Layout,
    tolerance: float,
    *,
    dump_is_reference: bool,
) -> LayerProfile:
    """Compare a dump's activations with a model's. The dump holds all of `whole`, of which `layout` is the start."""
    model, progress = source.forward.model, source.progress
    blocks = Blocks(model, source.name)
    embeddings, layers = dumped.embeddings, dumped.blocks
    # transformers' own hidden_states start with the embeddings, and end after the final norm.
    if embeddings is None and len(layers) == len(blocks) + 1:
        embeddings, *layers = layers
    if len(layers) != len(blocks):
        raise AnchorscopeError(
            f"{dumped.path.name} holds {count(len(layers), 'layer')}, and {source.name} has {len(blocks)} blocks.",
            "Save the output of every block, with or without the embeddings first.",
        )
    entries = [*layers, *filter(None, [embeddings])]
    starts = _sequence_starts(entries, whole, model.config.get_text_config().hidden_size, dumped)
    errors, normed_error = [MeanRelativeError() for _ in entries], MeanRelativeError()
    progress.stage(f"Running {source.name}", len(layout))
    for batch in layout.batches(len(layout)):
        positions = layout.prefix_length[batch.rows].astype(np.int64) - 1
        trace, normed = _trace(ForwardPass(model, progress), blocks, layout, batch)
        ours = [*(hidden_out(trace.outputs[index]) for index in range(len(blocks))), trace.embeddings]
        pairs = [*zip(errors, ours, entries, strict=False), (normed_error, normed, layers[-1])]
        start = int(starts[batch.sequence])
        for error, hidden, entry in pairs:
            dumped_rows = entry.read(start, start + int(positions[-1]) + 1)[positions]
            sides = at_rows(hidden, torch.from_numpy(positions)).numpy(), dumped_rows
            error.add(*(sides[::-1] if dump_is_reference else sides))
        progress.advance(len(batch))
    last = errors[len(blocks) - 1]
    if normed_error.value is not None and last.value is not None and normed_error.value < last.value / 2:
        errors[len(blocks) - 1] = normed_error
        source.context.warn(f"The last layer of {dumped.path.name} was taken to be the output of the final norm.")
    return summarise(blocks.names, errors[: len(blocks)], errors[-1] if embeddings else None, len(layout), tolerance)


def _trace(forward: ForwardPass, blocks: Blocks, layout: Layout, batch: Batch) -> tuple[Trace, torch.Tensor]:
    """Run a sequence, and give its trace and its last hidden state after the final norm."""
    trace, seen = Trace(), list[Any]()
    with (
        blocks.replaced(blocks.recording(trace)),
        text_decoder(forward.model).register_forward_hook(lambda _, __, output: seen.append(output[0])),
    ):
        forward.read(layout, Batch(batch.sequence, slice(batch.rows.stop - 1, batch.rows.stop)))
    return trace, seen[0]


def _sequence_starts(entries: Sequence[Activation], whole: Layout, width: int, dumped: Activations) -> np.ndarray:
    """Find where each sequence starts in the dump, which may hold every token or leave out each sequence's last."""
    lengths = np.diff(whole.offsets)
    for each in (lengths, lengths - 1):
        if all(entry.shape == (each.sum(), width) for entry in entries):
            return np.cumsum([0, *each])
    odd = next((entry for entry in entries if entry.shape != entries[0].shape), entries[0])
    raise AnchorscopeError(
        f"{odd.name} in {dumped.path.name} is shaped {list(odd.shape)}, "
        f"and the input needs [{lengths.sum()}, {width}] or [{(lengths - 1).sum()}, {width}].",
        "Give the tokens that the dump was made from (--tokens).",
    )
