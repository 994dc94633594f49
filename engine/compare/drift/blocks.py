"""A loaded model's decoder blocks: finding them, watching them, and standing in for them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map

from engine.core.errors import AnchorscopeError
from engine.models.loading import LanguageModel, text_decoder

# It is given the block's own forward function, and then the block's arguments.
StandIn = Callable[..., Any]


@dataclass
class Trace:
    """One sequence's way through the blocks."""

    embeddings: torch.Tensor = field(default_factory=torch.Tensor)  # what the first block is given
    outputs: dict[int, Any] = field(default_factory=dict)  # whatever each block returns


class Blocks:
    def __init__(self, model: LanguageModel, name: str) -> None:
        inside = {id(module) for module in text_decoder(model).modules()}
        stacks = [
            (path, module)
            for path, module in model.named_modules()
            if isinstance(module, torch.nn.ModuleList) and len(module) and id(module) in inside
        ]
        if not stacks:
            raise AnchorscopeError(f"{name} has no list of decoder blocks.", "Compare its logits instead.")
        # Experts are lists too, but they lie inside the blocks and so have fewer parameters.
        path, self.modules = max(stacks, key=lambda stack: sum(weight.numel() for weight in stack[1].parameters()))
        self.names = [f"{path}.{index}" for index in range(len(self.modules))]
        self.dtype: torch.dtype = model.dtype

    def __len__(self) -> int:
        return len(self.modules)

    @contextmanager
    def replaced(self, stand_ins: Mapping[int, StandIn]) -> Iterator[None]:
        originals = {index: self.modules[index].forward for index in stand_ins}
        for index, stand_in in stand_ins.items():
            self.modules[index].forward = partial(stand_in, originals[index])
        try:
            yield
        finally:
            for index, original in originals.items():
                self.modules[index].forward = original

    def recording(self, trace: Trace) -> dict[int, StandIn]:
        def record(index: int, forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            if index == 0:
                trace.embeddings = hidden_in(arguments, options).clone()
            output = forward(*arguments, **options)
            trace.outputs[index] = copied(output)  # a later block may work in place
            return output

        return {index: partial(record, index) for index in range(len(self))}


def hidden_in(arguments: tuple[Any, ...], options: Mapping[str, Any]) -> torch.Tensor:
    hidden: torch.Tensor = arguments[0] if arguments else options["hidden_states"]
    return hidden


def hidden_out(output: Any) -> torch.Tensor:
    hidden: torch.Tensor = output if isinstance(output, torch.Tensor) else output[0]
    return hidden


def copied(value: Any) -> Any:
    return tree_map(lambda leaf: leaf.clone() if isinstance(leaf, torch.Tensor) else leaf, value)


def cast(value: Any, source: torch.dtype, target: torch.dtype) -> Any:
    """Every tensor of one float type inside `value`, as the other."""
    if source == target:
        return value
    return tree_map(lambda leaf: leaf.to(target) if getattr(leaf, "dtype", None) == source else leaf, value)


def at_rows(hidden: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """[rows, H], in float32 on the CPU. A few architectures carry several streams, which are put side by side."""
    return hidden.movedim(-2, 0)[positions.to(hidden.device)].flatten(1).float().cpu()
