"""A part's isolated KL is measured by running the reference with that part alone taken from the candidate.

The blocks before the part are replayed from the reference's own pass, and a part that gives the reference's output
bit for bit is not followed further. So a model of L blocks costs about L / 2 passes at most.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from engine.compare.analysis.layers import LayerProfile, MeanRelativeError, Part
from engine.compare.analysis.statistics import kl_interval
from engine.compare.inputs.layout import Batch, Layout
from engine.compare.kernels.cpu import RowKernel
from engine.compare.kernels.metrics import RowMetrics
from engine.compare.kernels.rows import Dense, as_rows
from engine.compare.running.loop import for_each_batch
from engine.compare.running.preparation import agree_on_width
from engine.compare.running.tracing import (
    Blocks,
    Replacement,
    Trace,
    at_rows,
    cast,
    copied,
    hidden_in,
    hidden_out,
    require_same_build,
)
from engine.compare.sources.forward import ForwardPass
from engine.compare.sources.model import ModelSource
from engine.core.checkpoint import Checkpoint, keeping_units

_EMBEDDINGS = -1  # parts are numbered as blocks are, with the head after the last


class _Unchanged(Exception):
    """The candidate's part gave the reference's output, so the logits will be the reference's too."""


@dataclass(eq=False)
class IsolatedSequence:
    """It holds all that was measured on one sequence, and is the unit of saved progress. Its maps are by part."""

    whole_kl: np.ndarray  # [rows]
    kl: dict[int, np.ndarray]
    whole_error: dict[int, MeanRelativeError]
    own_error: dict[int, MeanRelativeError]
    was_replayed: bool = False  # a resumed run must go on in the same way
    reference_is_broken: bool = False  # its own logits have NaN, +inf or only −inf in some row

    @classmethod
    def blank(cls, parts: range, row_count: int) -> "IsolatedSequence":
        whole_error, own_error = ({part: MeanRelativeError() for part in parts} for _ in range(2))
        return cls(np.zeros(row_count), {part: np.zeros(row_count) for part in parts}, whole_error, own_error)


class LayerIsolation:
    def __init__(self, reference: ModelSource, candidate: ModelSource, layout: Layout) -> None:
        require_same_build(reference, candidate)
        self._reference, self._candidate, self._layout = reference, candidate, layout
        self._context = reference.context
        self._ours, self._theirs = (Blocks(source.forward.model, source.name) for source in (reference, candidate))
        self._head = len(self._ours)
        self._parts = range(_EMBEDDINGS, self._head + 1)
        self._width = agree_on_width(reference, candidate, self._context.options.vocab)
        self._sequence: int | None = None
        self._can_replay: bool | None = None

    def run(self, checkpoint: Checkpoint | None = None, side: int = 1) -> LayerProfile:
        """Measure the sequences that the checkpoint lacks. `side` tells apart the candidates that share one."""
        layout, progress, part_count = self._layout, self._context.progress, len(self._parts)
        with (
            keeping_units(checkpoint, f"isolated-{side}", IsolatedSequence) as self._finished,
            RowKernel(self._context.compute.threads) as self._kernel,
        ):
            done = self._finished.done
            self._can_replay = next((found.was_replayed for found in done.values()), None)
            self._finished.announce(len(np.unique(layout.sequence)), "sequence", progress)
            pending = ~np.isin(layout.sequence, list(done))
            left, saved = (int(rows.sum()) * part_count for rows in (pending, ~pending))
            progress.stage(f"Isolating the layers of {self._candidate.name}", left, saved=saved)
            for_each_batch(self._measure, layout, self._reference.batch_rows, pending, progress)
        sequences = [done[sequence] for sequence in sorted(done)]
        embeddings, *layers, head = (self._summarise(part, sequences) for part in self._parts)
        whole_kl = np.concatenate([found.whole_kl for found in sequences])
        whole = float(whole_kl.mean()) if np.isfinite(whole_kl).all() else None
        if any(found.reference_is_broken for found in sequences):
            self._context.warn(f"The reference, {self._reference.name}, itself gives NaN or infinite values.")
        elif any(part.nonfinite for part in (embeddings, *layers, head)):
            self._context.warn(f"The non-finite values come from the candidate, {self._candidate.name}.")
        return LayerProfile(tuple(layers), embeddings, head, len(layout), whole)

    def _measure(self, batch: Batch) -> None:
        """Each `ForwardPass` caches its decoder's output, so the replacements act on a sequence's first batch only."""
        is_new = batch.sequence != self._sequence
        if is_new:
            self._begin(batch)
        rows = slice(batch.rows.start - self._first_row, batch.rows.stop - self._first_row)
        with self._ours.replaced(self._ours.recording(self._trace)):
            expected = self._read("reference", self._reference, batch)
        with self._theirs.replaced(self._theirs.recording(self._their_trace)):
            whole = self._read("candidate", self._candidate, batch)
        self._record.reference_is_broken |= not expected.amax(1).isfinite().all()
        self._record.whole_kl[rows] = self._row_kl(expected, whole)
        whole_error, own_error = self._logit_error(expected, whole), MeanRelativeError()
        del whole
        if is_new:
            self._note_errors(
                self._record.whole_error[_EMBEDDINGS], self._trace.embeddings, self._their_trace.embeddings
            )
            for index, output in self._trace.outputs.items():
                self._note_errors(
                    self._record.whole_error[index], hidden_out(output), hidden_out(self._their_trace.outputs[index])
                )
            self._their_trace.outputs.clear()
        if self._can_replay is None:
            self._can_replay = self._replay_is_exact(batch, expected)
        for part in self._parts:
            if part not in self._unchanged:
                try:
                    found = self._isolated(part, batch)
                except _Unchanged:
                    self._unchanged.add(part)
                else:
                    self._record.kl[part][rows] = self._row_kl(expected, found)
                    if part == self._head:
                        own_error = self._logit_error(expected, found)
            self._context.progress.advance(len(batch))
        # Only now, since a batch that runs out of memory is measured again.
        for errors, error in ((self._record.whole_error, whole_error), (self._record.own_error, own_error)):
            errors[self._head] = MeanRelativeError.joining([errors[self._head], error])
        self._sequence = batch.sequence
        if rows.stop == len(self._positions):
            self._record.was_replayed = self._can_replay
            self._finished.add(batch.sequence, self._record)

    def _begin(self, first: Batch) -> None:
        self._trace, self._their_trace = Trace(), Trace()
        self._forwards: dict[object, ForwardPass] = {}
        self._unchanged: set[int] = set()
        lengths = self._layout.prefix_length[self._layout.sequence == first.sequence]
        self._positions, self._first_row = torch.from_numpy(lengths - 1).long(), first.rows.start
        self._record = IsolatedSequence.blank(self._parts, len(lengths))

    def _read(self, key: object, source: ModelSource, batch: Batch) -> torch.Tensor:
        if key not in self._forwards:
            self._forwards[key] = ForwardPass(source.forward.model, self._context.progress)
        return self._forwards[key].read(self._layout, batch)

    def _isolated(self, part: int, batch: Batch) -> torch.Tensor:
        if part == self._head:
            replayed = range(self._head) if self._can_replay else [self._head - 1]
            with self._theirs.replaced({index: partial(self._replay, index, self._theirs) for index in replayed}):
                return self._read(part, self._candidate, batch)
        replacements = self._replaying(part if self._can_replay else 0)
        replacements[max(part, 0)] = self._their_embeddings if part == _EMBEDDINGS else partial(self._their_block, part)
        with self._ours.replaced(replacements):
            return self._read(part, self._reference, batch)

    def _replaying(self, block_count: int) -> dict[int, Replacement]:
        return {index: partial(self._replay, index, self._ours) for index in range(block_count)}

    def _replay(self, index: int, into: Blocks, _: object, *arguments: Any, **options: Any) -> Any:
        device = hidden_in(arguments, options).device
        return cast(copied(self._trace.outputs[index]), self._ours.dtype, into.dtype, device)

    def _replay_is_exact(self, batch: Batch, expected: torch.Tensor) -> bool:
        """Replaying is inexact where blocks share other state, as those that reuse an earlier block's keys do."""
        with (
            suppress(KeyError, IndexError, AttributeError, TypeError),
            self._ours.replaced(self._replaying(self._head - 1)),
        ):
            return torch.equal(self._read("replay", self._reference, batch), expected)
        return False

    def _their_embeddings(self, forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        theirs = self._their_trace.embeddings.to(hidden_in(arguments, options), copy=True)
        self._note_own_error(_EMBEDDINGS, self._trace.embeddings, theirs)
        return (
            forward(theirs, *arguments[1:], **options) if arguments else forward(**options | {"hidden_states": theirs})
        )

    def _their_block(self, index: int, _: object, *arguments: Any, **options: Any) -> Any:
        ours, theirs, device = self._ours.dtype, self._theirs.dtype, hidden_in(arguments, options).device
        arguments, options = cast((arguments, options), ours, theirs, self._theirs.device)
        output = cast(self._theirs.modules[index](*arguments, **options), theirs, ours, device)
        self._note_own_error(index, hidden_out(self._trace.outputs[index]), hidden_out(output))
        return output

    def _note_own_error(self, part: int, expected: torch.Tensor, found: torch.Tensor) -> None:
        self._note_errors(self._record.own_error[part], expected, found)
        if self._can_replay and torch.equal(expected, found.to(expected.device)):
            raise _Unchanged

    def _note_errors(self, error: MeanRelativeError, expected: torch.Tensor, found: torch.Tensor) -> None:
        error.add(*(at_rows(side, self._positions).numpy() for side in (expected, found)))

    def _logit_error(self, expected: torch.Tensor, found: torch.Tensor) -> MeanRelativeError:
        error = MeanRelativeError()
        for ours, theirs in zip(expected.split(64), found.split(64), strict=True):  # in float64, a whole batch is large
            error.add(*(side[:, : self._width].float().cpu().numpy() for side in (ours, theirs)))
        return error

    def _row_kl(self, expected: torch.Tensor, found: torch.Tensor) -> np.ndarray:
        sides: list[Dense] = [as_rows(expected), as_rows(found)]
        metrics = RowMetrics(len(expected), self._width, self._context.warn)
        metrics.add(slice(None), sides[0], sides[1], np.full(len(expected), -1), self._kernel)
        return metrics.columns.kl

    def _summarise(self, part: int, sequences: Sequence[IsolatedSequence]) -> Part:
        kl, is_block = np.concatenate([found.kl[part] for found in sequences]), _EMBEDDINGS < part < self._head
        is_finite = bool(np.isfinite(kl).all())
        whole_error = MeanRelativeError.joining(found.whole_error[part] for found in sequences)
        # Against a broken reference no KL is finite, so only a part's own output can show where that begins.
        is_broken = whole_error.nonfinite if any(found.reference_is_broken for found in sequences) else not is_finite
        return Part(
            part if is_block else None,
            self._ours.names[part] if is_block else "embeddings" if part == _EMBEDDINGS else "head",
            whole_error.value,
            MeanRelativeError.joining(found.own_error[part] for found in sequences).value,
            float(kl.mean()) if is_finite else None,
            kl_interval(kl, self._layout.sequence) if is_finite else None,
            is_broken,
        )
