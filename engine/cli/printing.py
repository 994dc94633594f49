"""The steps that end most commands: saving a result and printing it."""

import argparse
from functools import singledispatch

from engine.cli.terminal import Terminal
from engine.core.results import Result
from engine.runs.run_file import save_run

MOST_LINES = 40  # of any one list


def finish(result: Result, arguments: argparse.Namespace, terminal: Terminal) -> int:
    """Save the run if asked, print the result, and give the exit status."""
    if arguments.out:
        save_run(result, arguments.out, force=arguments.force)
        terminal.wrote(arguments.out)
    return present(result, terminal)


def present(result: Result, terminal: Terminal, *, with_rows: bool = False) -> int:
    if terminal.as_json:
        terminal.json(result.to_full_json() if with_rows and result.kind == "comparison" else result.to_json())
    else:
        summarise(result, terminal, with_rows)
        for warning in () if result.lists_its_warnings else result.warnings:
            terminal.line(warning, "caution")
    return result.exit_status


@singledispatch
def summarise(result: Result, terminal: Terminal, with_rows: bool) -> None:
    """Print a result for a person. Each command group registers its own kinds."""
    terminal.verdict(result.summary())
