"""A loaded transformers model is run for the rows of a layout. Its head can be extracted and run alone.

A head is a linear map, then perhaps a scale and a soft cap.
"""

import copy
import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
from accelerate.utils import align_module_device

from engine.compare.analysis.trajectories import RECORDED_TOKENS, Continuation
from engine.compare.inputs.layout import Batch, Layout
from engine.compare.kernels.rows import Dense
from engine.compare.sources.base import SourceContext
from engine.compare.sources.capture_file import Head, PackedTensor
from engine.core.errors import AnchorscopeError, is_out_of_memory
from engine.core.progress import Notice, Progress
from engine.models.attention import AttentionInStrips
from engine.models.batches import with_room
from engine.models.generation import generate_greedily
from engine.models.held import narrowest, stored_values
from engine.models.loading import LanguageModel, context_limit, input_device, text_decoder
from engine.models.placement import place
from engine.models.store import NARROW_TYPES, WeightStore

PROBED_ROWS = 16  # enough to tell a head's scale and cap

_PADDING = 7  # tokens
_CACHE_NAMES = ("past_key_values", "cache", "cache_params", "state")
_ROUNDINGS = 8
_ORDER_OF_SUMS = 1e-5  # the relative error of adding thousands of float32 products in another order
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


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
        together = range(*np.searchsorted(self._passes, self._passes[sequence] + np.arange(2)))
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


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def to_bits(tensor: torch.Tensor) -> np.ndarray:
    """numpy has no bfloat16, so 16-bit floats of either kind are kept as integers."""
    tensor = tensor.detach().cpu().contiguous()
    return (tensor.view(torch.int16) if tensor.element_size() == 2 else tensor).numpy()


def from_bits(bits: np.ndarray, dtype: str) -> torch.Tensor:
    return torch.from_numpy(np.require(bits, requirements="W")).view(_DTYPES[dtype])


def pack(tensor: torch.Tensor) -> PackedTensor:
    """Store a tensor in the narrowest type that loses nothing. A model run in float32 often has 16-bit weights."""
    stored = stored_values(tensor)
    narrow = narrowest(stored.cpu(), NARROW_TYPES.values())
    # A view would keep the whole of a mapped file of weights in memory.
    return PackedTensor(to_bits(narrow.clone() if narrow is stored else narrow), dtype_name(narrow))


@dataclass(frozen=True)
class _ScaleAndCap:
    multiplier: float = 1.0
    divisor: float = 1.0  # not folded into the multiplier, which would round differently
    soft_cap: float = 0.0

    def __call__(self, logits: torch.Tensor) -> torch.Tensor:
        if self.multiplier != 1 or self.divisor != 1:
            logits = logits * self.multiplier / self.divisor
        return (logits / self.soft_cap).tanh() * self.soft_cap if self.soft_cap else logits


class LoadedHead:
    def __init__(self, head: Head, name: str, context: SourceContext) -> None:
        self._dtype, dtype = head.dtype, _DTYPES[head.dtype]
        self.store = store = WeightStore(f"the head of {name}", place(head.weight.bits.nbytes, context.device))
        context.cleanup.callback(store.close)
        self._weight = store.hold(from_bits(head.weight.bits, head.weight.dtype), dtype)
        self._bias = from_bits(head.bias.bits, head.bias.dtype).to(store.device, dtype) if head.bias else None
        self._scale_and_cap = _ScaleAndCap(head.multiplier, head.divisor, head.soft_cap)

    def logits(self, hidden: np.ndarray) -> torch.Tensor:
        states = from_bits(hidden, self._dtype).to(self._weight.device)
        return self._scale_and_cap(torch.nn.functional.linear(states, self._weight, self._bias))


class HeadInput(ExitStack):
    """Within its block, it records what a model's head is given."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self._seen: list[torch.Tensor] = []
        linear = model.get_output_embeddings()
        if isinstance(linear, torch.nn.Linear) and linear.weight.is_floating_point():
            self.enter_context(linear.register_forward_pre_hook(lambda _, given: self._seen.append(given[0])))

    def of(self, layout: Layout, batch: Batch) -> torch.Tensor | None:
        """Give it for the rows of a batch [N, H], or None unless the head is a plain linear layer that was called."""
        if not self._seen:
            return None
        hidden = torch.cat([part.flatten(0, -2) for part in self._seen])
        # Token by token, or in a model that ignores logits_to_keep, the head also sees positions that are no rows.
        if len(hidden) != len(batch):
            lengths = layout.prefix_length[batch.rows]
            hidden = hidden[(lengths - lengths[-1] - 1 if len(self._seen) > 1 else lengths - 1).tolist()]
        return hidden


def run_with_head_input(forward: ForwardPass, layout: Layout, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """Run a batch, and give the input of the model's head [N, H] and the model's logits [N, V]."""
    with HeadInput(forward.model) as head_input:
        logits = forward.read(layout, batch)
    if (hidden := head_input.of(layout, batch)) is None:
        raise _cannot_capture("its head is not a plain linear layer")
    return hidden, logits


def find_head(model: Any, hidden: torch.Tensor, logits: torch.Tensor) -> Head:
    """Find the head that turns `hidden` [N, H] into `logits`, trying the config's numbers as its scale and cap."""
    linear = model.get_output_embeddings()
    with align_module_device(linear):  # its weights may have been offloaded
        plain = torch.nn.functional.linear(hidden.to(linear.weight.device), linear.weight, linear.bias)
        plain = plain.to(logits.device)
        weight, bias = pack(linear.weight), None if linear.bias is None else pack(linear.bias)
    settings = model.config.get_text_config().to_dict() | model.config.to_dict()
    numbers = {
        float(value)
        for key, value in settings.items()
        if re.search("logit|lm_head|output_mult", key) and type(value) in (int, float) and value
    }
    scales = [(1.0, 1.0), *((number, 1.0) for number in numbers), *((1.0, number) for number in numbers)]
    if plain.shape != logits.shape:
        raise _cannot_capture(f"its head is {plain.shape[1]:,} wide and its logits {logits.shape[1]:,}")
    options = (_ScaleAndCap(*scale, cap) for scale, cap in product(scales, (0.0, *numbers)))
    found = min(options, key=lambda option: largest_error(option(plain), logits))
    return Head(weight, bias, dtype_name(hidden), found.multiplier, found.divisor, found.soft_cap)


def exact_head(model: Any, hidden: np.ndarray, rows: Dense, context: SourceContext) -> Head | None:
    """Find a head that turns the bits `hidden` into the very same logits as `rows`, if there is one."""
    states, logits = from_bits(hidden, dtype_name(model)), torch.as_tensor(rows)
    try:
        head = find_head(model, states[:PROBED_ROWS], logits[:PROBED_ROWS])
    except AnchorscopeError:
        return None
    loaded = LoadedHead(head, "the reference", context)
    with closing(loaded.store):
        return head if torch.equal(loaded.logits(hidden).to(logits.device).to(logits.dtype), logits) else None


def largest_error(replayed: torch.Tensor, logits: torch.Tensor) -> float:
    """A logit that is NaN or infinite has no error if its replay is the same."""
    replayed, logits = replayed.to(logits.device).float(), logits.float()
    is_same = (replayed == logits) | (replayed.isnan() & logits.isnan())
    return float((replayed - logits).abs_().nan_to_num_(torch.inf, torch.inf).masked_fill_(is_same, 0).max())


def check_replay(replayed: torch.Tensor, logits: torch.Tensor, *, must_be_finite: bool) -> float:
    """Return the largest difference, and refuse one that is more than a few roundings of the model's own type."""
    if must_be_finite and not logits.isfinite().all():
        raise _cannot_capture("it gives non-finite logits")
    error, largest = largest_error(replayed, logits), float(logits.nan_to_num(0, 0, 0).abs_().max())
    if error > max(_ROUNDINGS * torch.finfo(replayed.dtype).eps, _ORDER_OF_SUMS) * largest:
        raise _cannot_capture(f"replaying its head is off by up to {error:.3g}")
    return error


def _cannot_capture(reason: str) -> AnchorscopeError:
    return AnchorscopeError(
        f"This model cannot be captured exactly: {reason}.",
        "Compare it live where both models fit in memory, or write a llama.cpp base file.",
    )
