"""The curve is drawn beside every other way of choosing. Without costs, those stand in rows with their intervals."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from engine.core.chart import Axis, Chart, Intervals, Labels, Line, Mark, Points, Rule, Targets
from engine.prior.frontier.curve import Curve, Point
from engine.prior.presentation import short_name
from engine.prior.units import Units

_MOST_LABELS = 12
_LONGEST_NAME = 36
_LOG_FROM = 30  # the ratio of the dearest cost to the cheapest
_LINE_POINTS = 40
_BARRED_ONE_IN = 5  # points of the curve, that get an interval
# The chart reaches this far beyond the curve, as a share of the curve's own height. A far worse configuration, or the
# oracle, would otherwise flatten it.
_REACH = 0.3


class CurveChart:
    def __init__(self, curve: Curve, units: Units) -> None:
        self._curve, self._units = curve, units
        costs = [point.cost for point in (*curve.fixed, *curve.routed, *curve.oracle)]
        self._is_log = min(costs) > 0 and max(costs) > _LOG_FROM * min(costs)

    def at(self, chosen: Point, *, is_live: bool = False) -> Chart:
        """Draw the curve with one of its points marked. Its targets are the places in `Curve.routed`."""
        if not self._curve.has_costs:
            return self._in_rows()
        x, y = self._places([chosen])
        has_handle = is_live and len(self._curve.routed) > 1
        handle = [Rule(x[0], "budget", colour="muted", is_movable=True)] if has_handle else []
        return replace(self._plain, marks=[*handle, *self._plain.marks, Points(x, y, size=1.4)])

    def cost_at(self, place: float) -> float:
        """Give the cost at a place along the axis."""
        return float(10**place if self._is_log else place)

    @cached_property
    def _plain(self) -> Chart:
        curve, units = self._curve, self._units
        (x, y), (fixed_x, fixed_y), oracle = map(self._places, (curve.routed, curve.fixed, curve.oracle))
        lows, highs = units.scale * np.array([point.interval for point in curve.routed]).T
        bottom, top = min(lows.min(), fixed_y[curve.hull].min()), max(highs.max(), fixed_y.max())
        reach = _REACH * (top - bottom) or 0.05 * units.scale
        floor, ceiling = max(bottom - reach, min(bottom, fixed_y.min())), min(top + reach, max(top, oracle[1].max()))
        is_below, fixed_y = fixed_y < floor, fixed_y.clip(min=floor)
        corners = fixed_x[curve.hull]
        between = np.union1d(np.linspace(corners[0], corners[-1], _LINE_POINTS), corners)
        by_worth = dict.fromkeys([*curve.hull[::-1], *np.argsort([-point.utility for point in curve.fixed]).tolist()])
        named, barred = np.array(list(by_worth)[:_MOST_LABELS]), slice(None, None, -_BARRED_ONE_IN)
        names = [
            short_name(name, _LONGEST_NAME) + (f" ↓ {units.quality(point.utility)}" if below else "")
            for name, point, below in zip(curve.names, curve.fixed, is_below, strict=True)
        ]
        along = np.linspace(x.min(), x.max(), _LINE_POINTS)
        marks: list[Mark] = [
            Intervals(x[barred], lows[barred], highs[barred], colour="reference"),
            Line(x, y, width=2.5, label="routed"),
            Line(*self._places(curve.neighbours), colour="candidate", label="nearest neighbours"),
            Line(
                *self._places([curve.mixed(self.cost_at(place)) for place in between]),
                colour="muted",
                label="random mix",
            ),
            Line(*oracle, colour="good", label=f"oracle, up to {units.quality(curve.oracle[-1].utility)}"),
            Points(fixed_x[~is_below], fixed_y[~is_below], shape="square", colour="text", label="single choice"),
            Points(fixed_x[is_below], fixed_y[is_below], shape="square", hollow=True, colour="muted"),
            Labels(
                fixed_x[named],
                fixed_y[named],
                [names[place] for place in named],
                side="around",
                is_muted=named != curve.best_place,
                clear_of=np.column_stack([along, np.interp(along, np.sort(x), y[np.argsort(x)])]),
            ),
        ]
        reached = np.concatenate([x, fixed_x, oracle[0]])
        room, margin = 0.05 * (np.ptp(reached) or reached[0] or 1), 0.12 * (ceiling - floor) or reach
        left, right = reached.min() - room, reached.max() + room
        along_title = units.cost_axis + (", on a log scale" if self._is_log else "")
        return Chart(
            f"{units.title} against cost, on held-out tasks",
            Axis(along_title, "log" if self._is_log else "linear", low=left, high=right, grid=True),
            Axis(units.quality_axis, low=floor - margin, high=ceiling + margin / 3, grid=True),
            [mark for mark in marks if not isinstance(mark, Points) or np.size(mark.x)],
            height=4,
            targets=Targets(x, y),
        )

    def _in_rows(self) -> Chart:
        curve, units = self._curve, self._units
        order = np.argsort([-point.utility for point in curve.fixed], kind="stable")
        points = [curve.oracle[-1], curve.routed[-1], curve.neighbours[-1], *(curve.fixed[place] for place in order)]
        names = [
            "Oracle",
            "Routed",
            "Nearest neighbours",
            *(short_name(curve.names[at], _LONGEST_NAME) for at in order),
        ]
        places, values = np.arange(len(points)), self._places(points)[1]
        lows, highs = units.scale * np.array([point.interval for point in points]).T
        marks: list[Mark] = [
            Rule(units.scale * curve.best_fixed.utility),
            Intervals(places, lows, highs, colour="muted", width=1.5, horizontal=True),
            Points(values, places, colour="muted"),
            Points([units.scale * curve.routed[-1].utility], [names.index("Routed")], size=1.4),
        ]
        return Chart(
            f"{units.title} on held-out tasks",
            Axis(units.quality_axis, grid=True),
            Axis.of_categories(names, inverted=True),
            marks,
            height=0.8 + 0.26 * len(points),
        )

    def _places(self, points: Sequence[Point]) -> tuple[np.ndarray, np.ndarray]:
        costs, utilities = np.array([(point.cost, point.utility) for point in points]).T
        return np.log10(costs) if self._is_log else costs, self._units.scale * utilities
