"""This is the `anchorscope` entry point. It imports Qt only when a window is wanted."""

import argparse
import difflib
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from engine.cli.parsing import COMMANDS, Parser
from engine.core.credentials import refuse_credentials
from engine.core.errors import AnchorscopeError
from engine.core.results import ExitStatus
from gui import system


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    first = next((word for word in words if word not in ("--json", "--debug")), None)
    try:
        if first in (*COMMANDS, "-h", "--help", "--version") or "--json" in words:
            from engine.cli.main import main as run_command
            from engine.models.memory import tune_for_models

            if argv is None:
                tune_for_models()
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that no draft or child is left
            return run_command(words)
        return _open_window(words)
    except KeyboardInterrupt:
        return ExitStatus.INTERRUPTED
    except AnchorscopeError as error:
        sys.stderr.write(f"anchorscope: {error}\n")
        return ExitStatus.COULD_NOT_RUN


def window_parser() -> Parser:
    parser = Parser("anchorscope", epilog=f"Commands: {', '.join(COMMANDS)}. See `anchorscope --help`.")
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH")
    parser.add_argument(
        "--screenshot", type=Path, metavar="PNG", help="open the paths, save a picture of the window and exit"
    )
    parser.add_argument("--theme", choices=["light", "dark"])
    parser.add_argument("--device", help="where models run")
    parser.add_argument("--force", action="store_true", help="replace the picture if it exists")
    parser.add_argument("--debug", action="store_true", help=argparse.SUPPRESS)
    return parser


def _open_window(words: list[str]) -> int:
    parser = window_parser()
    parser.refuse_unknown_flags(words)
    arguments = parser.parse_intermixed_args(words)
    for path in arguments.paths:
        refuse_credentials(str(path))
    for word in words[:1]:
        if not Path(word).exists() and (meant := difflib.get_close_matches(word, COMMANDS, 1, 0.7)):
            raise AnchorscopeError(f"There is no command or file called {word!r}.", f"Did you mean {meant[0]!r}?")
    if not system.has_display():
        if not arguments.screenshot:
            from engine.cli.main import run_without_display

            return run_without_display(arguments.paths)
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    if problem := system.missing_libraries_message():
        raise AnchorscopeError(problem)
    from gui.shell.application import run_window

    return run_window(arguments.paths, arguments.theme, arguments.device, arguments.screenshot, force=arguments.force)
