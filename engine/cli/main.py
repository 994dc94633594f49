"""Parsing the command line, and the one road from an error to an exit status."""

import argparse
import importlib
import os
import re
import shlex
import sys
from collections.abc import Sequence
from typing import NoReturn

from engine import __version__
from engine.cli.commands import groups_for
from engine.cli.options import check_outputs
from engine.cli.terminal import Terminal, survive_any_encoding
from engine.compare.running.team import Team
from engine.core.errors import AnchorscopeError, Cancelled, explain
from engine.core.log import log, start_logging
from engine.core.results import ExitStatus

_WINDOW_HELP = """\
the window:
  anchorscope [PATH ...] [--screenshot PNG] [--theme light|dark]

exit status:
  0 done, verified or passed   1 found a failure   2 could not run
  3 nothing to check against   130 interrupted
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise AnchorscopeError(f"{message[0].upper()}{message[1:]}.", f"See `{self.prog} --help`.")


def build_parser(command: str | None = None) -> argparse.ArgumentParser:
    parser = _Parser(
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
    log.info("anchorscope %s: %s", __version__, _without_credentials(shlex.join(argv)))
    try:
        # These two are accepted anywhere, also before the command.
        words = [word for word in argv if word not in ("--json", "--debug")]
        arguments = build_parser(next(iter(words), None)).parse_args(words)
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


def _without_credentials(command: str) -> str:
    """An address with a password or a query is refused, but it must not reach the log on the way."""
    return re.sub(r"(?<=://)[^/\s]*@|(?<=\?)\S*=\S*", "…", command)
