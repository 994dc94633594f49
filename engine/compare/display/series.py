"""Per-row KL prepared for a logarithmic plot, the same way for the window and for reports."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.compare.analysis.candidate import Candidate
from engine.core.wording import excerpt, number, visible

# A log axis has no place for 0, and rounding alone gives values near 1e-16.
_FLOOR = 1e-12
_BINS = 48
_LANDMARK_ROOM = 0.06  # of the axis


def kl_height(kl: np.ndarray) -> np.ndarray:
    height: np.ndarray = np.log10(np.maximum(kl, _FLOOR))
    return height


def height_label(height: float) -> str:
    """A tick's text. Everything at or below the floor, 0 included, is drawn on it."""
    floor = math.log10(_FLOOR)
    return number(10.0**height) if height > floor else f"≤{number(_FLOOR)}" if height == floor else ""


@dataclass(frozen=True, eq=False)
class KlSeries:
    height: np.ndarray  # [N], log10 of KL; rows with no finite KL lie along the top
    flipped: np.ndarray  # bool [N]
    nonfinite: np.ndarray  # bool [N]
    measured: np.ndarray  # bool [N]; the rest is non-finite, or padding, which is not drawn
    limits: tuple[int, int]  # whole decades that hold every height
    axis_label: str

    @classmethod
    def of(cls, candidate: Candidate) -> "KlSeries":
        columns = candidate.columns
        nonfinite, measured = columns.is_nonfinite, np.isfinite(columns.kl)
        height = kl_height(columns.kl)
        finite = height[measured] if measured.any() else np.zeros(1)
        limits = math.floor(finite.min() - 0.05), math.ceil(finite.max() + 0.05) + int(nonfinite.any())
        height[nonfinite] = limits[1] - 0.3
        height[columns.is_padding] = limits[0]
        label = "KL ≥ (nats)" if candidate.accuracy == "lower_bound" else "KL (nats)"
        return cls(height, ~columns.top1_match & measured, nonfinite, measured, limits, label)

    def markers(self, limit: int, start: int = 0, stop: int | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At most `limit` rows of a range to draw: with the same top token, with another, and with no finite KL."""
        rows = self._sample(limit, range(len(self.height))[start:stop])
        flipped, nonfinite = self.flipped[rows], self.nonfinite[rows]
        return rows[~flipped & self.measured[rows]], rows[flipped], rows[nonfinite]

    def _sample(self, limit: int, rows: range) -> np.ndarray:
        """Evenly spaced rows for the shape, and the highest of each stretch, so that no spike is lost."""
        if len(rows) <= limit:
            return np.array(rows, np.int64)
        stretch = math.ceil(len(rows) / (limit // 2))
        padded = np.pad(self.height[rows.start : rows.stop], (0, -len(rows) % stretch), constant_values=-np.inf)
        spaced = np.arange(rows.start, rows.stop, stretch)
        return np.union1d(spaced, spaced + padded.reshape(-1, stretch).argmax(axis=1))

    def histogram(self) -> tuple[np.ndarray, np.ndarray]:
        """Counts of finite rows, and the heights at the bins' edges."""
        return np.histogram(self.height[self.measured], _BINS, self.limits)

    def landmarks(self) -> list[tuple[str, float]]:
        """The heights of the median and of the tail, as far as there are rows to tell them and room to name them."""
        finite, marks = self.height[self.measured], list[tuple[str, float]]()
        for name, share in (("median", 0.5), ("99 %", 0.99), ("99.9 %", 0.999)):
            if len(finite) * (1 - share) >= 1:
                height = float(np.quantile(finite, share, method="inverted_cdf"))
                if not marks or height - marks[-1][1] > _LANDMARK_ROOM * (self.limits[1] - self.limits[0]):
                    marks.append((name, height))
        return marks


@dataclass(frozen=True)
class SizePoint:
    """A candidate's size against the height of its mean KL, with that of its interval's ends."""

    index: int
    name: str
    megabytes: float
    height: float
    low: float
    high: float

    @classmethod
    def all_of(cls, candidates: Sequence[Candidate]) -> list["SizePoint"]:
        points = []
        for index, candidate in enumerate(candidates):
            mean = candidate.aggregate.mean_kl_reference_to_native
            if candidate.size_bytes and mean is not None:
                heights = kl_height(np.array([mean, *(candidate.aggregate.mean_kl_interval or (mean, mean))]))
                points.append(
                    cls(index, visible(excerpt(candidate.name, 40)), candidate.size_bytes / 1e6, *heights.tolist())
                )
        return points

    @staticmethod
    def limits(points: Sequence["SizePoint"]) -> tuple[int, int]:
        lowest, highest = min(point.low for point in points), max(point.high for point in points)
        return math.floor(lowest - 0.05), math.ceil(highest + 0.1)
