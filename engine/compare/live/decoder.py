"""A decoder gives a model's logits for sequences that share their start, running only what is new."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

from engine.compare.inputs.layout import shared_length
from engine.compare.running.tracing import Blocks, Trace, hidden_out
from engine.compare.sources.forward import cache_in
from engine.models.loading import LanguageModel, input_device


class Decoder:
    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._fed: list[int] = []
        self._cache: dict[str, Any] = {}  # as the model's own arguments

    def fork(self) -> "Decoder":
        other = Decoder(self._model)
        with torch.inference_mode():
            other._fed, other._cache = list(self._fed), copy.deepcopy(self._cache)
        return other

    @torch.inference_mode()
    def logits(self, tokens: Sequence[int], row_count: int = 1) -> torch.Tensor:
        """Give the logits [row_count, V] that follow each of the last tokens."""
        # Until the pass has ended the cache is in no known state, so a retry must start again.
        fed, cache, self._fed, self._cache = self._fed, self._cache, [], {}
        kept = min(shared_length(fed, tokens), len(tokens) - row_count)
        is_one_more = kept == len(fed) == len(tokens) - 1  # which any kind of cache can take
        if not (kept and cache and (is_one_more or _can_rewind(cache))):
            kept, cache = 0, {}
        elif kept < len(fed):
            cache["past_key_values"].crop(kept - len(fed))
        output = self._model(input_ids=self._ids(tokens[kept:]), use_cache=True, logits_to_keep=row_count, **cache)
        self._fed, self._cache = list(tokens), cache_in(output, self._model)
        logits: torch.Tensor = output.logits[0, -row_count:]
        return logits

    @torch.inference_mode()
    def logits_by_layer(self, tokens: Sequence[int], name: str) -> torch.Tensor:
        """Give the logits [blocks, V] that would follow the tokens if the model ended after each of its blocks.

        The blocks' outputs pass through the model as one sequence, so they get its own last norm, head, scale and cap.
        """
        blocks, trace = Blocks(self._model, name), Trace()
        with blocks.replaced(blocks.recording(trace)):
            self.logits(tokens)
        outputs = [trace.outputs[index] for index in range(len(blocks))]
        states = torch.cat([hidden_out(output)[..., -1:, :].to(blocks.device) for output in outputs], dim=-2)
        as_output = states if isinstance(outputs[-1], torch.Tensor) else (states, *outputs[-1][1:])
        with blocks.replaced({len(blocks) - 1: lambda *_, **__: as_output}):
            logits: torch.Tensor = self._model(input_ids=self._ids(tokens[-1:]).repeat(1, len(blocks))).logits[0]
        return logits

    def _ids(self, tokens: Sequence[int]) -> torch.Tensor:
        return torch.tensor([list(tokens)], device=input_device(self._model))


def _can_rewind(cache: dict[str, Any]) -> bool:
    """A sliding window and a recurrent state have forgotten what they were."""
    past: Any = cache.get("past_key_values")
    return type(past) is DynamicCache and all(type(layer) is DynamicLayer for layer in past.layers)
