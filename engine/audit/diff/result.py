"""The result of a diff lists the tensors, files and settings that differ."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

from engine.audit.weights.adapters import Adapter
from engine.core.results import ExitStatus, Result
from engine.models.tensors import layer_of

Status = Literal["changed", "added", "removed"]
Aspect = Literal["config", "tokenizer", "special tokens", "chat template", "text"]

STATUSES: tuple[Status, ...] = ("changed", "added", "removed")


@dataclass(frozen=True)
class Distance:
    """It measures how far two tensors' values are apart. The norms are over the places where both are finite."""

    difference_norm: float
    norm: float  # of A's
    max_abs: float
    changed_share: float
    nonfinite_changes: int  # places that differ, and are NaN or infinite on either side

    @property
    def relative(self) -> float | None:
        """It is None where a NaN or an infinity came or went, since the finite values would understate that."""
        return None if self.nonfinite_changes else _ratio(self.difference_norm, self.norm)

    @property
    def largest(self) -> float | None:
        return None if self.nonfinite_changes else self.max_abs


@dataclass(frozen=True)
class Change:
    """A change is a tensor or a file that differs."""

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
    def is_nonfinite(self) -> bool:
        return bool(self.distance and self.distance.nonfinite_changes)

    @property
    def digests(self) -> list[tuple[str, str]]:
        """Pair each side's letter with its SHA-256, which is empty unless it is a file that had to be hashed."""
        return [("A", self.a.partition(" sha256:")[2]), ("B", self.b.partition(" sha256:")[2])]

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
class SettingChange:
    """A setting or a short text differs. Both of its values are held as text."""

    aspect: Aspect
    name: str
    a: str | None
    b: str | None
    is_in_file: bool  # whether the file that holds it is listed as a change too
    note: str = ""

    @property
    def status(self) -> Status:
        return "added" if self.a is None else "removed" if self.b is None else "changed"

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("aspect", "name", "status", "a", "b", "note")}


def _side_json(path: str, origin: str, adapter: Adapter | None) -> dict[str, Any]:
    repository, _, commit = origin.partition("@")
    return {"path": path, "repository": repository or None, "commit": commit or None, "adapter": adapter}


def _ratio(difference_norm: float, norm: float) -> float | None:
    if not norm:
        return None if difference_norm else 0.0
    ratio = difference_norm / norm
    return ratio if math.isfinite(ratio) else None


@dataclass(frozen=True, eq=False)
class Difference(Result):
    kind: ClassVar[str] = "diff"

    paths: tuple[str, str]
    changes: tuple[Change, ...]  # tensors in their natural order, then files
    settings: tuple[SettingChange, ...]
    same_tensors: int
    same_files: int
    layer_count: int
    models: tuple[str, ...]  # the two paths that `compare` takes, or none
    origins: tuple[str, str] = ("", "")  # of a side in the Hugging Face cache, as NAME@COMMIT
    adapters: tuple[Adapter | None, Adapter | None] = (None, None)  # where a side is one, and not a model

    @property
    def tensors(self) -> list[Change]:
        return [change for change in self.changes if change.kind == "tensor"]

    @property
    def files(self) -> list[Change]:
        return [change for change in self.changes if change.kind == "file"]

    @cached_property
    def layers(self) -> dict[int, float | None]:
        """Give the relative change of each layer's changed tensors, taken together."""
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

    def to_json(self) -> dict[str, Any]:
        listed: dict[str, Any] = {
            status: [change.to_json() for change in self.changes if change.status == status] for status in STATUSES
        }
        for setting in self.settings:
            if not setting.is_in_file:
                listed[setting.status].append({"name": setting.name, "kind": setting.aspect})
        return {
            **listed,
            "settings": [setting.to_json() for setting in self.settings],
            "layers": [{"index": index, "relative_change": change} for index, change in self.layers.items()],
            "same": {"tensors": self.same_tensors, "files": self.same_files},
            "sides": list(map(_side_json, self.paths, self.origins, self.adapters)),
        } | super().to_json()
