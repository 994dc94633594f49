"""A running llama-server or vLLM is a source, which is sent token ids.

A server gives only the likeliest tokens' log-probs, so its KL is a lower bound.
"""

from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

import numpy as np

from engine.compare.analysis.trajectories import RECORDED_TOKENS, TRAJECTORY_TOKENS, Continuation
from engine.compare.inputs.layout import Batch, Layout
from engine.compare.kernels.rows import TopLogProbs
from engine.compare.sources.base import (
    DEFAULT_TIMEOUT_SECONDS,
    LLAMA_SERVER_TOP_K,
    VLLM_TOP_K,
    LogitSource,
    SourceContext,
)
from engine.compare.sources.server_connection import SMALLER_CONTEXT, Connection, NoSuchEndpoint, Refused
from engine.compare.sources.server_models import ServedModel, choose_model, list_models, name_for_each, named
from engine.compare.sources.server_protocols import LlamaServer, ServerVocabulary, Vllm
from engine.core.credentials import credentials_refused
from engine.core.errors import AnchorscopeError
from engine.core.results import Input

_BATCH_ROWS = 16  # each is a request, and progress moves between batches


class ServerSource(LogitSource):
    offered_as = "a server’s address"

    model_label: str  # what the result calls its model; known after `prepare`
    _server: LlamaServer | Vllm

    def __init__(self, argument: str, context: SourceContext) -> None:
        super().__init__(argument, context)
        if any(mark in argument for mark in "@?#"):
            raise credentials_refused()
        try:
            host = urlsplit(argument).netloc
        except ValueError as error:
            raise AnchorscopeError(
                f"{argument} is not a valid address.", "Write it like http://localhost:8080."
            ) from error
        timeout, names = context.options.timeout or DEFAULT_TIMEOUT_SECONDS, context.options.model_name
        self._connection = Connection(argument, timeout, self.progress, context.cleanup)
        # Whether the number of names is right can be told only in `prepare`, once every side is open.
        self.model_name = names[min(context.server_count, len(names) - 1)] if names else ""
        context.server_count += 1
        self.name = f"{self._connection.quotable(self.model_name)} at {host}" if self.model_name else host
        self._listed: ServedModel | None = None
        self._scored: tuple[int, list[dict[int, float]]] = (-1, [])  # vLLM's rows of one sequence

    @classmethod
    def recognises(cls, argument: str) -> bool:
        return argument.lower().startswith(("http://", "https://"))

    def prepare(self) -> None:
        connection, options = self._connection, self.context.options
        name_for_each(options.model_name, self.context.server_count)
        self.progress.stage(f"Asking {self.name}")
        chosen = choose_model(connection, self.model_name)
        model = chosen.id if chosen else self.model_name or None
        if model and not chosen:
            self.context.warn(f"{connection.url} lists no models, so nothing shows that it used “{model}”.")
        try:
            self._server = LlamaServer(connection, model)
            self._server.next_logprobs([0], 1, use_cache=False)
        except NoSuchEndpoint:
            self._server = Vllm(connection, model)
        if chosen:  # a router describes a model only now that it has loaded it
            models = list_models(connection)
            self._listed = named(models, model) or chosen
            self.context_limit = _longest_sequence(named(models, chosen.parent) or self._listed)
        with suppress(Refused):  # vLLM can be started without a tokenizer
            if letter := self._server.tokenize("a"):
                self.vocabulary = ServerVocabulary(self._server, letter)
        self._top_k = options.top_k or (VLLM_TOP_K if isinstance(self._server, Vllm) else LLAMA_SERVER_TOP_K)
        self.model_label = connection.quotable(model or "a model")
        self.description = f"{self.model_label} at {connection.url}, by its top {self._top_k} log-probs"

    def check(self, layout: Layout, prompts: Sequence[Sequence[int]]) -> None:
        if isinstance(self._server, LlamaServer):
            longest = max([int(layout.prefix_length.max()) + 1, *(len(one) + TRAJECTORY_TOKENS for one in prompts)])
        elif prompts or self.context.decode:
            raise self._only_whole_sequences()
        else:
            longest = int(np.diff(layout.offsets).max())
        if self.context_limit and longest > self.context_limit:
            raise AnchorscopeError(
                f"The input reaches {longest:,} tokens, and the context of {self.name} takes {self.context_limit:,}.",
                SMALLER_CONTEXT,
            )

    @property
    def batch_rows(self) -> int:
        return _BATCH_ROWS

    def read(self, layout: Layout, batch: Batch) -> TopLogProbs:
        tokens, lengths = layout.tokens_of(batch.sequence).tolist(), layout.prefix_length[batch.rows].tolist()
        if isinstance(self._server, LlamaServer):
            # Without its cache, the server computes each prefix afresh, which is slower but repeatable.
            rows = [
                self._server.next_logprobs(tokens[:length], self._top_k, use_cache=self.context.decode)
                for length in lengths
            ]
            self._require_same_model()
            return TopLogProbs(rows)
        if self._scored[0] != batch.sequence:
            rows = self._server.prompt_logprobs(tokens, self._top_k)
            self._require_same_model()
            self._scored = batch.sequence, rows
        return TopLogProbs([self._scored[1][length - 1] for length in lengths])

    def continue_greedily(self, prompt: Sequence[int], token_count: int) -> Continuation:
        """Ask for one token at a time. Left to generate, llama-server stops at EOS and fails on broken characters."""
        if not isinstance(self._server, LlamaServer):
            raise self._only_whole_sequences()
        tokens: list[int] = []
        scores = []
        for _ in range(token_count):
            logprobs = self._server.next_logprobs([*prompt, *tokens], RECORDED_TOKENS, use_cache=bool(tokens))
            scores.append(logprobs)
            tokens.append(max(sorted(logprobs), key=logprobs.__getitem__))  # a tie goes to the lowest id
            self.progress.advance()
        self._require_same_model()
        return Continuation(tokens, scores)

    @property
    def fingerprint(self) -> str:
        weights = self._connection.quotable(self._listed.weights) if self._listed else ""
        return f"{self.description}, from {weights}" if weights else self.description

    def identify(self, role: str) -> Input:
        return Input(role, self._connection.url, "")

    def _require_same_model(self) -> None:
        """A server may have been restarted with another model, whose rows must not join the earlier ones."""
        if self._listed is None:
            return
        now = named(list_models(self._connection), self._listed.id)
        # A router that has just unloaded the model says nothing of its weights.
        if now is None or len({now.weights, self._listed.weights} - {""}) > 1:
            raise AnchorscopeError(
                f"{self._connection.url} no longer serves the same “{self.model_label}” as when this run began.",
                "Start it again with that model.",
            )

    def _only_whole_sequences(self) -> AnchorscopeError:
        return AnchorscopeError(
            f"{self.name} is not llama-server, so it can only score whole sequences.",
            "Leave out the prompts, and feeding token by token (--decode).",
        )


def _longest_sequence(model: ServedModel) -> int | None:
    """Each server adds a token to what it is sent. vLLM is sent a whole sequence, and llama-server all but its last."""
    if model.max_model_len:
        return model.max_model_len - 1
    return model.meta.n_ctx if model.meta else None
