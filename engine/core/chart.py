"""A chart is data: two axes and the marks on them. The window draws it with pyqtgraph, and reports with matplotlib.

Every string is plain text. A mark that has a `label` is in the legend, and marks are drawn in their order.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from engine.core.palette import Colour
from engine.core.wording import number

Shape = Literal["circle", "diamond", "square", "cross", "star"]
Range = tuple[float, float]

FAINT = 0.3  # the opacity of a faint mark

_MOST_CATEGORIES = 40  # that are named along an axis
_FEW_DECADES = 3
_LEAST_SAMPLE = 200  # points of one mark, so that a rare kind is not lost beside a common one


@dataclass(frozen=True)
class Axis:
    """On a log axis, marks and limits are given as logarithms to base 10. A whole axis has ticks only at integers."""

    label: str = ""
    scale: Literal["linear", "log", "whole"] = "linear"
    _: KW_ONLY
    low: float | None = None  # by default, the limits hold every mark
    high: float | None = None
    margin: float = 0.05  # beyond the marks, as a share of their range
    ticks: Sequence[tuple[float, str]] | None = None  # named places; the window shows the first line of each name
    floor: float | None = None  # of a log axis: everything at or below it, 0 included, is drawn on it
    inverted: bool = False
    grid: bool = False  # in reports, where no value can be picked and read
    hidden: bool = False

    @classmethod
    def of_categories(cls, names: Sequence[str], label: str = "", *, inverted: bool = False) -> "Axis":
        """Put category n at n. Inverted, an upright axis lists them from the top."""
        ticks = list(enumerate(names))[:: math.ceil(len(names) / _MOST_CATEGORIES) or 1]
        return cls(label, low=-0.5, high=max(len(names), 1) - 0.5, ticks=ticks, inverted=inverted)

    def named_ticks(self) -> Sequence[tuple[float, str]] | None:
        """Give the ticks that are not left to the renderer. Whole decades are too few for a short log axis."""
        if self.ticks is not None or self.scale != "log" or self.low is None or self.high is None:
            return self.ticks
        if (decades := self.high - self.low) > _FEW_DECADES:
            return None
        steps = (1, 2, 5) if decades > 1 else (1, 1.5, 2, 3, 4, 5, 6, 8) if decades > 0.3 else np.arange(1, 10, 0.2)
        places = (
            power + math.log10(step) for power in range(math.floor(self.low), math.ceil(self.high)) for step in steps
        )
        return [(place, self.tick_text(place)) for place in places if self.low <= place <= self.high]

    def tick_text(self, value: float) -> str:
        if self.scale == "whole":
            return f"{round(value):,}"
        if self.scale == "linear":
            return number(value, 4)
        if self.floor is None or value > self.floor:
            return number(10.0**value)
        return f"≤{number(10.0**value)}" if value == self.floor else ""

    def range_for(self, extents: Sequence[ArrayLike]) -> Range:
        if self.low is not None and self.high is not None:
            return self.low, self.high
        given = [limit for limit in (self.low, self.high) if limit is not None]
        values = np.concatenate([np.asarray(extent, float).ravel() for extent in (given, *extents)])
        values = values[np.isfinite(values)]
        least, most = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
        if self.scale == "log":
            low, high = math.floor(least - 0.05) - 0.1, math.ceil(most + 0.1) + 0.1
        else:
            room = self.margin * (most - least) if most > least else 0.1 * abs(most) or 1
            low, high = least - room, most + room
        return low if self.low is None else self.low, high if self.high is None else self.high


@dataclass(frozen=True, eq=False, kw_only=True)
class _Mark:
    colour: Colour = "reference"
    label: str = ""


@dataclass(frozen=True, eq=False)
class Points(_Mark):
    """There may be millions, since only a sample of those in view is drawn. They shrink as they crowd."""

    x: ArrayLike
    y: ArrayLike
    _: KW_ONLY
    shape: Shape = "circle"
    size: ArrayLike = 1.0  # times the usual width, for all or for each
    hollow: bool = False

    @cached_property
    def by_x(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the x, y and size of every point, from left to right."""
        x, y = np.asarray(self.x, float), np.asarray(self.y, float)
        order = slice(None) if (x[1:] >= x[:-1]).all() else np.argsort(x, kind="stable")
        return x[order], y[order], np.broadcast_to(self.size, x.shape)[order]

    def sample(self, limit: int, places: range) -> np.ndarray:
        """Choose evenly spaced places for the shape, and the highest between each two, so that no spike is lost."""
        if len(places) <= limit:
            return np.arange(places.start, places.stop)
        step, heights = math.ceil(len(places) / (limit // 2)), self.by_x[1][places.start : places.stop]
        whole = len(places) - len(places) % step
        peaks = heights[:whole].reshape(-1, step).argmax(axis=1)
        if whole < len(places):
            peaks = np.append(peaks, heights[whole:].argmax())
        spaced = np.arange(places.start, places.stop, step)
        return np.union1d(spaced, spaced + peaks)


@dataclass(frozen=True, eq=False)
class Bars(_Mark):
    places: ArrayLike
    lengths: ArrayLike
    _: KW_ONLY
    width: float = 0.6
    starts: ArrayLike = 0.0
    horizontal: bool = False
    hatched: bool = False


@dataclass(frozen=True, eq=False)
class Line(_Mark):
    """A NaN leaves a gap."""

    x: ArrayLike
    y: ArrayLike
    _: KW_ONLY
    width: float = 1.0
    faint: bool = False


@dataclass(frozen=True, eq=False)
class Intervals(_Mark):
    """Each interval is a stroke at its place, from its low end to its high one."""

    places: ArrayLike
    lows: ArrayLike
    highs: ArrayLike
    _: KW_ONLY
    colour: Colour = "text"
    width: float = 1.0
    horizontal: bool = False


@dataclass(frozen=True, eq=False)
class Rule(_Mark):
    """A rule is a dotted line across the whole chart, with `text` at its end."""

    at: float
    text: str = ""
    _: KW_ONLY
    colour: Colour = "muted"
    horizontal: bool = False
    is_movable: bool = False  # by dragging it in the window


@dataclass(frozen=True, eq=False)
class Labels(_Mark):
    """Labels are texts beside places. They do not widen the axes."""

    x: ArrayLike
    y: ArrayLike
    texts: Sequence[str]
    _: KW_ONLY
    colour: Colour = "text"
    side: Literal["above", "right", "around"] = "above"  # around: wherever it is clear of the other places and texts
    is_muted: ArrayLike = False  # for all or for each
    clear_of: ArrayLike = ()  # [M, 2]: further places that labels around their own keep off, such as a curve's

    @property
    def places(self) -> np.ndarray:
        """Give the places that have a text, and then those that are only kept clear, as [N + M, 2]."""
        return np.concatenate([np.column_stack([self.x, self.y]), np.reshape(self.clear_of, (-1, 2))])


@dataclass(frozen=True, eq=False)
class Arrows(_Mark):
    """Each stops just short of its ends, where there may be points. They need a chart with `equal_scales`."""

    tails: ArrayLike  # [N, 2]
    heads: ArrayLike  # [N, 2]
    _: KW_ONLY
    colour: Colour = "muted"


@dataclass(frozen=True, eq=False)
class Image(_Mark):
    """Each value is a cell, centred on its (column, row). 0 has no colour, and the largest value has all of it."""

    values: np.ndarray  # [rows, columns]
    key: Sequence[tuple[float, str]] = ()  # some shades with what they stand for. With a key, the largest value is 1

    @property
    def deepest(self) -> float:
        return 1 if self.key else float(self.values.max()) or 1


Mark = Points | Bars | Line | Intervals | Rule | Labels | Arrows | Image


@dataclass(frozen=True, eq=False)
class Targets:
    """Targets are what can be picked in the window, in the order of the arrow keys.

    With both x and y, the selected one gets a ring. With only one of them, it gets a band across the chart.
    """

    x: ArrayLike | None = None
    y: ArrayLike | None = None
    _: KW_ONLY
    width: float = 1.0  # of the band
    row_of: Callable[[int], int] | None = None  # the row of the data that a place stands for, if not its own number


@dataclass(frozen=True, eq=False)
class Chart:
    title: str
    x: Axis
    y: Axis
    marks: Sequence[Mark]
    _: KW_ONLY
    height: float = 2.6  # in a report: inches, of a width of 9.6
    targets: Targets | None = None
    zoom: Literal["", "x", "xy"] = ""  # the axes along which the window zooms and pans
    equal_scales: bool = False

    @cached_property
    def ranges(self) -> tuple[Range, Range]:
        extents = [_extent(mark) for mark in self.marks]
        return self.x.range_for([x for x, _ in extents]), self.y.range_for([y for _, y in extents])

    @property
    def legend(self) -> list[Mark]:
        return [mark for mark in self.marks if mark.label]

    def sample(self, limit: int, within: Range = (-math.inf, math.inf)) -> dict[Points, np.ndarray]:
        """Choose about `limit` points to draw within a range of x. Each mark's are given as places in its `by_x`."""
        in_view = {
            mark: range(mark.by_x[0].searchsorted(within[0]), mark.by_x[0].searchsorted(within[1], "right"))
            for mark in self.marks
            if isinstance(mark, Points)
        }
        total = max(1, sum(map(len, in_view.values())))
        return {
            mark: mark.sample(max(_LEAST_SAMPLE, limit * len(places) // total), places)
            for mark, places in in_view.items()
        }


def _extent(mark: Mark) -> tuple[ArrayLike, ArrayLike]:
    """Give the values of x and of y that a mark reaches."""
    across: ArrayLike
    along: ArrayLike
    match mark:
        case Points() | Line():
            return mark.x, mark.y
        case Image():
            return (-0.5, mark.values.shape[1] - 0.5), (-0.5, mark.values.shape[0] - 0.5)
        case Labels() | Arrows():
            return (), ()
        case Bars():
            across = np.add.outer(mark.places, [-mark.width / 2, mark.width / 2])
            along = np.append(mark.starts, np.add(mark.starts, mark.lengths))
        case Intervals():
            across, along = mark.places, np.append(mark.lows, mark.highs)
        case Rule():
            across, along = mark.at, ()
    return (along, across) if mark.horizontal else (across, along)
