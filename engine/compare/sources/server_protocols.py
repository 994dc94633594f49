"""llama-server and vLLM each have their own way to score token ids and to tokenize."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any

import msgspec

from engine.compare.inputs.vocabulary import Message, Vocabulary
from engine.compare.sources.server_connection import SMALLER_CONTEXT, Connection, NoSuchEndpoint
from engine.core import jsonio
from engine.core.errors import AnchorscopeError

# Servers write values such as -9999 and -3.4e38 to mean "too small to tell".
_UNKNOWN_BELOW = -9000.0

_TokenId = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _Entry(msgspec.Struct, gc=False):
    id: _TokenId
    logprob: float | None = None


class _Position(msgspec.Struct):
    top_logprobs: list[_Entry] = []


class _Completion(msgspec.Struct):
    completion_probabilities: list[_Position] = []
    truncated: bool = False
    tokens_evaluated: int = 0


class _Ranked(msgspec.Struct, gc=False):
    logprob: float | None = None


class _Choice(msgspec.Struct):
    prompt_logprobs: list[dict[_TokenId, _Ranked] | None] | None = None


class _Completions(msgspec.Struct):
    choices: list[_Choice]


class _Tokens(msgspec.Struct):
    tokens: list[_TokenId]


class _Text(msgspec.Struct):
    content: str = ""  # llama-server's
    prompt: str = ""  # vLLM's


class Server(ABC):
    """It asks one model of a server."""

    def __init__(self, connection: Connection, model: str | None) -> None:
        self.connection, self.model = connection, model

    @abstractmethod
    def tokenize(self, text: str, *, start: bool = False, control: bool = False) -> list[int]:
        """With `start`, the server adds what the model expects around a text."""

    def detokenize(self, tokens: Sequence[int]) -> str:
        reply = self._call("/detokenize", _Text, tokens=list(tokens))
        return reply.content or reply.prompt

    def _call(self, path: str, schema: type[jsonio.T], **body: Any) -> jsonio.T:
        """Every request names the model, since a router has to pass even a text to tokenize on to one."""
        return self.connection.call(path, schema, {"model": self.model} | body if self.model else body)

    def _known(self, pairs: Iterable[tuple[int, float | None]]) -> dict[int, float]:
        known = {token: logprob for token, logprob in pairs if logprob is not None and logprob > _UNKNOWN_BELOW}
        if not known:
            raise AnchorscopeError(
                f"{self.connection.url} returned no log-probs.",
                "Check that it is a recent version, that it serves a text model, and that its logits are finite.",
            )
        if max(known.values()) > 1e-3:
            raise AnchorscopeError(
                f"{self.connection.url} returned a log-prob above 0, so these are not log-probs.",
                "Start it in its raw log-probs mode.",
            )
        return known


class LlamaServer(Server):
    def tokenize(self, text: str, *, start: bool = False, control: bool = False) -> list[int]:
        return self._call("/tokenize", _Tokens, content=text, add_special=start, parse_special=control).tokens

    def next_logprobs(self, prefix: Sequence[int], count: int, *, use_cache: bool) -> dict[int, float]:
        """Give the raw log-probs of the `count` likeliest tokens after `prefix`."""
        completion = self._call(
            "/completion",
            _Completion,
            prompt=list(prefix),
            temperature=0,
            n_predict=1,
            n_probs=count,
            cache_prompt=use_cache,
            # It reports nothing for a token that ends inside a character, so it is steered to a plain one. The bias
            # does not reach the probabilities.
            logit_bias=[["a", 1000]],
            post_sampling_probs=False,
        )
        # It also says "truncated" of a whole prompt, if the token that it added has filled the context.
        if completion.truncated and completion.tokens_evaluated < len(prefix):
            raise AnchorscopeError(
                f"{self.connection.url} cut a prompt of {len(prefix):,} tokens to fit its context.", SMALLER_CONTEXT
            )
        positions = completion.completion_probabilities
        entries = positions[0].top_logprobs if positions else []
        return self._known((entry.id, entry.logprob) for entry in entries)


class Vllm(Server):
    def tokenize(self, text: str, *, start: bool = False, control: bool = False) -> list[int]:
        """It cannot be told to read the spelling of a control token as text."""
        return self._call("/tokenize", _Tokens, prompt=text, add_special_tokens=start).tokens

    def prompt_logprobs(self, tokens: Sequence[int], count: int) -> list[dict[int, float]]:
        """Give the log-probs after each prefix of `tokens`, from one token to all but one."""
        choices = self._call(
            "/v1/completions", _Completions, prompt=list(tokens), max_tokens=1, temperature=0, prompt_logprobs=count
        ).choices
        positions = (choices[0].prompt_logprobs or []) if choices else []
        if len(positions) != len(tokens):
            raise AnchorscopeError(
                f"{self.connection.url} did not score the {len(tokens):,} token ids that it was sent.",
                "Start an old vLLM with `--no-enable-prefix-caching`. Of other servers, only llama-server takes ids."
                if positions
                else "Use llama-server or vLLM. Servers that choose their own tokens cannot be held to one prefix.",
            )
        return [
            self._known((token, entry.logprob) for token, entry in (position or {}).items())
            for position in positions[1:]
        ]


class ServerVocabulary(Vocabulary):
    can_encode = is_remote = True

    def __init__(self, server: Server, letter: list[int]) -> None:
        super().__init__({}, {})
        self._server, self._letter = server, letter  # the tokens of "a"

    @cached_property
    def leading(self) -> list[int]:
        first = self._server.tokenize("a", start=True)[:1]
        return first if first != self._letter[:1] else []

    def encode(self, text: str, *, control: bool) -> list[int]:
        return self._server.tokenize(text, control=control)

    def pieces(self, tokens: Iterable[int]) -> dict[int, bytes]:
        wanted, progress = list(tokens), self._server.connection.progress
        progress.stage("Asking the server for the text of its tokens", len(wanted))
        pieces = {}
        with suppress(NoSuchEndpoint):  # a result can show ids instead
            # Some tokenizers drop the space that starts a text, so each token is decoded after another.
            lead = self._server.detokenize(self._letter)
            for token in wanted:
                pieces[token] = self._server.detokenize([*self._letter, token]).removeprefix(lead).encode()
                progress.advance()
        return pieces

    def render_chat(self, messages: Sequence[Message], *, open_reply: bool) -> str:
        raise AnchorscopeError(
            "A server alone cannot mark the assistant's tokens.", "Make one side a model or a GGUF file."
        )
