"""On the CPU, causal attention over a short sequence is done in strips, each over only the keys that it may see.

torch's own kernel skips later keys 512 at a time, so at the usual context of 512 half of its work is masked away.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

_STRIP = 64  # queries
_LENGTHS = range(4 * _STRIP - 1, 1025)  # outside these there is little to gain


class AttentionInStrips(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Iterable[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        options = kwargs or {}
        if function is scaled_dot_product_attention and len(args) == 3 and options.get("is_causal"):
            query, key, _ = args
            is_plain = query.is_cpu and query.ndim == 4 and options.get("attn_mask") is None
            if is_plain and query.shape[2] == key.shape[2] and query.shape[2] in _LENGTHS:
                return _in_strips(*args, **options)
        return function(*args, **options)


def _in_strips(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **options: Any) -> torch.Tensor:
    """Each is [sequences, heads, tokens, width]."""
    length, strips = query.shape[2], []
    mask = query.new_full((length, length), -torch.inf).triu_(1)
    for start in range(0, length, _STRIP):
        own, seen = slice(start, start + _STRIP), slice(start + _STRIP)
        masking: dict[str, Any] = {"attn_mask": mask[own, seen], "is_causal": False}
        strip = scaled_dot_product_attention(query[:, :, own], key[:, :, seen], value[:, :, seen], **options | masking)
        strips.append(strip.transpose(1, 2))
    return torch.cat(strips, dim=1).transpose(1, 2)  # in the order in which a model will join the heads
