"""A held weight is kept as it is stored, wherever there is room, and is widened only for the moment of its use.

To the model it looks like a plain tensor of the type of computation, on the model's device. So a model's own code runs
unchanged, and all of its activations are on that one device.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from engine.models import blocks

# How many weights are widened at once. Fewer would not keep the device busy, and more would only take memory.
_CPU_PIECE, _GPU_PIECE = 2**21, 2**24
_CPU_ROWS = 2**10  # of a piece, so that its outputs are still in the processor's cache when they are put in place
_FEW_INPUTS = 4  # with more, torch's own product repays a widened copy
_FEWEST_FOR_ONEDNN = 16  # inputs; fewer do not repay the change of layout
_MOST_ROWS = 2**14  # the backward pass sums over them, and M1 and M2 GPUs get sums of 32,767 terms or more wrong
# These need none of a tensor's values.
_DESCRIBING = {
    *("__get__", "__set__", "__hash__", "__len__", "_has_compatible_shallow_copy_type"),
    *("dim", "element_size", "is_complex", "is_floating_point", "nelement", "numel", "requires_grad_", "size"),
}
_TRANSPOSES = torch.Tensor.T.__get__, torch.Tensor.mT.__get__  # type: ignore[attr-defined]

Pieces = Callable[[], Iterator[tuple[slice, torch.Tensor]]]
Product = Callable[[torch.Tensor, torch.Tensor, torch.Tensor | None], torch.Tensor]
# It is given the inputs and the outputs of each use of a matrix, and as `expert` the matrix's number in any stack.
Observer = Callable[..., None]


@dataclass(frozen=True)
class OnDisk:
    path: Path
    start: int  # in bytes
    shape: tuple[int, ...]
    dtype: torch.dtype

    def mapped(self) -> torch.Tensor:
        """Only the part that is used is read, and it leaves memory with the tensor."""
        length = int(np.prod(self.shape)) * self.dtype.itemsize
        return (
            torch.from_numpy(np.memmap(self.path, np.uint8, "c", self.start, length)).view(self.dtype).view(self.shape)
        )


class HeldWeight(torch.Tensor):
    kept: torch.Tensor | OnDisk
    block_type: str  # GGUF's name of the blocks, while each row is kept as bytes
    _is_param = True  # so that a module takes it as a parameter
    observer: Observer | None = None

    def __new__(
        cls, kept: torch.Tensor | OnDisk, dtype: torch.dtype, device: torch.device, block_type: str = ""
    ) -> "HeldWeight":
        width = blocks.width_of(kept.shape[-1], block_type) if kept.dtype == torch.uint8 else kept.shape[-1]
        weight = torch.Tensor._make_wrapper_subclass(cls, (*kept.shape[:-1], width), dtype=dtype, device=device)
        weight.kept, weight.block_type = kept, block_type
        return weight

    def __repr__(self, **_: Any) -> str:  # type: ignore[override]
        return f"HeldWeight({list(self.shape)}, {self.kept.dtype} as {self.dtype})"

    @property
    def stored(self) -> torch.Tensor:
        return self.kept.mapped() if isinstance(self.kept, OnDisk) else self.kept

    def decoded(self, rows: torch.Tensor) -> torch.Tensor:
        """Give some of the `stored` rows as floats, where they lie."""
        return blocks.widen(rows, self.block_type) if rows.dtype == torch.uint8 else rows

    @property
    def data(self) -> torch.Tensor:
        return self

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        self.kept = values.kept if isinstance(values, HeldWeight) else values
        self.block_type = getattr(values, "block_type", "")

    def detach(self) -> torch.Tensor:
        return self

    def to(self, *arguments: Any, **options: Any) -> torch.Tensor:
        like = torch.empty(0, dtype=self.dtype, device=self.device)
        return self if like.to(*arguments, **options) is like else self.widened().to(*arguments, **options)

    def widened(self) -> torch.Tensor:
        return self.decoded(self.stored.to(self.device)).to(self.dtype)  # in that order, only the stored bytes travel

    def observed(self, inputs: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
        if self.observer:
            self.observer(inputs, outputs)
        return outputs

    def pieces(self) -> Iterator[tuple[slice, torch.Tensor]]:
        """Yield a matrix's rows a few at a time, widened. Those that lie on another GPU stay there."""
        stored = self.stored
        device = self.device if stored.is_cpu else stored.device
        step = min(max(1, (_CPU_PIECE if device.type == "cpu" else _GPU_PIECE) // self.shape[1]), _MOST_ROWS)
        if device.type == "cpu" and step < len(stored):
            step = min(step, _CPU_ROWS)
        if (stored.device, stored.dtype) == (device, self.dtype) and device.type != "mps":
            step = len(stored)
        for start in range(0, len(stored), step):
            rows = slice(start, start + step)
            yield rows, self.decoded(stored[rows].to(device)).to(self.dtype)

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Iterable[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = function.__name__, kwargs or {}
        if name in _DESCRIBING and function not in _TRANSPOSES:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **kwargs)
        if function in (functional.linear, functional.embedding) and len(args) > 1 and isinstance(args[1], HeldWeight):
            outputs = (_linear if function is functional.linear else _embedding)(*args, **kwargs)
            return args[1].observed(args[0], outputs)
        if function is torch.addmm and len(args) > 2 and isinstance(args[2], HeldWeight):  # GPT-2's linear layers
            return args[2].observed(args[1], _with_widened(function, args, kwargs))
        if args and isinstance(weight := args[0], HeldWeight):
            if name == "__getitem__" and weight.dim() == 3 and _is_one_index(args[1]):  # one expert of a stack
                expert = HeldWeight(weight.stored[int(args[1])], weight.dtype, weight.device, weight.block_type)
                expert.observer = weight.observer and partial(weight.observer, expert=int(args[1]))
                return expert
            if name == "__setitem__" or (name.endswith("_") and not name.endswith("__")):
                weight.kept = weight.widened().clone()  # RWKV rescales its weights in place, and that must last
        return _with_widened(function, args, kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Callable[..., Any], types: Iterable[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        return _with_widened(function, args, kwargs or {})


@cache
def onednn_is_faster() -> bool:
    """torch's own float32 product is MKL's, which uses no AVX-512 on AMD's processors, and so has half the speed."""
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    is_amd = "AMD" in str(torch.cpu.get_capabilities().get("cpu_name"))
    return has_both and is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512"


def stored_values(weight: torch.Tensor) -> torch.Tensor:
    return weight.decoded(weight.stored) if isinstance(weight, HeldWeight) else weight.detach()


def narrowest(tensor: torch.Tensor, types: Iterable[torch.dtype]) -> torch.Tensor:
    """Give the tensor in the first of those types that is narrower and loses nothing, or else as it is."""
    for dtype in types:
        if dtype.itemsize < tensor.dtype.itemsize:
            pieces = tensor.flatten().split(_CPU_PIECE)
            if all(torch.equal(piece.to(dtype).to(piece.dtype), piece) for piece in pieces):
                return tensor.to(dtype)
    return tensor


def _with_widened(function: Callable[..., Any], arguments: Any, options: Any) -> Any:
    arguments, options = tree_map_only(HeldWeight, HeldWeight.widened, (arguments, options))
    return function(*arguments, **options)


def _is_one_index(index: object) -> bool:
    return isinstance(index, int) or (isinstance(index, torch.Tensor) and index.ndim == 0)


def _embedding(ids: torch.Tensor, weight: HeldWeight, *arguments: Any, **options: Any) -> torch.Tensor:
    table = weight.stored
    rows = functional.embedding(ids.to(table.device), table, *arguments, **options)
    return weight.decoded(rows.to(weight.device)).to(weight.dtype)


def _linear(inputs: torch.Tensor, weight: HeldWeight, bias: torch.Tensor | None = None) -> torch.Tensor:
    is_learning = torch.is_grad_enabled() and inputs.requires_grad
    width, types = weight.shape[1], (inputs.dtype, weight.kept.dtype)
    is_few = inputs.shape[-1] == width and 0 < inputs.numel() <= _FEW_INPUTS * width  # numba checks no bounds
    if is_few and inputs.is_cpu and not is_learning and types == (torch.float32, torch.bfloat16):
        from engine.models import few_rows

        outputs = few_rows.multiply(inputs, weight.stored.contiguous())
        return outputs if bias is None else outputs + bias
    multiply: Callable[..., torch.Tensor] = _Linear.apply if is_learning else _product
    is_many = inputs.numel() >= _FEWEST_FOR_ONEDNN * width
    uses_onednn = is_many and inputs.is_cpu and inputs.dtype == torch.float32 and onednn_is_faster()
    return multiply(inputs, weight.pieces, weight.shape[0], bias, _onednn_linear if uses_onednn else functional.linear)


def _onednn_linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    outputs = functional.linear(inputs.reshape(-1, inputs.shape[-1]).to_mkldnn(), weight).to_dense()
    return (outputs if bias is None else outputs.add_(bias)).view(*inputs.shape[:-1], -1)


def _product(
    inputs: torch.Tensor, pieces: Pieces, width: int, bias: torch.Tensor | None, linear: Product
) -> torch.Tensor:
    outputs, moved = None, inputs
    for rows, piece in pieces():
        moved = moved.to(piece.device)
        part = linear(moved, piece, None if bias is None else bias[rows].to(piece.device))
        if len(piece) == width:
            return part.to(inputs.device)
        if outputs is None:
            outputs = inputs.new_empty((*inputs.shape[:-1], width))
        outputs[..., rows].copy_(part)
    assert outputs is not None
    return outputs


class _Linear(torch.autograd.Function):
    """It widens a frozen weight again for the backward pass. torch's own would keep every widened copy until then."""

    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, pieces: Pieces, width: int, bias: Any, linear: Product) -> Any:
        context.pieces, context.linear = pieces, linear
        return _product(inputs, pieces, width, bias, linear)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        parts = (
            context.linear(gradient[..., rows].to(piece.device), piece.T, None) for rows, piece in context.pieces()
        )
        return sum(part.to(gradient.device) for part in parts), None, None, None, None
