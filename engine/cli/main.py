"""This module parses the command line, and turns every error into an exit status."""

import argparse
import os
import pkgutil
import shlex
import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import resources
from engine import __version__
from engine.cli.parsing import COMMANDS, TOOLS, Parser
from engine.cli.running import Saving, check_outputs, run_job
from engine.cli.terminal import Terminal, survive_any_encoding
from engine.compare.running.ranks import ProcessGroup
from engine.core.catalogue import JOBS
from engine.core.errors import AnchorscopeError, Cancelled, explain
from engine.core.log import log, start_logging
from engine.core.options import BadOption, Option, Request, options_of
from engine.core.redaction import HIDDEN, holds_credentials
from engine.core.results import ExitStatus
from engine.models.devices import Compute

_WINDOW_HELP = """\
the window:
  anchorscope [PATH ...] [--screenshot PNG] [--theme light|dark]

exit status:
  0 done, verified or passed   1 found a failure   2 could not run
  3 nothing to check against   130 interrupted
"""
_GROUPS: dict[str, dict[str, Any]] = {
    "reader": {"help": "run, train and evaluate the R²AG reader"},
    "prior": {
        "help": "choose agent-team graphs from past runs",
        "description": "Import a table of past runs, and check whether choosing a graph by the query pays. "
        "If so, fit and predict.",
    },
}
# These two are accepted anywhere, also before the command.
_GLOBAL = (
    Option("JSON", "print one JSON object instead of a summary").of_field("json", bool, False),
    Option("Debug", "print a traceback with an error").of_field("debug", bool, False),
)


def build_parser(command: str | None = None) -> argparse.ArgumentParser:
    """Given the first word of a command, it knows only that one, and so imports no other's code."""
    parser = Parser(
        prog="anchorscope",
        description="Show what a language-model artifact is and what it does.",
        epilog=_WINDOW_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"anchorscope {__version__}")
    groups = {"": parser.add_subparsers(title="commands", metavar="COMMAND", required=True)}
    for name, requests in _requests([command] if command in COMMANDS else COMMANDS).items():
        group, _, word = name.rpartition(" ")
        if group not in groups:
            inner = groups[""].add_parser(group, **_GROUPS.get(group, {}))
            groups[group] = inner.add_subparsers(title="commands", metavar="COMMAND", required=True)
        _add_command(groups[group], word, requests)
    return parser


def _requests(first_words: Sequence[str]) -> dict[str, list[type[Request]]]:
    requests: dict[str, list[type[Request]]] = {}
    for job in JOBS:
        if job.command.split()[0] in first_words:
            requests.setdefault(job.command, []).append(job.request_type)
    return requests | {name: [_tool(name)] for name in TOOLS if name in first_words}


def _tool(name: str) -> Any:
    return pkgutil.resolve_name(f"engine.cli.tools:{name.capitalize()}")


def _add_command(commands: Any, word: str, requests: Sequence[type[Request]]) -> None:
    """Jobs that share a command share its parser, which the first one describes."""
    first = requests[0]
    description = f"{first.purpose[0].upper()}{first.purpose[1:]}."
    parser = commands.add_parser(word, help=first.purpose, description=description, epilog=first.epilog)
    parser.set_defaults(command=first.name)
    common = [option for option in Saving.options() if first.saves_run or option.name == "force"]
    products = {option.name for option in first.options() if option.is_required}  # such as a recipe's own --out
    common = [*(option for option in common if option.name not in products), *options_of(Compute)]
    own = {option.name: option for request in reversed(requests) for option in request.options()}
    ordered = dict.fromkeys(option.name for request in requests for option in request.options())
    taken = {option.name for option in common}
    parser.add_options([own[name] for name in ordered if name not in taken], first.exclusive, first.needs_one)
    if first.saves_run:
        words = "print all of the result, such as every row or tensor"
        parser.add_argument(first.details_flag, dest="details", action="store_true", help=words)
    parser.add_common([*common, *_GLOBAL])


def _run(values: dict[str, Any], terminal: Terminal, leads: bool) -> int:
    command = values["command"]
    try:
        for option in options_of(Compute):  # every command takes these, even one that has no use for them
            option.accept(values.get(option.name, option.default), "command")
        if command not in TOOLS:
            return run_job(command, values, terminal, leads=leads)
        request = _tool(command).of(values, "command")
        check_outputs(request, saving := Saving.beside(request, values))
        status: int = request.run(saving, terminal)
        return status
    except BadOption as error:
        raise AnchorscopeError(error.cause, f"{error.next_step} See `anchorscope {command} --help`.") from None


def main(argv: Sequence[str]) -> int:
    survive_any_encoding()
    # Under torchrun, only the first rank prints and writes.
    leads = "compare" not in argv or ProcessGroup.launched().leads
    terminal = Terminal(as_json="--json" in argv, quiet=not leads)
    start_logging()
    try:
        words = [word for word in argv if word not in ("--json", "--debug")]
        arguments = build_parser(next(iter(words), None)).parse_args(words)
        # Only now, since a command that does not parse may hold a key anywhere.
        logged = shlex.join(HIDDEN if holds_credentials(word) else word for word in argv)
        log.info("anchorscope %s: %s", __version__, logged)
        status = _run(vars(arguments), terminal, leads)
        sys.stdout.flush()
    except (KeyboardInterrupt, Cancelled):
        log.info("Interrupted")
        terminal.fail("Interrupted.")
        return ExitStatus.INTERRUPTED
    except BrokenPipeError:  # the reader of our output, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitStatus.COULD_NOT_RUN
    except Exception as error:
        log.exception("The command failed")
        if "--debug" in argv:
            terminal.show_traceback()
        terminal.fail(str(explain(error)))
        return ExitStatus.COULD_NOT_RUN
    return status


def run_without_display(paths: Sequence[Path]) -> int:
    """Print each path. With none, run the example comparison and write its report in the working folder."""
    terminal = Terminal(as_json=False)
    if paths:
        terminal.note("There is no display, so results are printed instead.")
        return max(main(["show", "--", str(path)]) for path in paths)
    terminal.note(
        "There is no display, so this runs the example comparison instead. See `anchorscope --help` for more."
    )
    names = (Path(f"example-report{f'-{number}' if number > 1 else ''}.html") for number in count(1))
    report = next(name for name in names if not name.exists())
    return main(["compare", str(resources.EXAMPLE_EVIDENCE), "--report", str(report)])
