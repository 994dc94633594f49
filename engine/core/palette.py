"""The window and reports share these colours. Colour-blind readers can tell the blue and orange of data apart."""

from dataclasses import dataclass
from typing import Literal

from engine.core.results import Tone

Colour = Literal["text", "muted", "accent", "reference", "candidate", "good", "bad", "caution"]

# No colour stands alone: each tone also has a mark.
MARKS: dict[Tone, str] = {"good": "✓", "bad": "✗", "caution": "!", "neutral": "•"}
DEEPEST_SHADE = 0.6  # the opacity of the strongest tint behind text, at which it is still easy to read


@dataclass(frozen=True)
class Palette:
    window: str
    surface: str
    border: str
    text: str
    muted: str
    accent: str
    on_accent: str
    selection: str
    reference: str
    candidate: str
    good: str
    bad: str
    caution: str

    def colour(self, role: Colour) -> str:
        value: str = getattr(self, role)
        return value

    def of(self, tone: Tone) -> str:
        return {"good": self.good, "bad": self.bad, "caution": self.caution, "neutral": self.accent}[tone]


LIGHT = Palette(
    window="#f3f5f8",
    surface="#ffffff",
    border="#d8dde5",
    text="#1b2330",
    muted="#5b6676",
    accent="#0b63b8",
    on_accent="#ffffff",
    selection="#dcebfa",
    reference="#0072b2",
    candidate="#d55e00",
    good="#00775a",
    bad="#c22f2a",
    caution="#946200",
)
DARK = Palette(
    window="#14181f",
    surface="#1d232c",
    border="#343d4a",
    text="#e5e9f0",
    muted="#9aa6b6",
    accent="#62aef5",
    on_accent="#0c1622",
    selection="#253c56",
    reference="#56b4e9",
    candidate="#f0a030",
    good="#45c79c",
    bad="#ff8078",
    caution="#e3b341",
)
