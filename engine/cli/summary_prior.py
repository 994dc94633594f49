"""What the terminal prints of the results of `prior`."""

from dataclasses import replace
from pathlib import Path

from engine.cli.summary_bridge import MOST_LINES, summarise
from engine.cli.terminal import Terminal
from engine.core.document import Table
from engine.core.findings import STATUS_WORDS
from engine.core.shell import command_line
from engine.core.wording import excerpt
from engine.prior.check import report as check_report
from engine.prior.check.result import LEARNERS, Check
from engine.prior.importing.job import Import
from engine.prior.importing.roles import ROLES, flag
from engine.prior.ranking import report
from engine.prior.ranking.result import Ranking

_MOST_NEXT_RUNS = 10
_HOW_TO_ROUTE = {
    "kernel": "fit with neither --selector nor --head mlp",
    "mlp": "fit with --head mlp, and predict with --top 1",
    "selector": "fit with --selector",
}


def _print_table(table: Table, terminal: Terminal, most: int = MOST_LINES) -> None:
    terminal.show(replace(table, most_printed=most, rest_in="--json"))
    terminal.line()


def _print_rest(rest: int, terminal: Terminal) -> None:
    if rest > 0:
        terminal.line(f"  … and {rest:,} more, which --json lists")


@summarise.register
def _(ranking: Ranking, terminal: Terminal, with_rows: bool) -> None:
    for index in range(max(1, len(ranking.queries))):
        if ranking.queries:
            terminal.line(excerpt(ranking.queries[index].label, 100))
        terminal.verdict(ranking.summary(answer := ranking.answer(index)))
        _print_table(report.codes_table(ranking, answer), terminal)


@summarise.register
def _(result: Check, terminal: Terminal, with_rows: bool) -> None:
    terminal.verdict(result.summary())
    if result.winner:
        terminal.line(f"To route with {LEARNERS[result.winner]}, {_HOW_TO_ROUTE[result.winner]}.")
    terminal.line()
    if result.outcomes.scores:
        _print_table(check_report.policies_table(result), terminal)
        terminal.line(f"{check_report.method(result)}\n")
    _print_table(check_report.configurations_table(result), terminal)
    if result.next_runs:
        terminal.line("Runs to do next")
        _print_table(check_report.next_runs_table(result), terminal, _MOST_NEXT_RUNS)
    for finding in result.findings():
        terminal.line(f"{finding.sentence} {finding.next_step}".strip(), STATUS_WORDS[finding.status][0])


@summarise.register
def _(imported: Import, terminal: Terminal, with_rows: bool) -> None:
    terminal.verdict(imported.summary())
    columns = imported.mapping.columns.items()
    terminal.table(["column", "read as", "set by"], ((name, ROLES[role].title, flag(role)) for role, name in columns))
    terminal.line()
    for bad in imported.bad_rows[:MOST_LINES]:
        terminal.line(bad.message, "bad")
    _print_rest(len(imported.bad_rows) - MOST_LINES, terminal)
    if imported.out:
        terminal.line(
            f"To see whether choosing by query pays: {command_line('prior', 'check', Path(imported.out).expanduser())}"
        )
    else:
        terminal.line("Nothing was written. If the columns are right, add --out JOURNAL.")
