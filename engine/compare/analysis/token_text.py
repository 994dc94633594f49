"""The text of the tokens that a comparison mentions, kept so that a saved run needs no tokenizer."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from engine.core.wording import visible


@dataclass(frozen=True)
class TokenText:
    # Bytes, because a token may hold only part of a character.
    pieces: dict[int, bytes] = field(default_factory=dict)

    def label(self, token: int) -> str:
        """One token, quoted so that its spaces show, or its id if its text is unknown."""
        return f"“{visible(self.join([token]))}”" if token in self.pieces else f"token {token}"

    def piece(self, token: int) -> bytes:
        return self.pieces.get(token, b" #%d" % token)

    def join(self, tokens: Iterable[int]) -> str:
        return b"".join(self.piece(int(token)) for token in tokens).decode(errors="backslashreplace")
