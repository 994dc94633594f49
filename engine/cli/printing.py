"""The steps that end most commands: saving a result and printing it."""

import argparse
from pathlib import Path

from engine.audit.sparing import inputs_of, spare_inputs
from engine.cli.summary_bridge import print_unconverted
from engine.cli.terminal import Terminal
from engine.core.presenter import presenter_for
from engine.core.results import Result
from engine.runs.report import export
from engine.runs.run_file import save_run
from engine.runs.sharing import shareable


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
        presenter = presenter_for(result)
        if not print_unconverted(result, terminal, with_rows):  # BRIDGE
            terminal.sections(presenter.sections(), in_full=with_rows)
        for warning in presenter.warnings:
            terminal.line(warning, "caution")
    return result.exit_status
