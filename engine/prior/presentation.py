"""The presenters of an import, a check and a ranking share these tables and charts."""

from collections.abc import Sequence

import numpy as np

from engine.core.chart import Axis, Chart, Labels, Points, Targets
from engine.core.document import Column, Table
from engine.core.wording import count, excerpt, number, visible
from engine.prior.history import PER_RUN, UNKNOWN_UNIT, History, Repeats
from engine.prior.units import Units

REPEATS_WORDS: dict[Repeats, str] = {"mean": "averaged", "sum": "summed"}
MOST_DRAWN_CODES = 16

_LONGEST_TASK = 300  # characters


def short_name(name: str, length: int = 24) -> str:
    """Cut a long name in the middle, because models' names differ at both ends."""
    line = visible(" ".join(name.split()))
    return line if len(line) <= length else f"{line[: length // 2]}…{line[length // 2 + 1 - length :]}"


def task_cell(text: str) -> str:
    return visible(excerpt(text, _LONGEST_TASK))


def cost_columns(units: Units, costs: np.ndarray) -> list[Column]:
    """Give a table its column of costs by row, or none if the runs came without costs."""
    column = Column(units.cost_title, lambda row: number(costs[row]), costs, numeric=True)
    return [] if units.cost_unit == PER_RUN else [column]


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
        *cost_columns(Units.of(history), runs.cost),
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
    dearest, cost_title = max(costs) or 1, "mean cost" if unit == UNKNOWN_UNIT else f"mean cost ({unit})"
    labels = Labels(costs[named], utilities[named], [short_name(name) for name in names[named]], side="around")
    return Chart(
        "Score against cost",
        Axis(cost_title, low=-0.03 * dearest, high=1.3 * dearest, grid=True),
        Axis("mean score", low=min(utilities) - room, high=max(utilities) + room, grid=True),
        [Points(costs, utilities, size=1.3), labels],
        targets=left_to_right(np.column_stack([costs, utilities])),
    )
