"""The files that a result can be written as, from a panel's Save run and Export."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from engine.runs.report import export
from engine.runs.run_file import SUFFIX, save_run

_REPORT = partial(export, force=True)


@dataclass(frozen=True)
class Export:
    """One entry of the Export menu. The file dialog has already asked before `write` replaces a file."""

    title: str
    suffix: str
    write: Callable[[Any, Path], None] = _REPORT


RUN_FILE = Export("Run file", SUFFIX, partial(save_run, force=True))
REPORTS = (
    Export("HTML report", ".html"),
    Export("PDF report", ".pdf"),
    Export("Markdown report", ".md"),
    Export("CSV of rows", ".csv"),
    Export("JSON", ".json"),
)
PLOTS = (Export("Plots as PNG", ".png"), Export("Plots as SVG", ".svg"))
