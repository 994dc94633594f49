"""A prior that holds its runs says in everyday words what to expect of each choice, and which past tasks say so."""

import numpy as np

from engine.core.document import Cell, CellBar, Column, Sheet, Table, Text
from engine.core.results import Summary
from engine.core.wording import count, number, percent, visible
from engine.prior.history import History
from engine.prior.method.prior import Answer
from engine.prior.method.router import Cells
from engine.prior.presentation import cost_columns, task_cell
from engine.prior.ranking.result import Ranking
from engine.prior.units import Units

_BAR_WIDTH = 124


class Choices:
    def __init__(self, ranking: Ranking, history: History, cells: Cells) -> None:
        self._ranking, self._prior, self._cells, self.units = ranking, ranking.prior, cells, Units.of(history)
        self._has_costs = bool(np.ptp(history.runs.cost))

    @classmethod
    def of(cls, ranking: Ranking) -> "Choices | None":
        history, cells = ranking.prior.history, ranking.prior.cells
        return cls(ranking, history, cells) if history and cells else None

    def router_verdict(self, answer: Answer) -> Summary:
        router, units = self._prior.router, self.units
        assert router is not None
        budget = [("Budget per query", units.cost(router.budget))] if self._has_costs else []
        if not self._ranking.queries:
            price = f" {units.price(router.mean_cost)} a query" if self._has_costs else ""
            headline = (
                f"This prior has {count(len(router.codes), units.choice)}. On held-out tasks, its "
                f"{units.noun} was {units.quality(router.mean_utility)}{price}."
            )
            return Summary("neutral", "Prior", headline, (*budget, ("Past tasks", f"{len(self._cells.ran):,}")))
        headline = f"Send this query to {self._prior.code_name(answer.chosen)}."
        if (best := self._best(answer)) != answer.chosen and answer.expected:
            lead = units.lead(answer.expected.utility[best] - answer.expected.utility[answer.chosen])
            headline += (
                f" The {lead} more that {self._prior.code_name(best)} would give is not worth its cost at this budget."
            )
        figures = (*self.figures(answer), *budget)
        if answer.is_far:
            return Summary("caution", "Unlike any past task", headline, figures)
        return Summary("neutral", "Choice", headline, figures)

    def figures(self, answer: Answer) -> list[tuple[str, str]]:
        """Give what to expect of the chosen code."""
        assert answer.expected is not None
        utility, cost = answer.expected.utility.item(answer.chosen), answer.expected.cost.item(answer.chosen)
        return [
            (f"Expected {self.units.noun}", self.units.quality(utility)),
            *([("Expected cost", self.units.cost(cost))] if self._has_costs else []),
            ("Similar past tasks", f"about {number(answer.similar.effective_anchors, 2)}"),
        ]

    def table(self, answer: Answer) -> Table:
        """List the codes, by what to expect for the query or else over all past tasks."""
        expected, units, has_query = answer.expected, self.units, bool(self._ranking.queries)
        assert expected is not None

        def name(code: int) -> Cell:
            return Text(visible(self._prior.code_name(code)), "good" if has_query and code == answer.chosen else None)

        known = np.nan_to_num(expected.utility)
        columns = [
            Column(units.choice.capitalize(), name, stretch=True),
            Column(
                f"Expected {units.noun}" if has_query else units.title,
                lambda code: units.quality(expected.utility.item(code)),
                known,
                numeric=True,
                width=_BAR_WIDTH,
                drawing=CellBar(known.item, beside=True),
            ),
            *cost_columns(units, expected.cost),
        ]
        order = sorted(range(len(known)), key=lambda code: (not has_query or code != answer.chosen, -known[code]))
        return Table(columns if self._has_costs else columns[:2], order, noun=units.choice)

    def tasks_table(self, answer: Answer, code: int) -> Table:
        """List the past tasks that ran a code, the most similar first."""
        weights, scores = answer.similar.weights, self._cells.utility[:, code]
        tasks, name = np.flatnonzero(self._cells.ran[:, code]), visible(self._prior.code_name(code))
        columns = [
            Column("Past task", lambda task: task_cell(self._prior.task_text(task)), stretch=True),
            Column("Score", lambda task: number(scores[task]), scores, numeric=True, width=64),
        ]
        if not self._ranking.queries:
            return Table(columns, tasks, f"How {name} did on the past tasks", noun="past task", most_reported=8)
        bar = CellBar((weights / weights.max()).item, beside=True)
        columns.append(
            Column("Weight", lambda task: percent(weights[task]), weights, numeric=True, width=104, drawing=bar)
        )
        order = tasks[np.argsort(-weights[tasks], kind="stable")]
        title = f"How {name} did on the most similar past tasks"
        return Table(columns, order, title, noun="past task", most_reported=8, most_printed=3)

    def sheet(self) -> Sheet:
        def rows(index: int, label: str) -> list[list[str | float | None]]:
            answer = self._ranking.answer(index)
            assert answer.expected is not None
            utility, cost = answer.expected.utility.tolist(), answer.expected.cost.tolist()
            is_asked = bool(self._ranking.queries)
            return [
                [
                    label,
                    code,
                    self._prior.code_name(code),
                    utility[code],
                    cost[code],
                    int(is_asked and code == answer.chosen),
                ]
                for code in answer.top_codes()
            ]

        labels = [query.label for query in self._ranking.queries] or ["all past tasks"]
        headers = "query", "code", "name", "utility", "cost", "chosen"
        return Sheet(headers, (row for index, label in enumerate(labels) for row in rows(index, label)))

    def _best(self, answer: Answer) -> int:
        assert self._prior.router is not None
        assert answer.expected is not None
        utility = answer.expected.utility.round(3)  # as it is shown
        return max(self._prior.router.codes, key=lambda code: (utility[code], code == answer.chosen))
