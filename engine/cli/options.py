"""Options that several commands share."""

import argparse
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import resources
from engine.audit.sparing import spare_inputs
from engine.cli.terminal import Terminal
from engine.core.checkpoint import folder_for
from engine.core.credentials import refuse_credentials
from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from engine.core.output import check_output
from engine.models.devices import Compute
from engine.runs.report import plots_folder

if TYPE_CHECKING:
    Commands: TypeAlias = argparse._SubParsersAction[argparse.ArgumentParser]
else:
    Commands = argparse._SubParsersAction

Handler = Callable[[argparse.Namespace, Terminal], int]

# The arguments that name an input and are not paths.
_SOURCES = "reference", "candidate", "candidates"
_MODELS = "model", "encoder", "embedder"


class _Help(argparse.HelpFormatter):
    """The usage line leaves out the options that every command has. They are listed below it."""

    def add_usage(self, usage: str | None, actions: Iterable[argparse.Action], *rest: Any, **named: Any) -> None:
        common = "help", "force", "json", "device", "threads", "max_memory", "debug"
        super().add_usage(usage, [action for action in actions if action.dest not in common], *rest, **named)


def add_command(
    commands: Commands, name: str, summary: str, run: Handler, *, saves_run: bool = True, outputs: tuple[str, ...] = ()
) -> argparse.ArgumentParser:
    """`outputs` names the arguments, besides a run's --out, that are files to write."""
    description = f"{summary[0].upper()}{summary[1:]}."
    parser = commands.add_parser(name, help=summary, description=description, formatter_class=_Help)
    parser.set_defaults(run=run, output_files=("out", *outputs) if saves_run else outputs, checks_own_out=False)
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


def _inputs_given(arguments: argparse.Namespace) -> list[str | Path]:
    inputs: list[str | Path] = []
    for name, given in vars(arguments).items():
        if name not in ("out", *arguments.output_files):
            values = given if isinstance(given, list) else [given]
            inputs += [value for value in values if isinstance(value, Path) or (value and name in _SOURCES + _MODELS)]
    if "artifact" in arguments and not arguments.artifact:
        inputs.append(resources.READER)
    return inputs


def check_inputs(arguments: argparse.Namespace) -> None:
    """A source is checked when it is opened."""
    for name, given in vars(arguments).items():
        is_output = name in ("out", *arguments.output_files)  # its name is new, so only an address is suspect
        if given and (name in _MODELS or isinstance(given, Path)) and (not is_output or ":/" in str(given)):
            refuse_credentials(str(given))


def check_outputs(arguments: argparse.Namespace) -> None:
    """Before any work: each output can be written, and none lands on another or on an input, even with --force."""
    files = [path for name in arguments.output_files if (path := getattr(arguments, name))]
    folders = [plots_folder(path) for path in files if path.suffix.lower() == ".md"]
    out = vars(arguments).get("out")
    progress = [folder_for(out.absolute())] if out and "resume" in arguments and out.absolute().name else []
    for first, second in permutations([*files, *folders, *progress], 2):
        if first.resolve().is_relative_to(second.resolve()):
            raise AnchorscopeError(f"Two outputs have the same name, {second}.", "Give each its own.")
    written = [*files, *progress]
    if out and out not in files and not arguments.checks_own_out:
        written.append(out)  # a folder, which is replaced whole
    inputs = _inputs_given(arguments) if written else []
    for output in written:
        spare_inputs(output, inputs)
    for output in files:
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
    return user_path(text)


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
