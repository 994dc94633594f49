"""A result is exported in the format of the file's suffix. Each format's libraries are imported only for it."""

import csv
import io
import math
import mmap
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import open_regular, read_head
from engine.core.options import REPORT_SUFFIXES
from engine.core.output import atomic_file, write_file, write_files
from engine.core.presenter import presenter_for
from engine.core.results import Result
from engine.core.wording import visible
from engine.runs.outline import Outline
from engine.runs.sharing import shareable

_HEAD_BYTES = 2**14
# What each format holds at its start, and further on. A table or a picture has nothing to be known by.
_SIGNS = (
    (rb"\A<!DOCTYPE html>[^\0]*? \xc2\xb7 Anchorscope</title>", rb"</html>\s*\Z"),
    (rb"\A%PDF", rb"/Creator \(Anchorscope\)"),
    (rb"\A# .*\n\n\*Anchorscope \w+ report\*\n", rb"\n## Provenance\n\n(?:\|.*\n)+\Z"),
    (rb"\A## Distance from the reference\n", rb"\nanchorscope .*\n`+\n\Z"),
    (rb'\A\{\n "', rb'\n "provenance": \{\n  "command": "anchorscope '),
)


def _html(result: Result, path: Path, force: bool) -> None:
    from engine.runs.markup import render_html

    write_file(path, render_html(Outline.of(result)), force=force)


def _pdf(result: Result, path: Path, force: bool) -> None:
    from engine.runs.pdf_report import render

    write_file(path, render(Outline.of(result)), force=force)


def _markdown(result: Result, path: Path, force: bool) -> None:
    from engine.runs.markup import render_markdown

    folder = plots_folder(path)
    page, pictures = render_markdown(Outline.of(result), folder.name)
    write_files({folder / name: data for name, data in pictures.items()} | {path: page}, force=force)


def _csv(result: Result, path: Path, force: bool) -> None:
    if (sheet := presenter_for(result).sheet()) is None:
        raise AnchorscopeError(f"This {result.kind} has no rows to export.", "Choose another format.")
    with atomic_file(path, force=force) as file:
        writer = csv.writer(text := io.TextIOWrapper(file, "utf-8", newline=""))
        writer.writerow(map(_cell, sheet.headers))
        writer.writerows(map(_cell, row) for row in sheet.rows)
        text.detach()


def _cell(value: str | float | None) -> str | float | None:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str):
        is_formula = value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{visible(value)}" if is_formula else visible(value)
    return value if value is None or math.isfinite(value) else None


def _json(result: Result, path: Path, force: bool) -> None:
    write_file(path, jsonio.dumps(result.to_full_json(), indent=1).encode() + b"\n", force=force)


def _plots(kind: Literal["png", "svg"], result: Result, path: Path, force: bool) -> None:
    from engine.runs.plots import picture

    if not (charts := Outline.of(result).charts):
        raise AnchorscopeError(f"This {result.kind} has no plots.", "Choose another format.")
    write_file(path, picture(charts, kind, captioned=True), force=force)


_FORMATS: dict[str, Callable[[Result, Path, bool], None]] = {
    ".html": _html,
    ".htm": _html,
    ".pdf": _pdf,
    ".md": _markdown,
    ".csv": _csv,
    ".json": _json,
    ".png": partial(_plots, "png"),
    ".svg": partial(_plots, "svg"),
}


def check_format(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise AnchorscopeError(
            f"{path.name} does not end in a format that can be exported.", f"End the name in {REPORT_SUFFIXES}."
        )


def export(result: Result, path: Path, *, force: bool = False) -> None:
    check_format(path)
    _FORMATS[path.suffix.lower()](shareable(result), path, force)


def plots_folder(page: Path) -> Path:
    return page.with_name(f"{page.stem}-plots")


def card_plot(page: Path) -> Path:
    return page.with_name(f"{page.stem}-kl.png")


def is_report(path: Path) -> bool:
    """Tell whether a file is certainly one that `export` wrote."""
    if not any(re.search(start, read_head(path, _HEAD_BYTES)) for start, _ in _SIGNS):
        return False
    with open_regular(path) as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return any(re.search(start, data[:_HEAD_BYTES]) and bool(re.search(later, data)) for start, later in _SIGNS)
