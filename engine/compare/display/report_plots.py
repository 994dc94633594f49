"""A comparison's plots for reports."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, MaxNLocator

from engine.compare.analysis.breakdown import Band
from engine.compare.analysis.candidate import Candidate
from engine.compare.display.series import KlSeries, SizePoint, height_label
from engine.core.palette import LIGHT
from engine.core.wording import excerpt, visible

MOST_PROMPTS = 40

_MOST_POINTS = 3000
_FEW_POINTS = 200
_RASTER_POINTS = 1000  # more markers than this are drawn as pixels, which keeps a report small


def kl_per_row(series: KlSeries, axes: Axes) -> None:
    same, flipped, nonfinite = series.markers(_MOST_POINTS)
    drawn = len(same) + len(flipped) + len(nonfinite)
    is_few = drawn < _FEW_POINTS
    for rows, marker, colour, text in (
        (same, "o", LIGHT.reference, "same top token"),
        (flipped, "D", LIGHT.candidate, "top token differs"),
        (nonfinite, "X", LIGHT.bad, "no finite KL"),
    ):
        if len(rows):
            points = axes.scatter(
                rows, series.height[rows], 24 if is_few else 5, marker=marker, color=colour, linewidths=0, label=text
            )
            points.set_rasterized(drawn > _RASTER_POINTS)
    if drawn < (row_count := np.count_nonzero(series.measured | series.nonfinite)):
        axes.set_title(f"{drawn:,} of {row_count:,} rows are drawn, every spike among them", loc="left", size=9)
    axes.set(xlabel="row", ylabel=series.axis_label, ylim=series.limits)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    _in_decades(axes.yaxis)
    axes.grid(axis="y")
    if drawn:
        scale = 1 if is_few else 2.2
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0, markerscale=scale)


def distribution(series: KlSeries, axes: Axes) -> None:
    counts, edges = series.histogram()
    axes.bar(edges[:-1], counts, np.diff(edges) * 0.92, align="edge", color=LIGHT.reference)
    axes.margins(y=0.15)
    for name, height in series.landmarks():
        axes.axvline(height, color=LIGHT.muted, linestyle=":", linewidth=1)
        axes.text(height, 1, name, transform=axes.get_xaxis_transform(), ha="center", va="bottom", size=8)
    axes.set(xlabel=series.axis_label, ylabel="rows")
    _in_decades(axes.xaxis)
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))


def bands(groups: Sequence[Band], grouped_by: str, axes: Axes) -> None:
    places = range(len(groups))
    axes.bar(places, [band.mean_kl for band in groups], 0.6, color=LIGHT.reference)
    for place, band in enumerate(groups):
        if band.interval:
            axes.vlines(place, *band.interval, color=LIGHT.text, linewidth=1)
    axes.set_xticks(places, [f"{band.label}\n{band.row_count:,} rows" for band in groups], size=8)
    axes.set(xlabel=grouped_by, ylabel="mean KL (nats)")
    axes.grid(axis="y")


def divergence(candidate: Candidate, axes: Axes) -> None:
    shown = candidate.trajectories[:MOST_PROMPTS]
    places = range(len(shown))
    same = [trajectory.matching_prefix for trajectory in shown]
    rest = [trajectory.length - trajectory.matching_prefix for trajectory in shown]
    axes.barh(places, same, 0.6, color=LIGHT.reference, label="same tokens")
    axes.barh(places, rest, 0.6, same, fill=False, ec=LIGHT.candidate, hatch="////", lw=0.6, label="after diverging")
    axes.set_yticks(places, [visible(excerpt(trajectory.stable_id, 28)) for trajectory in shown])
    axes.invert_yaxis()
    axes.set(xlabel="generated token")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)


def size_against_kl(points: Sequence[SizePoint], axes: Axes) -> None:
    for point in points:
        axes.vlines(point.megabytes, point.low, point.high, color=LIGHT.text, linewidth=1, zorder=3)
        axes.plot(point.megabytes, point.height, "o", color=LIGHT.reference)
        axes.annotate(point.name, (point.megabytes, point.height), (7, 3), textcoords="offset points")
    axes.set(xlabel="size of the weights (MB)", ylabel="mean KL (nats)", ylim=SizePoint.limits(points))
    axes.margins(x=0.15)
    _in_decades(axes.yaxis)
    axes.grid(axis="y")


def _in_decades(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(integer=True))
    axis.set_major_formatter(FuncFormatter(lambda height, _: height_label(height)))
