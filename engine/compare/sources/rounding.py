"""A model's matrices are rounded to one of GGUF's types, as llama-quantize would round them."""

from concurrent.futures import ThreadPoolExecutor

import gguf
import torch
from transformers.pytorch_utils import Conv1D

from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.models import blocks
from engine.models.held import HeldWeight, stored_values
from engine.models.loading import LanguageModel, text_decoder
from engine.models.store import WeightStore

_ROUTERS = ("gate", "router", "shared_expert_gate")
_WEIGHTS_AT_ONCE = 2**18  # small enough for the library's temporaries to stay in the processor's cache


def bytes_per_weight(variant: str) -> float:
    block_length, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[variant.upper()]]
    return block_bytes / block_length


def round_weights(
    model: LanguageModel, variant: str, store: WeightStore, progress: Progress
) -> tuple[set[HeldWeight], float]:
    """Round the text decoder's matrices. Return them, and the share of the text model's parameters that they are.

    Embeddings, the head and the experts' routers are left alone, as llama.cpp keeps them finer than the rest. So is a
    matrix whose rows do not divide into the type's blocks.
    """
    kind = gguf.GGMLQuantizationType[variant.upper()]
    block_length = gguf.GGML_QUANT_SIZES[kind][0]
    decoder, head = text_decoder(model), model.get_output_embeddings()
    input_axes = {
        weight: axis
        for name, module in decoder.named_modules()
        if module is not head and name.rpartition(".")[2] not in _ROUTERS
        for weight, axis in _matrices(name, module)
        if weight.shape[axis] % block_length == 0
    }
    rounded = sum(weight.numel() for weight in input_axes)
    if not rounded:
        raise AnchorscopeError(
            f"No weight of this model can be rounded to {variant}, which needs widths that divide by {block_length}.",
            "Use another variant.",
        )

    def quantised(rows: torch.Tensor) -> torch.Tensor:
        progress.check()
        return torch.from_numpy(gguf.quantize(rows.float().contiguous().numpy(), kind))

    progress.stage(f"Rounding to {variant}", rounded)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for weight, axis in input_axes.items():
            values = stored_values(weight).cpu().movedim(axis, -1)  # GGUF's blocks run along the inputs
            pieces = values.flatten(0, -2).split(max(1, _WEIGHTS_AT_ONCE // values.shape[-1]))
            rows = torch.cat(list(pool.map(quantised, pieces))).view(*values.shape[:-1], -1)
            if axis == -1 and kind.name in blocks.TYPES:
                store.replace(weight, rows, kind.name)
            else:
                values = torch.from_numpy(gguf.dequantize(rows.numpy(), kind))
                store.replace(weight, values.movedim(-1, axis).to(weight.dtype).contiguous())
            progress.advance(weight.numel())
    return set(input_axes), rounded / sum(one.numel() for one in {*decoder.parameters(), *head.parameters()})


def _matrices(name: str, module: torch.nn.Module) -> list[tuple[HeldWeight, int]]:
    """List a module's own matrices and stacks of experts, each with the axis of its inputs."""
    weights = [weight for weight in module.parameters(recurse=False) if isinstance(weight, HeldWeight)]
    if isinstance(module, torch.nn.Linear | Conv1D):
        return [(weight, -2 if isinstance(module, Conv1D) else -1) for weight in weights]
    if "expert" in name or "Experts" in type(module).__name__:
        is_transposed = getattr(module, "is_transposed", type(module).__name__.startswith("Llama4"))
        return [(stack, -2 if is_transposed else -1) for stack in weights if stack.ndim == 3]
    return []
