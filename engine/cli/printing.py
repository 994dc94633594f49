"""The steps that end most commands: saving a result and printing it."""

import argparse
from functools import singledispatch
from pathlib import Path

from engine.audit.sparing import inputs_of, spare_inputs
from engine.cli.terminal import Terminal
from engine.core.results import Result
from engine.runs.report import export
from engine.runs.run_file import save_run
from engine.runs.sharing import shareable

MOST_LINES = 40  # of any one list


def finish(result: Result, arguments: argparse.Namespace, terminal: Terminal) -> int:
    """Save the run if asked, print the result, and give the exit status."""
    if arguments.out:
        write_run(result, arguments.out, arguments, terminal)
    return present(result, terminal)


def write_run(result: Result, path: Path, arguments: argparse.Namespace, terminal: Terminal) -> None:
    spare_inputs(path, inputs_of(result))  # a result knows inputs that no argument names, such as a reader's base model
    save_run(shareable(result), path, force=arguments.force)
    terminal.wrote(path)


def write_report(result: Result, path: Path, arguments: argparse.Namespace, terminal: Terminal) -> None:
    spare_inputs(path, inputs_of(result))
    export(result, path, force=arguments.force)
    terminal.wrote(path)


def present(result: Result, terminal: Terminal, *, with_rows: bool = False) -> int:
    result = shareable(result)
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
