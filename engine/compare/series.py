"""Per-row KL prepared for a logarithmic plot, the same way for the window and for reports."""

import math
from dataclasses import dataclass

import numpy as np

from engine.compare.result import Candidate
from engine.core.wording import number

# A log axis has no place for 0, and rounding alone gives values near 1e-16.
_FLOOR = 1e-12
_BINS = 48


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
    limits: tuple[int, int]  # whole decades that hold every height
    axis_label: str

    @classmethod
    def of(cls, candidate: Candidate) -> "KlSeries":
        columns = candidate.columns
        nonfinite = np.isnan(columns.kl)
        height = kl_height(columns.kl)
        finite = height[~nonfinite] if not nonfinite.all() else np.zeros(1)
        limits = math.floor(finite.min() - 0.05), math.ceil(finite.max() + 0.05) + int(nonfinite.any())
        height[nonfinite] = limits[1] - 0.3
        label = "KL ≥ (nats)" if candidate.accuracy == "lower_bound" else "KL (nats)"
        return cls(height, ~columns.top1_match & ~nonfinite, nonfinite, limits, label)

    def peaks(self, limit: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        """At most `limit` rows of a range: all of them, or the highest of each stretch, so that no spike is lost."""
        heights = self.height[start:stop]
        stretch = max(1, math.ceil(len(heights) / limit))
        padded = np.pad(heights, (0, -len(heights) % stretch), constant_values=-np.inf)
        rows: np.ndarray = start + np.arange(0, len(padded), stretch) + padded.reshape(-1, stretch).argmax(axis=1)
        return rows

    def sample(self, limit: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        """At most `limit` rows of a range to draw: evenly spaced ones for the shape, and the peaks."""
        rows = range(len(self.height))[start:stop]
        if len(rows) <= limit:
            return np.array(rows, np.int64)
        spaced = np.arange(rows.start, rows.stop, math.ceil(2 * len(rows) / limit))
        return np.union1d(spaced, self.peaks(limit // 2, start, stop))

    def worst(self, among: np.ndarray, limit: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        """The `limit` highest rows of a range that are set in `among`."""
        rows = start + np.flatnonzero(among[start:stop])
        return rows[np.argpartition(self.height[rows], -limit)[-limit:]] if len(rows) > limit else rows

    def histogram(self) -> tuple[np.ndarray, np.ndarray]:
        """Counts of finite rows, and the heights at the bins' edges."""
        return np.histogram(self.height[~self.nonfinite], _BINS, self.limits)
