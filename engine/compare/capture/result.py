"""What a capture job wrote."""

from dataclasses import dataclass
from typing import Any, ClassVar

from engine.core.results import Result


@dataclass(frozen=True, eq=False)
class Stored(Result):
    kind: ClassVar[str] = "stored"

    path: str
    row_count: int
    bytes_per_row: int
    fixed_bytes: int
    logit_bytes_per_row: int  # at 16 bits
    largest_error: float | None  # between replayed and true logits; None for a base file, which is approximate

    def to_json(self) -> dict[str, Any]:
        keys = ("path", "row_count", "bytes_per_row", "fixed_bytes", "logit_bytes_per_row", "largest_error")
        return {key: getattr(self, key) for key in keys} | super().to_json()
