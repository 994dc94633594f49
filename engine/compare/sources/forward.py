"""A loaded transformers model is run for the rows of a layout."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from engine.compare.analysis.trajectories import RECORDED_TOKENS, Continuation
from engine.compare.inputs.layout import Batch, Layout, sharing_a_pass
from engine.core.errors import AnchorscopeError, is_out_of_memory
from engine.core.progress import Notice, Progress
from engine.models.attention import AttentionInStrips
from engine.models.batches import with_room
from engine.models.generation import generate_greedily
from engine.models.loading import LanguageModel, context_limit, input_device, text_decoder

_PADDING = 7  # tokens
_CACHE_NAMES = ("past_key_values", "cache", "cache_params", "state")


class _Decoded(Exception):
    """It carries the decoder's output out of the model, before the head is run."""


class ForwardPass:
    """It runs the decoder once per sequence and the head once per batch, so a sequence's logits never exist whole.

    With `decode`, it feeds one token at a time through the model's cache instead. With `reshaped`, a sequence is padded
    and doubled, which changes nothing but the rounding. With `batch_tokens`, the decoder runs the sequences of each of
    `Layout.passes` together.
    """

    def __init__(
        self,
        model: LanguageModel,
        progress: Progress,
        *,
        decode: bool = False,
        reshaped: bool = False,
        batch_tokens: int = 0,
    ) -> None:
        self._batch_tokens, self.batch_size = batch_tokens, 1  # the most sequences that have shared a pass
        self._layout: Layout | None = None  # whose passes are known
        self._waiting: dict[int, Any] = {}  # the decoder's output for the later sequences of the current pass
        self.model, self._progress, self._decode, self._reshaped = model, progress, decode, reshaped
        self._sequence: int | None = None
        self._state: Any = None  # of the current sequence: the decoder's output, or the cache
        self._fed = 0

    def restarted(self) -> "ForwardPass":
        """Make a pass of the same model with nothing cached, for another layout."""
        return ForwardPass(self.model, self._progress, decode=self._decode)

    def read(self, layout: Layout, batch: Batch) -> torch.Tensor:
        lengths = layout.prefix_length[batch.rows]
        if batch.sequence != self._sequence or self._fed >= lengths[0]:
            self._sequence, self._state, self._fed = batch.sequence, None, 0
        tokens = self._tensor(layout.tokens_to_run(batch.sequence))
        if self._decode:
            with torch.inference_mode():
                return torch.stack([self._feed_until(tokens, int(length)) for length in lengths])
        with torch.inference_mode(), AttentionInStrips():
            if self._state is None and self._batch_tokens:
                self._state = self._decoded_in_pass(layout, batch.sequence)
            return self._logits(tokens, lengths)

    def continue_greedily(self, prompt: Sequence[int], token_count: int) -> Continuation:
        scores: list[dict[int, float]] = []

        def record(ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            values, tokens = (part.cpu() for part in logits[0].topk(min(RECORDED_TOKENS, logits.shape[1])))
            known = values.isfinite()
            scores.append(dict(zip(tokens[known].tolist(), values[known].tolist(), strict=True)))
            self._progress.advance()
            return logits

        def generate() -> list[int]:
            scores.clear()
            options = {"eos_token_id": None, "logits_processor": [record]}
            return generate_greedily(self.model, self._tensor(prompt)[None], token_count, lambda _: None, **options)

        self._sequence = self._state = None  # a cache of the last rows would only take memory
        return Continuation(with_room(generate, self._progress), scores)

    def _logits(self, tokens: torch.Tensor, lengths: np.ndarray) -> torch.Tensor:
        positions = (lengths - 1).tolist()  # not a tensor, which would have to be on the last block's device
        with self._decoder_cached():
            logits: torch.Tensor = self.model(
                input_ids=self._reshape(tokens) if self._reshaped else tokens[None],
                use_cache=False,
                logits_to_keep=positions,
            ).logits[0]
        # A few architectures ignore logits_to_keep.
        return logits if len(logits) == len(positions) else logits[positions]

    def _decoded_in_pass(self, layout: Layout, sequence: int) -> Any:
        """Give the decoder's output for a sequence that shares a pass, or None for one that must run alone."""
        if layout is not self._layout:
            self._layout, self._passes, self._waiting = layout, layout.passes(self._batch_tokens), {}
        together = sharing_a_pass(self._passes, sequence)
        if sequence not in self._waiting and len(together) > 1:
            self._waiting = {}
            try:
                decoded = self._run_decoder(self._tensor(np.stack([layout.tokens_to_run(one) for one in together])))
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                decoded = None
                self._progress.report(Notice("Memory ran out, so sequences now run one at a time."))
            if decoded is None:
                self._batch_tokens = 0
                return None
            self.batch_size = max(self.batch_size, len(together))
            for index, one in enumerate(together):
                self._waiting[one] = part = copy.copy(decoded)
                part["last_hidden_state"] = decoded.last_hidden_state[index : index + 1]
        return self._waiting.pop(sequence, None)

    def _run_decoder(self, tokens: torch.Tensor) -> Any:
        """Run the model on tokens [S, L] as far as its head. Give None if its decoder is not a step of its own."""

        def stop(_: object, __: object, decoded: Any) -> None:
            raise _Decoded(decoded)

        decoder = text_decoder(self.model)
        blocks = (block for stack in decoder.children() if isinstance(stack, torch.nn.ModuleList) for block in stack)
        with ExitStack() as hooks:
            hooks.enter_context(decoder.register_forward_hook(stop))
            for block in blocks:  # a pass of a large model can take minutes
                hooks.enter_context(block.register_forward_pre_hook(lambda *_: self._progress.check()))
            try:
                self.model(input_ids=tokens, use_cache=False, logits_to_keep=1)
            except _Decoded as stopped:
                states = getattr(stopped.args[0], "last_hidden_state", None)
                return stopped.args[0] if states is not None and states.shape[:-1] == tokens.shape else None
        return None

    def _to_cache(self, decoded: Any) -> Any:
        return decoded

    def _reshape(self, tokens: torch.Tensor) -> torch.Tensor:
        room = (context_limit(self.model.config) or len(tokens) + _PADDING) - len(tokens)
        return torch.cat([tokens, tokens[-1:].repeat(max(0, min(_PADDING, room)))]).repeat(2, 1)

    def _feed_until(self, tokens: torch.Tensor, length: int) -> torch.Tensor:
        # Until it has all been fed the cache is in no known state, and a retry must start the sequence again.
        fed, self._fed = self._fed, len(tokens)
        for position in range(fed, length):
            self._progress.check()
            output = self.model(input_ids=tokens[None, position : position + 1], use_cache=True, **self._state or {})
            self._state = cache_in(output, self.model)
            if not self._state:
                raise AnchorscopeError(
                    "This model returns no cache, so it cannot be fed token by token.", "Feed it whole sequences."
                )
        self._fed = length
        logits: torch.Tensor = output.logits[0, -1]
        return logits

    def _tensor(self, values: Sequence[int] | np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.array(values, np.int64)).to(input_device(self.model))

    @contextmanager
    def _decoder_cached(self) -> Iterator[None]:
        """Reuse the decoder's output while still calling the whole model, whose head may scale or cap its logits."""
        decoder = text_decoder(self.model)
        if decoder is self.model:
            yield
            return
        forward = decoder.forward

        def cached(*arguments: object, **options: object) -> Any:
            if self._state is None:
                self._state = self._to_cache(forward(*arguments, **options))
            return self._state

        decoder.forward = cached
        try:
            yield
        finally:
            decoder.forward = forward


def cache_in(output: Any, model: LanguageModel) -> dict[str, Any]:
    """Give the arguments that pass a cache back. A model ignores one that it does not name, and would have no past."""
    accepted = inspect.signature(model.forward).parameters
    return {name: output[name] for name in _CACHE_NAMES if name in output and name in accepted}
