"""This module reads CSV or JSON as rows of named cells. A row that cannot be read does not end the reading."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.core.errors import AnchorscopeError
from engine.core.files import mentions_keys, read_text, sniff_text
from engine.core.progress import Progress
from engine.core.records import MOST_COLUMNS, find_header, json_records, table_records
from engine.core.results import Input
from engine.core.shell import command_line
from engine.core.wording import short_path
from engine.prior.importing.roles import guess, roles_named, snake_case
from engine.prior.journal import Journal, check_length, read_journal

HEAD_BYTES = 2**16
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")

_DEEPEST_FIELD = 4


_SUFFIXES = (".csv", ".tsv", *WORKBOOKS)
_SENTENCE_WORDS = 4
_SCORE_LIKE = re.compile(r"score|correct|success|accura|reward|utility|passed|solved|grade|(^|_)(f1|em|acc)($|_)")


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


def open_journal(path: Path, progress: Progress) -> tuple[Journal, Input]:
    """Read a job's journal. If the file turns out to be a table, the error says how to import it."""
    refuse_workbook(path)
    try:
        journal = read_journal(path, progress)
    except AnchorscopeError as error:
        if needs_importing(path):
            detail = f" {error.cause}" if mentions_keys(path, "task_id") else ""
            raise AnchorscopeError(
                f"{path.name} is not yet a journal.{detail}",
                f"Import it first: {command_line('prior', 'import', path, out='journal.jsonl')}",
            ) from error
        raise
    return journal, Input("records", short_path(path), journal.sha256)


def is_run_table(path: Path) -> bool:
    """Tell whether a file is one to import by mapping its columns. It looks only at the name and the first lines."""
    return names_run_columns(path) or (
        path.is_file() and path.suffix.lower() in _SUFFIXES and not is_json(sniff_text(path, HEAD_BYTES))
    )


def needs_importing(path: Path) -> bool:
    """Tell whether a file of past runs is a table. A spreadsheet saves tab-separated rows as .txt."""
    return is_run_table(path) or (
        path.suffix.lower() == ".txt" and path.is_file() and not is_json(sniff_text(path, HEAD_BYTES))
    )


def resembles_runs(path: Path) -> bool:
    """Tell by its first lines whether a separated table has more signs of runs than a table of documents would."""
    if not is_run_table(path) or is_json(head := sniff_text(path, HEAD_BYTES)):
        return False
    header = find_header(head, roles_named)
    names = header.names
    rows = [record.value for record in table_records(head, path.name, header) if not record.error]
    columns = dict(zip(names, zip(*(row for row in rows if len(row) == len(names)), strict=True), strict=False))
    named = {guess(role, names) for role in ("task_id", "text")} - {None}
    tasks = [column for name, column in columns.items() if (name in named if named else _holds_sentences(column))]
    roles = roles_named(names)
    has_teams, has_cost = bool(roles & {"topology", "label"}), "cost" in roles
    repeats = any(len(set(column)) <= 0.75 * len(column) for column in tasks)
    if "utility" in roles or any(_SCORE_LIKE.search(snake_case(name)) for name in names):
        return has_teams or repeats
    return has_teams and has_cost and repeats


def _holds_sentences(column: tuple[str, ...]) -> bool:
    return sum(len(cell.split()) for cell in column) >= _SENTENCE_WORDS * len(column)


def names_run_columns(path: Path) -> bool:
    """Tell whether a file that is no journal has columns named like a task, a configuration and a score."""
    if not path.is_file():
        return False
    if is_json(head := sniff_text(path, HEAD_BYTES)):
        is_journal = mentions_keys(path, "task_id", "topology", "utility") == 3
        if is_journal and mentions_keys(path, "tokens", "cost_unit"):
            return False
        first_record = re.split(r"\}[ \t\r,]*\n\s*\{", head, maxsplit=1)[0]
        names = re.findall(r'"([^"\\]{1,60})"\s*:', first_record)[:MOST_COLUMNS]
        if "documents" in names:  # the reader's queries
            return False
    else:
        names = find_header(head, roles_named).names
    roles = roles_named(names)
    return "utility" in roles and bool(roles & {"topology", "label"}) and bool(roles & {"task_id", "text"})
