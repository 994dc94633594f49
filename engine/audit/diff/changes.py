"""One thing that differs: a tensor, a file or a setting."""

import difflib
import math
from dataclasses import dataclass
from typing import Any, Literal

from engine.core.results import Tone
from engine.core.wording import excerpt, number
from engine.models.tensors import layer_of

Status = Literal["changed", "added", "removed"]
Aspect = Literal["config", "tokenizer", "special tokens", "chat template", "text"]

STATUSES: tuple[Status, ...] = ("changed", "added", "removed")
SIGNS: dict[Status, str] = {"changed": "~", "added": "+", "removed": "−"}
TONES: dict[Status, Tone] = {"changed": "caution", "added": "good", "removed": "bad"}

_MOST_COMPARED_LINES = 5000  # difflib is quadratic
_NOT_FINITE = "not finite"


@dataclass(frozen=True)
class Distance:
    """How far one tensor's values are from another's. The norms are over the places where both are finite."""

    difference_norm: float
    norm: float  # of A's
    max_abs: float
    changed_share: float
    nonfinite_changes: int  # places that differ, and are NaN or infinite on either side

    @property
    def relative(self) -> float | None:
        """None where a NaN or an infinity came or went, since the finite rest would understate that."""
        return None if self.nonfinite_changes else ratio(self.difference_norm, self.norm)

    @property
    def largest(self) -> float | None:
        return None if self.nonfinite_changes else self.max_abs

    @property
    def largest_text(self) -> str:
        return _NOT_FINITE if self.nonfinite_changes else number(self.max_abs)


@dataclass(frozen=True)
class Change:
    """A tensor or a file that differs."""

    name: str
    kind: Literal["tensor", "file"]
    status: Status
    a: str  # its type and shape, or its size and hash; empty where it is absent
    b: str
    distance: Distance | None = None
    note: str = ""

    @property
    def relative(self) -> float | None:
        return self.distance.relative if self.distance else None

    @property
    def relative_text(self) -> str:
        return _NOT_FINITE if self.distance and self.distance.nonfinite_changes else relative_text(self.relative)

    @property
    def rank(self) -> float:
        """Larger for what deserves to be seen first: a tensor that is gone or cannot be measured, then by size."""
        if self.kind == "file":
            return -1
        return math.inf if self.relative is None else self.relative

    @property
    def forms(self) -> str:
        """Both sides in a few words, which leave out a file's hash."""
        a, b = (form.partition(" sha256:")[0] or "absent" for form in (self.a, self.b))
        return a if a == b else f"{a} → {b}"

    @property
    def layer(self) -> int | None:
        return place[1] if self.kind == "tensor" and (place := layer_of(self.name)) else None

    def to_json(self) -> dict[str, Any]:
        distance = self.distance
        return {
            "name": self.name,
            "kind": self.kind,
            "a": self.a or None,
            "b": self.b or None,
            "layer": self.layer,
            "relative_change": self.relative,
            "max_abs": distance and distance.largest,
            "changed_share": distance and distance.changed_share,
            "nonfinite_changes": distance and distance.nonfinite_changes,
            "note": self.note,
        }


@dataclass(frozen=True)
class Setting:
    """Something other than a weight that differs, as text."""

    aspect: Aspect
    name: str
    a: str | None
    b: str | None
    is_in_file: bool  # whether the file that holds it is listed as a change too
    note: str = ""

    @property
    def status(self) -> Status:
        return "added" if self.a is None else "removed" if self.b is None else "changed"

    @property
    def gist(self) -> str:
        if self.note:
            return self.note
        return " → ".join("absent" if text is None else excerpt(text, 60) or "empty" for text in (self.a, self.b))

    def lines(self) -> list[str]:
        """A unified diff without its heading. A template on one line is broken after each of its statements."""
        texts = [text or "" for text in (self.a, self.b)]
        if self.aspect == "chat template" and all(
            text.count("\n") < text.count("%}") / 2 or not text for text in texts
        ):
            texts = [text.replace("\n", "\\n").replace("%}", "%}\n") for text in texts]
        a, b = (text.split("\n") if text else [] for text in texts)
        if max(len(a), len(b)) > _MOST_COMPARED_LINES:
            in_a, in_b = set(a), set(b)
            return [*(f"-{line}" for line in a if line not in in_b), *(f"+{line}" for line in b if line not in in_a)]
        return list(difflib.unified_diff(a, b, lineterm="", n=2))[2:]


def relative_text(change: float | None) -> str:
    return "" if change is None else f"{number(change * 100)} %"


def ratio(difference_norm: float, norm: float) -> float | None:
    ratio = difference_norm / norm if norm else math.inf if difference_norm else 0.0
    return ratio if math.isfinite(ratio) else None
