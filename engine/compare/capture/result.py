"""What a capture job wrote."""

from dataclasses import dataclass
from typing import Any, ClassVar

from engine.core.results import Result, Summary
from engine.core.wording import count, number, size


@dataclass(frozen=True, eq=False)
class Stored(Result):
    kind: ClassVar[str] = "stored"

    path: str
    row_count: int
    bytes_per_row: int
    fixed_bytes: int
    logit_bytes_per_row: int  # at 16 bits
    largest_error: float | None  # between replayed and true logits; None for a base file, which is approximate

    def summary(self) -> Summary:
        total = size(self.fixed_bytes + self.row_count * self.bytes_per_row)
        stored = f"{count(self.row_count, 'row')} in {total}"
        if self.largest_error is None:
            return Summary("caution", "Approximate", f"{self.title} holds {stored}, as 16-bit clipped log-probs.")
        ratio = number(self.logit_bytes_per_row / self.bytes_per_row)
        headline = (
            f"{self.title} holds {stored}, of which a fixed {size(self.fixed_bytes)} is the head. "
            f"Each row is {ratio}× smaller than its 16-bit logits."
        )
        return Summary("good", "Captured", headline, (("Largest logit error on replay", number(self.largest_error)),))

    def to_json(self) -> dict[str, Any]:
        keys = ("path", "row_count", "bytes_per_row", "fixed_bytes", "logit_bytes_per_row", "largest_error")
        return {key: getattr(self, key) for key in keys} | super().to_json()
