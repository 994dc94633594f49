"""A model's head is extracted, and run alone on stored hidden states.

A head is a linear map, then perhaps a scale and a soft cap.
"""

import re
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
from accelerate.utils import align_module_device

from engine.compare.inputs.layout import Batch, Layout
from engine.compare.kernels.rows import Dense
from engine.compare.sources.base import SourceContext
from engine.compare.sources.capture_file import Head, PackedTensor
from engine.compare.sources.forward import ForwardPass
from engine.core.errors import AnchorscopeError
from engine.models.held import narrowest, stored_values
from engine.models.loading import LanguageModel
from engine.models.placement import place
from engine.models.store import NARROW_TYPES, WeightStore

PROBED_ROWS = 16  # enough to tell a head's scale and cap

_ROUNDINGS = 8
_ORDER_OF_SUMS = 1e-5  # the relative error of adding thousands of float32 products in another order
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def to_bits(tensor: torch.Tensor) -> np.ndarray:
    """numpy has no bfloat16, so 16-bit floats of either kind are kept as integers."""
    tensor = tensor.detach().cpu().contiguous()
    return (tensor.view(torch.int16) if tensor.element_size() == 2 else tensor).numpy()


def from_bits(bits: np.ndarray, dtype: str) -> torch.Tensor:
    return torch.from_numpy(np.require(bits, requirements="W")).view(_DTYPES[dtype])


def pack(tensor: torch.Tensor) -> PackedTensor:
    """Store a tensor in the narrowest type that loses nothing. A model run in float32 often has 16-bit weights."""
    stored = stored_values(tensor)
    narrow = narrowest(stored.cpu(), NARROW_TYPES.values())
    # A view would keep the whole of a mapped file of weights in memory.
    return PackedTensor(to_bits(narrow.clone() if narrow is stored else narrow), dtype_name(narrow))


@dataclass(frozen=True)
class _ScaleAndCap:
    multiplier: float = 1.0
    divisor: float = 1.0  # not folded into the multiplier, which would round differently
    soft_cap: float = 0.0

    def __call__(self, logits: torch.Tensor) -> torch.Tensor:
        if self.multiplier != 1 or self.divisor != 1:
            logits = logits * self.multiplier / self.divisor
        return (logits / self.soft_cap).tanh() * self.soft_cap if self.soft_cap else logits


class LoadedHead:
    def __init__(self, head: Head, name: str, context: SourceContext) -> None:
        self._dtype, dtype = head.dtype, _DTYPES[head.dtype]
        self.store = store = WeightStore(f"the head of {name}", place(head.weight.bits.nbytes, context.device))
        context.cleanup.callback(store.close)
        self._weight = store.hold(from_bits(head.weight.bits, head.weight.dtype), dtype)
        self._bias = from_bits(head.bias.bits, head.bias.dtype).to(store.device, dtype) if head.bias else None
        self._scale_and_cap = _ScaleAndCap(head.multiplier, head.divisor, head.soft_cap)

    def logits(self, hidden: np.ndarray) -> torch.Tensor:
        states = from_bits(hidden, self._dtype).to(self._weight.device)
        return self._scale_and_cap(torch.nn.functional.linear(states, self._weight, self._bias))


class HeadInput(ExitStack):
    """Within its block, it records what a model's head is given."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self._seen: list[torch.Tensor] = []
        linear = model.get_output_embeddings()
        if isinstance(linear, torch.nn.Linear) and linear.weight.is_floating_point():
            self.enter_context(linear.register_forward_pre_hook(lambda _, given: self._seen.append(given[0])))

    def of(self, layout: Layout, batch: Batch) -> torch.Tensor | None:
        """Give it for the rows of a batch [N, H], or None unless the head is a plain linear layer that was called."""
        if not self._seen:
            return None
        hidden = torch.cat([part.flatten(0, -2) for part in self._seen])
        # Token by token, or in a model that ignores logits_to_keep, the head also sees positions that are no rows.
        if len(hidden) != len(batch):
            lengths = layout.prefix_length[batch.rows]
            hidden = hidden[(lengths - lengths[-1] - 1 if len(self._seen) > 1 else lengths - 1).tolist()]
        return hidden


def run_with_head_input(forward: ForwardPass, layout: Layout, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """Run a batch, and give the input of the model's head [N, H] and the model's logits [N, V]."""
    with HeadInput(forward.model) as head_input:
        logits = forward.read(layout, batch)
    if (hidden := head_input.of(layout, batch)) is None:
        raise _cannot_capture("its head is not a plain linear layer")
    return hidden, logits


def find_head(model: Any, hidden: torch.Tensor, logits: torch.Tensor) -> Head:
    """Find the head that turns `hidden` [N, H] into `logits`, trying the config's numbers as its scale and cap."""
    linear = model.get_output_embeddings()
    with align_module_device(linear):  # its weights may have been offloaded
        plain = torch.nn.functional.linear(hidden.to(linear.weight.device), linear.weight, linear.bias)
        plain = plain.to(logits.device)
        weight, bias = pack(linear.weight), None if linear.bias is None else pack(linear.bias)
    settings = model.config.get_text_config().to_dict() | model.config.to_dict()
    numbers = {
        float(value)
        for key, value in settings.items()
        if re.search("logit|lm_head|output_mult", key) and type(value) in (int, float) and value
    }
    scales = [(1.0, 1.0), *((number, 1.0) for number in numbers), *((1.0, number) for number in numbers)]
    if plain.shape != logits.shape:
        raise _cannot_capture(f"its head is {plain.shape[1]:,} wide and its logits {logits.shape[1]:,}")
    options = (_ScaleAndCap(*scale, cap) for scale, cap in product(scales, (0.0, *numbers)))
    found = min(options, key=lambda option: largest_error(option(plain), logits))
    return Head(weight, bias, dtype_name(hidden), found.multiplier, found.divisor, found.soft_cap)


def exact_head(model: Any, hidden: np.ndarray, rows: Dense, context: SourceContext) -> Head | None:
    """Find a head that turns the bits `hidden` into the very same logits as `rows`, if there is one."""
    states, logits = from_bits(hidden, dtype_name(model)), torch.as_tensor(rows)
    try:
        head = find_head(model, states[:PROBED_ROWS], logits[:PROBED_ROWS])
    except AnchorscopeError:
        return None
    loaded = LoadedHead(head, "the reference", context)
    with closing(loaded.store):
        return head if torch.equal(loaded.logits(hidden).to(logits.device).to(logits.dtype), logits) else None


def largest_error(replayed: torch.Tensor, logits: torch.Tensor) -> float:
    """A logit that is NaN or infinite has no error if its replay is the same."""
    replayed, logits = replayed.to(logits.device).float(), logits.float()
    is_same = (replayed == logits) | (replayed.isnan() & logits.isnan())
    return float((replayed - logits).abs_().nan_to_num_(torch.inf, torch.inf).masked_fill_(is_same, 0).max())


def check_replay(replayed: torch.Tensor, logits: torch.Tensor, *, must_be_finite: bool) -> float:
    """Return the largest difference, and refuse one that is more than a few roundings of the model's own type."""
    if must_be_finite and not logits.isfinite().all():
        raise _cannot_capture("it gives non-finite logits")
    error, largest = largest_error(replayed, logits), float(logits.nan_to_num(0, 0, 0).abs_().max())
    if error > max(_ROUNDINGS * torch.finfo(replayed.dtype).eps, _ORDER_OF_SUMS) * largest:
        raise _cannot_capture(f"replaying its head is off by up to {error:.3g}")
    return error


def _cannot_capture(reason: str) -> AnchorscopeError:
    return AnchorscopeError(
        f"This model cannot be captured exactly: {reason}.",
        "Compare it live where both models fit in memory, or write a llama.cpp base file.",
    )
