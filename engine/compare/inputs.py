"""The token sequences that sources are run on, from a user's text, chats, token ids and prompts."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from engine.compare.chats import read_chats, scored_sequences
from engine.compare.layout import Layout
from engine.compare.token_hashes import Tokens
from engine.compare.vocabulary import Message, Vocabulary
from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import read_text
from engine.core.results import Input

DEFAULT_CONTEXT = 512

_TokenIds = Annotated[list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]], msgspec.Meta(min_length=1)]


@dataclass(frozen=True)
class RowOptions:
    """Which rows a job is about."""

    text: Path | None = None
    chat: Path | None = None
    tokens: Path | None = None
    context: int | None = None
    max_rows: int | None = None
    decode: bool = False  # feed the tokens one at a time through each model's cache


@dataclass(frozen=True, eq=False)
class Material:
    """The user's files, read before any model is touched so that a bad one is refused at once."""

    options: RowOptions
    text: str | None
    chats: list[list[Message]] | None
    sequences: list[np.ndarray] | None
    prompts: list[str]
    files: tuple[Input, ...]

    @classmethod
    def read(cls, options: RowOptions, prompts: Path | None = None) -> "Material":
        given = {"text": options.text, "chat": options.chat, "tokens": options.tokens}
        if sum(map(bool, given.values())) > 1:
            raise AnchorscopeError("More than one of a text, chats and token ids was given.", "Give one of them.")
        return cls(
            options,
            read_text(options.text) if options.text else None,
            read_chats(options.chat) if options.chat else None,
            _read_token_sequences(options.tokens) if options.tokens else None,
            _read_prompts(prompts) if prompts else [],
            tuple(Input.from_file(role, path) for role, path in (given | {"prompts": prompts}).items() if path),
        )

    @property
    def has_rows(self) -> bool:
        return bool(self.options.text or self.options.chat or self.options.tokens)

    def require_rows(self) -> None:
        if not self.has_rows:
            raise AnchorscopeError(
                "There is no input to run on.", "Give a text (--text), chats (--chat) or token ids (--tokens)."
            )

    def lay_out(self, vocabulary: Vocabulary | None, limits: Iterable[int | None]) -> Layout:
        """One row for every position that has a next token, or for a chat, that the assistant wrote. It is not cut."""
        scored: list[tuple[Tokens, Tokens]]
        if self.chats is not None:
            scored = [pair for chat in self.chats for pair in scored_sequences(chat, _required(vocabulary, "chats"))]
        else:
            sequences = self.sequences
            if sequences is None:
                context = self.options.context or min([DEFAULT_CONTEXT, *filter(None, limits)])
                sequences = _cut_text(self.text or "", _required(vocabulary, "text"), context)
            scored = [(tokens, np.arange(1, len(tokens))) for tokens in sequences]
        kept = {f"sequence-{index}": pair for index, pair in enumerate(scored) if len(pair[1])}
        if not kept:
            raise AnchorscopeError(
                f"{self.files[0].name} gives no rows: a sequence needs at least two tokens.", "Give more input."
            )
        return Layout.of(list(kept), *zip(*kept.values(), strict=True))

    def encode_prompts(self, vocabulary: Vocabulary | None) -> list[list[int]]:
        """Control tokens are honoured here, so that a prompt can be written in the model's chat format."""
        if not self.prompts:
            return []
        vocabulary = _required(vocabulary, "prompts")
        lead = vocabulary.leading
        encoded = [vocabulary.encode(prompt, control=True) for prompt in self.prompts]
        return [tokens if tokens[: len(lead)] == lead else lead + tokens for tokens in encoded]


def _read_token_sequences(path: Path) -> list[np.ndarray]:
    return [
        np.array(jsonio.convert_record(value, _TokenIds, where), np.uint32)
        for where, value in jsonio.read_records(path)
    ]


def _read_prompts(path: Path) -> list[str]:
    prompts = [line for line in read_text(path).split("\n") if line.strip()]
    if not prompts:
        raise AnchorscopeError(f"{path.name} holds no prompts.", "Write one prompt a line.")
    return prompts


def _cut_text(text: str, vocabulary: Vocabulary, context: int) -> list[np.ndarray]:
    """Consecutive sequences of `context` tokens, the last perhaps shorter, each with BOS if the model uses one."""
    if context < 2:
        raise AnchorscopeError(f"A context of {context} gives no rows.", "Use 2 or more.")
    tokens, lead = vocabulary.encode(text, control=False), vocabulary.leading
    step = context - len(lead)
    return [np.array([*lead, *tokens[start : start + step]], np.uint32) for start in range(0, len(tokens), step)]


def _required(vocabulary: Vocabulary | None, what: str) -> Vocabulary:
    if vocabulary is None or not vocabulary.can_encode:
        raise AnchorscopeError(
            f"No side has a tokenizer, so the {what} cannot be turned into tokens.",
            "Add the tokenizer's files to the model folder, or give token ids (--tokens) alone.",
        )
    return vocabulary
