"""A prior and its answers are described by the codes that it favours, and the anchor tasks behind them."""

import math
from collections.abc import Iterator
from functools import cached_property, lru_cache, partial

import numpy as np

from engine.core.chart import Arrows, Axis, Bars, Chart, Labels, Mark, Points
from engine.core.document import Block, Cell, CellBar, Column, Detail, Facts, Section, Sheet, Table, Text
from engine.core.palette import Colour
from engine.core.presenter import Presenter
from engine.core.results import Summary
from engine.core.wording import count, excerpt, number, percent, visible
from engine.prior.graphs import Graph
from engine.prior.history import PER_RUN
from engine.prior.method.prior import Answer, Prior
from engine.prior.presentation import MOST_DRAWN_CODES, REPEATS_WORDS, cost_chart, short_name, task_cell
from engine.prior.ranking.choices import Choices
from engine.prior.ranking.result import Ranking
from engine.prior.ranking.task_charts import TaskMap, soft_targets_chart

CODE_COLUMN = "Code"  # the window draws each code's graph in it

_HEAD_NAMES = {"kernel": "Kernel head", "mlp": "MLP head"}
_CLEAR_LEAD = 0.02  # a smaller lead in probability is not worded as a preference
_MOST_QUERIES = 20  # that are shown in full
_LONGEST_TITLE = 100
_BAR_WIDTH = 96
_GRAPHS_IN_A_ROW = 6


class RankingPresenter(Presenter[Ranking]):
    """The window asks again for the tables and charts whenever the query, the temperature or the code changes."""

    def __init__(self, result: Ranking) -> None:
        super().__init__(result)
        self._prior, self.choices = result.prior, Choices.of(result)
        self._soft_targets_chart_of = lru_cache(1)(partial(soft_targets_chart, result.prior))

    def verdict(self, answer: Answer | None = None) -> Summary:
        """Sum up an answer, which by default is that to the first query."""
        prior, predictor, answer = self._prior, self._prior.predictor, answer or self.result.answer()
        if self.choices and self.result.is_routed:
            return self.choices.router_verdict(answer)
        figures = [("Past tasks", f"{len(predictor.directions):,}"), ("Choices", str(predictor.code_count))]
        if not predictor.has_evidence and not prior.fit:
            headline = "This prior rests on no runs: every choice is equally likely."
            return Summary("caution", "No evidence", headline, tuple(figures))
        if not self.result.queries:
            if prior.fit:
                runs = len(prior.runs) if prior.runs else sum(code.runs for code in prior.fit.codes)
                figures += [("Runs", f"{runs:,}"), ("Repeated runs", REPEATS_WORDS[prior.settings.repeats])]
            headline = f"Over all {count(len(predictor.directions), 'task')}, past runs {self._leaders(answer)}."
            return Summary("neutral", "Prior", headline, tuple(figures))
        figures = self.choices.figures(answer) if self.choices else figures
        headline = f"For this query, past runs {self._leaders(answer)}."
        if answer.scores is not None:
            agrees = answer.chosen == answer.candidates[0]
            headline += " The selector agrees." if agrees else f" The selector picks {prior.code_name(answer.chosen)}."
        if answer.is_far:
            return Summary("caution", "Unlike any past task", headline, tuple(figures))
        return Summary("neutral", _HEAD_NAMES[prior.head(self.result.head)], headline, tuple(figures))

    def sections(self) -> Iterator[Section]:
        queries, is_routed = self.result.queries, self.result.is_routed
        for index, query in enumerate(queries[:_MOST_QUERIES] or [None]):
            answer = self.result.answer(index)
            blocks: list[Block] = [self.verdict(answer), *([self.choices.table(answer)] if self.choices else [])]
            blocks += [] if is_routed else [self.codes_table(answer, self.result.top if query else None)]
            details = self._query_details(index, answer)
            blocks += details if is_routed and len(queries) == 1 else [Detail(details)]
            yield Section(visible(excerpt(query.label, _LONGEST_TITLE)) if query else "", blocks)
        yield Section("Other queries", [self._other_queries_table()])
        if not is_routed:
            yield Section("The codes", self._code_blocks(), detail=True)
            yield Section("The anchor tasks", self._task_blocks(), detail=True)
        yield Section(
            "Method", [Facts([(name, visible(fact)) for name, fact in self.fit_facts() if fact])], detail=True
        )

    def sheet(self) -> Sheet:
        if self.choices and self.result.is_routed:
            return self.choices.sheet()

        def rows() -> Iterator[list[str | float | None]]:
            for index, query in enumerate(self.result.queries or [None]):
                answer, label = self.result.answer(index), query.label if query else "all anchor tasks"
                estimates = (None, None) if answer.estimates is None else answer.estimates.T
                columns = answer.prior, answer.kernel.prior, answer.mlp, *estimates, answer.scores
                for code in answer.top_codes():
                    values = [None if column is None else float(column[code]) for column in columns]
                    yield [label, code, self._prior.code_name(code), *values, int(code == answer.chosen)]

        headers = "query", "code", "name", "prior", "kernel", "mlp", "utility", "relative_cost", "score", "chosen"
        return Sheet(headers, rows())

    def codes_table(self, answer: Answer, most: int | None = None) -> Table:
        """List the codes in the order of the head that answers."""
        # The bars are drawn against the largest share, because against 100 % they would be slivers.
        largest = max(float(head.max()) for head in (answer.kernel.prior, answer.mlp) if head is not None)

        def shares(title: str, head: np.ndarray, colour: Colour, width: int) -> Column:
            bar = CellBar(lambda code: head.item(code) / largest, colour, beside=True)
            return Column(title, lambda code: percent(head.item(code)), numeric=True, width=width, drawing=bar)

        code_width = 74 if self._prior.has_graphs else 52
        columns = [
            Column(CODE_COLUMN, lambda code: Text(str(code), muted=True), numeric=True, width=code_width),
            Column("Name", lambda code: visible(self._prior.code_name(code)), stretch=True),
        ]
        if answer.mlp is None or (estimates := answer.estimates) is None or (scores := answer.scores) is None:
            columns.append(shares("Prior", answer.kernel.prior, "reference", 2 * _BAR_WIDTH))
        else:

            def score(code: int) -> Cell:
                text = f"{scores[code]:z.3f}" if code in answer.candidates else ""
                return Text(text, "good") if code == answer.chosen else text

            columns += [
                shares("Kernel", answer.kernel.prior, "reference", _BAR_WIDTH),
                shares("MLP", answer.mlp, "candidate", _BAR_WIDTH),
                Column("Expected utility", lambda code: f"{estimates[code, 0]:z.2f}", numeric=True, secondary=True),
                Column("Relative cost", lambda code: f"{estimates[code, 1]:z.2f}", numeric=True, secondary=True),
                Column("Selector", score, numeric=True),
            ]
        return Table(columns, answer.top_codes(most), noun="code", rest_in="an export as JSON")

    def history_columns(self) -> list[Column]:
        """Give the columns that say how each code did in the past runs."""
        if not (fit := self._prior.fit):
            return []
        cost = Column(f"Mean {visible(fit.cost_unit)}", lambda code: number(fit.codes[code].mean_tokens), numeric=True)
        return [
            Column("Runs", lambda code: f"{fit.codes[code].runs:,}", numeric=True),
            Column("Mean utility", lambda code: f"{fit.codes[code].mean_utility:.3f}", numeric=True),
            *([] if fit.cost_unit == PER_RUN else [cost]),
        ]

    def anchors_table(self, answer: Answer, code: int) -> Table:
        """List the anchor tasks by their weight, with what each of them adds to a code."""
        prior, weights, cosines = self._prior, answer.kernel.weights, answer.kernel.cosines
        targets, name = prior.predictor.soft_targets[:, code], visible(prior.code_name(code))
        columns = [Column("Anchor task", lambda task: task_cell(prior.task_text(task)), stretch=True)]
        if self.result.queries:
            title = f"What each task adds to the kernel head’s share for {name}"
            shares, bar = weights * targets, CellBar((weights / weights.max()).item, beside=True)
            columns += [
                Column("Weight", lambda task: percent(weights[task]), weights, numeric=True, width=104, drawing=bar),
                Column("Cosine", lambda task: f"{cosines[task]:z.2f}", cosines, numeric=True, width=72),
                Column("Adds", lambda task: percent(shares[task]), shares, numeric=True, width=68),
            ]
        else:
            title = f"Each task’s own preference for {name}"
            columns.append(Column("Soft target", lambda task: percent(targets.item(task)), targets, numeric=True))
        return Table(columns, np.lexsort((-targets, -weights)), title, noun="anchor task", most_reported=8)

    def task_charts(self, index: int, answer: Answer, code: int) -> dict[str, Chart]:
        """Give the charts whose targets are anchor tasks, each under the title of its tab in the window."""
        return {
            "Map": self._task_map.chart(index, answer, code, self._prior.code_name(code)),
            "Soft targets": self._soft_targets_chart_of(code),
        }

    def code_charts(self) -> dict[str, Chart]:
        """Give the charts whose targets are codes, each under the title of its tab in the window."""
        if not (fit := self._prior.fit) or fit.cost_unit == PER_RUN:
            return {}
        costs, utilities = [code.mean_tokens for code in fit.codes], [code.mean_utility for code in fit.codes]
        return {"Utility and cost": cost_chart([code.name for code in fit.codes], costs, utilities, fit.cost_unit)}

    def fit_facts(self) -> list[tuple[str, str]]:
        if not (fit := self._prior.fit):
            return []
        trained = ", ".join(f"{network}: {count(epochs, 'epoch')}" for network, epochs in fit.epochs.items())
        facts = [("Fitted to", fit.records_name), ("Encoder", fit.embedder or ""), ("Training", trained)]
        if not (self.result.is_routed and (router := self._prior.router)):
            return [
                *facts,
                ("Sharpness γ", number(fit.settings.gamma)),
                ("Cost weight λ", number(fit.settings.cost_weight)),
            ]
        return [
            *facts,
            ("Sharpness", number(router.kernel.sharpness)),
            ("Principal axes", str(len(router.kernel.axes) or "all")),
            ("Score that one unit of cost is worth", number(router.cost_weight)),
        ]

    @cached_property
    def _task_map(self) -> TaskMap:
        return TaskMap.of(self.result)

    def _leaders(self, answer: Answer) -> str:
        codes = answer.top_codes(2)
        best, *rest = (f"{self._prior.code_name(code)} ({percent(answer.prior.item(code))})" for code in codes)
        if rest and answer.prior[codes[0]] - answer.prior[codes[1]] < _CLEAR_LEAD:
            return f"barely separate {best} from {rest[0]}"
        return ", then ".join([f"favour {best}", *rest])

    def _query_details(self, index: int, answer: Answer) -> Iterator[Block]:
        if index == 0 and not self.result.is_routed:
            yield _prior_chart(self._prior, answer)
        if self.result.queries:
            if len(label := self.result.queries[index].label) > _LONGEST_TITLE:
                yield Text(visible(excerpt(label, 2000)), muted=True)
            tasks_table = self.choices.tasks_table if self.choices and self.result.is_routed else self.anchors_table
            yield tasks_table(answer, answer.chosen)

    def _other_queries_table(self) -> Table:
        queries = self.result.queries

        def verdict(index: int) -> Text:
            summary = self.verdict(self.result.answer(index))
            return Text(visible(summary.headline), summary.tone)

        columns = [
            Column("Query", lambda index: visible(excerpt(queries[index].label, 60))),
            Column("Verdict", verdict),
        ]
        rows = range(_MOST_QUERIES, len(queries))
        return Table(columns, rows, noun="query", most_printed=len(rows), rest_in="an export as CSV or JSON")

    def _code_blocks(self) -> Iterator[Block]:
        prior, code_count = self._prior, self._prior.predictor.code_count
        teams = [(prior.code_name(code), prior.team(code)) for code in range(min(code_count, MOST_DRAWN_CODES))]
        if graphs := [(name, team) for name, team in teams if isinstance(team, Graph)]:
            yield _graphs_chart(graphs)
        if prior.fit:
            names = Column("Name", lambda code: visible(prior.code_name(code)))
            yield Table([Column(CODE_COLUMN, str), names, *self.history_columns()], code_count, noun="code")
        else:
            yield Text(f"The predictor file has {count(code_count, 'code')}, and no runs.", muted=True)
        yield from self.code_charts().values()

    def _task_blocks(self) -> Iterator[Block]:
        answer = self.result.answer()
        yield from self.task_charts(0, answer, answer.chosen).values()
        note = "A prior says what past runs favour. Whether that beats one fixed graph is for `prior check`."
        yield Text(note, muted=True)


def _prior_chart(prior: Prior, answer: Answer) -> Chart:
    """Draw for reports the bars that the window draws in the cells of the codes' table."""
    codes = answer.top_codes(MOST_DRAWN_CODES)
    places, kernel = np.arange(len(codes)), 100 * answer.kernel.prior[codes]
    if answer.mlp is None:
        marks = [Bars(places, kernel, width=0.76, horizontal=True, label="Kernel head")]
    else:
        mlp = 100 * answer.mlp[codes]
        marks = [
            Bars(places - 0.19, kernel, width=0.36, horizontal=True, label="Kernel head"),
            Bars(places + 0.19, mlp, width=0.36, horizontal=True, hatched=True, colour="candidate", label="MLP head"),
        ]
    names = Axis.of_categories([short_name(prior.code_name(code)) for code in codes], inverted=True)
    return Chart("The prior over codes", Axis("prior (%)", low=0), names, marks, height=0.8 + 0.32 * len(codes))


def _graphs_chart(graphs: list[tuple[str, Graph]]) -> Chart:
    """Draw for reports the named graphs that the window draws in the cells of the codes' table."""
    marks: list[Mark] = []
    for index, (name, graph) in enumerate(graphs):
        line, place = divmod(index, _GRAPHS_IN_A_ROW)
        x, y = 3.2 * place, -3.4 * line
        agents, edges = agent_places(graph.n) + np.array([x, y]), np.array(graph.edges, int).reshape(-1, 2)
        marks += [
            Arrows(agents[edges[:, 0]], agents[edges[:, 1]]),
            Points(*agents.T, size=min(1.2, math.sqrt(14 / graph.n))),
            Labels([x], [y - 1.8], [short_name(name)]),
        ]
    line_count = math.ceil(len(graphs) / _GRAPHS_IN_A_ROW)
    return Chart(
        "The graphs. An arrow points at the agent that reads",
        Axis(low=-1.6, high=3.2 * _GRAPHS_IN_A_ROW - 1.6, hidden=True),
        Axis(low=1.5 - 3.4 * line_count, high=1.3, hidden=True),
        marks,
        height=1.7 * line_count,
        equal_scales=True,
    )


def agent_places(n: int) -> np.ndarray:
    """Place the agents clockwise from the top of a unit circle, with y upwards, as [n, 2]."""
    angles = 2 * np.pi * np.arange(n) / n
    return np.column_stack([np.sin(angles), np.cos(angles)])
