"""A ranking as a report. The terminal prints the same table of codes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from engine.core.bridge import Plot
from engine.core.document import Block, Heading, Section, Sheet, Table, Text
from engine.core.palette import LIGHT
from engine.core.wording import count, excerpt, number, percent, visible
from engine.prior.graphs import Graph
from engine.prior.method.prior import Answer, Prior
from engine.prior.ranking.layout import TaskMap, agent_places, by_favourite
from engine.prior.ranking.result import HEAD_NAMES, Ranking

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_QUERIES = 20
_MOST_ANCHORS = 8
_MOST_CODES = 16  # in a plot
_GRAPHS_IN_A_ROW = 6


def codes_table(ranking: Ranking, answer: Answer) -> Table:
    columns: dict[str, Callable[[int], str]] = {
        "code": str,
        "graph": lambda code: visible(ranking.prior.code_name(code)),
    }
    if (mlp := answer.mlp) is None or (estimates := answer.estimates) is None or (scores := answer.scores) is None:
        columns["prior"] = lambda code: percent(float(answer.prior[code]))
    else:
        columns |= {
            "kernel head": lambda code: percent(float(answer.kernel.prior[code])),
            "MLP head": lambda code: percent(float(mlp[code])),
            "expected utility": lambda code: f"{estimates[code, 0]:z.2f}",
            "relative cost": lambda code: f"{estimates[code, 1]:z.2f}",
            "score": lambda code: f"{'✓ ' * (code == answer.chosen)}{scores[code]:z.3f}",
        }
    codes = answer.top_codes(ranking.top if ranking.queries else None)
    return Table.of(
        list(columns), [[text(code) for text in columns.values()] for code in codes], range(2, len(columns))
    )


def ranking_sections(ranking: Ranking) -> Iterator[Section]:
    prior, task_map = ranking.prior, TaskMap.of(ranking.prior.predictor)
    for index, query in enumerate(ranking.queries[:_MOST_QUERIES] or [None]):
        answer = ranking.answer(index)
        blocks: list[Block] = [ranking.summary(answer)]
        blocks += [Text(visible(excerpt(query.label, 2000)), muted=True)] if query else []
        blocks += [codes_table(ranking, answer)]
        if index == 0:
            height = 0.8 + 0.32 * min(prior.predictor.code_count, _MOST_CODES)
            blocks.append(Plot("The prior over codes", partial(_draw_prior, ranking, answer), height))
        if query:
            blocks += [Heading("The anchor tasks behind the kernel head"), _anchors_table(prior, answer)]
        yield Section(f"Query {index + 1}" if len(ranking.queries) > 1 else "", blocks)
    if (rest := len(ranking.queries) - _MOST_QUERIES) > 0:
        yield Section("Other queries", [Text(f"The exports as CSV and JSON also hold the other {rest:,}.", muted=True)])
    yield Section("The codes", list(_code_blocks(prior)))
    points = np.array([task_map.place(query.vector) for query in ranking.queries]).reshape(-1, 2)
    caption = f"The tasks on their two principal axes, which hold {percent(task_map.explained)} of their variance"
    height = 1 + 0.22 * min(prior.predictor.code_count, _MOST_CODES)
    yield Section(
        "The anchor tasks",
        [
            Plot(caption, partial(_draw_map, task_map, points), 3.2),
            Plot("Soft targets: how much each task favours each code", partial(_draw_targets, prior), height),
            Text(
                "A prior says what past runs favour. Whether that beats one fixed graph is for `prior check`.",
                muted=True,
            ),
        ],
    )


def ranking_sheet(ranking: Ranking) -> Sheet:
    def rows() -> Iterator[list[str | float | None]]:
        for index, query in enumerate(ranking.queries or [None]):
            answer = ranking.answer(index)
            estimates = (None, None) if answer.estimates is None else answer.estimates.T
            columns = answer.prior, answer.kernel.prior, answer.mlp, *estimates, answer.scores
            for code in answer.top_codes():
                values = [None if column is None else float(column[code]) for column in columns]
                label = query.label if query else "all anchor tasks"
                yield [label, code, ranking.prior.code_name(code), *values, int(code == answer.chosen)]

    return Sheet(
        ["query", "code", "name", "prior", "kernel", "mlp", "utility", "relative_cost", "score", "chosen"], rows()
    )


def short_name(name: str) -> str:
    return visible(excerpt(name, 24))


def draw_utility_against_cost(points: list[tuple[str, float, float]], cost_unit: str, axes: "Axes") -> None:
    """Each point is a name, a mean cost and a mean utility."""
    for name, cost, utility in points[:_MOST_CODES]:
        axes.scatter(cost, utility, 36, color=LIGHT.reference)
        axes.annotate(short_name(name), (cost, utility), (6, 4), textcoords="offset points")
    axes.set(xlabel=f"mean cost ({visible(cost_unit)})", ylabel="mean utility")
    axes.margins(0.15, 0.2)
    axes.set_xlim(left=0)
    axes.grid()


def _anchors_table(prior: Prior, answer: Answer) -> Table:
    kernel, targets = answer.kernel, prior.predictor.soft_targets
    rows = [
        [
            visible(excerpt(prior.task_text(task), 160)),
            percent(kernel.weights[task]),
            f"{kernel.cosines[task]:z.2f}",
            percent(kernel.weights[task] * targets[task, answer.chosen]),
        ]
        for task in kernel.heaviest(_MOST_ANCHORS)
    ]
    return Table.of(
        ["task", "weight", "cosine", f"adds to {short_name(prior.code_name(answer.chosen))}"], rows, (1, 2, 3)
    )


def _code_blocks(prior: Prior) -> Iterator[Block]:
    teams = enumerate(prior.codebook.codes[:_MOST_CODES] if prior.codebook else ())
    if graphs := [(prior.code_name(code), team) for code, team in teams if isinstance(team, Graph)]:
        height = 1.7 * -(-len(graphs) // _GRAPHS_IN_A_ROW)
        yield Plot("The graphs. An arrow points at the agent that reads", partial(_draw_graphs, graphs), height)
    if not (fit := prior.fit):
        yield Text(f"The predictor file has {count(prior.predictor.code_count, 'code')}, and no runs.", muted=True)
        return
    rows = [
        [str(code), visible(facts.name), f"{facts.runs:,}", f"{facts.mean_utility:.3f}", number(facts.mean_tokens)]
        for code, facts in enumerate(fit.codes)
    ]
    yield Table.of(["code", "graph", "runs", "mean utility", f"mean {visible(fit.cost_unit)}"], rows, (2, 3, 4))
    points = [(facts.name, facts.mean_tokens, facts.mean_utility) for facts in fit.codes]
    yield Plot("Utility against cost", partial(draw_utility_against_cost, points, fit.cost_unit))


def _draw_prior(ranking: Ranking, answer: Answer, axes: "Axes") -> None:
    codes = answer.top_codes(_MOST_CODES)
    heads = [(HEAD_NAMES["kernel"], answer.kernel.prior, LIGHT.reference, "")]
    heads += [] if answer.mlp is None else [(HEAD_NAMES["mlp"], answer.mlp, LIGHT.candidate, "////")]
    thickness = 0.76 / len(heads)
    for place, (name, shares, colour, hatch) in enumerate(heads):
        rows = np.arange(len(codes)) + (place - (len(heads) - 1) / 2) * thickness
        axes.barh(rows, 100 * shares[codes], thickness, color=colour, hatch=hatch, edgecolor="white", label=name)
    axes.set_yticks(range(len(codes)), [short_name(ranking.prior.code_name(code)) for code in codes])
    axes.invert_yaxis()
    axes.set(xlabel="prior (%)")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)


def _draw_graphs(graphs: list[tuple[str, Graph]], axes: "Axes") -> None:
    arrow = {"arrowstyle": "-|>", "color": LIGHT.muted, "lw": 0.7, "shrinkA": 4, "shrinkB": 4, "mutation_scale": 8}
    for index, (name, graph) in enumerate(graphs):
        line, place = divmod(index, _GRAPHS_IN_A_ROW)
        points = agent_places(graph.n) + np.array([3.2 * place, -3.4 * line])
        for source, reader in graph.edges:
            axes.annotate("", tuple(points[reader]), tuple(points[source]), arrowprops=arrow)
        axes.scatter(points[:, 0], points[:, 1], min(40, 400 / graph.n), color=LIGHT.reference, zorder=3)
        axes.text(3.2 * place, -3.4 * line - 1.6, short_name(name), ha="center")
    axes.set(xlim=(-1.6, 3.2 * _GRAPHS_IN_A_ROW - 1.6), ylim=(-3.4 * line - 1.9, 1.3), aspect="equal")
    axes.set_axis_off()


def _draw_map(task_map: TaskMap, queries: np.ndarray, axes: "Axes") -> None:
    many, (x, y) = len(task_map.points) > 1000, task_map.points.T
    axes.scatter(x, y, 4 if many else 20, color=LIGHT.reference, alpha=0.6, lw=0, rasterized=many, label="anchor task")
    if len(queries):
        axes.scatter(queries[:, 0], queries[:, 1], 110, color=LIGHT.candidate, marker="*", label="query")
    axes.set(xlabel="first principal axis", ylabel="second")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)


def _draw_targets(prior: Prior, axes: "Axes") -> None:
    targets = prior.predictor.soft_targets
    shown = targets[by_favourite(targets)].T[:_MOST_CODES]
    image = axes.imshow(shown, "Blues", aspect="auto", interpolation="nearest", vmin=0)
    axes.set_yticks(range(len(shown)), [short_name(prior.code_name(code)) for code in range(len(shown))])
    axes.set(xlabel=f"{count(len(targets), 'anchor task')}, grouped by the code that they favour", xticks=[])
    axes.figure.colorbar(image, ax=axes, pad=0.01, aspect=10)
