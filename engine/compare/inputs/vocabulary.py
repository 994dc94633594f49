"""What a source knows of its tokens: how text becomes ids, and ids become text."""

import re
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engine.core.errors import AnchorscopeError, first_line
from engine.models.conventions import probes

if TYPE_CHECKING:
    from tokenizers import Tokenizer

Message = dict[str, Any]


class Vocabulary:
    """On its own, it holds some tokens' text and cannot tokenize, as in a capture."""

    can_encode = False
    has_control_tokens = True  # whether `encode` can honour them
    is_remote = False  # whether each question is a request to a server

    def __init__(self, spellings: dict[int, str], pieces: dict[int, bytes]) -> None:
        self._spellings, self._pieces = spellings, pieces

    @property
    def bos(self) -> int | None:
        return None

    @property
    def leading(self) -> list[int]:
        """What the model expects at the start of a sequence: its BOS, or nothing."""
        return []

    @property
    def spellings(self) -> dict[int, str]:
        """The vocabulary's own entries by id, which tell whether two sources share a tokenizer."""
        return self._spellings

    def pieces(self, tokens: Iterable[int]) -> dict[int, bytes]:
        """The text of those tokens that it knows. Bytes, because a token may hold only part of a character."""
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
        self._tokenizer = tokenizer

    @property
    def bos(self) -> int | None:
        token: int | None = self._tokenizer.bos_token_id
        return token

    @cached_property
    def leading(self) -> list[int]:
        return [token for token in self._tokenizer.encode("a")[:1] if token == self.bos]

    @cached_property
    def spellings(self) -> dict[int, str]:
        return {token: spelling for spelling, token in self._tokenizer.get_vocab().items()}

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
        return render_template(
            self._tokenizer.get_chat_template(), messages, open_reply, self._tokenizer.special_tokens_map
        )


class WrittenVocabulary(Vocabulary):
    """A tokenizer.json by itself, as engines other than transformers run it. It can only tokenize."""

    can_encode = True

    def __init__(self, tokenizer: "Tokenizer") -> None:
        super().__init__({}, {})
        self._tokenizer = tokenizer

    def encode(self, text: str, *, control: bool) -> list[int]:
        return probes.encode(self._tokenizer, text, control)


class SentencePieceVocabulary(Vocabulary):
    """A tokenizer.model by itself, which is what llama.cpp's converter reads. It can only tokenize plain text."""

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
    """transformers renders a chat template in Jinja's sandbox."""
    from transformers.utils.chat_template_utils import render_jinja_template

    try:
        rendered, _ = render_jinja_template(
            [list(messages)], chat_template=template, add_generation_prompt=open_reply, **special_tokens
        )
    except Exception as error:
        raise AnchorscopeError(
            f"The chat template refused the messages: {first_line(error)}", "Check their roles and order."
        ) from error
    return str(rendered[0])


def spelled_bytes(spelling: str) -> bytes:
    """The bytes behind an entry in SentencePiece's byte spelling or in GPT-2's; empty if it is in neither."""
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
