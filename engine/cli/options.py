"""Options that several commands share."""

import argparse
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from engine.audit.recognition import recognise
from engine.cli.terminal import Terminal
from engine.core.errors import AnchorscopeError
from engine.core.output import check_output
from engine.models.devices import Compute

if TYPE_CHECKING:
    Commands: TypeAlias = argparse._SubParsersAction[argparse.ArgumentParser]
else:
    Commands = argparse._SubParsersAction

Handler = Callable[[argparse.Namespace, Terminal], int]


class _Help(argparse.HelpFormatter):
    """The usage line leaves out the options that every command has. They are listed below it."""

    def add_usage(self, usage: str | None, actions: Iterable[argparse.Action], *rest: Any, **named: Any) -> None:
        common = "help", "force", "json", "device", "threads", "max_memory", "debug"
        super().add_usage(usage, [action for action in actions if action.dest not in common], *rest, **named)


def add_command(
    commands: Commands, name: str, summary: str, run: Handler, *, saves_run: bool = True, outputs: tuple[str, ...] = ()
) -> argparse.ArgumentParser:
    """`outputs` names the arguments, besides a run's --out, that are files to write."""
    parser = commands.add_parser(
        name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False, formatter_class=_Help
    )
    parser.set_defaults(run=run, output_files=(*["out"] * saves_run, *outputs))
    common = parser.add_argument_group("common options")
    if saves_run:
        common.add_argument("--out", type=path, metavar="RUN", help="save a run file, which reopens without the models")
    common.add_argument("--force", action="store_true", help="replace outputs that exist")
    common.add_argument("--json", action="store_true", help="print one JSON object instead of a summary")
    common.add_argument("--device", default="auto", metavar="auto|cpu|cuda[:N]|mps", help="where models run")
    common.add_argument("--threads", type=at_least(1), metavar="N", help="CPU threads (default: all cores)")
    common.add_argument(
        "--max-memory", type=positive, metavar="GB", help="main memory to plan within (default: what is free)"
    )
    common.add_argument("--debug", action="store_true", help="print a traceback with an error")
    return parser


def check_outputs(arguments: argparse.Namespace) -> None:
    """Before any work: each output can be written, and none lands on another or on an input, even with --force."""
    outputs = [path for name in arguments.output_files if (path := getattr(arguments, name))]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise AnchorscopeError("Two outputs have the same name.", "Give each its own.")
    given = [value for name, value in vars(arguments).items() if name not in arguments.output_files]
    words = [
        word
        for value in given
        for word in (value if isinstance(value, list) else [value])
        if isinstance(word, str | Path)
    ]
    inputs = [Path(word) for word in words if os.path.exists(word)]
    for output in outputs:
        for source in inputs:
            if output.exists() and output.samefile(source):
                raise AnchorscopeError(f"{output} is an input of this command, and was kept.", "Choose another name.")
            if output.resolve().is_relative_to(source.resolve()) and (known := recognise(source)) and known.manifest:
                raise AnchorscopeError(
                    f"{output} would be an unlisted file in {source}, which would then fail its audit.",
                    "Write it elsewhere.",
                )
        if vars(arguments).get("resume") and output.exists() and not arguments.force:
            raise AnchorscopeError(
                f"{output} already exists and was kept.",
                "If it is older than the run to resume, give --resume --force.",
            )
        check_output(output, force=arguments.force)


def compute(arguments: argparse.Namespace) -> Compute:
    return Compute(
        arguments.device.lower(),
        arguments.threads,
        max_memory=arguments.max_memory and round(arguments.max_memory * 1e9),
    )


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


def positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1e9:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number above 0, got {text!r}")
