"""The presenters of an import, a check and a ranking share these tables and charts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.core.chart import Axis, Chart, Labels, Points, Targets
from engine.core.document import Column, Table
from engine.core.wording import count, excerpt, number, percent, visible
from engine.prior.graphs import Graph
from engine.prior.history import TOKENS, UNKNOWN_UNIT, History, Repeats
from engine.prior.method.evidence import Difference

REPEATS_WORDS: dict[Repeats, str] = {"mean": "averaged", "sum": "summed"}
MOST_DRAWN_CODES = 16

_LONGEST_TASK = 300  # characters


@dataclass(frozen=True)
class Units:
    """These are the words for a history's scores, costs and configurations."""

    is_accuracy: bool  # every run is right or wrong
    cost_unit: str
    choice: str  # what one of the configurations is called

    @classmethod
    def of(cls, history: History) -> "Units":
        choice = "team" if any(isinstance(team, Graph) for team in history.teams) else "choice"
        return cls(bool(np.isin(history.runs.utility, (0, 1)).all()), history.cost_unit, choice)

    @property
    def noun(self) -> str:
        return "accuracy" if self.is_accuracy else "score"

    @property
    def title(self) -> str:
        return self.noun.capitalize()

    @property
    def scale(self) -> int:
        return 100 if self.is_accuracy else 1

    @property
    def quality_axis(self) -> str:
        return "accuracy (%)" if self.is_accuracy else "mean score"

    @property
    def cost_title(self) -> str:
        return cost_title(self.cost_unit)

    @property
    def cost_axis(self) -> str:
        return "mean cost of a query" + ("" if self.cost_unit == UNKNOWN_UNIT else f" ({self.cost_unit})")

    def quality(self, utility: float) -> str:
        return percent(round(utility, 9)) if self.is_accuracy or math.isnan(utility) else f"{utility:.3f}"

    def span(self, interval: tuple[float, float]) -> str:
        return "–".join(self.quality(end).removesuffix(" %") for end in interval)

    def lead(self, difference: float) -> str:
        return f"{100 * difference:z.1f} points" if self.is_accuracy else f"{difference:z.3f}"

    def gap(self, gap: Difference) -> str:
        return f"{100 * gap.difference:+z.1f} ± {100 * gap.margin:.1f} points" if self.is_accuracy else str(gap)

    def cost(self, cost: float) -> str:
        return number(cost) + ("" if self.cost_unit == UNKNOWN_UNIT else f" {visible(self.cost_unit)}")


def short_name(name: str, length: int = 24) -> str:
    """Cut a long name in the middle, because models' names differ at both ends."""
    line = visible(" ".join(name.split()))
    return line if len(line) <= length else f"{line[: length // 2]}…{line[length // 2 + 1 - length :]}"


def task_cell(text: str) -> str:
    return visible(excerpt(text, _LONGEST_TASK))


def cost_title(unit: str) -> str:
    return {TOKENS: "Tokens", UNKNOWN_UNIT: "Cost"}.get(unit) or f"Cost ({visible(unit)})"


def runs_table(history: History, rows: np.ndarray, what: str, cost_weight: float | None, *, of_one_task: bool) -> Table:
    """List some runs under a title that ends in `what`. With a cost weight, each run's reward is listed too."""
    runs, names, columns = history.runs, history.team_names, []
    if not of_one_task:
        columns.append(Column("Task", lambda run: task_cell(history.task_text(runs.task[run])), stretch=True))
    if of_one_task or len(np.unique(runs.team[rows])) > 1:
        team = Column("Configuration", lambda run: visible(names[runs.team[run]]), runs.team, stretch=of_one_task)
        columns.append(team)
    columns += [
        Column("Score", lambda run: number(runs.utility[run]), runs.utility, numeric=True),
        Column(cost_title(history.cost_unit), lambda run: number(runs.cost[run]), runs.cost, numeric=True),
    ]
    if cost_weight is not None:
        rewards = history.rewards(cost_weight)
        columns.append(Column("Reward", lambda run: f"{rewards[run]:z.2f}", rewards, numeric=True))
    columns.append(Column("Line", lambda run: f"{runs.line[run]:,}", runs.line, numeric=True))
    return Table(columns, rows, f"{count(len(rows), 'run')} {visible(what)}", noun="run")


def left_to_right(points: np.ndarray) -> Targets:
    """Let each of the points [N, 2] be picked, with the arrow keys going through them from left to right."""
    order = np.argsort(points[:, 0], kind="stable")
    return Targets(points[order, 0], points[order, 1], row_of=order.item)


def cost_chart(names: Sequence[str], costs: Sequence[float], utilities: Sequence[float], unit: str) -> Chart:
    """Plot each team's mean utility against its mean cost."""
    named, room = slice(MOST_DRAWN_CODES), max(0.25 * (max(utilities) - min(utilities)), 0.03)
    dearest = max(costs) or 1
    labels = Labels(costs[named], utilities[named], [short_name(name) for name in names[named]], side="right")
    return Chart(
        "Score against cost",
        Axis(f"mean cost ({unit})", low=-0.03 * dearest, high=1.3 * dearest, grid=True),
        Axis("mean score", low=min(utilities) - room, high=max(utilities) + room, grid=True),
        [Points(costs, utilities, size=1.3), labels],
        targets=left_to_right(np.column_stack([costs, utilities])),
    )
