"""A curve is described in the user's own units, by what to expect at each budget."""

from collections.abc import Sequence

import numpy as np

from engine.core.document import CellBar, Column, Table, Text
from engine.core.wording import count, excerpt, listed, number, percent, visible
from engine.prior.frontier.chart import CurveChart
from engine.prior.frontier.curve import Curve, Point
from engine.prior.frontier.tracing import FOLD_COUNT
from engine.prior.frontier.verdict import CurveVerdict
from engine.prior.history import History
from engine.prior.presentation import short_name
from engine.prior.units import Units

_LISTED_POINTS = 9


class CurvePresenter:
    def __init__(self, curve: Curve, history: History) -> None:
        self.curve, self.units, self._history = curve, Units.of(history), history
        self.chart, self._verdict = CurveChart(curve, self.units), CurveVerdict(curve, history)

    def comparisons(self, point: Point) -> list[str]:
        """Compare a point with the best fixed configuration, and with random mixing."""
        against = f"{self.units.gap(point.over(self.curve.best_fixed))} against {short_name(self.curve.best_name, 40)}"
        if not self.curve.has_costs:
            return [f"{against}."]
        mixing = self.units.gap(self.curve.over_mixing(point))
        return [f"{against}, {self._verdict.price(point)}.", f"{mixing} against a random mix at this cost."]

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


def _envelope(points: Sequence[Point]) -> tuple[list[float], list[float]]:
    by_cost = sorted(points, key=lambda point: (point.cost, point.utility))
    return [point.cost for point in by_cost], [point.utility for point in by_cost]
