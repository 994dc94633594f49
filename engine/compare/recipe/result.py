"""The result of a recipe is the mix that was built, and its proof."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np

from engine.compare.analysis.candidate import Mismatch
from engine.compare.analysis.prices import StockMix
from engine.compare.analysis.statistics import Aggregate, Pair
from engine.core.results import ExitStatus, Result


@dataclass(frozen=True)
class ChosenTensor:
    name: str
    type: str
    byte_count: int
    estimated_kl: float
    is_pinned: bool


@dataclass(frozen=True)
class ProvedFile:
    name: str
    size_bytes: int
    totals: Aggregate
    mismatches: tuple[Mismatch, ...]
    command: str  # of llama-quantize, which builds it; empty for a file that the user gave

    @property
    def mean_kl(self) -> float | None:
        return self.totals.mean_kl_reference_to_native

    @property
    def is_sound(self) -> bool:
        return not (self.mismatches or self.totals.nonfinite_row_count)

    def to_json(self) -> dict[str, Any]:
        mismatches = [{"kind": one.kind, "message": one.message(self.name)} for one in self.mismatches]
        return {"name": self.name, "size_bytes": self.size_bytes, "command": self.command or None} | {
            "aggregate": self.totals,
            "mismatches": mismatches,
        }


@dataclass(frozen=True, eq=False)
class Recipe(Result):
    kind: ClassVar[str] = "recipe"

    path: str
    side_files: tuple[str, ...]  # the tensor-type file, the importance matrix and the command
    limit_bytes: int
    max_kl: float | None
    tensors: tuple[ChosenTensor, ...]
    makeup: dict[str, float]  # the share of the weights in each type
    priced_on: str
    proved_on: str
    built: ProvedFile
    baseline: ProvedFile
    difference: Pair  # the built file's mean KL minus the baseline's
    curve: np.ndarray  # [2, points]: sizes, and the KL predicted for each
    stock: tuple[StockMix, ...]

    @property
    def predicted_kl(self) -> float:
        return sum(one.estimated_kl for one in self.tensors)

    @property
    def is_closer(self) -> bool:
        return self.difference.is_measurable and (self.difference.mean_kl_difference or 0) < 0

    @property
    def misses_its_kl(self) -> bool:
        return self.max_kl is not None and (self.built.mean_kl is None or self.built.mean_kl > self.max_kl)

    @property
    def recommends_baseline(self) -> bool:
        """A stock file that is too large, or that is unsound itself, is no alternative."""
        is_over = self.max_kl is not None and (self.baseline.mean_kl or 0) > self.max_kl
        is_usable = self.baseline.is_sound and self.baseline.size_bytes <= self.limit_bytes and not is_over
        return is_usable and not (self.is_closer and self.built.is_sound)

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus.FOUND_FAILURE if self.misses_its_kl or not self.built.is_sound else ExitStatus.DONE

    def to_json(self) -> dict[str, Any]:
        built = self.built.to_json()
        return {
            "path": self.path,
            "size_bytes": self.built.size_bytes,
            "limit_bytes": self.limit_bytes,
            "predicted_kl": self.predicted_kl,
            "makeup": self.makeup,
            "tensors": [
                {"bytes" if key == "byte_count" else key: value for key, value in asdict(one).items()}
                for one in self.tensors
            ],
            "baseline": self.baseline.to_json(),
            "held_out": {
                "mean_kl": self.built.mean_kl,
                "baseline_mean_kl": self.baseline.mean_kl,
                "difference": self.difference.mean_kl_difference,
                "interval": self.difference.interval,
                "is_closer": self.is_closer,
                "row_count": self.built.totals.row_count,
            },
            "recommended": "baseline" if self.recommends_baseline else None if self.exit_status else "recipe",
            **{key: built[key] for key in ("command", "aggregate", "mismatches")},
            **dict(zip(("tensor_type_file", "imatrix", "command_file"), self.side_files, strict=True)),
        } | super().to_json()
