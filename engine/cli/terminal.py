"""The command line prints results on stdout, and progress and errors on stderr."""

import codecs
import io
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any, TypeVar

from rich import progress as bars
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from engine.core import document, jsonio
from engine.core.log import log_event
from engine.core.palette import MARKS
from engine.core.progress import Event, Notice, Progress, Saved, Step
from engine.core.redaction import without_credentials
from engine.core.results import Summary, Tone
from engine.core.wording import duration, visible

Request = TypeVar("Request")
Outcome = TypeVar("Outcome")

_COLOURS: dict[Tone, str] = {"good": "green", "bad": "red", "caution": "yellow", "neutral": "blue"}
_SECONDS_BETWEEN_LOG_LINES = 10
_PIPED_WIDTH = 160
_IN_ASCII = {
    "✓": "+",
    "✗": "x",
    "•": "*",
    "◆": "*",
    "·": "-",
    "…": "...",
    "“": '"',
    "”": '"',
    "’": "'",
    "–": "-",
    "−": "-",
    "×": "x",
    "±": "+/-",
    "≤": "<=",
    "≥": ">=",
    "≈": "~",
    "→": "->",
    "›": ">",
    "²": "2",
    "γ": "gamma",
    "λ": "lambda",
    "Δ": "delta ",
    "‖": "||",
}


def survive_any_encoding() -> None:
    """Not every console can show every character: on Windows, a pipe has an 8-bit code page."""

    def respell(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        character = error.object[error.start]
        return _IN_ASCII.get(character, ascii(character)[1:-1]), error.start + 1

    codecs.register_error("respell", respell)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="respell")


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """A library that prints, even from native code as torch's Gloo does, must not spoil --json."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def _plain(text: object, style: str = "") -> Text:
    """Users' text can hold neither markup nor a terminal's control codes."""
    return Text(visible(str(text), keep="\n"), style)


def _styled(text: document.Text) -> Text:
    """Only the mark takes the tone's colour, since a terminal's yellow can be hard to read."""
    styled = _plain(text.marked, "dim" if text.muted else "")
    if text.tone:
        styled.stylize(_COLOURS[text.tone], 0, len(text.marked) - len(text.text))
    return styled


def _stands_apart(previous: document.StaticBlock, block: document.StaticBlock) -> bool:
    """Say whether a blank line comes between two blocks."""
    if isinstance(previous, document.Heading):
        return False
    if isinstance(previous, document.Grid) and previous.headers:
        return not (isinstance(block, document.Text) and block.muted)  # a note belongs to its table
    return isinstance(block, Summary | document.Heading) or (isinstance(block, document.Grid) and bool(block.headers))


class _Output(Console):
    def on_broken_pipe(self) -> None:
        """A reader such as `head` has had enough. That must not change the exit status, as rich would have it."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class Terminal:
    """With `quiet`, as for all but the first rank under torchrun, it prints only errors."""

    def __init__(self, *, as_json: bool, quiet: bool = False) -> None:
        self.as_json, self._quiet = as_json and not quiet, quiet
        self._saved_in: Path | None = None
        self._out = _Output(file=sys.stdout, width=None if sys.stdout.isatty() else _PIPED_WIDTH)
        self._err = Console(file=sys.stderr, soft_wrap=True)
        self._logged_at = 0.0

    def run(self, job: Callable[[Request, Progress], Outcome], request: Request) -> Outcome:
        """Run a job, with a bar on a terminal and an occasional line in a log."""
        columns = (
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TextColumn("{task.fields[note]}"),
        )
        live = self._err.is_terminal and not self._quiet
        bar = bars.Progress(*columns, console=self._err, transient=True, redirect_stdout=False)
        task = bar.add_task("", total=None, note="")
        self._logged_at = time.monotonic()

        def show(event: Event) -> None:
            log_event(event)
            if isinstance(event, Saved):
                self._saved_in = event.folder
            elif isinstance(event, Notice):
                self.note(event.text)
            elif isinstance(event, Step):
                note = "" if event.fraction is None else f"{event.fraction * 100:.0f} %"
                note += "" if event.seconds_left is None else f", {duration(event.seconds_left)} left"
                if live:
                    bar.update(
                        task, description=visible(event.stage), total=1, completed=event.fraction or 0, note=note
                    )
                elif time.monotonic() - self._logged_at > _SECONDS_BETWEEN_LOG_LINES:
                    self._logged_at = time.monotonic()
                    self.note(f"{event.stage} {note}".strip())

        with bar if live else nullcontext(), _stdout_to_stderr():
            return job(request, Progress(show))

    def json(self, value: Mapping[str, Any]) -> None:
        sys.stdout.write(jsonio.dumps(value) + "\n")

    def line(self, text: str = "", tone: Tone | None = None) -> None:
        self._print(document.Text(text, tone))

    def sections(self, sections: Iterable[document.Section], *, in_full: bool) -> None:
        """Print a presenter's sections. `in_full` adds their details and lifts the limits on their tables."""
        previous = None
        for section in sorted(sections, key=lambda section: section.printed_last):
            if not section.printed or (section.detail and not in_full):
                continue
            blocks = list(document.for_terminal(section.blocks, in_full=in_full))
            if blocks and section.title:
                blocks.insert(0, document.Heading(section.title))
            for place, block in enumerate(blocks):
                if previous is not None and (place == 0 or _stands_apart(previous, block)):
                    self.line()
                self._print(block)
                previous = block

    def _print(self, block: document.StaticBlock) -> None:
        match block:
            case Summary():
                badge = Text(f"{MARKS[block.tone]} ", f"bold {_COLOURS[block.tone]}")
                badge.append(visible(f"{block.badge}: "))
                self._out.print(badge + _plain(block.headline, "bold"), soft_wrap=True)
                for figures in document.for_terminal([document.Facts(block.figures)], in_full=False):
                    self._print(figures)
            case document.Heading():
                self._out.print(_plain(block.text, "bold"), soft_wrap=True)
            case document.Text():
                self._out.print(_styled(block), soft_wrap=True)
            case document.Grid() if block.headers:
                columns = (
                    Column(_plain(header), justify="right" if place in block.numeric else "left", overflow="fold")
                    for place, header in enumerate(block.headers)
                )
                table = Table(*columns, box=None, header_style="dim", padding=(0, 0, 0, 2))
                for row in block.rows:
                    table.add_row(*map(_styled, row))
                self._out.print(table)
            case document.Grid():  # facts are not wrapped, so that a log can be searched for them
                labels = [_styled(label) for label, _ in block.rows]
                width = max(label.cell_len for label in labels)
                for label, (_, value) in zip(labels, block.rows, strict=True):
                    label.align("left", width)
                    self._out.print(Text.assemble("  ", label, "  ", _styled(value)), soft_wrap=True)

    def note(self, text: str) -> None:
        if not self._quiet:
            self._err.print(_plain(text))

    def wrote(self, path: Path) -> None:
        self.note(f"Wrote {path}")

    def fail(self, message: str) -> None:
        if self._saved_in and self._saved_in.exists():
            message += " The progress is saved: run the same command with --resume to go on."
        self._err.print(Text("anchorscope: ", "red") + _plain(message))
        if self.as_json:
            self.json({"error": {"message": message}, "warnings": []})

    def show_traceback(self) -> None:
        sys.stderr.write(without_credentials(traceback.format_exc()))
