"""Running a loaded transformers model for the rows of a layout."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from engine.compare.layout import Batch, Layout
from engine.compare.rows import Dense
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.models.generation import generate_greedily
from engine.models.loading import LanguageModel, text_decoder

_CACHE_NAMES = ("past_key_values", "cache", "cache_params", "state")


def as_rows(logits: torch.Tensor) -> Dense:
    """Logits stay on a CUDA device. Apple's GPUs have no float64, so theirs come to the CPU."""
    return logits if logits.is_cuda else logits.float().cpu().numpy()


class Forward:
    """Runs the decoder once per sequence and the head once per batch, so a long sequence's logits never exist whole.

    With `decode`, it feeds one token at a time through the model's cache instead.
    """

    def __init__(self, model: LanguageModel, progress: Progress, *, decode: bool = False) -> None:
        self.model, self._progress, self._decode = model, progress, decode
        self._sequence: int | None = None
        self._state: Any = None  # of the current sequence: the decoder's output, or the cache
        self._fed = 0

    def read(self, layout: Layout, batch: Batch) -> torch.Tensor:
        if batch.sequence != self._sequence:
            self._sequence, self._state, self._fed = batch.sequence, None, 0
        tokens = self._tensor(layout.tokens_to_run(batch.sequence))
        lengths = layout.prefix_length[batch.rows]
        with torch.inference_mode():
            if self._decode:
                return torch.stack([self._feed_until(tokens, int(length)) for length in lengths])
            positions = self._tensor(lengths - 1)
            with self._decoder_remembered():
                logits: torch.Tensor = self.model(
                    input_ids=tokens[None], use_cache=False, logits_to_keep=positions
                ).logits[0]
        return (
            logits if len(logits) == len(positions) else logits[positions]
        )  # a few architectures ignore logits_to_keep

    def continue_greedily(self, prompt: Sequence[int], token_count: int) -> list[int]:
        ids = self._tensor(prompt)[None]
        return generate_greedily(self.model, ids, token_count, lambda _: self._progress.advance(), eos_token_id=None)

    def _feed_until(self, tokens: torch.Tensor, length: int) -> torch.Tensor:
        # A model ignores an argument that it does not name, and would then see each token with no past.
        accepted = inspect.signature(self.model.forward).parameters
        for place in range(self._fed, length):
            self._progress.check()
            output = self.model(input_ids=tokens[None, place : place + 1], use_cache=True, **self._state or {})
            self._state = {name: output[name] for name in _CACHE_NAMES if name in output and name in accepted}
            if not self._state:
                raise AnchorscopeError(
                    "This model returns no cache, so it cannot be fed token by token.", "Leave out --decode."
                )
        self._fed = length
        logits: torch.Tensor = output.logits[0, -1]
        return logits

    def _tensor(self, values: Sequence[int] | np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.array(values, np.int64)).to(self.model.device)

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
