"""Options that several commands share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from engine.cli.terminal import Terminal
from engine.models.devices import Compute

if TYPE_CHECKING:
    Commands: TypeAlias = argparse._SubParsersAction[argparse.ArgumentParser]
else:
    Commands = argparse._SubParsersAction

Handler = Callable[[argparse.Namespace, Terminal], int]


def add_command(
    commands: Commands, name: str, summary: str, run: Handler, *, saves_run: bool = True
) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
    )
    parser.set_defaults(run=run)
    common = parser.add_argument_group("common options")
    if saves_run:
        common.add_argument("--out", type=path, metavar="RUN", help="save a run file, which reopens without the models")
    common.add_argument("--force", action="store_true", help="replace outputs that exist")
    common.add_argument("--json", action="store_true", help="print one JSON object instead of a summary")
    common.add_argument("--device", default="auto", metavar="auto|cpu|cuda[:N]|mps", help="where models run")
    common.add_argument("--threads", type=at_least(1), metavar="N", help="CPU threads (default: all cores)")
    common.add_argument("--debug", action="store_true", help="print a traceback with an error")
    return parser


def compute(arguments: argparse.Namespace) -> Compute:
    return Compute(arguments.device.lower(), arguments.threads)


def path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text).expanduser()


def at_least(lowest: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.removeprefix("-").isdecimal() or int(text) < lowest:
            raise argparse.ArgumentTypeError(f"expected a whole number of {lowest} or more, got {text!r}")
        return int(text)

    return whole_number
