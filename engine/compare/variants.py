"""Candidates made from the reference itself: run in a narrower float, or with weights rounded as in GGUF."""

from typing import TYPE_CHECKING, Any

from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress

if TYPE_CHECKING:
    import torch

FLOAT_VARIANTS = {"bf16": "bfloat16", "fp16": "float16"}
ROUNDED_VARIANTS = ("q8_0", "q4_0")
VARIANTS = (*FLOAT_VARIANTS, *ROUNDED_VARIANTS)


def check_variant(name: str) -> str:
    if name.lower() not in VARIANTS:
        raise AnchorscopeError(f"There is no variant called {name!r}.", f"Choose from {', '.join(VARIANTS)}.")
    return name.lower()


def round_weights(model: Any, variant: str, progress: Progress) -> float:
    """Round the linear layers in place, and return the share of all parameters that were rounded.

    Embeddings and the head are left alone, as llama.cpp keeps them finer than the rest. So is a matrix whose rows do
    not divide into the type's blocks.
    """
    import gguf
    import torch

    kind = gguf.GGMLQuantizationType[variant.upper()]
    block_length = gguf.GGML_QUANT_SIZES[kind][0]
    matrices = [matrix for matrix in _linear_weights(model) if matrix.shape[-1] % block_length == 0]
    rounded = sum(matrix.numel() for matrix in matrices)
    if not rounded:
        raise AnchorscopeError(
            f"No weight of this model can be rounded to {variant}, which needs widths that divide by {block_length}.",
            "Use the variant bf16 or fp16.",
        )
    progress.stage(f"Rounding to {variant}", rounded)
    for matrix in matrices:
        values = matrix.float().cpu().contiguous().numpy()
        matrix.copy_(torch.from_numpy(gguf.dequantize(gguf.quantize(values, kind), kind)))
        progress.advance(matrix.numel())
    return float(rounded / sum(parameter.numel() for parameter in model.parameters()))


def _linear_weights(model: Any) -> list["torch.Tensor"]:
    """Views shaped [outputs, inputs], because GGUF's blocks run along the inputs."""
    import torch
    from transformers.pytorch_utils import Conv1D

    head = model.get_output_embeddings()
    return [
        module.weight.T if isinstance(module, Conv1D) else module.weight
        for module in model.modules()
        if isinstance(module, torch.nn.Linear | Conv1D) and module is not head
    ]
