"""This module finds where dumped activations first depart from a model's, which is run on the same tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from engine.compare.analysis.layers import LayerProfile, MeanRelativeError
from engine.compare.drift.activations import Activation, Activations, summarise
from engine.compare.inputs.layout import Batch, Layout
from engine.compare.running.tracing import Blocks, Trace, at_rows, hidden_out
from engine.compare.sources.forward import ForwardPass
from engine.compare.sources.model import ModelSource
from engine.core.checkpoint import Checkpoint, keeping_units
from engine.core.errors import AnchorscopeError
from engine.core.wording import count
from engine.models.batches import with_room
from engine.models.loading import text_decoder


def against_model(
    source: ModelSource,
    dumped: Activations,
    whole: Layout,
    layout: Layout,
    tolerance: float,
    checkpoint: Checkpoint,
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

    def errors_of(batch: Batch) -> list[MeanRelativeError]:
        """Give a sequence's error at each entry, and then that of the last layer after the final norm."""
        positions = layout.prefix_length[batch.rows].astype(np.int64) - 1
        trace, normed = with_room(lambda: _trace(ForwardPass(model, progress), blocks, layout, batch), progress)
        ours = [*(hidden_out(trace.outputs[index]) for index in range(len(blocks))), trace.embeddings]
        start, errors = int(starts[batch.sequence]), list[MeanRelativeError]()
        for hidden, entry in [*zip(ours, entries, strict=False), (normed, layers[-1])]:
            dumped_rows = entry.read(start, start + int(positions[-1]) + 1)[positions]
            sides = at_rows(hidden, torch.from_numpy(positions)).numpy(), dumped_rows
            errors.append(MeanRelativeError())
            errors[-1].add(*(sides[::-1] if dump_is_reference else sides))
        return errors

    sequences = list(layout.batches(len(layout)))
    with keeping_units(checkpoint, "departures", list[MeanRelativeError]) as units:
        units.announce(len(sequences), "sequence", progress)
        pending = [batch for batch in sequences if batch.sequence not in units.done]
        progress.stage(f"Running {source.name}", left := sum(map(len, pending)), saved=len(layout) - left)
        for batch in pending:
            units.add(batch.sequence, errors_of(batch))
            progress.advance(len(batch))
    by_entry = zip(*(units.done[batch.sequence] for batch in sequences), strict=True)
    *errors, normed_error = map(MeanRelativeError.joining, by_entry)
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
