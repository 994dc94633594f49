"""The token sequences that sources are run on, from a user's text, token ids and prompts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from engine.compare.layout import Layout
from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import read_text
from engine.core.results import Input

DEFAULT_CONTEXT = 512

_TokenIds = Annotated[list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]], msgspec.Meta(min_length=1)]


@dataclass(frozen=True, eq=False)
class Material:
    """The user's files, read before any model is touched so that a bad one is refused at once."""

    text: str | None
    sequences: list[np.ndarray] | None
    prompts: list[str]
    files: tuple[Input, ...]

    @classmethod
    def read(cls, text: Path | None, tokens: Path | None, prompts: Path | None) -> "Material":
        if text and tokens:
            raise AnchorscopeError("Both a text and token ids were given.", "Give one of them.")
        given = {"text": text, "tokens": tokens, "prompts": prompts}
        return cls(
            read_text(text) if text else None,
            _read_token_sequences(tokens) if tokens else None,
            _read_prompts(prompts) if prompts else [],
            tuple(Input.from_file(role, path) for role, path in given.items() if path),
        )

    def require_rows(self) -> None:
        if self.text is None and self.sequences is None:
            raise AnchorscopeError(
                "There is no input to run the models on.", "Give a text (--text) or token ids (--tokens)."
            )

    def lay_out(
        self, tokenizer: Any, limits: Iterable[int | None], context: int | None, max_rows: int | None
    ) -> Layout:
        """One row for every position that has a next token, up to `max_rows`."""
        sequences = self.sequences
        if sequences is None:
            context = context or min([DEFAULT_CONTEXT, *filter(None, limits)])
            sequences = _cut_text(self.text or "", _required(tokenizer, "text"), context)
        kept = {}
        room = sum(map(len, sequences)) if max_rows is None else max_rows
        for index, tokens in enumerate(sequences):
            if room and len(tokens) > 1:
                kept[f"sequence-{index}"] = cut = tokens[: room + 1]
                room -= len(cut) - 1
        if not kept:
            raise AnchorscopeError(
                f"{self.files[0].name} gives no rows: a sequence needs at least two tokens.", "Give more input."
            )
        return Layout.of(list(kept), list(kept.values()), [np.arange(1, len(tokens)) for tokens in kept.values()])

    def encode_prompts(self, tokenizer: Any) -> list[list[int]]:
        """Control tokens are honoured here, so that a prompt can be written in the model's chat format."""
        if not self.prompts:
            return []
        lead = _leading_tokens(_required(tokenizer, "prompts"))
        encoded = [tokenizer.encode(prompt, add_special_tokens=False) for prompt in self.prompts]
        return [tokens if tokens[: len(lead)] == lead else lead + tokens for tokens in encoded]


def _read_token_sequences(path: Path) -> list[np.ndarray]:
    return [np.array(jsonio.convert(value, _TokenIds, where), np.uint32) for where, value in jsonio.read_records(path)]


def _read_prompts(path: Path) -> list[str]:
    prompts = [line for line in read_text(path).split("\n") if line.strip()]
    if not prompts:
        raise AnchorscopeError(f"{path.name} holds no prompts.", "Write one prompt a line.")
    return prompts


def _cut_text(text: str, tokenizer: Any, context: int) -> list[np.ndarray]:
    """Consecutive sequences of `context` tokens, the last perhaps shorter, each with BOS if the model uses one."""
    if context < 2:
        raise AnchorscopeError(f"A context of {context} gives no rows.", "Use 2 or more.")
    # The spelling of a control token in the text is text.
    tokens: Sequence[int] = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
    lead = _leading_tokens(tokenizer)
    step = context - len(lead)
    return [np.array([*lead, *tokens[start : start + step]], np.uint32) for start in range(0, len(tokens), step)]


def _leading_tokens(tokenizer: Any) -> list[int]:
    bos = tokenizer.bos_token_id
    return [bos] if tokenizer.encode("a")[:1] == [bos] else []


def _required(tokenizer: Any, what: str) -> Any:
    if tokenizer is None:
        raise AnchorscopeError(
            f"No side has a tokenizer, so the {what} cannot be turned into tokens.",
            "Add the tokenizer's files to the model folder, or give token ids (--tokens) alone.",
        )
    return tokenizer
