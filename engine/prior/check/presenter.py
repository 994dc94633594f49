"""A check is described by its curve, the configurations, the runs to do next, and the heads that it also tried."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from engine.core.chart import Axis, Chart, Intervals, Mark, Points, Rule
from engine.core.document import Block, Cell, CellInterval, Column, Detail, Heading, Hint, Section, Sheet, Table, Text
from engine.core.presenter import Presenter, findings_table
from engine.core.results import Summary, Tone
from engine.core.wording import count, excerpt, number, visible
from engine.prior.check.cross_validation import FOLD_COUNT, NO_PICK, Policy
from engine.prior.check.result import LEARNERS, POLICY_NAMES, Check, verdict_of
from engine.prior.frontier.presenter import CurvePresenter
from engine.prior.history import PER_RUN
from engine.prior.presentation import REPEATS_WORDS, cost_chart, cost_columns, task_cell
from engine.prior.units import Units

_HOW_TO_ROUTE = {
    "kernel": "fit with neither --selector nor --head mlp",
    "mlp": "fit with --head mlp, and predict with --top 1",
    "selector": "fit with --selector",
}


class CheckPresenter(Presenter[Check]):
    def __init__(self, result: Check) -> None:
        super().__init__(result)
        self.routed = CurvePresenter(result.curve, result.history) if result.curve else None

    def verdict(self) -> Summary:
        return verdict_of(self.result)

    def sections(self) -> Iterator[Section]:
        check = self.result
        opening: list[Block] = [self.verdict()]
        if self.routed and self.routed.curve.claim:
            budget = self.routed.budget_of(self.routed.curve.suggested)
            opening.append(Hint(f"To route like this, give the same runs to `prior fit` with --budget {budget}."))
        elif check.winner:
            opening.append(Hint(f"To route with {LEARNERS[check.winner]}, {_HOW_TO_ROUTE[check.winner]}."))
        yield Section("", opening)
        if routed := self.routed:
            point = routed.curve.suggested
            blocks: list[Block] = [routed.chart.at(point), routed.points_table()]
            blocks += [routed.shares_table(point, "Where the queries then go")] if routed.curve.claim else []
            yield Section("Cost and quality" if routed.curve.has_costs else "Quality", blocks)
        charts = [] if routed or check.history.cost_unit == PER_RUN else self.charts()
        yield Section("Configurations", [self.configurations_table(), *charts])
        yield Section("Runs to do next", [self.next_runs_table()])
        method: list[Block] = [Detail([Text(routed.method(), muted=True)])] if routed else []
        if check.outcomes.scores:
            method += [Heading("Does the query matter to the heads?"), self._intervals_chart(), self.policies_table()]
            method.append(Text(self.method(), muted=True))
        # The terminal prints the heads only where they were trained, or where the verdict may rest on them.
        is_aside = bool(check.curve and check.curve.claim)
        yield Section("Method", method, detail=is_aside and "mlp" not in check.picks)
        findings = check.findings()
        next_steps = (Hint(f"Next, for “{one.subject}”: {one.next_step}") for one in findings if one.next_step)
        yield Section("Diagnostics", [findings_table(findings), *next_steps], detail=is_aside)

    def sheet(self) -> Sheet:
        """Give each task's picks and rewards, or the runs to do next where the gain could not be measured."""
        check, history, outcomes = self.result, self.result.history, self.result.outcomes
        if not (outcomes.scores or check.curve):
            rows = ([history.task_ids[run.task], history.task_texts[run.task], run.name] for run in check.next_runs)
            return Sheet(["task_id", "text", "configuration"], rows)
        folds, names = (check.query_numbers % FOLD_COUNT).tolist(), history.team_names

        routed: dict[int, str] = {}
        if (curve := check.curve) and (places := curve.suggested.picks) is not None:
            routed = {task: curve.names[place] for task, place in zip(curve.picks.tasks.tolist(), places, strict=True)}

        def row(task: int) -> list[str | float | None]:
            picks = (None if teams[task] == NO_PICK else names[teams[task]] for teams in check.picks.values())
            rewards = (float(outcome[task, 0]) for outcome in outcomes.by_task.values())
            return [history.task_ids[task], folds[task], int(outcomes.scored[task]), *picks, *rewards, routed.get(task)]

        headers = [*(f"{policy}_pick" for policy in check.picks), *(f"{policy}_reward" for policy in outcomes.by_task)]
        return Sheet(["task_id", "fold", "scored", *headers, "router_pick"], map(row, range(history.task_count)))

    @property
    def policies(self) -> list[Policy]:
        """The policies that were scored, in the order of their table's rows."""
        return [policy for policy in POLICY_NAMES if policy in self.result.outcomes.scores]

    def method(self) -> str:
        check = self.result
        sentences = [
            f"Tasks are held out in {FOLD_COUNT} folds, and everything, the best fixed graph too, is chosen on the "
            f"rest. Reward is utility − {number(check.settings.cost_weight)} × relative cost. ± is the paired 95 % "
            "interval; a gain must clear 1.4 times that, because folds share training tasks."
        ]
        if len(check.history.pairs) < len(check.history.runs):
            repeats = REPEATS_WORDS[check.settings.repeats]
            sentences.append(f"Repeated runs of a task and team are {repeats} in fitting.")
        if skipped := int((~check.outcomes.scored).sum()):
            sentences.append(f"It skips {count(skipped, 'task')} on which some policy's pick cannot be judged.")
        return " ".join(sentences)

    def policies_table(self) -> Table:
        policies = self.policies
        scores = [self.result.outcomes.scores[policy] for policy in policies]
        readings = [self._reading(policy) for policy in policies]

        def difference(row: int) -> Cell:
            return "" if policies[row] == "best_fixed" else str(scores[row])

        intervals = CellInterval(
            [(score.difference, *score.interval) for score in scores], lambda row: readings[row][1]
        )
        columns = [
            Column("Policy", lambda row: POLICY_NAMES[policies[row]]),
            Column("Reward", lambda row: f"{scores[row].reward:z.3f}", numeric=True),
            Column("Utility", lambda row: f"{scores[row].utility:.3f}", numeric=True),
            *cost_columns(Units.of(self.result.history), np.array([score.cost for score in scores])),
            Column("Against best fixed", difference, numeric=True),
            Column("", lambda row: "", stretch=True, drawing=intervals),
            Column("Reading", lambda row: Text(*readings[row], mark="")),
        ]
        return Table(columns, len(policies), noun="policy")

    def tasks_table(self, policy: Policy) -> Table:
        """List the scored tasks, beginning with those on which a policy and the fixed graph differ most."""
        history, outcomes, names = self.result.history, self.result.outcomes, self.result.history.team_names
        differences = outcomes.by_task[policy][:, 0] - outcomes.by_task["best_fixed"][:, 0]
        picks, fixed = self.result.picks.get(policy), self.result.picks["best_fixed"]
        columns = [
            Column("Task", lambda task: task_cell(history.task_text(task)), stretch=True),
            Column("Picked", lambda task: "" if picks is None else visible(names[picks[task]]), picks),
            Column("Fixed graph", lambda task: visible(names[fixed[task]]), fixed),
            Column("Difference", lambda task: f"{differences[task]:+z.2f}", differences, numeric=True),
        ]
        scored = np.flatnonzero(outcomes.scored)
        return Table(columns, scored[np.argsort(-abs(differences[scored]), kind="stable")], noun="task")

    def configurations_table(self) -> Table:
        entries = self.result.configurations
        runs, utilities, costs = np.array([(entry.runs, entry.mean_utility, entry.mean_cost) for entry in entries]).T
        units = Units.of(self.result.history)
        columns = [
            Column("Configuration", lambda row: visible(entries[row].name), stretch=True),
            Column("Runs", lambda row: f"{entries[row].runs:,}", runs, numeric=True),
            Column(units.title, lambda row: units.quality(utilities[row]), utilities, numeric=True),
            *cost_columns(units, costs),
        ]
        best_first = np.argsort(-utilities, kind="stable")
        return Table(columns, best_first, noun="configuration", most_reported=100, rest_in="an export as JSON")

    def charts(self) -> list[Chart]:
        """Give the charts that stand beside the configurations. Their targets are the rows of that table."""
        entries = self.result.configurations
        costs, utilities = [entry.mean_cost for entry in entries], [entry.mean_utility for entry in entries]
        return [cost_chart([entry.name for entry in entries], costs, utilities, self.result.history.cost_unit)]

    def next_runs_table(self) -> Table:
        """List the runs to do next, in a row for each task. A row's number is that of its task."""
        ids, texts = self.result.history.task_ids, self.result.history.task_texts
        by_task = groupby(self.result.next_runs, lambda run: run.task)
        teams = {task: " · ".join(run.name for run in runs) for task, runs in by_task}  # a name may hold a comma
        columns = [Column("Task", lambda task: visible(excerpt(ids[task], 40)))]
        if any(texts):
            columns.append(Column("Text", lambda task: visible(excerpt(texts[task], 80)), stretch=True))
        columns.append(Column("Run it under", lambda task: visible(teams[task]), stretch=True))
        return Table(columns, list(teams), noun="task", most_printed=10, rest_in="an export as JSON")

    def _reading(self, policy: Policy) -> tuple[str, Tone | None]:
        """Say in a few words how a policy differs from the best fixed graph."""
        check, score = self.result, self.result.outcomes.scores[policy]
        if policy not in LEARNERS:
            return {"best_fixed": "the baseline", "hindsight": "includes luck; out of reach"}.get(policy, ""), None
        if np.array_equal(*(check.picks[side][check.outcomes.scored] for side in (policy, "best_fixed"))):
            return "always picks the fixed graph", None
        if score.gain:
            return "gain", "good"
        if score.loss:
            return "loss", "bad"
        return "possible gain" if score.may_gain else "no measurable gain", None

    def _intervals_chart(self) -> Chart:
        """Draw for reports the intervals that the window draws in the cells of the policies' table."""
        policies = [policy for policy in self.policies if policy != "best_fixed"]
        marks: list[Mark] = [Rule(0, colour="text")]
        for place, policy in enumerate(policies):
            score = self.result.outcomes.scores[policy]
            point = Points([score.difference], [place], colour="reference" if policy in LEARNERS else "muted")
            low, high = score.interval
            marks += [Intervals([place], [low], [high], colour=point.colour, width=1.5, horizontal=True), point]
        return Chart(
            "Reward against the best fixed graph, with 95 % intervals",
            Axis("mean reward minus that of the best fixed graph", grid=True),
            Axis.of_categories([POLICY_NAMES[policy] for policy in policies], inverted=True),
            marks,
            height=2.1,
        )
