"""A way in which a candidate, as it would ship, behaves unlike its reference outside its weights."""

from dataclasses import dataclass
from typing import Literal, get_args

Kind = Literal["tokenization", "special_tokens", "chat_template", "config"]

KINDS: tuple[Kind, ...] = get_args(Kind)
LABELS: dict[Kind, str] = {
    "tokenization": "Tokenization",
    "special_tokens": "Special tokens",
    "chat_template": "Chat template",
    "config": "Config",
}


@dataclass(frozen=True)
class Mismatch:
    kind: Kind
    claim: str  # a sentence without its subject, which is the name of the candidate
    example: str = ""  # whole sentences that show it
    remedy: str = ""

    def sentence(self, name: str) -> str:
        return f"{name} {self.claim}"

    def message(self, name: str) -> str:
        return " ".join(filter(None, [self.sentence(name), self.example, self.remedy]))


@dataclass(frozen=True)
class Findings:
    """What holding one candidate against the reference found, and the kinds that both sides state enough for."""

    mismatches: tuple[Mismatch, ...] = ()
    checked: tuple[Kind, ...] = ()
