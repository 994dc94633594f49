"""Vocabularies turn text into token ids and back. A result keeps the text of its tokens, and its start token."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.compare.inputs.layout import Layout
from engine.core.errors import AnchorscopeError, first_line
from engine.core.wording import count, visible
from engine.models.conventions import probes
from engine.models.conventions.special_tokens import SpecialTokens

if TYPE_CHECKING:
    from tokenizers import Tokenizer

Message = dict[str, Any]


class Chat(list[Message]):
    """A chat is its messages, with the schemas of any tools on offer, in the forms that transformers documents."""

    def __init__(self, messages: Iterable[Message], tools: list[dict[str, Any]] | None = None, where: str = "") -> None:
        super().__init__(messages)
        self.tools, self.where = tools, where  # such as "chats.jsonl line 3"


def tools_of(messages: Sequence[Message]) -> list[dict[str, Any]] | None:
    return messages.tools if isinstance(messages, Chat) else None


class Vocabulary:
    """This base class holds some tokens' text and cannot tokenize, which is all that a capture needs."""

    can_encode = False
    has_control_tokens = True  # whether `encode` can honour them
    is_remote = False  # whether each question is a request to a server
    bos: int | None = None

    def __init__(self, spellings: dict[int, str], pieces: dict[int, bytes]) -> None:
        self.spellings = spellings  # its own entries by id, which tell whether two sources share a tokenizer
        self._pieces = pieces

    @property
    def leading(self) -> list[int]:
        """Give what the model expects at the start of a sequence: its BOS, or nothing."""
        return []

    def pieces(self, tokens: Iterable[int]) -> dict[int, bytes]:
        """Give the text of the tokens that it knows, as bytes, because a token may hold only part of a character."""
        return {token: self._pieces[token] for token in tokens if token in self._pieces}

    def encode(self, text: str, *, control: bool) -> list[int]:
        """With `control`, the spelling of a control token is that token; without, it is text. No BOS is added."""
        raise AnchorscopeError("This source cannot tokenize text.", "Give token ids (--tokens).")

    def render_chat(self, messages: Sequence[Message], *, open_reply: bool) -> str:
        """With `open_reply`, the text ends where the assistant would begin."""
        raise AnchorscopeError("The model has no chat template.", "Give a text (--text) or token ids (--tokens).")


class HuggingFaceVocabulary(Vocabulary):
    can_encode = True

    def __init__(self, tokenizer: Any) -> None:
        super().__init__({token: spelling for spelling, token in tokenizer.get_vocab().items()}, {})
        self._tokenizer, self.bos = tokenizer, tokenizer.bos_token_id

    @cached_property
    def leading(self) -> list[int]:
        return [token for token in self._tokenizer.encode("a")[:1] if token == self.bos]

    def pieces(self, tokens: Iterable[int]) -> dict[int, bytes]:
        # Some tokenizers drop the space that starts a text, so each token is decoded after another.
        lead = self.encode("a", control=False)
        skipped = len(self._tokenizer.decode(lead))
        pieces = {}
        for token in (token for token in tokens if token in self.spellings):
            text = self._tokenizer.decode([*lead, token], clean_up_tokenization_spaces=False)[skipped:]
            pieces[token] = ("\ufffd" in text and spelled_bytes(self.spellings[token])) or text.encode()
        return pieces

    def encode(self, text: str, *, control: bool) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=not control))

    def render_chat(self, messages: Sequence[Message], *, open_reply: bool) -> str:
        if not self._tokenizer.chat_template:
            return super().render_chat(messages, open_reply=open_reply)
        template = self._tokenizer.get_chat_template(tools=tools_of(messages))
        return render_template(template, messages, open_reply, self._tokenizer.special_tokens_map)


class TokenizerJsonVocabulary(Vocabulary):
    """It runs a tokenizer.json by itself, as engines other than transformers do. It can only tokenize."""

    can_encode = True

    def __init__(self, tokenizer: "Tokenizer") -> None:
        super().__init__({}, {})
        self._tokenizer = tokenizer

    def encode(self, text: str, *, control: bool) -> list[int]:
        return probes.encode(self._tokenizer, text, control)


class SentencePieceVocabulary(Vocabulary):
    """It runs a tokenizer.model, which is what llama.cpp's converter reads. It can only tokenize plain text."""

    can_encode = True
    has_control_tokens = False

    def __init__(self, path: Path) -> None:
        from sentencepiece import SentencePieceProcessor

        super().__init__({}, {})
        self._processor = SentencePieceProcessor(model_file=str(path))

    def encode(self, text: str, *, control: bool) -> list[int]:
        return list(self._processor.encode(text))


def render_template(
    template: str, messages: Sequence[Message], open_reply: bool, special_tokens: dict[str, str]
) -> str:
    """Render a chat template as transformers does, in Jinja's sandbox."""
    from transformers.utils.chat_template_utils import render_jinja_template

    try:
        rendered, _ = render_jinja_template(
            [list(messages)],
            tools=[*tools] if (tools := tools_of(messages)) else None,
            chat_template=template,
            add_generation_prompt=open_reply,
            **special_tokens,
        )
    except Exception as error:
        place = f" of {messages.where}" if isinstance(messages, Chat) else ""
        raise AnchorscopeError(
            f"The chat template refused the messages{place}: {first_line(error)}", "Check their roles and order."
        ) from error
    return str(rendered[0])


def spelled_bytes(spelling: str) -> bytes:
    """Decode an entry from SentencePiece's byte spelling or from GPT-2's. An entry in neither gives no bytes."""
    if match := re.fullmatch(r"<0x([0-9A-F]{2})>", spelling):
        return bytes.fromhex(match[1])
    byte_of = _gpt2_alphabet()
    return bytes(byte_of[letter] for letter in spelling) if all(letter in byte_of for letter in spelling) else b""


@cache
def _gpt2_alphabet() -> dict[str, int]:
    """Printable Latin-1 bytes stand for themselves; the others take the letters from U+0100 on, in order."""
    printable = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    others = sorted(set(range(256)).difference(printable))
    return {chr(byte): byte for byte in printable} | {chr(256 + place): byte for place, byte in enumerate(others)}


@dataclass(frozen=True)
class TokenText:
    """It holds the text of the tokens that a comparison mentions, so that a saved run needs no tokenizer."""

    # Bytes, because a token may hold only part of a character.
    pieces: dict[int, bytes] = field(default_factory=dict)

    def label(self, token: int) -> str:
        """Quote a token so that its spaces show, or give its id if its text is unknown."""
        return f"“{visible(self.join([token]))}”" if token in self.pieces else f"token {token}"

    def of(self, tokens: Iterable[int]) -> "TokenText":
        return TokenText({token: self.pieces[token] for token in tokens if token in self.pieces})

    def piece(self, token: int) -> bytes:
        return self.pieces.get(token, b" #%d" % token)

    def join(self, tokens: Iterable[int]) -> str:
        return b"".join(self.piece(int(token)) for token in tokens).decode(errors="backslashreplace")


@dataclass(frozen=True)
class StartToken:
    """It records how the sequences begin. A start token that is missing or doubled moves every row after it."""

    id: int
    text: str
    added: bool  # whether the tokenizer puts it before a text
    sequences: int  # how many of the compared ones begin with it

    @classmethod
    def of(cls, vocabulary: Vocabulary | None, layout: Layout, stored: SpecialTokens | None) -> "StartToken | None":
        """If the rows are a capture's, they were made by the tokenizer whose special tokens it has `stored`."""
        if vocabulary is None or (token := (stored or vocabulary).bos) is None or not layout.has_tokens:
            return None
        text = vocabulary.spellings.get(token, f"id {token}")
        is_added = token in (stored.before or () if stored else vocabulary.leading)
        return cls(token, text, is_added, int((layout.tokens[layout.offsets[:-1]] == token).sum()))

    def doubling(self, layout: Layout, prompts: Sequence[Sequence[int]]) -> Iterator[str]:
        """Warn of a start token that stands twice. A longer run is padding, which often uses the same token."""
        sequences = [layout.tokens_of(index) for index in range(len(layout.sequence_ids))]
        for noun, given in (("sequence", sequences), ("prompt", prompts)):
            doubled = sum(np.equal(tokens[:3], self.id).tolist() in ([1, 1], [1, 1, 0]) for tokens in given)
            if doubled:
                yield (
                    f"The start token (BOS) is doubled: “{visible(self.text)}” stands twice at the head of "
                    f"{doubled:,} of {count(len(given), noun)}. Models are trained on one, so remove the other."
                )
