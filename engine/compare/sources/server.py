"""A running llama-server or vLLM is a source, through a client that sends it token ids.

A server gives only the likeliest tokens' log-probs, so its KL is a lower bound.
"""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec

from engine.compare.analysis.trajectories import RECORDED_TOKENS, Continuation
from engine.compare.inputs.layout import Batch, Layout
from engine.compare.inputs.vocabulary import Message, Vocabulary
from engine.compare.kernels.rows import TopLogProbs
from engine.compare.sources.base import (
    DEFAULT_TIMEOUT_SECONDS,
    LLAMA_SERVER_TOP_K,
    VLLM_TOP_K,
    LogitSource,
    SourceContext,
)
from engine.core import jsonio, redaction
from engine.core.credentials import credentials_refused, read_key
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.core.redaction import API_KEY_VARIABLE
from engine.core.results import Input
from engine.core.wording import excerpt, size, without_home

MAX_REPLY_BYTES = 2**28

_LOCAL_HOSTS = "localhost", "127.0.0.1", "::1"  # which a proxy cannot reach
# Servers write values such as -9999 and -3.4e38 to mean "too small to tell".
_UNKNOWN_BELOW = -9000.0
_UNDECODABLE = msgspec.DecodeError, UnicodeDecodeError, RecursionError
_BATCH_ROWS = 16  # each is a request, and progress moves between batches

_TokenId = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class NoSuchEndpoint(AnchorscopeError):
    pass


class _Entry(msgspec.Struct, gc=False):
    id: _TokenId
    logprob: float | None = None


class _Position(msgspec.Struct):
    top_logprobs: list[_Entry] = []


class _Completion(msgspec.Struct):
    completion_probabilities: list[_Position] = []
    truncated: bool = False


class _Ranked(msgspec.Struct):
    logprob: float


class _Choice(msgspec.Struct):
    prompt_logprobs: list[dict[_TokenId, _Ranked] | None] | None = None


class _Completions(msgspec.Struct):
    choices: list[_Choice]


class _Tokens(msgspec.Struct):
    tokens: list[_TokenId]


class ServerClient:
    def __init__(self, url: str, timeout: float, cleanup: ExitStack) -> None:
        import requests

        self.url, self._timeout = url.rstrip("/").removesuffix("/v1"), timeout
        self._session = cleanup.enter_context(requests.Session())
        self._session.trust_env = urlsplit(url).hostname not in _LOCAL_HOSTS
        self._key = read_key(API_KEY_VARIABLE)
        if self._key:
            self._session.headers["Authorization"] = f"Bearer {self._key}"

    def without_key(self, said: str) -> str:
        """A server may echo the key that it was sent."""
        return redaction.without_key(said, self._key) if self._key else said

    def call(self, path: str, schema: type[jsonio.T], body: dict[str, Any] | None = None) -> jsonio.T:
        import requests

        method, content = "POST" if body else "GET", bytearray()
        try:
            with self._session.request(
                method, self.url + path, json=body, timeout=self._timeout, allow_redirects=False, stream=True
            ) as reply:
                for piece in reply.iter_content(2**16):
                    content += piece
                    if len(content) > MAX_REPLY_BYTES:
                        raise AnchorscopeError(
                            f"The reply of {self.url}{path} is over the limit of {size(MAX_REPLY_BYTES)}.",
                            "Use a smaller top-k (--top-k), or shorter sequences.",
                        )
        except requests.RequestException as error:
            if isinstance(error, requests.Timeout) or "timed out" in str(error):
                raise AnchorscopeError(
                    f"{self.url} timed out: it gave no reply in {self._timeout:g} s.",
                    "Check the server, or give a longer time-out (--timeout).",
                ) from error
            raise AnchorscopeError(
                f"The connection to {self.url} failed or was dropped.",
                "Check the address, and that the server is running.",
            ) from error
        if reply.status_code != 200:
            # First, since the excerpt could cut a key or a path in two.
            said = without_home(self.without_key(_reason(content).strip() or reply.reason))
            cause = f"{self.url}{path} answered {reply.status_code}: {excerpt(said, 300)}".rstrip(".") + "."
            if reply.status_code in (401, 403):
                raise AnchorscopeError(cause, f"Set {API_KEY_VARIABLE} to its key.")
            error_type = NoSuchEndpoint if reply.status_code in (404, 405) else AnchorscopeError
            raise error_type(cause, "Check the server's log and settings.")
        try:
            return msgspec.json.decode(content, type=schema)
        except _UNDECODABLE as error:
            raise AnchorscopeError(
                f"The reply of {self.url}{path} is not what was expected: {error}.", "Use llama-server or vLLM."
            ) from error

    def next_logprobs(self, prefix: Sequence[int], count: int, *, use_cache: bool) -> dict[int, float]:
        """Ask llama-server for the raw log-probs of the `count` likeliest tokens after `prefix`."""
        # It reports nothing for a token that ends inside a character, so it is steered to a plain one. The bias does
        # not reach the probabilities.
        options = {
            "n_predict": 1,
            "n_probs": count,
            "cache_prompt": use_cache,
            "logit_bias": [["a", 1000]],
            "post_sampling_probs": False,
        }
        completion = self.call("/completion", _Completion, {"prompt": list(prefix), "temperature": 0} | options)
        if completion.truncated:
            raise AnchorscopeError(
                f"{self.url} cut a prompt of {len(prefix):,} tokens to fit its context.",
                "Use a smaller context, or start it with a larger one.",
            )
        positions = completion.completion_probabilities
        entries = positions[0].top_logprobs if positions else []
        return self._known((entry.id, entry.logprob) for entry in entries)

    def prompt_logprobs(self, tokens: Sequence[int], count: int, model: str | None) -> list[dict[int, float]]:
        """Ask vLLM for the log-probs after each prefix of `tokens`, from one token to all but one."""
        body = {"model": model, "prompt": list(tokens), "max_tokens": 1, "temperature": 0, "prompt_logprobs": count}
        choices = self.call("/v1/completions", _Completions, body).choices
        positions = (choices[0].prompt_logprobs or []) if choices else []
        if len(positions) != len(tokens):
            raise AnchorscopeError(
                f"{self.url} did not score the {len(tokens):,} token ids that it was sent.",
                "Use llama-server or vLLM. Servers that choose their own tokens cannot be held to the same prefix.",
            )
        return [
            self._known((token, entry.logprob) for token, entry in (position or {}).items())
            for position in positions[1:]
        ]

    def continue_greedily(self, prompt: Sequence[int], token_count: int, progress: Progress) -> Continuation:
        """Ask for one token at a time. Left to generate, llama-server stops at EOS and fails on broken characters."""
        tokens: list[int] = []
        scores = []
        for _ in range(token_count):
            logprobs = self.next_logprobs([*prompt, *tokens], RECORDED_TOKENS, use_cache=bool(tokens))
            scores.append(logprobs)
            tokens.append(max(sorted(logprobs), key=logprobs.__getitem__))  # a tie goes to the lowest id
            progress.advance()
        return Continuation(tokens, scores)

    def _known(self, pairs: Iterable[tuple[int, float | None]]) -> dict[int, float]:
        known = {token: logprob for token, logprob in pairs if logprob is not None and logprob > _UNKNOWN_BELOW}
        if not known:
            raise AnchorscopeError(
                f"{self.url} returned no log-probs.",
                "Check that it serves a text model, and that its logits are finite.",
            )
        if max(known.values()) > 1e-3:
            raise AnchorscopeError(
                f"{self.url} returned a log-prob above 0, so these are not log-probs.",
                "Start it in its raw log-probs mode.",
            )
        return known


class ServerVocabulary(Vocabulary):
    """It asks llama-server to tokenize."""

    can_encode = is_remote = True

    def __init__(self, client: ServerClient) -> None:
        super().__init__({}, {})
        self._client = client

    @property
    def leading(self) -> list[int]:
        plain, marked = (self._tokenize("a", add_special=special) for special in (False, True))
        return marked[:1] if marked[:1] != plain[:1] else []

    def encode(self, text: str, *, control: bool) -> list[int]:
        return self._tokenize(text, add_special=False, parse_special=control)

    def pieces(self, tokens: Iterable[int]) -> dict[int, bytes]:
        replies = {token: self._client.call("/detokenize", dict[str, Any], {"tokens": [token]}) for token in tokens}
        return {token: str(reply.get("content", "")).encode() for token, reply in replies.items()}

    def render_chat(self, messages: Sequence[Message], *, open_reply: bool) -> str:
        raise AnchorscopeError(
            "A server alone cannot mark the assistant's tokens.", "Make one side a model or a GGUF file."
        )

    def _tokenize(self, text: str, **options: bool) -> list[int]:
        return self._client.call("/tokenize", _Tokens, {"content": text} | options).tokens


def _reason(body: bytearray) -> str:
    """Find the message in an error reply, which servers nest in different ways."""
    try:
        value = msgspec.json.decode(body)
    except _UNDECODABLE:
        value = body.decode(errors="replace")
    for key in ("error", "message"):
        value = value.get(key, value) if isinstance(value, dict) else value
    return str(value)


class ServerSource(LogitSource):
    offered_as = "a server’s address"

    def __init__(self, argument: str, context: SourceContext) -> None:
        super().__init__(argument, context)
        if any(mark in argument for mark in "@?#"):
            raise credentials_refused()
        try:
            address = urlsplit(argument)
        except ValueError as error:
            raise AnchorscopeError(
                f"{argument} is not a valid address.", "Write it like http://localhost:8080."
            ) from error
        self.name = address.netloc
        self._client = ServerClient(argument, context.options.timeout or DEFAULT_TIMEOUT_SECONDS, context.cleanup)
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
        self._top_k = self.context.options.top_k or (LLAMA_SERVER_TOP_K if self._is_llama_server else VLLM_TOP_K)
        model = self._client.without_key(self._model or "a model")
        self.description = f"{model} at {self._client.url}, by its top {self._top_k} log-probs"

    def check(self, layout: Layout, prompts: Sequence[Sequence[int]]) -> None:
        if not self._is_llama_server and (prompts or self.context.decode):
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
            rows.append(self._client.next_logprobs(tokens[:length], self._top_k, use_cache=self.context.decode))
        return TopLogProbs(rows)

    def continue_greedily(self, prompt: Sequence[int], token_count: int) -> Continuation:
        return self._client.continue_greedily(prompt, token_count, self.progress)

    @property
    def fingerprint(self) -> str:
        return self.description

    def identify(self, role: str) -> Input:
        return Input(role, self._client.url, "")
