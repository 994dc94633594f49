"""torch multiplies float32 on a CPU with MKL, which runs at less than half the speed of oneDNN on AMD's processors."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional

from engine.models.held import HeldWeight

_FEWEST_ROWS = 16  # fewer are bound by memory, and do not repay the change of layout


def multiply_with_onednn(model: nn.Module) -> None:
    """Have the model's linear layers use oneDNN where it can help. Only the rounding of their sums changes."""
    if torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available():
        for layer in model.modules():
            if type(layer) is nn.Linear and "forward" not in vars(layer):
                layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def _forward(layer: nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
    weight, is_plain = layer.weight, type(inputs) is torch.Tensor and not torch.is_grad_enabled()
    if not (is_plain and inputs.is_cpu and inputs.dtype == torch.float32 and inputs[..., 0].numel() >= _FEWEST_ROWS):
        return functional.linear(inputs, weight, layer.bias)
    rows = inputs.flatten(0, -2).to_mkldnn()
    pieces = (piece for _, piece in weight.pieces()) if isinstance(weight, HeldWeight) else [weight]
    parts = [functional.linear(rows, piece).to_dense() for piece in pieces]
    outputs: torch.Tensor = (parts[0] if len(parts) == 1 else torch.cat(parts, 1)).unflatten(0, inputs.shape[:-1])
    return outputs if layer.bias is None else outputs.add_(layer.bias)
