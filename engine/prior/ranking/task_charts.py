"""A prior's anchor tasks are drawn as a map, and as an image of their soft targets."""

from dataclasses import dataclass

import numpy as np

from engine.core.chart import Axis, Chart, Image, Mark, Points, Targets
from engine.core.wording import count, percent
from engine.prior.method.heads import Predictor, sample_anchors
from engine.prior.method.prior import Answer, Prior
from engine.prior.presentation import left_to_right, short_name
from engine.prior.ranking.result import Ranking
from engine.prior.vectors import principal_axes, unit

_MOST_SIZED = 80  # anchor tasks whose marker shows their weight
_CROWDED_FROM = 150  # points, which are then drawn at half the size


@dataclass(frozen=True, eq=False)
class TaskMap:
    """The anchor tasks and the queries are projected on the tasks' first two principal axes."""

    tasks: np.ndarray  # [T, 2]
    queries: np.ndarray  # [Q, 2]
    explained: float  # the share of the tasks' variance that the two axes hold
    predictor: Predictor
    targets: Targets

    @classmethod
    def of(cls, ranking: Ranking) -> "TaskMap":
        predictor = ranking.prior.predictor
        sample = predictor.directions[sample_anchors(len(predictor.directions))].astype(np.float64)
        sample -= (centre := sample.mean(axis=0))
        axes, spreads = principal_axes(sample, 2)
        axes = np.pad(axes, ((0, 0), (0, 2)))[:, :2]
        total = float((sample**2).sum())
        explained = min(1.0, float(spreads.sum()) / total) if total else 1.0
        tasks = np.einsum("td,da->ta", predictor.directions, axes) - centre @ axes
        queries = np.array([(unit(query.vector)[0] - centre) @ axes for query in ranking.queries]).reshape(-1, 2)
        return cls(tasks, queries, explained, predictor, left_to_right(tasks))

    def chart(self, index: int, answer: Answer, code: int, code_name: str) -> Chart:
        """Fill the tasks that favour a code, and enlarge those that weigh most for the query at `index`."""
        weights, has_query = answer.kernel.weights, len(self.queries) > 0
        heaviest = answer.kernel.heaviest(_MOST_SIZED if has_query else 0)
        drawn = np.union1d(sample_anchors(len(weights)), heaviest)
        is_crowded = len(drawn) >= _CROWDED_FROM
        sizes, growth = np.ones(len(weights)), 3 if is_crowded else 1.5
        sizes[heaviest] += growth * np.sqrt(weights[heaviest] / weights.max())
        favours = self.predictor.soft_targets[drawn].argmax(axis=1) == code
        favouring, others = drawn[favours], drawn[~favours]
        marks: list[Mark] = [
            Points(*self.tasks[others].T, size=sizes[others], hollow=True, colour="muted", label="other tasks"),
            Points(*self.tasks[favouring].T, size=sizes[favouring], label=f"favour {short_name(code_name)}"),
        ]
        label = f"principal axes ({percent(self.explained)} of variance)"
        if has_query:
            label += "; larger tasks weigh more"
            # Unless it would be lost in a crowd, a star is hollow, because the tasks that matter most lie under it.
            stars = np.where(np.arange(len(self.queries)) == index, 1 + growth, 1)
            x, y = self.queries.T
            marks.append(
                Points(x, y, shape="star", size=stars, hollow=not is_crowded, colour="candidate", label="query")
            )
        # The limits hold every task, so that they stay the same, and so does the zoom, whichever tasks are drawn.
        everything = np.concatenate([self.tasks, self.queries]).T
        (left, right), (bottom, top) = (Axis(margin=0.08).range_for([values]) for values in everything)
        x_axis, y_axis = Axis(label, low=left, high=right), Axis(low=bottom, high=top)
        title = "Map of the anchor tasks" if len(drawn) == len(weights) else "Map of a sample of the anchor tasks"
        return Chart(title, x_axis, y_axis, marks, height=3.2, targets=self.targets, zoom="xy")


def soft_targets_chart(prior: Prior, code: int) -> Chart:
    """Draw a row for each code and a column for each anchor task. The targets are the tasks in one code's row."""
    values = prior.predictor.soft_targets
    order = np.lexsort((-values.max(axis=1), values.argmax(axis=1)))
    label = f"{count(len(order), 'anchor task')} by favourite code; the fullest colour is {percent(values.max())}"
    return Chart(
        "Soft targets: how much each task favours each code",
        Axis(label, ticks=(), margin=0),
        Axis.of_categories([short_name(prior.code_name(row)) for row in range(values.shape[1])], inverted=True),
        [Image(values[order].T)],
        height=1 + 0.22 * min(values.shape[1], 40),
        targets=Targets(np.arange(len(order)), np.full(len(order), code), row_of=order.item),
        zoom="x",
    )
