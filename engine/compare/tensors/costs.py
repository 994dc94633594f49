"""One backward pass estimates every tensor's cost, and a tensor is measured by swapping it into the reference."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import chdtri

from engine.compare.analysis.tensor_costs import Measurement, TensorCost, TensorProfile, costliest_first, finite
from engine.compare.inputs.layout import Batch, Layout
from engine.compare.kernels.metrics import RowMetrics
from engine.compare.kernels.rows import Dense, as_rows
from engine.compare.running.loop import compare_sources
from engine.compare.running.tracing import hidden_out, require_same_build
from engine.compare.sources.model import ModelSource
from engine.compare.tensors.backward import BackwardPass, with_gradient
from engine.compare.tensors.swaps import PairedTensor, Place, pair_tensors, swapped
from engine.core.checkpoint import Checkpoint, keeping_units
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.core.wording import count
from engine.models.batches import with_room
from engine.models.loading import input_device

_ERRS_TOGETHER = 1.5  # a ratio of two sums that independent errors seldom reach
_BY_CHANCE = 1e-3


class TensorCosts:
    """Both models must be loaded. Only the given `rows` of the layout are used."""

    def __init__(
        self, reference: ModelSource, candidate: ModelSource, layout: Layout, rows: np.ndarray, progress: Progress
    ) -> None:
        require_same_build(reference, candidate)
        self._reference, self._candidate, self._rows, self._layout = reference, candidate, rows, layout.only(rows)
        self._ours, self._theirs, self._progress = reference.forward.model, candidate.forward.model, progress
        self._progress.stage("Pairing the tensors")
        self.tensors = pair_tensors(reference, candidate)

    def profile(self, measured_count: int, checkpoint: Checkpoint | None) -> TensorProfile:
        costs = self.estimate(checkpoint)
        largest = [one.name for one in costs[:measured_count] if self.tensors[one.name].differs]
        whole, *found = self.measure([None, *largest], checkpoint)
        measured = dict(zip(largest, found, strict=True))
        return TensorProfile(
            tuple(replace(one, measured=measured.get(one.name)) for one in costs), self._rows, whole.kl
        )

    def estimate(self, checkpoint: Checkpoint | None = None) -> list[TensorCost]:
        sequences, row_counts = (values.tolist() for values in np.unique(self._layout.sequence, return_counts=True))
        backward = BackwardPass(self._reference, self._progress)

        def run(sequence: int) -> np.ndarray:
            self._sums = np.zeros((len(self.tensors), 4))
            backward.run(self._layout, sequence)
            return self._sums

        with keeping_units(checkpoint, "estimates", np.ndarray) as units, self._watching():
            units.announce(len(sequences), "sequence", self._progress)
            left = {one: rows for one, rows in zip(sequences, row_counts, strict=True) if one not in units.done}
            pending = sum(left.values())
            self._progress.stage("Pricing the tensors", pending, saved=len(self._layout) - pending)
            for sequence, row_count in left.items():
                units.add(sequence, with_room(partial(run, sequence), self._progress))
                self._progress.advance(row_count)
        kl = _estimate(np.stack([units.done[one] for one in sequences])) / (2 * len(self._layout))
        tensors = zip(self.tensors.values(), kl, strict=True)
        return costliest_first([TensorCost(one.name, one.type, one.byte_count, finite(cost)) for one, cost in tensors])

    def named(self, name: str) -> PairedTensor:
        if name not in self.tensors:
            raise AnchorscopeError(f"{self._candidate.name} has no tensor called {name}.", "Price its tensors again.")
        return self.tensors[name]

    def measure(self, names: Sequence[str | None], checkpoint: Checkpoint | None = None) -> list[Measurement]:
        """Swap each named tensor into the reference, and measure the KL. None stands for the whole candidate."""
        layout, context = self._layout, self._reference.context
        side = partial(_Swapping, other=self._candidate)
        sides = [side(self._reference, self.named(name).places) if name else side(self._candidate) for name in names]
        metrics = [RowMetrics(len(layout), None, context.warn) for _ in names]
        with keeping_units(checkpoint, "swaps", np.ndarray) as units:

            def keep(batch: Batch) -> None:
                if (rows := np.flatnonzero(layout.sequence == batch.sequence))[-1] < batch.rows.stop:
                    units.add(batch.sequence, np.stack([one.columns.kl[rows] for one in metrics]))

            compare_sources(
                side(self._reference),
                list(zip(sides, metrics, strict=True)),
                layout,
                self._progress,
                context.compute.threads,
                among=~np.isin(layout.sequence, list(units.done)),
                after_batch=keep,
                stage=f"Measuring {count(len(names) - names.count(None), 'tensor')}",
            )
        kl = np.concatenate([units.done[sequence] for sequence in sorted(units.done)], axis=1)
        return [Measurement.of(one, self._rows, layout.sequence) for one in kl]

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """A parameter is watched in the nearest module that is called, since some are only read by their parent."""
        called, watched = self._called_modules(), defaultdict(list)
        for number, tensor in enumerate(self.tensors.values()):
            for place in tensor.places if tensor.differs else ():
                path = place.module
                while path not in called:
                    path = path.rpartition(".")[0]
                watched[path].append((number, place))
        with ExitStack() as hooks:
            for path, places in watched.items():
                module = self._ours.get_submodule(path)
                hooks.enter_context(module.register_forward_hook(partial(self._see, places), with_kwargs=True))
            yield

    def _called_modules(self) -> set[str]:
        called = {""}

        def note(path: str, *_: object) -> None:
            called.add(path)

        with ExitStack() as hooks, torch.inference_mode():
            for path, module in self._ours.named_modules():
                hooks.enter_context(module.register_forward_pre_hook(partial(note, path)))
            ids = torch.tensor([self._layout.prefix(0)[:1].tolist() * 2], device=input_device(self._ours))
            with_room(partial(self._ours, input_ids=ids, use_cache=False), self._progress)
        return called

    def _see(
        self, places: list[tuple[int, Place]], module: torch.nn.Module, given: Any, named: Any, output: Any
    ) -> Any:
        if not torch.is_grad_enabled():
            return output
        if isinstance(output, torch.Tensor) and not output.requires_grad:
            output = with_gradient(output)
        if (values := hidden_out(output)).requires_grad:
            for number, place in places:
                with torch.no_grad(), swapped(self._ours, self._theirs, [place]):
                    change = hidden_out(module.forward(*given, **named)) - values
                values.register_hook(partial(self._add, number, change))
        return output

    def _add(self, number: int, change: torch.Tensor, gradient: torch.Tensor) -> None:
        products = torch.atleast_2d(gradient * change).flatten(0, -2).float()  # [positions, outputs]
        by_output = products.sum(0)
        norms = [torch.linalg.vector_norm(part) for part in (by_output, products.sum(1), products, by_output.sum())]
        self._sums[number] += np.square(torch.stack(norms).cpu().numpy(), dtype=float)


def _estimate(sums: np.ndarray) -> np.ndarray:
    """Give twice each tensor's summed KL, from the four sums of squares [sequences, tensors, 4].

    The square of all products' sum is unbiased, but it is one noisy draw for each sequence. The rounding errors of
    different rows are independent, so they can be added over the positions alone, and squared for each output. The
    noisier sums are used only where they show that a tensor's errors are not independent, as when it is scaled.
    """
    by_output, by_position, apart, whole = sums.sum(0).T
    with np.errstate(invalid="ignore", divide="ignore"):
        together, added = by_position / apart, by_output + by_position - apart
        estimate = np.select(
            [together > _ERRS_TOGETHER, together < 1 / _ERRS_TOGETHER],
            [added, np.maximum(added, by_output * together)],  # what cancels cannot take it below 0
            by_output,
        )
    draws = len(sums) / 2  # sequences count for less, since some weigh more than others
    least, most = chdtri(draws, [1 - _BY_CHANCE, _BY_CHANCE]) / draws
    chosen: np.ndarray = np.where((whole < least * estimate) | (whole > most * estimate), whole, estimate)
    return chosen


class _Swapping:
    """It gives a model's rows while some of its tensors are the other model's."""

    def __init__(self, source: ModelSource, places: Sequence[Place] = (), *, other: ModelSource) -> None:
        self._pass, self._other, self._places = source.forward.restarted(), other.forward.model, places
        self.batch_rows = source.batch_rows

    def read(self, layout: Layout, batch: Batch) -> Dense:
        with swapped(self._pass.model, self._other, self._places):
            return as_rows(self._pass.read(layout, batch))
