"""What the plot of a diff shows, the same in the window and in reports."""

import math
from dataclasses import dataclass

import numpy as np

from engine.audit.diff.changes import relative_text
from engine.audit.diff.result import Difference

AXIS_LABEL = "relative change"

_LEAST_SPAN = 1.0  # decades
_FLOOR_GAP = 0.25  # of the span


@dataclass(frozen=True, eq=False)
class LayerSeries:
    """A point for each tensor that differs. Heights are logarithms to base 10."""

    x: np.ndarray
    height: np.ndarray
    is_measured: np.ndarray  # the others lie on the floor
    layer_height: np.ndarray  # by layer; NaN where nothing was measured
    outside: int  # the x of tensors that are in no layer
    low: float
    high: float

    @classmethod
    def of(cls, difference: Difference) -> "LayerSeries":
        changes = difference.tensors
        outside = -max(1, round(difference.layer_count / 15))
        x = np.array([outside if change.layer is None else change.layer for change in changes], float)
        for place in np.unique(x):  # side by side, so that each can be clicked
            members = np.flatnonzero(x == place)
            x[members] += np.linspace(-0.3, 0.3, len(members) + 2)[1:-1]
        height = np.log10([change.relative or math.nan for change in changes]).clip(-100, 100)
        is_measured = np.isfinite(height)
        measured = height[is_measured] if is_measured.any() else np.zeros(1)
        margin = max(0.0, _LEAST_SPAN - np.ptp(measured)) / 2
        low, high = measured.min() - margin, measured.max() + margin
        height[~is_measured] = low - _FLOOR_GAP * (high - low)
        layers = np.log10([difference.layers.get(layer) or math.nan for layer in range(difference.layer_count)])
        return cls(x, height, is_measured, layers, outside, low, high)

    @property
    def y_limits(self) -> tuple[float, float]:
        padding = 0.1 * (self.high - self.low)
        return min(self.low, self.height.min()) - padding, self.high + padding

    @property
    def x_limits(self) -> tuple[float, float]:
        return self.outside - 0.6, max(len(self.layer_height) - 1, self.outside) + 0.6

    @property
    def x_ticks(self) -> list[tuple[int, str]]:
        step = next(step for step in (1, 2, 5, 10, 100, 1000) if len(self.layer_height) <= 20 * step)
        return [(self.outside, "other"), *((layer, str(layer)) for layer in range(0, len(self.layer_height), step))]

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        span = self.high - self.low
        decades = range(math.floor(self.low), math.ceil(self.high) + 1, math.ceil(span / 5))
        heights = [decade + math.log10(step) for decade in decades for step in ((1, 2, 5) if span < 1.6 else (1,))]
        reach = self.low - span / 20, self.high + span / 10
        ticks = [(height, relative_text(10**height)) for height in heights if reach[0] <= height <= reach[1]]
        floor = [(float(self.height.min()), "n/a")] * (not self.is_measured.all())
        return floor + ticks * bool(self.is_measured.any())
