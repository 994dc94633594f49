"""A comparison's plots for reports, drawn on white with no display."""

import io

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from engine.compare.result import Candidate
from engine.compare.series import KlSeries, height_label
from engine.core.palette import LIGHT
from engine.core.wording import excerpt, visible

_WIDTH_INCHES = 9.6
_MAX_POINTS = 4000
_MAX_PROMPTS = 40
_STYLE = {
    "font.size": 9,
    "text.parse_math": False,  # a dollar sign in a name is text
    "text.color": LIGHT.text,
    "axes.labelcolor": LIGHT.muted,
    "axes.edgecolor": LIGHT.border,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": LIGHT.muted,
    "ytick.color": LIGHT.muted,
    "legend.frameon": False,
    "svg.hashsalt": "anchorscope",
}


def plots_of(candidate: Candidate) -> dict[str, bytes]:
    """Each plot as SVG, by its caption."""
    series = KlSeries.of(candidate)
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figures = {"KL per row": _kl_per_row(series), "Distribution of KL": _distribution(series)}
        if candidate.trajectories:
            figures["Greedy continuations: tokens until the first divergence"] = _divergence(candidate)
        return {caption: _svg(figure) for caption, figure in figures.items()}


def _kl_per_row(series: KlSeries) -> Figure:
    figure, axes = _figure(2.9)
    drawn = series.sample(_MAX_POINTS)
    for rows, marker, colour, text in (
        (drawn[~series.flipped[drawn] & ~series.nonfinite[drawn]], "o", LIGHT.reference, "same top token"),
        (drawn[series.flipped[drawn]], "D", LIGHT.candidate, "top token differs"),
        (series.worst(series.nonfinite, _MAX_POINTS // 4), "X", LIGHT.bad, "no finite KL"),
    ):
        if len(rows):
            area = 24 if len(drawn) < 200 else 5
            axes.scatter(rows, series.height[rows], area, marker=marker, color=colour, linewidths=0, label=text)
    if len(drawn) < len(series.height):
        axes.set_title(
            f"{len(drawn):,} of {len(series.height):,} rows are drawn, every spike among them", loc="left", size=9
        )
    axes.set(xlabel="row", ylabel=series.axis_label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_ylim(series.limits)
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda height, _: height_label(height)))
    axes.grid(axis="y", color=LIGHT.border, linewidth=0.5)
    axes.legend(
        loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0, markerscale=1 if len(drawn) < 200 else 2.2
    )
    return figure


def _distribution(series: KlSeries) -> Figure:
    figure, axes = _figure(2.1)
    counts, edges = series.histogram()
    axes.bar(edges[:-1], counts, np.diff(edges) * 0.92, align="edge", color=LIGHT.reference)
    axes.set(xlabel=series.axis_label, ylabel="rows")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda height, _: height_label(height)))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    return figure


def _divergence(candidate: Candidate) -> Figure:
    shown = candidate.trajectories[:_MAX_PROMPTS]
    figure, axes = _figure(0.9 + 0.26 * len(shown))
    places = range(len(shown))
    same = [trajectory.matching_prefix for trajectory in shown]
    rest = [trajectory.length - trajectory.matching_prefix for trajectory in shown]
    axes.barh(places, same, 0.6, color=LIGHT.reference, label="same tokens")
    axes.barh(
        places,
        rest,
        0.6,
        left=same,
        color="white",
        edgecolor=LIGHT.candidate,
        hatch="////",
        linewidth=0.6,
        label="after diverging",
    )
    axes.set_yticks(places, [visible(excerpt(trajectory.stable_id, 28)) for trajectory in shown])
    axes.invert_yaxis()
    axes.set(xlabel="generated token")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
    return figure


def _figure(height_inches: float) -> tuple[Figure, Axes]:
    figure = Figure((_WIDTH_INCHES, height_inches), layout="constrained")
    axes = figure.subplots()
    axes.set_axisbelow(True)
    return figure, axes


def _svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return buffer.getvalue()
