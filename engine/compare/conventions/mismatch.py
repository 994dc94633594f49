"""A way in which a candidate, as it would ship, behaves unlike its reference outside its weights."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from engine.compare.inputs.chats import shared_length
from engine.core.wording import visible

Kind = Literal["tokenization", "special_tokens", "chat_template", "config"]

KINDS: tuple[Kind, ...] = get_args(Kind)
LABELS: dict[Kind, str] = {
    "tokenization": "Tokenization",
    "special_tokens": "Special tokens",
    "chat_template": "Chat template",
    "config": "Config",
}

_SHARED_SHOWN, _APART_SHOWN = 20, 50  # characters


@dataclass(frozen=True)
class Example:
    where: str  # such as "In the compared text"
    reference: str
    candidate: str

    @classmethod
    def of_texts(cls, where: str, reference: str, candidate: str) -> "Example":
        """Both texts round the place where they part, with every space kept."""
        place = shared_length(reference, candidate)
        start, end = max(0, place - _SHARED_SHOWN), place + _APART_SHOWN
        ours, theirs = (
            f"“{'…' if start else ''}{visible(text[start:end])}{'…' if end < len(text) else ''}”"
            for text in (reference, candidate)
        )
        return cls(where, ours, theirs)

    def sentence(self) -> str:
        return f"{self.where}, it gives {self.candidate} where the reference gives {self.reference}."


@dataclass(frozen=True)
class Mismatch:
    kind: Kind
    claim: str  # a sentence without its subject, which is the name of the candidate
    detail: str = ""  # whole sentences that say more
    remedy: str = ""
    example: Example | None = None

    def sentence(self, name: str) -> str:
        return f"{name} {self.claim}"

    def message(self, name: str) -> str:
        example = self.example.sentence() if self.example else ""
        return " ".join(filter(None, [self.sentence(name), self.detail, example, self.remedy]))


@dataclass(frozen=True)
class Findings:
    """What holding one candidate against the reference found, and the kinds that both sides state enough for."""

    mismatches: tuple[Mismatch, ...] = ()
    checked: tuple[Kind, ...] = ()


def kinds_in(mismatches: Iterable[Mismatch]) -> str:
    return ", ".join(dict.fromkeys(LABELS[mismatch.kind].lower() for mismatch in mismatches))
