"""Greedy decoding that can be watched and cancelled token by token."""

from collections.abc import Callable
from typing import Any

import torch

from engine.models.loading import LanguageModel


def generate_greedily(
    model: LanguageModel, prompt: torch.Tensor, max_new_tokens: int, on_token: Callable[[int], None], **options: Any
) -> list[int]:
    """The new tokens after `prompt`, which is token ids [1, L] or embeddings [1, L, H]."""
    tokens: list[int] = []

    def watch(ids: torch.Tensor, scores: object, **_: object) -> torch.Tensor:
        tokens.append(int(ids[0, -1]))
        on_token(tokens[-1])
        return torch.zeros(1, dtype=torch.bool, device=ids.device)

    with torch.inference_mode():
        model.generate(
            **{"inputs_embeds" if prompt.ndim == 3 else "input_ids": prompt},
            attention_mask=torch.ones(prompt.shape[:2], dtype=torch.long, device=prompt.device),
            max_new_tokens=max_new_tokens,
            stopping_criteria=[watch],
            **options,
        )
    return tokens
