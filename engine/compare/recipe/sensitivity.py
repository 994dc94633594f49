"""One backward pass finds how much the KL depends on each column of each matrix of a GGUF file.

Rounding errors are nearly independent, so a matrix's KL is about ½ Σ ΔW² · (∇W)², summed over its weights and the
sequences. A weight's error is about its row's scale times a factor of its column and type. The sum over the rows can
therefore be taken before any type is tried, which leaves one number for each column.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from transformers.pytorch_utils import Conv1D

from engine.compare.inputs.layout import Layout
from engine.compare.sources.gguf_weights import GgufWeightsSource
from engine.compare.tensors.backward import BackwardPass, with_gradient
from engine.core.checkpoint import Checkpoint, saving_afterwards
from engine.core.progress import Notice
from engine.core.wording import count
from engine.models.batches import with_room
from engine.models.gguf_loading import names_in_file
from engine.models.held import HeldWeight

_PIECE = "sensitivity"
_SKETCH = 64  # random sums that stand for a matrix's rows, so that its whole gradient is never formed
_ROWS_AT_ONCE = 1024
_SETTLING_TOKENS = 64


@dataclass(eq=False)
class Columns:
    """Each array has a row for each expert, or else one, in the file's order of columns."""

    sensitivity: np.ndarray  # Σ over rows and sequences of the row's mean square weight times (∇W)²
    squares: np.ndarray  # Σ over tokens of the input², which is the importance matrix
    counts: np.ndarray  # [experts]: those tokens

    def add(self, other: "Columns") -> None:
        self.sensitivity += other.sensitivity
        self.squares += other.squares
        self.counts += other.counts


@dataclass(eq=False)
class Sensitivity:
    """It is saved as the job's progress."""

    sequence_count: int = 0
    tensors: dict[str, Columns] = field(default_factory=dict)


def measure_sensitivity(source: GgufWeightsSource, layout: Layout, checkpoint: Checkpoint | None) -> dict[str, Columns]:
    """A tensor that the model never multiplies by is left out."""
    state, progress = (checkpoint and checkpoint.load(_PIECE, Sensitivity)) or Sensitivity(), source.progress
    rows = np.bincount(layout.sequence).tolist()
    if state.sequence_count:
        progress.report(Notice(f"Resuming: {state.sequence_count:,} of {count(len(rows), 'sequence')} are saved."))
    if state.sequence_count == len(rows):
        return state.tensors

    def save() -> None:
        if checkpoint and state.sequence_count:
            checkpoint.save(_PIECE, state)

    source.load()
    done, observer = sum(rows[: state.sequence_count]), _Observer(source)
    progress.stage("Pricing the tensors", len(layout) - done, saved=done)
    with saving_afterwards(save):
        for sequence in range(state.sequence_count, len(rows)):
            found = with_room(partial(observer.run, layout, sequence), progress)
            for name in found.keys() & state.tensors.keys():
                found[name].add(state.tensors[name])
            state = Sensitivity(sequence + 1, state.tensors | found)  # in one step, whenever it is interrupted
            if checkpoint and checkpoint.is_due:
                save()
            progress.advance(rows[sequence])
    del observer
    source.unload()
    return state.tensors


def row_weights(layout: Layout) -> np.ndarray:
    """Give weights with a mean of 1, which rise over the first tokens of each sequence.

    A sequence that is cut from a text starts as no real input does. A few tensors are extremely sensitive there, far
    past where second order holds, and would draw bytes that do nothing for the other rows.
    """
    settled = np.clip(np.diff(layout.offsets).max() // 8, 1, _SETTLING_TOKENS)
    weights: np.ndarray = np.minimum(layout.prefix_length / settled, 1) ** 2
    weights /= weights.mean()
    return weights


@dataclass(frozen=True, eq=False)
class _Matrix:
    """It is a tensor of the file, as the loaded model holds it."""

    name: str
    outputs: slice  # its rows, where the model has joined it with another
    scales: torch.Tensor  # [experts, rows]: the root mean square of each
    order: torch.Tensor | slice  # of the model's columns in the file


class _Observer:
    def __init__(self, source: GgufWeightsSource) -> None:
        self._pass, self._file, model = BackwardPass(source, source.progress), source.file, source.forward.model
        turned = {module.weight for module in model.modules() if isinstance(module, Conv1D)}
        names: dict[HeldWeight, list[str]] = defaultdict(list)
        for path, in_file in names_in_file(model, source.file.architecture, source.file.tensors).items():
            if isinstance(weight := model.get_parameter(path), HeldWeight):
                names[weight] += in_file
        for weight, in_file in names.items():
            values = weight.stored.mT if weight in turned else weight.stored
            weight.observer = partial(self._see, list(self._matrices(values, in_file)))
        for module in model.modules():
            if isinstance(module, torch.nn.Embedding):
                module.register_forward_hook(lambda _, __, output: with_gradient(output))

    def run(self, layout: Layout, sequence: int) -> dict[str, Columns]:
        self._found: dict[str, Columns] = {}
        self._sequence = sequence
        self._pass.run(layout, sequence, row_weights(layout))
        return self._found

    def _matrices(self, values: torch.Tensor, names: list[str]) -> Iterator[_Matrix]:
        stack, start = values.reshape(-1, *values.shape[-2:]), 0
        for name in names:  # an expert's gate comes before its other half
            *_, rows, width = self._file.tensors[name].shape
            outputs = slice(start, start + rows) if rows < stack.shape[1] else slice(None)
            part, start = stack[:, outputs], start + rows
            if part.numel() == self._file.tensors[name].elements and width == part.shape[2]:
                scales = [piece.float().square().mean(1) for one in part for piece in one.split(_ROWS_AT_ONCE)]
                yield _Matrix(name, outputs, torch.cat(scales).sqrt().view(len(part), -1), self._order(name, part[0]))

    def _order(self, name: str, loaded: torch.Tensor) -> torch.Tensor | slice:
        """A few architectures keep a matrix's columns in another order in the file. Their sums tell which is which."""
        rows = self._file.rows(name)[0]
        first, sampled = torch.from_numpy(self._file.widened(name, rows[:1])), slice(None, None, 7)
        if (loaded[:, sampled].cpu() == first[:, sampled]).all(1).any():
            return slice(None)
        stored = torch.from_numpy(self._file.widened(name, rows))
        ours, theirs = (side.cpu().sum(0, dtype=torch.float64).argsort(stable=True) for side in (loaded, stored))
        return ours[theirs.argsort()]

    def _see(self, matrices: list[_Matrix], inputs: torch.Tensor, outputs: torch.Tensor, expert: int = 0) -> None:
        if torch.is_grad_enabled():
            if not outputs.requires_grad:
                outputs.requires_grad_()
            outputs.register_hook(partial(self._add, matrices, inputs.detach(), expert))

    def _add(self, matrices: list[_Matrix], inputs: torch.Tensor, expert: int, gradient: torch.Tensor) -> None:
        for matrix in matrices:
            scales, outputs = matrix.scales[expert].to(gradient.device), gradient.flatten(0, -2).float()
            if inputs.is_floating_point():
                tokens = inputs.flatten(0, -2).float()
                random = np.random.default_rng([zlib.crc32(matrix.name.encode()), self._sequence, expert])
                signs = 2 * random.integers(2, size=(len(scales), _SKETCH), dtype=np.int8) - 1
                sketch = outputs[:, matrix.outputs] @ (scales[:, None] * torch.from_numpy(signs).to(scales.device))
                sums, token_count = [(sketch.T @ tokens).square().mean(0), tokens.square().sum(0)], len(tokens)
            else:  # embeddings, whose gradient has only the rows of these ids
                ids = inputs.flatten().to(gradient.device)
                by_id = (ids[:, None] == ids).float() @ outputs
                weighted = (by_id * outputs * scales[ids, None].square()).sum(0)
                sums, token_count = [weighted, torch.zeros_like(weighted)], 0
            sensitivity, squares = (one.cpu()[matrix.order].numpy() for one in sums)
            shape = len(matrix.scales), len(squares)
            found = self._found.setdefault(matrix.name, Columns(np.zeros(shape), np.zeros(shape), np.zeros(shape[0])))
            found.sensitivity[expert] += sensitivity
            found.squares[expert] += squares
            found.counts[expert] += token_count
