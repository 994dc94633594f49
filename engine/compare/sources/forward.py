"""Running a loaded transformers model for the rows of a layout."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from engine.compare.analysis.trajectories import RIVAL_TOKENS, Continuation
from engine.compare.inputs.layout import Batch, Layout
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.models.generation import generate_greedily
from engine.models.loading import LanguageModel, context_limit, text_decoder

_PADDING = 7  # tokens
_CACHE_NAMES = ("past_key_values", "cache", "cache_params", "state")


class Forward:
    """Runs the decoder once per sequence and the head once per batch, so a long sequence's logits never exist whole.

    With `decode`, it feeds one token at a time through the model's cache instead. With `reshaped`, a sequence is padded
    and doubled, which changes nothing but the rounding.
    """

    def __init__(
        self, model: LanguageModel, progress: Progress, *, decode: bool = False, reshaped: bool = False
    ) -> None:
        self.model, self._progress, self._decode, self._reshaped = model, progress, decode, reshaped
        self._sequence: int | None = None
        self._state: Any = None  # of the current sequence: the decoder's output, or the cache
        self._fed = 0

    def afresh(self) -> "Forward":
        """The same model, for another layout."""
        return Forward(self.model, self._progress, decode=self._decode)

    def read(self, layout: Layout, batch: Batch) -> torch.Tensor:
        lengths = layout.prefix_length[batch.rows]
        if batch.sequence != self._sequence or self._fed >= lengths[0]:
            self._sequence, self._state, self._fed = batch.sequence, None, 0
        tokens = self._tensor(layout.tokens_to_run(batch.sequence))
        with torch.inference_mode():
            if self._decode:
                return torch.stack([self._feed_until(tokens, int(length)) for length in lengths])
            positions = self._tensor(lengths - 1)
            with self._decoder_remembered():
                logits: torch.Tensor = self.model(
                    input_ids=self._reshape(tokens) if self._reshaped else tokens[None],
                    use_cache=False,
                    logits_to_keep=positions,
                ).logits[0]
        # A few architectures ignore logits_to_keep.
        return logits if len(logits) == len(positions) else logits[positions]

    def continue_greedily(self, prompt: Sequence[int], token_count: int) -> Continuation:
        scores: list[dict[int, float]] = []

        def record(ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            values, tokens = logits[0].topk(min(RIVAL_TOKENS, logits.shape[1]))
            known = values.isfinite()
            scores.append(dict(zip(tokens[known].tolist(), values[known].tolist(), strict=True)))
            self._progress.advance()
            return logits

        ids, options = self._tensor(prompt)[None], {"eos_token_id": None, "logits_processor": [record]}
        return Continuation(generate_greedily(self.model, ids, token_count, lambda _: None, **options), scores)

    def _reshape(self, tokens: torch.Tensor) -> torch.Tensor:
        room = (context_limit(self.model.config) or len(tokens) + _PADDING) - len(tokens)
        return torch.cat([tokens, tokens[-1:].repeat(max(0, min(_PADDING, room)))]).repeat(2, 1)

    def _feed_until(self, tokens: torch.Tensor, length: int) -> torch.Tensor:
        # A model ignores an argument that it does not name, and would then see each token with no past.
        accepted = inspect.signature(self.model.forward).parameters
        # Until it has all been fed the cache is in no known state, and a retry must start the sequence again.
        fed, self._fed = self._fed, len(tokens)
        for place in range(fed, length):
            self._progress.check()
            output = self.model(input_ids=tokens[None, place : place + 1], use_cache=True, **self._state or {})
            self._state = {name: output[name] for name in _CACHE_NAMES if name in output and name in accepted}
            if not self._state:
                raise AnchorscopeError(
                    "This model returns no cache, so it cannot be fed token by token.", "Feed it whole sequences."
                )
        self._fed = length
        logits: torch.Tensor = output.logits[0, -1]
        return logits

    def _tensor(self, values: Sequence[int] | np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(np.array(values, np.int64))
        is_offloaded = self.model.device.type == "meta"
        return tensor if is_offloaded else tensor.to(self.model.device)

    @contextmanager
    def _decoder_remembered(self) -> Iterator[None]:
        """Reuse the decoder's output while still calling the whole model, whose head may scale or cap its logits."""
        decoder = text_decoder(self.model)
        if decoder is self.model:
            yield
            return
        forward = decoder.forward

        def remembered(*arguments: object, **options: object) -> Any:
            if self._state is None:
                self._state = forward(*arguments, **options)
            return self._state

        decoder.forward = remembered
        try:
            yield
        finally:
            decoder.forward = forward
