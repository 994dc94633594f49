"""Each part's isolated KL: the reference is run with that part alone taken from the candidate.

The blocks before the part are replayed from the reference's own pass, and a part that gives the reference's output
bit for bit is not followed further. So a model of L blocks costs about L / 2 passes at most.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from engine.compare.analysis.intervals import kl_interval
from engine.compare.drift.blocks import Blocks, StandIn, Trace, at_rows, cast, copied, hidden_in, hidden_out
from engine.compare.drift.mean_error import MeanError
from engine.compare.drift.profile import Part, Profile
from engine.compare.inputs.layout import Batch, Layout
from engine.compare.kernels.cpu import RowKernel
from engine.compare.kernels.metrics import RowMetrics
from engine.compare.kernels.rows import Dense, as_rows
from engine.compare.running.loop import for_each_batch
from engine.compare.running.preparation import agree_on_width
from engine.compare.sources.forward import Forward
from engine.compare.sources.model import ModelSource
from engine.core.errors import AnchorscopeError

_EMBEDDINGS = -1  # parts are numbered as blocks are, with the head after the last


class _Unchanged(Exception):
    """The candidate's part gave the reference's output, so the logits will be the reference's too."""


def isolate_layers(reference: ModelSource, candidate: ModelSource, layout: Layout) -> Profile:
    return _Isolation(reference, candidate, layout).run()


def require_same_build(reference: ModelSource, candidate: ModelSource) -> None:
    """Before any weights are loaded."""
    ours, theirs = (source.config.get_text_config() for source in (reference, candidate))
    for key, what in (("model_type", "architecture"), ("num_hidden_layers", "depth"), ("hidden_size", "width")):
        if (a := getattr(ours, key, None)) != (b := getattr(theirs, key, None)):
            raise AnchorscopeError(
                f"{reference.name} and {candidate.name} differ in {what}, {a} against {b}, "
                "so one's blocks cannot stand in for the other's.",
                "Compare their logits instead.",
            )


class _Isolation:
    def __init__(self, reference: ModelSource, candidate: ModelSource, layout: Layout) -> None:
        require_same_build(reference, candidate)
        self._reference, self._candidate, self._layout = reference, candidate, layout
        self._setting = reference.setting
        self._ours, self._theirs = (Blocks(source.forward.model, source.name) for source in (reference, candidate))
        self._head = len(self._ours)
        self._parts = range(_EMBEDDINGS, self._head + 1)
        self._kl = {part: np.zeros(len(layout)) for part in self._parts}
        self._whole_kl = np.zeros(len(layout))
        self._whole_error = {part: MeanError() for part in self._parts}
        self._own_error = {part: MeanError() for part in self._parts}
        self._width = agree_on_width(reference, candidate, self._setting.options.vocab)
        self._sequence: int | None = None
        self._can_replay: bool | None = None

    def run(self) -> Profile:
        layout, progress = self._layout, self._setting.progress
        progress.stage(f"Isolating the layers of {self._candidate.name}", len(layout) * len(self._parts))
        with RowKernel(self._setting.compute.threads) as self._kernel:
            for_each_batch(self._measure, layout, self._reference.batch_rows, np.ones(len(layout), bool), progress)
        embeddings, *layers, head = map(self._summarise, self._parts)
        whole = float(self._whole_kl.mean()) if np.isfinite(self._whole_kl).all() else None
        return Profile(tuple(layers), embeddings, head, len(layout), whole)

    def _measure(self, batch: Batch) -> None:
        """Each `Forward` remembers its decoder's output, so the stand-ins act on a sequence's first batch only."""
        is_new = batch.sequence != self._sequence
        if is_new:
            self._begin(batch.sequence)
        with self._ours.replaced(self._ours.recording(self._trace)):
            expected = self._read("reference", self._reference, batch)
        with self._theirs.replaced(self._theirs.recording(self._their_trace)):
            whole = self._read("candidate", self._candidate, batch)
        self._whole_kl[batch.rows] = self._row_kl(expected, whole)
        self._add_logit_error(self._whole_error[self._head], expected, whole)
        del whole
        if is_new:
            self._note_errors(self._whole_error[_EMBEDDINGS], self._trace.embeddings, self._their_trace.embeddings)
            for index, output in self._trace.outputs.items():
                self._note_errors(
                    self._whole_error[index], hidden_out(output), hidden_out(self._their_trace.outputs[index])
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
                    self._kl[part][batch.rows] = self._row_kl(expected, found)
                    if part == self._head:
                        self._add_logit_error(self._own_error[part], expected, found)
            self._setting.progress.advance(len(batch))
        self._sequence = batch.sequence

    def _begin(self, sequence: int) -> None:
        self._trace, self._their_trace = Trace(), Trace()
        self._forwards: dict[object, Forward] = {}
        self._unchanged: set[int] = set()
        self._positions = torch.from_numpy(self._layout.prefix_length[self._layout.sequence == sequence] - 1).long()

    def _read(self, key: object, source: ModelSource, batch: Batch) -> torch.Tensor:
        if key not in self._forwards:
            self._forwards[key] = Forward(source.forward.model, self._setting.progress)
        return self._forwards[key].read(self._layout, batch)

    def _isolated(self, part: int, batch: Batch) -> torch.Tensor:
        if part == self._head:
            replayed = range(self._head) if self._can_replay else [self._head - 1]
            with self._theirs.replaced({index: partial(self._replay, index, self._theirs) for index in replayed}):
                return self._read(part, self._candidate, batch)
        stand_ins = self._replaying(part if self._can_replay else 0)
        stand_ins[max(part, 0)] = self._their_embeddings if part == _EMBEDDINGS else partial(self._their_block, part)
        with self._ours.replaced(stand_ins):
            return self._read(part, self._reference, batch)

    def _replaying(self, block_count: int) -> dict[int, StandIn]:
        return {index: partial(self._replay, index, self._ours) for index in range(block_count)}

    def _replay(self, index: int, into: Blocks, *_: Any, **__: Any) -> Any:
        return cast(copied(self._trace.outputs[index]), self._ours.dtype, into.dtype)

    def _replay_is_exact(self, batch: Batch, expected: torch.Tensor) -> bool:
        """It is not where blocks share state on the side, as those that reuse an earlier block's keys do."""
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
        ours, theirs = self._ours.dtype, self._theirs.dtype
        arguments, options = cast((arguments, options), ours, theirs)
        output = cast(self._theirs.modules[index](*arguments, **options), theirs, ours)
        self._note_own_error(index, hidden_out(self._trace.outputs[index]), hidden_out(output))
        return output

    def _note_own_error(self, part: int, expected: torch.Tensor, found: torch.Tensor) -> None:
        self._note_errors(self._own_error[part], expected, found)
        if self._can_replay and torch.equal(expected, found.to(expected.device)):
            raise _Unchanged

    def _note_errors(self, error: MeanError, expected: torch.Tensor, found: torch.Tensor) -> None:
        error.add(*(at_rows(side, self._positions).numpy() for side in (expected, found)))

    def _add_logit_error(self, error: MeanError, expected: torch.Tensor, found: torch.Tensor) -> None:
        for ours, theirs in zip(expected.split(64), found.split(64), strict=True):  # in float64, a whole batch is large
            error.add(*(side[:, : self._width].float().cpu().numpy() for side in (ours, theirs)))

    def _row_kl(self, expected: torch.Tensor, found: torch.Tensor) -> np.ndarray:
        sides: list[Dense] = [as_rows(expected), as_rows(found)]
        meter = RowMetrics(len(expected), self._width, self._setting.warn)
        meter.add(slice(None), sides[0], sides[1], np.full(len(expected), -1), self._kernel)
        return meter.columns.kl

    def _summarise(self, part: int) -> Part:
        kl, is_block = self._kl[part], _EMBEDDINGS < part < self._head
        is_finite = bool(np.isfinite(kl).all())
        return Part(
            part if is_block else None,
            self._ours.names[part] if is_block else "embeddings" if part == _EMBEDDINGS else "head",
            self._whole_error[part].value,
            self._own_error[part].value,
            float(kl.mean()) if is_finite else None,
            kl_interval(kl, self._layout.sequence) if is_finite else None,
            not is_finite,
        )
