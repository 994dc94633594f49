"""GGUF's quantised blocks are widened to float32 with torch's own operations, on whichever device they lie."""

import torch
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from transformers.integrations.gguf import dequant

_FIVE_BITS = "Q5_0", "Q5_1"  # which transformers lacks
# The gguf library widens the rest, but ten times too slowly to do it at every use.
TYPES = frozenset([*dequant.GGML_NAME.values(), *_FIVE_BITS])


def width_of(byte_count: int, kind: str) -> int:
    """Give the number of weights in a row of that many bytes."""
    length, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType[kind]]
    return byte_count // block_bytes * length


def widen(rows: torch.Tensor, kind: str) -> torch.Tensor:
    """Turn rows of bytes [..., bytes] into their weights [..., width]."""
    code = GGMLQuantizationType[kind]
    blocks = rows.reshape(-1, GGML_QUANT_SIZES[code][1])
    values = _five_bits(blocks) if kind in _FIVE_BITS else dequant.dequantize(blocks, code)
    return values.view(*rows.shape[:-1], -1)


def _five_bits(blocks: torch.Tensor) -> torch.Tensor:
    """A block is a float16 scale, in Q5_1 a float16 minimum, the 32 fifth bits, and then 16 pairs of nibbles."""
    halves, fifths, pairs = blocks[:, :-20].view(torch.float16).float(), blocks[:, -20:-16], blocks[:, -16:]
    bits = torch.arange(256, device=blocks.device)[:, None] >> torch.arange(8, device=blocks.device) & 1
    spread = (16 * bits).to(torch.uint8).view(torch.int64).flatten()  # a byte's eight bits, each in a byte of its own
    codes = spread.index_select(0, fifths.flatten().int()).view(torch.uint8).view(-1, 32)
    codes |= torch.cat([pairs & 15, pairs >> 4], dim=1)
    if halves.shape[1] == 1:
        return (codes.view(torch.int8) - 16).float().mul_(halves)
    return codes.float().mul_(halves[:, :1]).add_(halves[:, 1:])
