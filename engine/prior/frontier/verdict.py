"""A curve is summed up in one sentence, which says what routing saves or gains."""

import numpy as np

from engine.core.results import Summary
from engine.core.wording import count, excerpt, percent
from engine.prior.frontier.curve import Curve, Point
from engine.prior.frontier.sweep import ROUNDING
from engine.prior.history import History
from engine.prior.units import Units

_WIDE_INTERVAL = 0.2  # of utility, which about 100 tasks that are right or wrong give


class CurveVerdict:
    def __init__(self, curve: Curve, history: History) -> None:
        self.curve, self.units, self._history = curve, Units.of(history), history
        self._best = excerpt(curve.best_name, 60)

    def gain(self) -> Summary:
        """Sum up a curve that has a claim."""
        curve, units, point, fixed = self.curve, self.units, self.curve.suggested, self.curve.best_fixed
        if curve.claim == "saving":
            assert curve.saving is not None
            same = f"the same {units.noun} as"
            if point.utility < fixed.utility - ROUNDING:
                same = f"at least 99 % of the {units.noun} of"
            low, high = (f"{100 * end:.0f}" for end in curve.saving.interval)
            headline = (
                f"Choosing per query gives {same} {self._best} for {_whole(curve.saving.share)} less ({low} to {high})"
            )
            if curve.same_cost and curve.same_cost.over(fixed).gain:
                better = units.quality(curve.same_cost.utility)
                headline += f", or {better} instead of {units.quality(fixed.utility)} at no more cost"
        else:
            headline = (
                f"Choosing per query raises the {units.noun} from {units.quality(fixed.utility)} with {self._best} to "
                f"{units.quality(point.utility)} ({units.gap(point.over(fixed))})"
            )
            if curve.has_costs:
                headline += ", at no more cost" if curve.claim == "same cost" else f", {self.price(point)}"
        return Summary("good", "Gain", f"{headline}.", self.figures())

    def no_gain(self) -> Summary:
        curve, units, outlook = self.curve, self.units, ", so"
        gap = curve.suggested.over(curve.best_fixed)
        # Without these, "no gain" would be read into an interval that is only wide.
        if gap.difference > gap.standard_error:
            outlook = f". A gain of up to {units.lead(gap.interval[1])} is not ruled out; until more tasks tell,"
        elif np.ptp(curve.best_fixed.interval) > _WIDE_INTERVAL:
            outlook = f", but {count(len(curve.picks.tasks), 'task')} are too few to rule one out. Until more tell,"
        what = "saving or gain" if curve.saving else "gain"
        headline = f"Choosing per query shows no measurable {what}{outlook} use the best single choice, {self._best}."
        if (trade := curve.best_trade) and trade.utility < curve.best_fixed.utility:
            headline += (
                f" If a lower {units.noun} will do, routing gives {units.quality(trade.utility)} {self.price(trade)}, "
                f"where a random mix gives {units.quality(curve.mixed(trade.cost).utility)}."
            )
        elif (place := curve.cheaper_rival) is not None:
            rival = curve.fixed[place]
            headline += (
                f" Or use {excerpt(curve.names[place], 60)} {self.price(rival)}: it scores "
                f"{units.lead(curve.best_fixed.utility - rival.utility)} lower, which could be luck."
            )
        return Summary("caution", "No measurable gain", headline, self.figures())

    def figures(self) -> tuple[tuple[str, str], ...]:
        curve, units, fixed = self.curve, self.units, self.curve.best_fixed
        figures = []
        if curve.saving:
            saved = _whole(curve.saving.share) if curve.saving.share else "none shown"
            figures.append((f"Saved at the same {units.noun}", saved))
        if curve.same_cost:
            title = f"{units.title} {'at the same cost' if curve.has_costs else 'when routed'}"
            figures.append((title, units.quality(curve.same_cost.utility)))
        price = f" {units.price(fixed.cost)}" if curve.has_costs else ""
        figures.append(("Best single choice", units.quality(fixed.utility) + price))
        return *figures, ("Held-out tasks scored", f"{len(curve.picks.tasks):,} of {self._history.task_count:,}")

    def price(self, point: Point) -> str:
        if not (fixed := self.curve.best_fixed.cost):
            return f"{self.units.price(point.cost)} a query"
        change = point.cost / fixed - 1
        return (
            f"for {_whole(abs(change))} {'more' if change > 0 else 'less'}" if round(change, 2) else "at the same cost"
        )


def _whole(share: float) -> str:
    """Spell a share in whole per cent, unless that would round it to all or nothing."""
    return f"{100 * share:,.0f} %" if 0.01 <= share <= 0.99 or share >= 1 else percent(share)
