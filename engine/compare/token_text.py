"""The text of the tokens that a comparison mentions, kept so that a saved run needs no tokenizer."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from engine.core.wording import visible


@dataclass(frozen=True)
class TokenText:
    # Bytes, because a token may hold only part of a character.
    pieces: dict[int, bytes] = field(default_factory=dict)

    @classmethod
    def read(cls, tokenizer: Any, tokens: Iterable[int]) -> "TokenText":
        # Some tokenizers drop the space that starts a text, so each token is decoded after another.
        lead = tokenizer.encode("a", add_special_tokens=False)
        skipped = len(tokenizer.decode(lead))
        known = len(tokenizer)
        pieces = {}
        for token in (token for token in tokens if 0 <= token < known):
            text = tokenizer.decode([*lead, token], clean_up_tokenization_spaces=False)[skipped:]
            partial = "\ufffd" in text and _spelled_bytes(tokenizer.convert_ids_to_tokens(token))
            pieces[token] = partial or text.encode()
        return cls(pieces)

    def label(self, token: int) -> str:
        """One token, quoted so that its spaces show, or its id if its text is unknown."""
        return f"“{visible(self.join([token]))}”" if token in self.pieces else f"#{token}"

    def join(self, tokens: Iterable[int]) -> str:
        data = b"".join(self.pieces.get(int(token), b" #%d" % token) for token in tokens)
        return data.decode(errors="backslashreplace")


def _spelled_bytes(spelling: str) -> bytes:
    """The bytes behind a vocabulary entry, in SentencePiece's or GPT-2's spelling; empty if it is in neither."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    if match := re.fullmatch(r"<0x([0-9A-F]{2})>", spelling):
        return bytes.fromhex(match[1])
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    return bytes(byte_of[letter] for letter in spelling) if set(spelling) <= set(byte_of) else b""
