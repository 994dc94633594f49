"""A model's decoder blocks are found, so that their activations can be recorded or their work replaced."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_all_only, tree_map_only

from engine.compare.sources.model import ModelSource
from engine.core.errors import AnchorscopeError
from engine.models.loading import LanguageModel, input_device, text_decoder

# It is given the block's own forward function, and then the block's arguments.
Replacement = Callable[..., Any]


@dataclass
class Trace:
    """It holds one sequence's activations at every block."""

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
        self.device = input_device(model)

    def __len__(self) -> int:
        return len(self.modules)

    @contextmanager
    def replaced(self, replacements: Mapping[int, Replacement]) -> Iterator[None]:
        originals = {index: self.modules[index].forward for index in replacements}
        for index, replacement in replacements.items():
            self.modules[index].forward = partial(replacement, originals[index])
        try:
            yield
        finally:
            for index, original in originals.items():
                self.modules[index].forward = original

    def recording(self, trace: Trace) -> dict[int, Replacement]:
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
    return tree_map_only(torch.Tensor, torch.clone, value)


def cast(value: Any, source: torch.dtype, target: torch.dtype, device: torch.device) -> Any:
    """Move every tensor inside `value` to the device, and convert those of the `source` type to the `target` type."""

    def converted(leaf: torch.Tensor) -> torch.Tensor:
        return leaf.to(device).to(target if leaf.dtype == source else leaf.dtype)

    is_there = tree_all_only(torch.Tensor, lambda leaf: leaf.device == device, value)
    # Not copied without need, since blocks may pass state to later ones in a dictionary.
    return value if is_there and source == target else tree_map_only(torch.Tensor, converted, value)


def at_rows(hidden: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """Give [rows, H] in float32 on the CPU. The several streams of a few architectures are put side by side."""
    return hidden.movedim(-2, 0)[positions.to(hidden.device)].flatten(1).float().cpu()


def require_same_build(reference: ModelSource, candidate: ModelSource) -> None:
    """Refuse models whose blocks cannot be swapped. It needs only their configs."""
    ours, theirs = (source.config.get_text_config() for source in (reference, candidate))
    for key, what in (("model_type", "architecture"), ("num_hidden_layers", "depth"), ("hidden_size", "width")):
        if (a := getattr(ours, key, None)) != (b := getattr(theirs, key, None)):
            raise AnchorscopeError(
                f"{reference.name} and {candidate.name} differ in {what}, {a} against {b}, "
                "so one's blocks cannot stand in for the other's.",
                "Compare their logits instead.",
            )
