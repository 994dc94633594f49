"""These are a comparison's charts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.compare.analysis.breakdown import Band
from engine.compare.analysis.candidate import Candidate
from engine.compare.analysis.trajectories import Trajectory
from engine.core.chart import Axis, Bars, Chart, Intervals, Points, Rule, Targets
from engine.core.wording import count, excerpt

# A log axis has no place for 0, and rounding alone gives values near 1e-16.
FLOOR_DECADE = -12
_BINS = 48
_RULE_SPACING = 0.06  # of the axis


def height_of(kl: np.ndarray) -> np.ndarray:
    height: np.ndarray = np.log10(np.maximum(kl, 10.0**FLOOR_DECADE))
    return height


@dataclass(frozen=True, eq=False)
class KlHeights:
    """It holds each row's KL as a place on a log axis."""

    height: np.ndarray  # [N]; rows with no finite KL lie along the top, and padding along the bottom
    measured: np.ndarray  # bool [N]: the rows with a finite KL
    limits: tuple[int, int]  # whole decades that hold every height
    label: str

    @classmethod
    def of(cls, candidate: Candidate) -> "KlHeights":
        columns = candidate.columns
        nonfinite, measured = columns.is_nonfinite, np.isfinite(columns.kl)
        height = height_of(columns.kl)
        finite = height[measured] if measured.any() else np.zeros(1)
        limits = math.floor(finite.min() - 0.05), math.ceil(finite.max() + 0.05) + int(nonfinite.any())
        height[nonfinite] = limits[1] - 0.3
        height[columns.is_padding] = limits[0]
        return cls(height, measured, limits, "KL ≥ (nats)" if candidate.accuracy == "lower_bound" else "KL (nats)")

    def axis(self, *, grid: bool = False) -> Axis:
        low, high = self.limits
        room = 0.08 * (high - low)
        return Axis(self.label, "log", low=low - room, high=high + room, floor=FLOOR_DECADE, grid=grid)


def kl_per_row(candidate: Candidate) -> Chart:
    heights, matches = KlHeights.of(candidate), candidate.columns.top1_match
    height, measured = heights.height, heights.measured
    same, flipped, broken = map(
        np.flatnonzero, (measured & matches, measured & ~matches, candidate.columns.is_nonfinite)
    )
    marks = [
        Points(same, height[same], label="same top token"),
        Points(flipped, height[flipped], colour="candidate", shape="diamond", label="top token differs"),
        Points(broken, height[broken], colour="bad", shape="cross", size=1.3, label="no finite KL"),
    ]
    room = 0.5 + 0.01 * len(height)
    return Chart(
        "KL per row",
        Axis("row", "whole", low=-room, high=len(height) - 1 + room),
        heights.axis(grid=True),
        [mark for mark in marks if np.size(mark.x)],
        height=2.7,
        targets=Targets(np.arange(len(height)), height),
        zoom="x",
    )


def kl_so_far(kl: np.ndarray) -> Chart:
    """Chart a running comparison, whose rows are NaN until they are measured."""
    rows = np.flatnonzero(np.isfinite(kl))
    along = Axis("row", "whole", low=-0.02 * len(kl), high=1.02 * max(len(kl), 1))
    return Chart("KL so far", along, Axis("KL (nats)", "log", floor=FLOOR_DECADE), [Points(rows, height_of(kl[rows]))])


def distribution(candidate: Candidate) -> Chart:
    """Each bar leads to the row that is nearest to its middle."""
    heights = KlHeights.of(candidate)
    finite = heights.height[heights.measured]
    counts, edges = np.histogram(finite, _BINS, heights.limits)
    width = edges[1] - edges[0]
    middles = edges[:-1][counts > 0] + width / 2
    return Chart(
        "Distribution of KL",
        heights.axis(),
        Axis("rows", "whole", low=0, margin=0.2),
        [Bars(middles, counts[counts > 0], width=0.9 * width), *_percentile_rules(finite, heights.limits)],
        height=1.9,
        targets=Targets(
            middles, width=width, row_of=lambda place: int(np.abs(heights.height - middles[place]).argmin())
        ),
    )


def _percentile_rules(heights: np.ndarray, limits: tuple[int, int]) -> list[Rule]:
    """Mark the median and the tail, as far as there are rows to tell them and room to name them."""
    rules: list[Rule] = []
    for name, share in (("median", 0.5), ("99 %", 0.99), ("99.9 %", 0.999)):
        if len(heights) * (1 - share) >= 1:
            height = float(np.quantile(heights, share, method="inverted_cdf"))
            if not rules or height - rules[-1].at > _RULE_SPACING * (limits[1] - limits[0]):
                rules.append(Rule(height, name))
    return rules


def kl_by_band(title: str, bands: Sequence[Band], grouped_by: str) -> Chart:
    """Each bar leads to its band's worst row."""
    places, means = range(len(bands)), [band.mean_kl for band in bands]
    lows, highs = zip(*(band.interval or (math.nan, math.nan) for band in bands), strict=True)
    return Chart(
        title,
        Axis.of_categories(
            [f"{band.label.removesuffix(' %')}\n{count(band.row_count, 'row')}" for band in bands], grouped_by
        ),
        Axis("mean KL (nats)", low=0 if min(means) >= 0 else None, grid=True),
        [Bars(places, means), Intervals(places, lows, highs)],
        height=1.9,
        targets=Targets(places, row_of=lambda place: bands[place].worst_row),
    )


def divergence(trajectories: Sequence[Trajectory]) -> Chart:
    places = range(len(trajectories))
    same = [trajectory.matching_prefix for trajectory in trajectories]
    rest = [trajectory.length - trajectory.matching_prefix for trajectory in trajectories]
    return Chart(
        "Greedy continuations",
        Axis("generated token", "whole", low=0, margin=0.02),
        Axis.of_categories([excerpt(trajectory.stable_id, 20) for trajectory in trajectories], inverted=True),
        [
            Bars(places, same, horizontal=True, label="same"),
            Bars(places, rest, starts=same, horizontal=True, hatched=True, colour="candidate", label="diverged"),
        ],
        height=0.9 + 0.26 * min(len(trajectories), 40),
        targets=Targets(y=places),
    )
