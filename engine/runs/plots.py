"""A report's charts are drawn with matplotlib, on white and with no display."""

import io
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from engine.core.chart import FAINT, Arrows, Axis, Bars, Chart, Image, Intervals, Labels, Line, Mark, Points, Rule
from engine.core.labelling import place_labels
from engine.core.palette import LIGHT
from engine.core.wording import visible

WIDTH_INCHES = 9.6

_DOTS_PER_INCH = 200
_CAPTION_INCHES = 0.4
_MOST_POINTS = 3000
_FEW_POINTS = 200
_RASTER_POINTS = 1000  # more markers than this are drawn as pixels, which keeps a report small
_LARGE_AREA, _SMALL_AREA = 28, 6  # of a marker, in square points
_MARKERS = {"circle": "o", "diamond": "D", "square": "s", "cross": "X", "star": "*"}
_BEHIND_A_LABEL = {"facecolor": LIGHT.surface, "edgecolor": "none", "pad": 0.5}
_STYLE = {
    "font.size": 9,
    "text.parse_math": False,  # a dollar sign in a name is text
    "text.color": LIGHT.text,
    "axes.axisbelow": True,
    "axes.labelcolor": LIGHT.muted,
    "axes.edgecolor": LIGHT.border,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": LIGHT.border,
    "grid.linewidth": 0.5,
    "xtick.color": LIGHT.muted,
    "ytick.color": LIGHT.muted,
    "legend.frameon": False,
    "svg.hashsalt": "anchorscope",
}


def picture(charts: Sequence[Chart], kind: Literal["png", "svg"], *, captioned: bool = False) -> bytes:
    """Draw the charts, one under another."""
    heights = [chart.height + (_CAPTION_INCHES if captioned else 0) for chart in charts]
    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((WIDTH_INCHES, sum(heights)), layout="constrained")
        parts = figure.subfigures(len(charts), squeeze=False, height_ratios=heights).flat
        drawn = {}
        for chart, part in zip(charts, parts, strict=True):
            if captioned:
                part.suptitle(visible(chart.title), x=0.005, ha="left", weight="bold", size=10)
            drawn[chart] = part.subplots()
            _draw(chart, drawn[chart])
        for chart, axes in drawn.items():
            for mark in chart.marks:
                if isinstance(mark, Labels) and mark.side == "around":
                    figure.draw_without_rendering()  # which settles the size of the axes
                    _draw_around(mark, axes)
        unsaid = ["Creator", "Date", "Format", "Type"] if kind == "svg" else ["Software"]
        figure.savefig(buffer, format=kind, dpi=_DOTS_PER_INCH, metadata=dict.fromkeys(unsaid))
    return buffer.getvalue()


def _draw(chart: Chart, axes: Axes) -> None:
    x_range, y_range = chart.ranges
    axes.set(xlim=x_range, ylim=y_range)
    sample = chart.sample(_MOST_POINTS)
    drawn, total = sum(map(len, sample.values())), sum(len(points.by_x[0]) for points in sample)
    artists = {
        mark: _draw_points(mark, sample[mark], drawn, axes) if isinstance(mark, Points) else _draw_mark(mark, axes)
        for mark in chart.marks
    }
    if drawn < total:
        axes.set_title(f"{drawn:,} of {total:,} points are drawn, every spike among them", loc="left", size=9)
    axes.set(xlim=x_range, ylim=y_range)  # again, since an image sets its own
    _lay_out(chart.x, axes.xaxis)
    _lay_out(chart.y, axes.yaxis)
    if chart.equal_scales:
        axes.set_aspect("equal")
    axes.spines["bottom"].set_visible(not chart.x.hidden)
    axes.spines["left"].set_visible(not chart.y.hidden)
    if legend := chart.legend:
        axes.legend(
            [artists[mark] for mark in legend],
            [visible(mark.label) for mark in legend],
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=len(legend),
            borderaxespad=0,
            markerscale=1 if drawn < _FEW_POINTS else 2,
        )


def _lay_out(axis: Axis, drawn: matplotlib.axis.Axis) -> None:
    drawn.set_label_text(visible(axis.label))
    if (ticks := axis.named_ticks()) is not None:
        drawn.set_ticks([place for place, _ in ticks], [visible(name, keep="\n") for _, name in ticks])
    else:
        is_whole = axis.scale != "linear"
        bins: int | Literal["auto"] = 10 if axis.scale == "log" else "auto"  # every decade, where there are few
        drawn.set_major_locator(MaxNLocator(bins, steps=[1, 2, 5, 10], integer=is_whole, min_n_ticks=1))
        drawn.set_major_formatter(FuncFormatter(lambda value, _: axis.tick_text(value + 0.0)))
    drawn.set_inverted(axis.inverted)
    drawn.grid(axis.grid)
    drawn.set_visible(not axis.hidden)


def _draw_points(points: Points, places: np.ndarray, drawn: int, axes: Axes) -> Any:
    x, y, size = (values[places] for values in points.by_x)
    colour = LIGHT.colour(points.colour)
    if np.ndim(points.size) == 0:  # markers of one size are stamped on whole pixels, which halves the picture's bytes
        size = size[:1]
    return axes.scatter(
        x,
        y,
        size**2 * (_LARGE_AREA if drawn < _FEW_POINTS else _SMALL_AREA),
        marker=_MARKERS[points.shape],
        facecolors="none" if points.hollow else colour,
        edgecolors=colour,
        linewidths=0.9 if points.hollow else 0,
        rasterized=drawn > _RASTER_POINTS,
        zorder=2,
    )


def _draw_around(labels: Labels, axes: Axes) -> None:
    places, frame = np.column_stack([labels.x, labels.y]), axes.get_window_extent()
    colours = np.broadcast_to(np.where(labels.is_muted, LIGHT.muted, LIGHT.colour(labels.colour)), len(places))
    texts = [
        axes.text(
            place[0],
            place[1],
            visible(text),
            ha="center",
            va="center",
            color=colour,
            in_layout=False,
            bbox=_BEHIND_A_LABEL,
        )
        for place, text, colour in zip(places, labels.texts, colours, strict=True)
    ]
    sizes = np.array([text.get_window_extent().size for text in texts])
    dots, to_data = axes.transData.transform(labels.places) - frame.p0, axes.transData.inverted().transform
    placings = place_labels(dots, sizes, (frame.width, frame.height), 0.7 * sizes[0, 1])
    for text, place, placing in zip(texts, places, placings, strict=True):
        text.set_position(tuple(to_data(placing.middle + frame.p0)))
        if placing.tip is not None:
            axes.plot(*np.array([place, to_data(placing.tip + frame.p0)]).T, color=LIGHT.muted, linewidth=0.5)


def _draw_mark(mark: Mark, axes: Axes) -> Any:
    """Draw any mark but points, and give what stands for it in the legend."""
    colour = LIGHT.colour(mark.colour)
    match mark:
        case Bars():
            fill: dict[str, Any] = {"color": colour}
            if mark.hatched:
                fill = {"fill": False, "edgecolor": colour, "hatch": "////", "linewidth": 0.6}
            draw_bars = axes.barh if mark.horizontal else axes.bar
            return draw_bars(mark.places, mark.lengths, mark.width, mark.starts, **fill)
        case Line():
            return axes.plot(
                mark.x, mark.y, color=colour, linewidth=0.8 * mark.width, alpha=FAINT if mark.faint else 1
            )[0]
        case Intervals():
            draw_lines = axes.hlines if mark.horizontal else axes.vlines
            return draw_lines(mark.places, mark.lows, mark.highs, color=colour, linewidth=mark.width)
        case Rule() if mark.horizontal:
            place = axes.get_yaxis_transform()
            axes.text(1, mark.at, visible(mark.text), transform=place, ha="right", va="bottom", size=8)
            return axes.axhline(mark.at, color=colour, linestyle=":", linewidth=1)
        case Rule() if axes.get_xlim()[0] <= mark.at <= axes.get_xlim()[1]:
            place = axes.get_xaxis_transform()
            axes.text(mark.at, 1, visible(mark.text), transform=place, ha="center", va="bottom", size=8)
            return axes.axvline(mark.at, color=colour, linestyle=":", linewidth=1)
        case Labels() if mark.side != "around":
            offset, ha, va = ((0, 3), "center", "bottom") if mark.side == "above" else ((7, 0), "left", "center")
            for x, y, text in zip(np.asarray(mark.x), np.asarray(mark.y), mark.texts, strict=True):
                axes.annotate(visible(text), (x, y), offset, textcoords="offset points", ha=ha, va=va, color=colour)
        case Arrows():
            style = {"arrowstyle": "-|>", "color": colour, "lw": 0.7, "shrinkA": 4, "shrinkB": 4, "mutation_scale": 8}
            for tail, head in zip(np.asarray(mark.tails), np.asarray(mark.heads), strict=True):
                axes.annotate("", tuple(head), tuple(tail), arrowprops=style)
        case Image():
            shades = LinearSegmentedColormap.from_list("", [LIGHT.surface, colour])
            image = axes.imshow(mark.values, shades, aspect="auto", interpolation="nearest", vmin=0, vmax=mark.deepest)
            bar = axes.figure.colorbar(image, ax=axes, pad=0.01, aspect=10)
            if mark.key:
                bar.set_ticks([shade for shade, _ in mark.key], labels=[words for _, words in mark.key])
    return None
