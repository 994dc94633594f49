"""A curve is described in the user's own units: what routing saves, and what to expect at each budget."""

from collections.abc import Sequence

import numpy as np

from engine.core.document import CellBar, Column, Table, Text
from engine.core.results import Summary
from engine.core.wording import count, excerpt, listed, number, percent, visible
from engine.prior.frontier.chart import CurveChart
from engine.prior.frontier.curve import Curve, Point
from engine.prior.frontier.sweep import ROUNDING
from engine.prior.frontier.tracing import FOLD_COUNT
from engine.prior.history import History
from engine.prior.presentation import Units, short_name

_LISTED_POINTS = 9
_WIDE_INTERVAL = 0.2  # of utility, which about 100 tasks that are right or wrong give


class CurvePresenter:
    def __init__(self, curve: Curve, history: History) -> None:
        self.curve, self.units, self._history = curve, Units.of(history), history
        self.chart, self._best = CurveChart(curve, self.units), excerpt(curve.best_name, 60)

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
                headline += ", at no more cost" if curve.claim == "same cost" else f", {self._price(point)}"
        return Summary("good", "Gain", f"{headline}.", self.figures())

    def no_gain(self) -> Summary:
        curve, units, outlook = self.curve, self.units, ", so"
        gap = curve.suggested.over(curve.best_fixed)
        # Without these, "no gain" would be read into an interval that is only wide.
        if gap.difference > gap.standard_error:
            outlook = f". A gain of up to {units.lead(gap.interval[1])} is not ruled out; until more tasks tell,"
        elif np.ptp(curve.best_fixed.interval) > _WIDE_INTERVAL:
            outlook = f", but {count(len(curve.picks.tasks), 'task')} are too few to rule one out. Until more tell,"
        advice = f"use the best single choice, {self._best}"
        if (place := curve.cheaper_rival) is not None:
            rival = curve.fixed[place]
            advice += (
                f", or, {self._price(rival)} and {units.lead(curve.best_fixed.utility - rival.utility)} lower "
                f"(which could be luck), {excerpt(curve.names[place], 60)}"
            )
        what = "saving or gain" if curve.saving else "gain"
        headline = f"Choosing per query shows no measurable {what}{outlook} {advice}."
        return Summary("caution", "No measurable gain", headline, self.figures())

    def figures(self) -> tuple[tuple[str, str], ...]:
        curve, units, fixed = self.curve, self.units, self.curve.best_fixed
        figures = []
        if curve.saving:
            saved = _whole(curve.saving.share) if curve.saving.share else "none shown"
            figures.append((f"Saved at the same {units.noun}", saved))
        if curve.same_cost:
            title = f"Best {units.noun} at the same cost" if curve.has_costs else f"{units.title} when routed"
            figures.append((title, units.quality(curve.same_cost.utility)))
        price = f" for {units.cost(fixed.cost)}" if curve.has_costs else ""
        figures.append(("Best single choice", units.quality(fixed.utility) + price))
        return *figures, ("Held-out tasks scored", f"{len(curve.picks.tasks):,} of {self._history.task_count:,}")

    def comparisons(self, point: Point) -> list[str]:
        """Compare a point with the best fixed configuration, and with random mixing."""
        against = f"{self.units.gap(point.over(self.curve.best_fixed))} against {short_name(self.curve.best_name, 40)}"
        if not self.curve.has_costs:
            return [f"{against}."]
        mixing = self.units.gap(self.curve.over_mixing(point))
        return [f"{against}, {self._price(point)}.", f"{mixing} against a random mix at this cost."]

    def budget_of(self, point: Point) -> str:
        """Spell a point's budget as `prior fit` takes it."""
        return repr(point.budget).removesuffix(".0") if self.curve.has_costs else "auto"

    def shares_table(self, point: Point, title: str = "") -> Table:
        """A row's number is its configuration's place in the curve."""
        bar = CellBar((point.shares / point.shares.max()).item, beside=True)
        columns = [
            Column(self.units.choice.capitalize(), lambda row: visible(self.curve.names[row]), stretch=True),
            Column("Queries", lambda row: percent(point.shares.item(row)), numeric=True, width=96, drawing=bar),
        ]
        order = np.argsort(-point.shares, kind="stable")
        return Table(columns, order[point.shares[order] > 0], title, noun=self.units.choice)

    def points_table(self) -> Table:
        """List some budgets, each beside what the other ways of choosing reach at its cost."""
        curve, units, points = self.curve, self.units, self.curve.routed

        def routed(row: int) -> Text:
            is_claimed = curve.claim is not None and points[row] is curve.suggested
            return Text(
                f"{units.quality(points[row].utility)} ({units.span(points[row].interval)})",
                "good" if is_claimed else None,
            )

        def rival(title: str, others: Sequence[Point]) -> Column:
            costs, utilities = _envelope(others)
            return Column(
                title, lambda row: units.quality(float(np.interp(points[row].cost, costs, utilities))), numeric=True
            )

        columns = [
            Column("Budget", lambda row: units.cost(points[row].budget), numeric=True),
            Column(f"{units.title} when routed", routed, numeric=True),
            rival("Random mix", [curve.fixed[place] for place in curve.hull]),
            rival("Neighbours", curve.neighbours),
            rival("Oracle", curve.oracle),
        ]
        rows = np.unique(np.linspace(0, len(points) - 1, _LISTED_POINTS).round().astype(int))
        suggested = points.index(curve.suggested)
        rows[abs(rows - suggested).argmin()] = suggested
        return Table(columns if curve.has_costs else columns[1:], rows, noun="budget")

    def method(self) -> str:
        picks, history = self.curve.picks, self._history
        axes = f"their first {picks.axis_count} principal axes" if picks.axis_count else "all their axes"
        sentences = [
            "The router expects of each choice what it scored and cost on similar past tasks. Tasks are held out in "
            f"{FOLD_COUNT} folds, and its settings and operating point are chosen on the other folds. Over all folds, "
            f"it did best with a sharpness of {number(picks.sharpness)}, comparing queries along {axes}. Plain nearest "
            f"neighbours average the {count(picks.neighbour_count, 'closest task')}. The oracle knows every outcome, "
            "luck included. Intervals are 95 %."
        ]
        if skipped := history.task_count - len(picks.tasks):
            sentences.append(f"It does not score {count(skipped, 'task')} that did not run every choice.")
        if others := [excerpt(name, 40) for team, name in enumerate(history.team_names) if team not in picks.teams]:
            sentences.append(f"It leaves out {visible(excerpt(listed(others), 300))}, which ran on too few tasks.")
        return " ".join(sentences)

    def _price(self, point: Point) -> str:
        if not (fixed := self.curve.best_fixed.cost):
            return f"for {self.units.cost(point.cost)} a query"
        change = point.cost / fixed - 1
        return (
            f"for {_whole(abs(change))} {'more' if change > 0 else 'less'}" if round(change, 2) else "at the same cost"
        )


def _whole(share: float) -> str:
    """Spell a share in whole per cent, unless that would round it to all or nothing."""
    return f"{100 * share:,.0f} %" if 0.01 <= share <= 0.99 or share >= 1 else percent(share)


def _envelope(points: Sequence[Point]) -> tuple[list[float], list[float]]:
    by_cost = sorted(points, key=lambda point: (point.cost, point.utility))
    return [point.cost for point in by_cost], [point.utility for point in by_cost]
