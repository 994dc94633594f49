"""A language model's head as plain data: a linear map, then perhaps a scale and a soft cap."""

import re
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
from accelerate.utils import align_module_device

from engine.compare.capture.file import Head, Packed
from engine.compare.inputs.layout import Batch, Layout
from engine.compare.sources.forward import Forward
from engine.core.errors import AnchorscopeError

_ROUNDINGS = 8
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def to_bits(tensor: torch.Tensor) -> np.ndarray:
    """numpy has no bfloat16, so 16-bit floats of either kind are kept as integers."""
    tensor = tensor.detach().cpu().contiguous()
    return (tensor.view(torch.int16) if tensor.element_size() == 2 else tensor).numpy()


def from_bits(bits: np.ndarray, dtype: str) -> torch.Tensor:
    return torch.from_numpy(np.require(bits, requirements="W")).view(_DTYPES[dtype])


def pack(tensor: torch.Tensor) -> Packed:
    """In the narrowest type that loses nothing. A model run in float32 often has 16-bit weights."""
    narrow = next(
        (
            copy
            for dtype in (torch.bfloat16, torch.float16)
            if torch.equal((copy := tensor.to(dtype)).to(tensor.dtype), tensor)
        ),
        tensor,
    )
    # A view would keep the whole of a mapped file of weights in memory.
    return Packed(to_bits(narrow.clone() if narrow is tensor else narrow), dtype_name(narrow))


@dataclass(frozen=True)
class _Shaping:
    multiplier: float = 1.0
    divisor: float = 1.0  # not folded into the multiplier, which would round differently
    soft_cap: float = 0.0

    def __call__(self, logits: torch.Tensor) -> torch.Tensor:
        if self.multiplier != 1 or self.divisor != 1:
            logits = logits * self.multiplier / self.divisor
        return (logits / self.soft_cap).tanh() * self.soft_cap if self.soft_cap else logits


class LoadedHead:
    def __init__(self, head: Head, device: str) -> None:
        self._dtype = head.dtype
        self._weight = from_bits(head.weight.bits, head.weight.dtype).to(device, _DTYPES[head.dtype])
        self._bias = from_bits(head.bias.bits, head.bias.dtype).to(self._weight) if head.bias else None
        self._shaping = _Shaping(head.multiplier, head.divisor, head.soft_cap)

    def logits(self, hidden: np.ndarray) -> torch.Tensor:
        states = from_bits(hidden, self._dtype).to(self._weight.device)
        return self._shaping(torch.nn.functional.linear(states, self._weight, self._bias))


def watch_head(forward: Forward, layout: Layout, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """What went into the model's head for a batch [N, H], and the logits that the model gave [N, V]."""
    linear = forward.model.get_output_embeddings()
    seen: list[torch.Tensor] = []
    if not isinstance(linear, torch.nn.Linear) or not linear.weight.is_floating_point():
        raise _cannot_capture("its head is not a plain linear layer")
    with linear.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].flatten(0, -2))):
        logits = forward.read(layout, batch)
    if not seen:
        raise _cannot_capture("it does not call its head as a layer")
    hidden = torch.cat(seen)
    # Token by token, or in a model that ignores logits_to_keep, the head also sees positions that are no rows.
    if len(hidden) != len(batch):
        lengths = layout.prefix_length[batch.rows]
        hidden = hidden[(lengths - lengths[-1] - 1 if len(seen) > 1 else lengths - 1).tolist()]
    return hidden, logits


def find_head(model: Any, hidden: torch.Tensor, logits: torch.Tensor) -> Head:
    """The head that turns `hidden` [N, H] into `logits`. Its scale and cap are sought among the config's numbers."""
    linear = model.get_output_embeddings()
    with align_module_device(linear):  # its weights may have been offloaded
        plain = torch.nn.functional.linear(hidden.to(linear.weight.device), linear.weight, linear.bias).to(
            logits.device
        )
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
    options = (_Shaping(*scale, cap) for scale, cap in product(scales, (0.0, *numbers)))
    shaping = min(options, key=lambda option: largest_error(option(plain), logits))
    return Head(weight, bias, dtype_name(hidden), shaping.multiplier, shaping.divisor, shaping.soft_cap)


def largest_error(replayed: torch.Tensor, logits: torch.Tensor) -> float:
    return float((replayed.float() - logits.float()).abs_().nan_to_num_(torch.inf).max())


def check_replay(replayed: torch.Tensor, logits: torch.Tensor) -> float:
    """The largest difference, which may be a few roundings of the model's own type and no more."""
    if not logits.isfinite().all():
        raise _cannot_capture("it gives non-finite logits")
    error = largest_error(replayed, logits)
    if error > _ROUNDINGS * torch.finfo(replayed.dtype).eps * float(logits.abs().max()):
        raise _cannot_capture(f"replaying its head is off by up to {error:.3g}")
    return error


def _cannot_capture(reason: str) -> AnchorscopeError:
    return AnchorscopeError(
        f"This model cannot be captured exactly: {reason}.",
        "Compare it live where both models fit in memory, or write a llama.cpp base file.",
    )
