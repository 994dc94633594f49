"""A running server. It gives only the likeliest tokens' log-probs, so its KL is a lower bound."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from engine.compare.analysis.trajectories import Continuation
from engine.compare.inputs.layout import Batch, Layout
from engine.compare.kernels.rows import TopLogProbs
from engine.compare.sources.base import LogitSource
from engine.compare.sources.context import DEFAULT_TIMEOUT_SECONDS, LLAMA_SERVER_TOP_K, VLLM_TOP_K, SourceContext
from engine.compare.sources.server_client import NoSuchEndpoint, ServerClient, ServerVocabulary
from engine.core.credentials import credentials_refused
from engine.core.errors import AnchorscopeError
from engine.core.results import Input

_BATCH_ROWS = 16  # each is a request, and progress moves between batches


class ServerSource(LogitSource):
    offered_as = "a server’s address"

    def __init__(self, argument: str, setting: SourceContext) -> None:
        super().__init__(argument, setting)
        if any(mark in argument for mark in "@?#"):
            raise credentials_refused()
        try:
            address = urlsplit(argument)
        except ValueError as error:
            raise AnchorscopeError(
                f"{argument} is not a valid address.", "Write it like http://localhost:8080."
            ) from error
        self.name = address.netloc
        self._client = ServerClient(argument, setting.options.timeout or DEFAULT_TIMEOUT_SECONDS, setting.cleanup)
        self._model: str | None = None
        self._scored: tuple[int, list[dict[int, float]]] = (-1, [])  # vLLM's rows of one sequence

    @classmethod
    def recognises(cls, argument: str) -> bool:
        return argument.lower().startswith(("http://", "https://"))

    def prepare(self) -> None:
        self.progress.stage(f"Asking {self.name}")
        with suppress(NoSuchEndpoint):
            listed = self._client.call("/v1/models", dict[str, Any]).get("data")
            if isinstance(listed, list) and listed and isinstance(listed[0], dict):
                self._model = str(listed[0].get("id"))
        try:
            self._client.next_logprobs([0], 1, use_cache=False)
            self._is_llama_server = True
        except NoSuchEndpoint:
            self._is_llama_server = False
        with suppress(NoSuchEndpoint):
            if self._is_llama_server and (vocabulary := ServerVocabulary(self._client)).encode("a", control=False):
                self.vocabulary = vocabulary
        self._top_k = self.setting.options.top_k or (LLAMA_SERVER_TOP_K if self._is_llama_server else VLLM_TOP_K)
        model = self._client.without_key(self._model or "a model")
        self.description = f"{model} at {self._client.url}, by its top {self._top_k} log-probs"

    def check(self, layout: Layout, prompts: Sequence[Sequence[int]]) -> None:
        if not self._is_llama_server and (prompts or self.setting.decode):
            raise AnchorscopeError(
                f"{self.name} is not llama-server, so it can only score whole sequences.",
                "Leave out the prompts, and feeding token by token (--decode).",
            )

    @property
    def batch_rows(self) -> int:
        return _BATCH_ROWS

    def read(self, layout: Layout, batch: Batch) -> TopLogProbs:
        tokens, lengths = layout.tokens_of(batch.sequence).tolist(), layout.prefix_length[batch.rows].tolist()
        if not self._is_llama_server:
            if self._scored[0] != batch.sequence:
                self._scored = batch.sequence, self._client.prompt_logprobs(tokens, self._top_k, self._model)
            return TopLogProbs([self._scored[1][length - 1] for length in lengths])
        rows = []
        for length in lengths:
            self.progress.check()
            # Without its cache, the server computes each prefix afresh, which is slower but repeatable.
            rows.append(self._client.next_logprobs(tokens[:length], self._top_k, use_cache=self.setting.decode))
        return TopLogProbs(rows)

    def continue_greedily(self, prompt: Sequence[int], token_count: int) -> Continuation:
        return self._client.continue_greedily(prompt, token_count, self.progress)

    @property
    def fingerprint(self) -> str:
        return self.description

    def identify(self, role: str) -> Input:
        return Input(role, self._client.url, "")
