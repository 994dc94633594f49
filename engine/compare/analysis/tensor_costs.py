"""A tensor's cost is the mean KL when it alone is the candidate's. It is estimated for all, and measured for some."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from engine.compare.analysis.statistics import Interval, kl_interval

_WORST_ROWS = 8


@dataclass(frozen=True)
class HurtRow:
    row: int  # in the run
    kl: float | None  # with that tensor alone; None if it is not finite


@dataclass(frozen=True)
class Measurement:
    kl: float | None  # None if it is not finite
    interval: Interval | None
    worst_rows: tuple[HurtRow, ...]

    @classmethod
    def of(cls, kl: np.ndarray, rows: np.ndarray, sequence: np.ndarray) -> "Measurement":
        """Each array has an entry for each of the measured rows."""
        worst = np.argsort(-np.nan_to_num(kl, nan=np.inf), kind="stable")[:_WORST_ROWS]
        hurt = tuple(HurtRow(int(rows[place]), finite(kl[place])) for place in worst if kl[place] != 0)
        mean = finite(kl.mean())
        return cls(mean, None if mean is None else kl_interval(kl, sequence), hurt)


@dataclass(frozen=True)
class TensorCost:
    name: str
    type: str  # in the candidate
    byte_count: int
    estimated_kl: float | None  # None if it is not finite
    measured: Measurement | None = None

    @property
    def damage(self) -> float:
        """Give the measurement if there is one, since the estimate of a badly broken tensor can be far too high."""
        kl = self.measured.kl if self.measured else self.estimated_kl
        return math.inf if kl is None else kl

    @property
    def measured_kl(self) -> float | None:
        return self.measured.kl if self.measured else None

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "type": self.type,
            "bytes": self.byte_count,
            "estimated_kl": self.estimated_kl,
            "measured_kl": self.measured_kl,
            "measured_kl_interval": self.measured and self.measured.interval,
            "worst_rows": self.measured and self.measured.worst_rows,
        }


@dataclass(frozen=True, eq=False)
class TensorProfile:
    tensors: tuple[TensorCost, ...]  # by falling estimate
    rows: np.ndarray  # the run's rows that they were priced on
    whole_kl: float | None  # on those rows; None if it is not finite

    @cached_property
    def summed_kl(self) -> float | None:
        return finite(np.array([one.estimated_kl for one in self.tensors], float).sum())

    @cached_property
    def damage(self) -> np.ndarray:
        return np.array([one.damage for one in self.tensors])

    @cached_property
    def ranking(self) -> list[int]:
        """List the tensors' places, the costliest first."""
        return [int(place) for place in np.argsort(-self.damage, kind="stable")]

    @property
    def worst(self) -> TensorCost:
        return self.tensors[self.ranking[0]]

    def share_of(self, tensor: TensorCost) -> float | None:
        return tensor.damage / total if (total := finite(self.damage.sum())) else None

    @property
    def is_finite(self) -> bool:
        return self.whole_kl is not None and math.isfinite(self.worst.damage)

    def with_measurement(self, name: str, measured: Measurement) -> "TensorProfile":
        tensors = (replace(one, measured=measured) if one.name == name else one for one in self.tensors)
        return replace(self, tensors=tuple(tensors))

    def to_json(self) -> dict[str, Any]:
        totals = {"row_count": len(self.rows), "whole_kl": self.whole_kl, "summed_kl": self.summed_kl}
        return totals | {"tensors": [one.to_json() for one in self.tensors]}


def costliest_first(tensors: Sequence[TensorCost]) -> list[TensorCost]:
    return sorted(tensors, key=lambda one: -one.damage)


def finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
