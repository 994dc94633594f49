"""A finished diff."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from engine.audit.diff.changes import STATUSES, Change, Setting, Status, ratio, relative_text
from engine.core.document import Section, Sheet
from engine.core.results import ExitStatus, Result, Summary
from engine.core.wording import count, excerpt, listed, visible

_MOST_NAMED = 3  # settings, in the headline
_FILE_VERBS = (
    ("changed", "differs", "differ"),
    ("added", "was added", "were added"),
    ("removed", "was removed", "were removed"),
)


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

    @property
    def tensors(self) -> list[Change]:
        return [change for change in self.changes if change.kind == "tensor"]

    @property
    def files(self) -> list[Change]:
        return [change for change in self.changes if change.kind == "file"]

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
            else ratio(math.hypot(*(one.difference_norm for one in group)), math.hypot(*(one.norm for one in group)))
            for layer, group in sorted(distances.items())
        }

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus.FOUND_FAILURE if self.changes or self.settings else ExitStatus.DONE

    def summary(self) -> Summary:
        tensors, files = self.tensors, self.files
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
        total = count(len(tensors) + self.same_tensors, "tensor")
        is_all = amounts["changed"] == len(tensors) > 2 and not self.same_tensors
        yield f"All {total} changed." if is_all else f"Of {total}, {listed(parts)}."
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
            names = list(dict.fromkeys(excerpt(one.name, 40) for one in self.settings if one.aspect != "text"))
            named = f": {listed(names)}" if len(names) <= _MOST_NAMED else ""
            yield f"{'There are' if is_all else 'There are also'} changes in {listed(aspects)}{named}."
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
