"""A finished diff."""

import difflib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

from engine.audit.weights.tensors import layer_of
from engine.core.document import Section, Sheet
from engine.core.results import ExitStatus, Result, Summary, Tone
from engine.core.wording import count, excerpt, number, visible

Status = Literal["changed", "added", "removed"]
Aspect = Literal["config", "tokenizer", "special tokens", "chat template", "text"]

STATUSES: tuple[Status, ...] = ("changed", "added", "removed")
SIGNS: dict[Status, str] = {"changed": "~", "added": "+", "removed": "−"}
TONES: dict[Status, Tone] = {"changed": "caution", "added": "good", "removed": "bad"}

_MOST_COMPARED_LINES = 5000  # difflib is quadratic
_NOT_FINITE = "not finite"
_FILE_VERBS = (
    ("changed", "differs", "differ"),
    ("added", "was added", "were added"),
    ("removed", "was removed", "were removed"),
)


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
        return None if self.nonfinite_changes else _ratio(self.difference_norm, self.norm)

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


@dataclass(frozen=True, eq=False)
class Difference(Result):
    kind: ClassVar[str] = "diff"

    paths: tuple[str, str]
    changes: tuple[Change, ...]  # tensors in their natural order, then files
    settings: tuple[Setting, ...]
    same_tensors: int
    same_files: int
    layer_count: int
    models: tuple[str, ...]  # the two paths that `compare` takes, or none

    @cached_property
    def layers(self) -> dict[int, float | None]:
        """The relative change of each layer's changed tensors, taken together."""
        distances = defaultdict(list)
        for change in self.changes:
            if change.layer is not None and change.distance:
                distances[change.layer].append(change.distance)
        return {
            layer: None
            if any(one.nonfinite_changes for one in group)
            else _ratio(math.hypot(*(one.difference_norm for one in group)), math.hypot(*(one.norm for one in group)))
            for layer, group in sorted(distances.items())
        }

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus.FOUND_FAILURE if self.changes or self.settings else ExitStatus.DONE

    def summary(self) -> Summary:
        tensors = [change for change in self.changes if change.kind == "tensor"]
        files = [change for change in self.changes if change.kind == "file"]
        amounts = {status: sum(change.status == status for change in tensors) for status in STATUSES}
        figures = [(f"Tensors {status}", f"{amount:,}") for status, amount in amounts.items()]
        figures = [*figures, ("Tensors the same", f"{self.same_tensors:,}")] * bool(tensors or self.same_tensors)
        figures += [("Settings that differ", f"{len(self.settings):,}"), ("Other files that differ", f"{len(files):,}")]
        if self.exit_status is ExitStatus.DONE:
            same = [
                count(amount, noun)
                for amount, noun in ((self.same_tensors, "tensor"), (self.same_files, "file"))
                if amount
            ]
            headline = f"Nothing differs in the {' and '.join(same) or 'metadata'} compared."
            return Summary("caution" if self.warnings else "good", "The same", headline, tuple(figures))
        sentences = [*self._say_of_tensors(tensors, amounts), *self._say_of_the_rest(files, is_all=not tensors)]
        return Summary("caution", "Different", visible(" ".join(sentences)), tuple(figures))

    def _say_of_tensors(self, tensors: list[Change], amounts: dict[Status, int]) -> Iterator[str]:
        if not tensors:
            if self.same_tensors:
                few = {1: "The one tensor is", 2: "Both tensors are"}
                yield f"{few.get(self.same_tensors, f'All {self.same_tensors:,} tensors are')} the same."
            return
        parts = [f"{amount:,} {status}" for status, amount in amounts.items() if amount]
        yield f"Of {count(len(tensors) + self.same_tensors, 'tensor')}, {_listed(parts)}."
        if broken := [change for change in tensors if change.distance and change.distance.nonfinite_changes]:
            yield f"{excerpt(broken[0].name, 80)} differs in NaN or infinite values."
        elif largest := max(
            (change for change in tensors if change.relative), key=lambda change: change.relative or 0, default=None
        ):
            yield f"{excerpt(largest.name, 80)} moved most, by {relative_text(largest.relative)}."
        elif all(change.distance and not change.distance.changed_share for change in tensors):
            yield "Their values are equal, and only stored differently."

    def _say_of_the_rest(self, files: list[Change], *, is_all: bool) -> Iterator[str]:
        aspects = list(dict.fromkeys(f"the {setting.aspect}" for setting in self.settings if setting.aspect != "text"))
        if aspects:
            yield f"{'There are' if is_all else 'There are also'} changes in {_listed(aspects)}."
        for status, one, several in _FILE_VERBS:
            names = [excerpt(file.name, 80) for file in files if file.status == status]
            if names and not (aspects and status == "changed"):  # the settings say more than their files' names
                others = f"and {count(len(names) - 1, 'other file')} {several}" if names[1:] else one
                yield f"The file {names[0]} {others}."

    def to_json(self) -> dict[str, Any]:
        listed: dict[str, Any] = {
            status: [change.to_json() for change in self.changes if change.status == status] for status in STATUSES
        }
        settings = [
            {key: getattr(one, key) for key in ("aspect", "name", "status", "a", "b", "note")} for one in self.settings
        ]
        for setting in self.settings:
            if not setting.is_in_file:
                listed[setting.status].append({"name": setting.name, "kind": setting.aspect})
        return {
            **listed,
            "settings": settings,
            "layers": [{"index": index, "relative_change": change} for index, change in self.layers.items()],
            "same": {"tensors": self.same_tensors, "files": self.same_files},
        } | super().to_json()

    def sections(self) -> Iterable[Section]:
        from engine.audit.diff.report import sections

        return sections(self)

    def sheet(self) -> Sheet:
        rows = [{"status": change.status} | change.to_json() for change in self.changes]
        rows += [
            {
                "status": setting.status,
                "name": setting.name,
                "kind": setting.aspect,
                "a": setting.a,
                "b": setting.b,
                "note": setting.note,
            }
            for setting in self.settings
        ]
        headers = ["name", "kind", "status", "a", "b", "layer", "relative_change", "max_abs", "changed_share", "note"]
        return Sheet(headers, ([row.get(key) for key in headers] for row in rows))


def relative_text(change: float | None) -> str:
    return "" if change is None else f"{number(change * 100)} %"


def _ratio(difference_norm: float, norm: float) -> float | None:
    ratio = difference_norm / norm if norm else math.inf if difference_norm else 0.0
    return ratio if math.isfinite(ratio) else None


def _listed(parts: list[str]) -> str:
    return " and ".join([", ".join(parts[:-1]), parts[-1]] if parts[1:] else parts)
