"""Parsing the command line, and the one road from an error to an exit status."""

import argparse
import importlib
import os
import shlex
import sys
from collections.abc import Sequence

from engine import __version__
from engine.cli.commands import groups_for
from engine.cli.options import check_inputs, check_outputs
from engine.cli.parsing import Parser
from engine.cli.terminal import Terminal, survive_any_encoding
from engine.compare.running.team import Team
from engine.core.errors import Cancelled, explain
from engine.core.log import log, start_logging
from engine.core.redaction import HIDDEN, holds_credentials
from engine.core.results import ExitStatus

_WINDOW_HELP = """\
the window:
  anchorscope [PATH ...] [--screenshot PNG] [--theme light|dark]

exit status:
  0 done, verified or passed   1 found a failure   2 could not run
  3 nothing to check against   130 interrupted
"""


def build_parser(command: str | None = None) -> argparse.ArgumentParser:
    parser = Parser(
        prog="anchorscope",
        description="Show what a language-model artifact is and what it does.",
        epilog=_WINDOW_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"anchorscope {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for group in groups_for(command):
        importlib.import_module(f"engine.cli.{group}").register(commands)
    return parser


def main(argv: Sequence[str]) -> int:
    survive_any_encoding()
    terminal = Terminal(as_json="--json" in argv, quiet="compare" in argv and not Team.launched().leads)
    start_logging()
    try:
        # These two are accepted anywhere, also before the command.
        words = [word for word in argv if word not in ("--json", "--debug")]
        arguments = build_parser(next(iter(words), None)).parse_args(words)
        # Only now, since a command that does not parse may hold a key anywhere.
        logged = shlex.join(HIDDEN if holds_credentials(word) else word for word in argv)
        log.info("anchorscope %s: %s", __version__, logged)
        check_inputs(arguments)
        check_outputs(arguments)
        status: int = arguments.run(arguments, terminal)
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
