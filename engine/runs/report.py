"""Exporting a result. The format follows the file's suffix."""

import base64
from collections.abc import Callable
from pathlib import Path

import jinja2

import resources
from engine.compare.result import Comparison
from engine.core import jsonio, wording
from engine.core.errors import AnchorscopeError
from engine.core.findings import STATUS_ORDER, STATUS_WORDS
from engine.core.output import write_file
from engine.core.palette import LIGHT, MARKS
from engine.core.results import Result

_WORST_ROWS = 15


def _as_json(result: Result) -> str:
    value = result.to_json(with_rows=True) if isinstance(result, Comparison) else result.to_json()
    return jsonio.dumps(value, indent=1) + "\n"


def _as_html(result: Result) -> str:
    """One file with no script and no link to anything outside it. Auto-escaping keeps users' text as text."""
    if not isinstance(result, Comparison):
        raise AnchorscopeError("Only a comparison has an HTML report.", "Export this result as .json.")
    from engine.runs.plots import plots_of

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(resources.TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": wording.number,
        "percent": wording.percent,
        "visible": wording.visible,
        "base64": lambda data: base64.b64encode(data).decode(),
    }
    findings = sorted(result.findings, key=lambda finding: STATUS_ORDER.index(finding.status))
    return environment.get_template("comparison.html").render(
        run=result,
        plots_of=plots_of,
        worst_rows=_WORST_ROWS,
        findings=findings,
        colours=LIGHT,
        marks=MARKS,
        words=STATUS_WORDS,
    )


_FORMATS: dict[str, Callable[[Result], str]] = {".html": _as_html, ".htm": _as_html, ".json": _as_json}


def check_format(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise AnchorscopeError(
            f"{path.name} does not end in a format that can be exported.", "End the name in .html or .json."
        )


def export(result: Result, path: Path, *, force: bool = False) -> None:
    check_format(path)
    write_file(path, _FORMATS[path.suffix.lower()](result).encode(errors="backslashreplace"), force=force)
