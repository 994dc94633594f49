"""Candidates made from the reference itself: run in a narrower float, or with weights rounded as in GGUF."""

import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress

if TYPE_CHECKING:
    import torch

FLOAT_VARIANTS = {"bf16": "bfloat16", "fp16": "float16"}
# All that the gguf library can make.
ROUNDED_VARIANTS = "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "mxfp4", "tq2_0", "tq1_0"
VARIANTS = (*FLOAT_VARIANTS, *ROUNDED_VARIANTS)

_ROUTERS = ("gate", "router", "shared_expert_gate")
_WEIGHTS_AT_ONCE = 2**18  # small enough for the library's temporaries to stay in the processor's cache


def check_variant(name: str) -> str:
    variant = {"f16": "fp16"}.get(name.lower(), name.lower())
    if re.match(r"iq\d|q\d_k", variant):
        raise AnchorscopeError(
            f"The gguf library cannot round to {name}.",
            "Make that file with llama-quantize, and give it as a candidate.",
        )
    if variant not in VARIANTS:
        raise AnchorscopeError(f"There is no variant called {name!r}.", f"Choose from {', '.join(VARIANTS)}.")
    return variant


def bytes_per_weight(variant: str) -> float:
    import gguf

    block_length, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[variant.upper()]]
    return block_bytes / block_length


def round_weights(model: Any, variant: str, progress: Progress) -> float:
    """Round the text decoder's matrices in place, and return the share of the text model's parameters that they are.

    Embeddings, the head and the experts' routers are left alone, as llama.cpp keeps them finer than the rest. So is a
    matrix whose rows do not divide into the type's blocks.
    """
    import gguf
    import torch
    from accelerate.hooks import ModelHook, add_hook_to_module

    from engine.models.loading import text_decoder

    kind = gguf.GGMLQuantizationType[variant.upper()]
    block_length = gguf.GGML_QUANT_SIZES[kind][0]
    decoder, head = text_decoder(model), model.get_output_embeddings()
    modules = {
        module: name
        for name, module in decoder.named_modules()
        if module is not head and name.rpartition(".")[2] not in _ROUTERS
    }

    def matrices_of(module: Any) -> list[torch.Tensor]:
        return [matrix for matrix in _matrices(modules[module], module) if matrix.shape[1] % block_length == 0]

    matrices = [matrix for module in modules for matrix in matrices_of(module)]
    rounded = sum(matrix.numel() for matrix in matrices)
    if not rounded:
        raise AnchorscopeError(
            f"No weight of this model can be rounded to {variant}, which needs widths that divide by {block_length}.",
            "Use another variant.",
        )

    def round_in_place(rows: torch.Tensor) -> int:
        progress.check()
        values = rows.float().cpu().contiguous().numpy()
        rows.copy_(torch.from_numpy(gguf.dequantize(gguf.quantize(values, kind), kind)))
        return rows.numel()

    def pieces_of(matrices: Iterable[torch.Tensor]) -> list[torch.Tensor]:
        return [rows for matrix in matrices for rows in matrix.split(max(1, _WEIGHTS_AT_ONCE // matrix.shape[1]))]

    class RoundWhenLoaded(ModelHook):  # type: ignore[misc]
        """Weights that are offloaded come into memory afresh for every pass."""

        def pre_forward(self, module: Any, *arguments: Any, **options: Any) -> Any:
            for rows in pieces_of(matrices_of(module)):
                round_in_place(rows)
            return arguments, options

    for module in modules:
        if any(matrix.is_meta for matrix in matrices_of(module)):
            add_hook_to_module(module, RoundWhenLoaded(), append=True)
    pieces = pieces_of(matrix for matrix in matrices if not matrix.is_meta)
    progress.stage(f"Rounding to {variant}", sum(rows.numel() for rows in pieces))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for done in pool.map(round_in_place, pieces):
            progress.advance(done)
    return float(rounded / sum(parameter.numel() for parameter in {*decoder.parameters(), *head.parameters()}))


def _matrices(name: str, module: Any) -> Iterator["torch.Tensor"]:
    """Views shaped [outputs, inputs], because GGUF's blocks run along the inputs."""
    import torch
    from transformers.pytorch_utils import Conv1D

    if isinstance(module, torch.nn.Linear | Conv1D):
        yield module.weight.data.T if isinstance(module, Conv1D) else module.weight.data
    elif "expert" in name or "Experts" in type(module).__name__:
        is_transposed = getattr(module, "is_transposed", type(module).__name__.startswith("Llama4"))
        for stack in module.parameters(recurse=False):
            if stack.ndim == 3:  # one matrix per expert
                yield from stack.data.mT if is_transposed else stack.data
