"""A panel's Save run and Export write a result as one of these files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.core.results import Result
from engine.runs.report import export
from engine.runs.run_file import SUFFIX, save_run
from engine.runs.sharing import shareable


def _report(result: Result, path: Path) -> None:
    export(result, path, force=path.exists())  # the dialog has not asked about the plots of a page that is not there


def _save_run(result: Result, path: Path) -> None:
    save_run(shareable(result), path, force=True)


@dataclass(frozen=True)
class Export:
    """This is one entry of the Export menu. The file dialog has already asked before `write` replaces a file."""

    title: str
    suffix: str
    write: Callable[[Any, Path], None] = _report
    stem: str = ""  # of the name that is offered; by default, the result's title


RUN_FILE = Export("Run file", SUFFIX, _save_run)
REPORTS = (
    Export("HTML report", ".html"),
    Export("PDF report", ".pdf"),
    Export("Markdown report", ".md"),
    Export("CSV of rows", ".csv"),
    Export("JSON", ".json"),
)
PLOTS = (Export("Plots as PNG", ".png"), Export("Plots as SVG", ".svg"))
