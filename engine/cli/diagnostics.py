"""`anchorscope diagnostics`."""

import argparse
from dataclasses import asdict

from engine.cli import options
from engine.cli.terminal import Terminal
from engine.core.results import ExitStatus
from engine.models.diagnostics import Diagnostics


def register(commands: options.Commands) -> None:
    summary = "print versions, devices and the end of the log, for a bug report"
    options.add_command(commands, "diagnostics", summary, _print, saves_run=False)


def _print(arguments: argparse.Namespace, terminal: Terminal) -> int:
    diagnostics = Diagnostics.gather()
    if terminal.as_json:
        terminal.json(asdict(diagnostics) | {"warnings": []})
    else:
        terminal.line(str(diagnostics))
    return ExitStatus.DONE
