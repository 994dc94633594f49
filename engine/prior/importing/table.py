"""This module reads one file as rows of named cells. A row that cannot be read does not end the reading."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import read_text
from engine.core.progress import Progress
from engine.core.records import (
    MOST_COLUMNS,
    Header,
    Record,
    find_header,
    find_sheet_header,
    json_records,
    table_records,
)
from engine.core.sheets import is_parquet, is_workbook, parquet_records, workbook_records
from engine.core.wording import excerpt, listed
from engine.prior.importing.roles import named_like, roles_named
from engine.prior.journal import MOST_LINES, check_length

HEAD_BYTES = 2**16

_DEEPEST_FIELD = 4
_CELLS_SAMPLED = 200  # to tell what a column holds
_ROUTER_BENCH_FACTS = "model_name", "dataset_name", "split"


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
    separator: str = ""  # empty unless it was separated text
    stated: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the columns that its layout has for a role
    origins: tuple[str, ...] = ()  # added columns that name each row's folder, file or sheet
    layout: tuple[str, ...] = ()  # sentences that say how it is laid out, unless it is one file with a run a row
    warnings: tuple[str, ...] = ()

    def candidates(self, role: str) -> list[str]:
        """List the columns that may have a role, the likeliest first."""
        if role in self.stated:
            return [name for name in self.stated[role] if name in self.columns]
        return named_like(role, self.columns)

    def sample(self, column: str) -> list[Any]:
        cells = [row.cells[column] for row in self.rows if column in row.cells]
        return cells[:: 1 + len(cells) // _CELLS_SAMPLED]

    def with_column(self, name: str, cells: Iterable[Any]) -> "Table":
        """Add a column, or fill one in again. A cell of None leaves its row as it is."""
        rows = [
            row if cell is None else Row(row.line, row.where, row.cells | {name: cell})
            for row, cell in zip(self.rows, cells, strict=False)
        ]
        return replace(self, columns=tuple(dict.fromkeys([*self.columns, name])), rows=rows)

    def renamed(self, names: Mapping[str, str]) -> "Table":
        """Give columns other names, except those that are taken."""
        new = {old: name for old, name in names.items() if name not in self.columns}
        if not new:
            return self
        return replace(
            self,
            columns=tuple(dict.fromkeys(new.get(name, name) for name in self.columns)),
            rows=[
                Row(row.line, row.where, {new.get(name, name): cell for name, cell in row.cells.items()})
                for row in self.rows
            ],
            stated={role: [new.get(name, name) for name in columns] for role, columns in self.stated.items()},
        )


def read_table(path: Path, progress: Progress, name: str = "") -> Table:
    name = name or path.name
    progress.stage(f"Reading {name}")
    if path.suffix.lower() == ".numbers":
        raise AnchorscopeError(f"{name} is a spreadsheet's own file.", "Save its sheet of runs as CSV.")
    if is_workbook(path):
        table = _read_workbook(path, name, progress)
    elif is_parquet(path):
        table = _of_objects(parquet_records(path, name, MOST_LINES), name, progress)
    else:
        check_length(text := read_text(path), name)
        table = table_in(text, name, progress)
    if not table.rows:
        reason = f" {table.unreadable[0].message}" if table.unreadable else ""
        raise AnchorscopeError(
            f"{name} holds no rows.{reason}", "Give a table with a header, or JSON Lines with one run a line."
        )
    return table


def table_in(text: str, name: str, progress: Progress) -> Table:
    if is_json(text):
        if re.match(r"\s*[{\[] *\n", text):  # it is one indented value, so a mistake in it is no single line's
            jsonio.parse(text, name)
        return _of_objects(_unwrapped(json_records(text, name), name), name, progress)
    header = find_header(text, roles_named)
    return _of_cells(table_records(text, name, header), header, name, progress)


def is_json(text: str) -> bool:
    """Tell whether a text is JSON or JSON Lines, above which a title or a comment may stand."""
    return bool(re.match(r'\s*(\[\s*)?\{|([^\n]*\n){1,3}\{"[^\t\n]*\}\r?\n', text[:HEAD_BYTES]))


def _unwrapped(records: Iterable[Record], name: str) -> Iterator[Record]:
    """LLMRouterBench keeps a file's runs under `records`, and states beside them what they share."""
    for record in records:
        whole = record.value
        if isinstance(whole, dict) and "model_name" in whole and isinstance(whole.get("records"), list):
            shared = {key: whole[key] for key in _ROUTER_BENCH_FACTS if key in whole}
            shared["raw_output"] = None  # the models' answers are most of its gigabytes, and are not needed
            for number, run in enumerate(whole["records"], 1):
                yield Record(number, f"{name} record {number}", run | shared if isinstance(run, dict) else run)
        else:
            yield record


def _of_objects(records: Iterable[Record], name: str, progress: Progress) -> Table:
    rows, unreadable = [], []
    columns: dict[str, Any] = {}
    for line, where, value, error in records:
        progress.check()
        if not isinstance(value, dict):
            unreadable.append(BadRow(line, error.cause if error else f"{where} is not an object."))
        elif filled := dict(_fields(value)):
            rows.append(Row(line, where, filled))
            columns |= filled
            _check_width(len(columns), name)
    return Table(name, tuple(columns), rows, unreadable)


def _fields(record: dict[str, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    """Flatten nested objects into columns such as usage.total_tokens. A graph stays whole, as does Inspect's usage."""
    for key, value in record.items():
        if isinstance(value, dict) and "edges" not in value and key != "model_usage" and depth < _DEEPEST_FIELD:
            yield from _fields(value, f"{prefix}{key}.", depth + 1)
        elif _is_filled(value):
            yield prefix + key, value


def _of_cells(records: Iterable[Record], header: Header, name: str, progress: Progress) -> Table:
    _check_width(len(header.names), name)
    columns, rows, unreadable = _distinct(header.names), [], []
    for line, where, cells, error in records:
        progress.check()
        if error:
            unreadable.append(BadRow(line, error.cause))
        elif any(map(_is_filled, cells[len(columns) :])):
            unreadable.append(BadRow(line, f"{where}: there are {len(cells)} cells under {len(columns)} columns."))
        elif filled := {column: cell for column, cell in zip(columns, cells, strict=False) if _is_filled(cell)}:
            rows.append(Row(line, where, filled))
    return Table(name, columns, rows, unreadable, header.separator)


def _read_workbook(path: Path, name: str, progress: Progress) -> Table:
    """Read the sheet whose columns are most like those of runs, with every other that has the same columns."""
    sheets = {}
    for title, records in workbook_records(path, name, MOST_LINES).items():
        header = find_sheet_header(records, roles_named)
        sheets[title] = _of_cells((record for record in records if record.line > header.line), header, name, progress)
    if not sheets:
        return Table(name, (), [], [])
    best = max(sheets.values(), key=lambda sheet: (_names_tasks(sheet), len(sheet.rows)))
    read = {title: sheet for title, sheet in sheets.items() if set(sheet.columns) == set(best.columns)}
    table = replace(best, rows=[row for sheet in read.values() for row in sheet.rows])
    titles = excerpt(listed([*map(repr, read)]), 200)
    if len(read) > 1:
        table = table.with_column("sheet name", (title for title, sheet in read.items() for _ in sheet.rows))
        table = replace(table, origins=("sheet name",), layout=(f"The sheets {titles} are read as one table.",))
    if others := excerpt(listed([repr(title) for title in sheets if title not in read]), 200):
        warning = f"Of the sheets of {name}, {titles} was read and not {others}. To read another, save it by itself."
        table = replace(table, warnings=(warning,))
    return table


def _names_tasks(table: Table) -> bool:
    return bool(roles_named(table.columns) & {"task_id", "text", "query"})


def _is_filled(cell: Any) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else cell is not None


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
