"""Reads CSV or JSON as rows of named cells. A row that cannot be read does not end the reading."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.core.errors import AnchorscopeError
from engine.core.files import read_text
from engine.core.progress import Progress
from engine.core.records import MOST_COLUMNS, find_header, json_records, table_records
from engine.prior.importing.roles import roles_named
from engine.prior.journal.file import check_length

HEAD_BYTES = 2**16
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")

_DEEPEST_FIELD = 4


@dataclass(frozen=True)
class BadRow:
    line: int
    message: str  # it names the file and the line


@dataclass(frozen=True)
class Row:
    line: int
    where: str
    cells: dict[str, Any]  # without the empty ones


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    columns: tuple[str, ...]
    rows: list[Row]
    unreadable: list[BadRow]
    separator: str = ""  # empty for JSON


def read_table(path: Path, progress: Progress) -> Table:
    progress.stage(f"Reading {path.name}")
    refuse_workbook(path)
    check_length(text := read_text(path), path.name)
    table = (_read_json if is_json(text) else _read_separated)(text, path.name, progress)
    if not table.rows:
        reason = f" {table.unreadable[0].message}" if table.unreadable else ""
        raise AnchorscopeError(
            f"{path.name} holds no rows.{reason}", "Give CSV with a header, or JSON Lines with one run a line."
        )
    return table


def refuse_workbook(path: Path) -> None:
    if path.suffix.lower() in WORKBOOKS:
        raise AnchorscopeError(f"{path.name} is a spreadsheet's own file.", "Save its sheet of runs as CSV.")


def is_json(text: str) -> bool:
    """Tell whether a text is JSON or JSON Lines, above which a title or a comment may stand."""
    return bool(re.match(r'\s*(\[\s*)?\{|([^\n]*\n){1,3}\{"[^\t\n]*\}\r?\n', text[:HEAD_BYTES]))


def _read_json(text: str, name: str, progress: Progress) -> Table:
    rows, unreadable = [], []
    columns: dict[str, Any] = {}
    for line, where, value, error in json_records(text, name):
        progress.check()
        if not isinstance(value, dict):
            unreadable.append(BadRow(line, error.cause if error else f"{where} is not an object."))
        elif filled := dict(_fields(value)):
            rows.append(Row(line, where, filled))
            columns |= filled
            _check_width(len(columns), name)
    return Table(name, tuple(columns), rows, unreadable)


def _fields(record: dict[str, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    """Flatten nested objects into columns such as usage.total_tokens. A graph stays whole."""
    for key, value in record.items():
        if isinstance(value, dict) and "edges" not in value and depth < _DEEPEST_FIELD:
            yield from _fields(value, f"{prefix}{key}.", depth + 1)
        elif value is not None and not (isinstance(value, str) and not value.strip()):
            yield prefix + key, value


def _read_separated(text: str, name: str, progress: Progress) -> Table:
    header = find_header(text, roles_named)
    _check_width(len(header.names), name)
    columns, rows, unreadable = _distinct(header.names), [], []
    for line, where, cells, error in table_records(text, name, header):
        progress.check()
        if error:
            unreadable.append(BadRow(line, error.cause))
        elif any(cell.strip() for cell in cells[len(columns) :]):
            unreadable.append(BadRow(line, f"{where}: there are {len(cells)} cells under {len(columns)} columns."))
        elif filled := {column: cell for column, cell in zip(columns, cells, strict=False) if cell.strip()}:
            rows.append(Row(line, where, filled))
    return Table(name, columns, rows, unreadable, header.separator)


def _check_width(column_count: int, name: str) -> None:
    if column_count > MOST_COLUMNS:
        raise AnchorscopeError(f"{name} has over {MOST_COLUMNS:,} columns, which is the limit.", "Keep those needed.")


def _distinct(header: Sequence[str]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = " ".join(cell.split()) or f"column {number}"
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return tuple(names)
