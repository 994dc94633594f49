"""A check as a report. The terminal prints the same tables."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

from engine.core.bridge import Plot
from engine.core.document import Section, Sheet, Table, Text
from engine.core.findings import STATUS_WORDS
from engine.core.palette import LIGHT
from engine.core.wording import count, excerpt, number, visible
from engine.prior.check.folds import FOLD_COUNT, NO_PICK
from engine.prior.check.result import LEARNERS, POLICY_NAMES, Check
from engine.prior.ranking.report import draw_utility_against_cost
from engine.prior.ranking.result import REPEATS_WORDS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CONFIGURATIONS = 100


def method(check: Check) -> str:
    sentences = [
        f"Tasks are held out in {FOLD_COUNT} folds, and everything, the best fixed graph too, is chosen on the rest. "
        f"Reward is utility − {number(check.settings.cost_weight)} × relative cost. ± is the paired 95 % interval; "
        "a gain must clear 1.4 times that, because folds share training tasks."
    ]
    if len(check.history.pairs) < len(check.history.runs):
        sentences.append(f"Repeated runs of a task and team are {REPEATS_WORDS[check.settings.repeats]} in fitting.")
    if skipped := int((~check.outcomes.scored).sum()):
        sentences.append(f"It skips {count(skipped, 'task')} on which some policy's pick cannot be judged.")
    return " ".join(sentences)


def policies_table(check: Check) -> Table:
    scores = check.outcomes.scores
    rows = [
        [
            name,
            f"{score.reward:z.3f}",
            f"{score.utility:.3f}",
            number(score.cost),
            "" if policy == "best_fixed" else str(score),
            check.reading(policy),
        ]
        for policy, name in POLICY_NAMES.items()
        if (score := scores.get(policy))
    ]
    headers = ["policy", "reward", "utility", visible(check.history.cost_unit), "against best fixed", ""]
    return Table.of(headers, rows, (1, 2, 3, 4))


def configurations_table(check: Check) -> Table:
    rows = [
        [
            visible(entry.name),
            f"{entry.runs:,}",
            f"{entry.mean_reward:z.3f}",
            f"{entry.mean_utility:.3f}",
            number(entry.mean_cost),
            "best fixed" * (entry.team == check.best_fixed),
        ]
        for entry in check.configurations
    ]
    headers = ["configuration", "runs", "mean reward", "mean utility", f"mean {visible(check.history.cost_unit)}", ""]
    return Table.of(headers, rows, (1, 2, 3, 4))


def next_runs_table(check: Check) -> Table:
    ids, texts = check.history.task_ids, check.history.task_texts
    rows = [
        [
            visible(excerpt(ids[task], 40)),
            visible(excerpt(texts[task], 50)),
            visible(", ".join(run.name for run in runs)),
        ]
        for task, runs in groupby(check.next_runs, lambda run: run.task)
    ]
    return Table.of(["task", "text", "run it under"], rows)


def check_sections(check: Check) -> Iterator[Section]:
    yield Section("", [check.summary()])
    if check.outcomes.scores:
        plot = Plot("Reward against the best fixed graph, with 95 % intervals", partial(_draw_differences, check), 2.1)
        yield Section("Does the query matter?", [plot, policies_table(check), Text(method(check), muted=True)])
    table = configurations_table(check)
    points = [(entry.name, entry.mean_cost, entry.mean_utility) for entry in check.configurations]
    yield Section(
        "Configurations",
        [
            replace(table, most_reported=_MOST_CONFIGURATIONS, rest_in="an export as JSON"),
            Plot("Utility against cost", partial(draw_utility_against_cost, points, check.history.cost_unit)),
        ],
    )
    if check.next_runs:
        yield Section("Runs to do next", [next_runs_table(check)])
    findings: list[list[str | Text]] = [
        [
            Text(STATUS_WORDS[finding.status][1], STATUS_WORDS[finding.status][0]),
            finding.subject,
            visible(finding.message),
        ]
        for finding in check.findings()
    ]
    yield Section("Diagnostics", [Table.of(["status", "subject", "finding"], findings)])


def check_sheet(check: Check) -> Sheet:
    """Each task's picks and rewards, or the runs to do next where the gain could not be measured."""
    history, outcomes = check.history, check.outcomes
    if not outcomes.scores:
        rows = ([history.task_ids[run.task], history.task_texts[run.task], run.name] for run in check.next_runs)
        return Sheet(["task_id", "text", "configuration"], rows)

    folds = (check.query_numbers % FOLD_COUNT).tolist()

    def row(task: int) -> list[str | float | None]:
        picks = (None if teams[task] == NO_PICK else history.team_names[teams[task]] for teams in check.picks.values())
        rewards = (float(outcome[task, 0]) for outcome in outcomes.by_task.values())
        return [history.task_ids[task], folds[task], int(outcomes.scored[task]), *picks, *rewards]

    headers = [*(f"{policy}_pick" for policy in check.picks), *(f"{policy}_reward" for policy in outcomes.by_task)]
    return Sheet(["task_id", "fold", "scored", *headers], map(row, range(history.task_count)))


def _draw_differences(check: Check, axes: "Axes") -> None:
    scores = check.outcomes.scores
    policies = [policy for policy in POLICY_NAMES if policy in scores and policy != "best_fixed"]
    for place, policy in enumerate(policies):
        colour = LIGHT.reference if policy in LEARNERS else LIGHT.muted
        axes.errorbar(scores[policy].difference, place, xerr=scores[policy].margin, fmt="o", color=colour, capsize=3)
    axes.axvline(0, color=LIGHT.text, linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(policies)), [POLICY_NAMES[policy] for policy in policies])
    axes.set(xlabel="mean reward minus that of the best fixed graph", ylim=(len(policies) - 0.5, -0.5))
    axes.grid(axis="x")
