"""Commands about Anchorscope itself: `examples` and `diagnostics`."""

import argparse
from dataclasses import asdict

import resources
from engine.cli import options
from engine.cli.terminal import Terminal
from engine.core.files import walk
from engine.core.output import write_files
from engine.core.results import ExitStatus
from engine.models.diagnostics import Diagnostics


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "examples", "copy the example files", _examples, saves_run=False)
    parser.set_defaults(checks_own_out=True)  # it writes among other files, and replaces no folder
    parser.add_argument("--out", type=options.path, required=True, metavar="FOLDER", help="where to put them")
    summary = "print versions, devices and the end of the log, for a bug report"
    options.add_command(commands, "diagnostics", summary, _diagnostics, saves_run=False)


def _examples(arguments: argparse.Namespace, terminal: Terminal) -> int:
    files = {name: path.read_bytes() for name, path in walk(resources.EXAMPLES).items()}
    write_files({arguments.out / name: data for name, data in files.items()}, force=arguments.force)
    terminal.wrote(arguments.out)
    if terminal.as_json:
        terminal.json({"path": str(arguments.out), "files": list(files), "warnings": []})
    return ExitStatus.DONE


def _diagnostics(arguments: argparse.Namespace, terminal: Terminal) -> int:
    diagnostics = Diagnostics.gather()
    if terminal.as_json:
        terminal.json(asdict(diagnostics) | {"warnings": []})
    else:
        terminal.line(str(diagnostics))
    return ExitStatus.DONE
