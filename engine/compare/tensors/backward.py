"""One backward pass tells what any small change inside a model does to the KL.

A change δ of one row's logits gives a KL of about ½ δᵀFδ, where F = diag(p) − ppᵀ. The pass sends back a random vector
whose covariance is F. So if g is the gradient at some layer's output and δy a change there, ½ (g · δy)² is an unbiased
estimate of the KL that δy adds to the sequence, to second order.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from engine.compare.inputs.layout import Layout
from engine.compare.running.tracing import Blocks, hidden_in
from engine.compare.sources.forward import ForwardPass
from engine.compare.sources.model import ModelSource
from engine.core.errors import AnchorscopeError, first_line, is_out_of_memory
from engine.core.progress import Progress

_COPIES_OF_LOGITS = 4  # that a batch holds at once


class BackwardPass(ForwardPass):
    """Hooks on the model see each layer once with gradients enabled. Only one block's activations exist at a time."""

    def __init__(self, source: ModelSource, progress: Progress) -> None:
        super().__init__(source.forward.model, progress)
        self._name, self._blocks = source.name, Blocks(self.model, source.name)
        self._batch_rows = max(1, source.batch_rows // _COPIES_OF_LOGITS)
        self._cut: tuple[torch.Tensor, torch.Tensor] | None = None  # the decoder's output, and the head's own copy

    def run(self, layout: Layout, sequence: int, weights: np.ndarray | None = None) -> None:
        """`weights` [rows of the layout] say how much each row's KL counts, if not fully.

        The random vectors depend only on the rows' numbers, so every device and a resumed run draw the same.
        """
        rows, tokens = np.flatnonzero(layout.sequence == sequence), self._tensor(layout.tokens_to_run(sequence))
        with self._differentiable():
            for start in range(0, len(rows), self._batch_rows):
                batch = rows[start : start + self._batch_rows]
                logits = self._logits(tokens, layout.prefix_length[batch])
                probe = self._probe(logits.detach(), batch)
                if weights is not None:
                    probe *= torch.from_numpy(np.sqrt(weights[batch, None], dtype=np.float32)).to(probe.device)
                logits.backward(probe)
                del logits, probe
            if self._cut:
                self._cut[0].backward(self._cut[1].grad)

    def _probe(self, logits: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        """Random signs give F with far less noise than a sampled token, whose rare draws would dominate the sum."""
        probabilities, width = logits.float().softmax(1), logits.shape[1]
        if not probabilities.sum().isfinite():
            raise AnchorscopeError(
                f"The reference, {self._name}, itself gives NaN or infinite values.", "Find their layer with `drift`."
            )
        drawn = [np.frombuffer(np.random.default_rng(row).bytes(-(-width // 8)), np.uint8) for row in rows]
        signs = 2 * np.unpackbits(np.stack(drawn), axis=1, count=width).view(np.int8) - 1
        probe = probabilities.sqrt().mul_(torch.from_numpy(signs).to(logits.device))
        return probe.sub_(probabilities.mul_(probe.sum(1, keepdim=True))).to(logits.dtype)

    def _to_cache(self, decoded: Any) -> Any:
        """The head's batches add up their gradients here, and the decoder is then run backwards once."""
        key = next(iter(decoded))
        self._cut = decoded[key], decoded[key].detach().requires_grad_()
        decoded[key] = self._cut[1]
        return decoded

    def _recomputed(self, forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        hidden, rest = hidden_in(arguments, options), list(map(_detached, arguments[1:]))
        others = {name: _detached(value) for name, value in options.items() if name != "hidden_states"}

        def block(hidden: torch.Tensor) -> Any:
            self._progress.check()
            return forward(hidden.clone(), *rest, **others)  # it may work in place

        return (
            checkpoint(block, hidden, use_reentrant=True, preserve_rng_state=False)
            if torch.is_grad_enabled()
            else block(hidden)
        )

    @contextmanager
    def _differentiable(self) -> Iterator[None]:
        start = self.model.get_input_embeddings().register_forward_hook(lambda _, __, output: with_gradient(output))
        try:
            with torch.enable_grad(), self._blocks.replaced(dict.fromkeys(range(len(self._blocks)), self._recomputed)):
                yield
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            raise AnchorscopeError(
                f"{self._name} could not be run backwards: {first_line(error)}",
                "Use an unquantised model as the reference, or find the layer with `drift`.",
            ) from error
        finally:
            start.remove()
            self._state = self._cut = None


def with_gradient(values: torch.Tensor) -> torch.Tensor:
    """The weights are frozen, so a gradient reaches an embedding only if it is asked for. The copy may be changed."""
    return values.requires_grad_().clone() if torch.is_grad_enabled() else values


def _detached(value: Any) -> Any:
    return value.detach() if isinstance(value, torch.Tensor) else value
