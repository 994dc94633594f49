"""Reading a table as people save it: CSV with any usual separator and a title above it, or JSON Lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from engine.core import jsonio
from engine.core.errors import AnchorscopeError, first_line
from engine.core.files import MAX_TEXT_BYTES, mentions_keys, read_head, read_text
from engine.core.progress import Progress
from engine.prior.importing.roles import guess, plain, roles_named

MOST_COLUMNS = 2000

_SEPARATORS = ",;\t|"
_SUFFIXES = (".csv", ".tsv")
_HEAD_BYTES = 2**16
_ROWS_SEARCHED = 30  # for the header
_DEEPEST_FIELD = 4
_MOST_REREADINGS = 100  # each may run to the end of the file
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


def is_run_table(path: Path) -> bool:
    """Whether a file is one to import by mapping its columns. It looks only at the name and the first lines."""
    return names_run_columns(path) or (
        path.is_file() and path.suffix.lower() in _SUFFIXES and not _is_json(_head(path))
    )


def resembles_runs(path: Path) -> bool:
    """Whether a separated table has more signs of runs than a table of documents would, judged by its first lines."""
    if not is_run_table(path) or _is_json(head := _head(path)):
        return False
    separator, header_line, names = _find_header(head)
    rows = [cells for line, _, cells in _split(head, separator) if line > header_line and isinstance(cells, list)]
    tasks = [
        [row[names.index(name)] for row in rows if len(row) == len(names)]
        for role in ("task_id", "text")
        if (name := guess(role, names))
    ]
    roles = roles_named(names)
    has_teams, has_cost = bool(roles & {"topology", "label"}), "cost" in roles
    repeats = any(len(set(column)) <= 0.75 * len(column) for column in tasks if column)
    if "utility" in roles or any(_SCORE_LIKE.search(plain(name)) for name in names):
        return has_teams or repeats
    return has_teams and has_cost and repeats


def names_run_columns(path: Path) -> bool:
    """Whether its columns are named like a task, a configuration and a score, and it is not a journal already."""
    if not path.is_file():
        return False
    if _is_json(head := _head(path)):
        is_journal = mentions_keys(path, "task_id", "topology", "utility") == 3
        if is_journal and mentions_keys(path, "tokens", "cost_unit"):
            return False
        first_record = re.split(r"\}\s*,?\s*\n\s*\{", head)[0]
        names = re.findall(r'"([^"\\]{1,60})"\s*:', first_record)[:MOST_COLUMNS]
        if "documents" in names:  # the reader's queries
            return False
    else:
        names = _find_header(head)[2]
    roles = roles_named(names)
    return "utility" in roles and bool(roles & {"topology", "label"}) and bool(roles & {"task_id", "text"})


def read_table(path: Path, progress: Progress) -> Table:
    progress.stage(f"Reading {path.name}")
    text = read_text(path)
    table = (_read_json if _is_json(text) else _read_separated)(text, path.name, progress)
    if len(table.columns) > MOST_COLUMNS:
        raise AnchorscopeError(
            f"{path.name} has {len(table.columns):,} columns; the limit is {MOST_COLUMNS:,}.", "Keep only those needed."
        )
    if not table.rows:
        reason = f" {table.unreadable[0].message}" if table.unreadable else ""
        raise AnchorscopeError(
            f"{path.name} holds no rows.{reason}", "Give CSV with a header, or JSON Lines with one run a line."
        )
    return table


def _head(path: Path) -> str:
    """Enough to find ASCII names in, however it is encoded."""
    return read_head(path, _HEAD_BYTES).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff").decode("latin-1")


def _is_json(text: str) -> bool:
    """A title or a comment may stand above JSON Lines too."""
    return bool(re.match(r'\s*(\[\s*)?\{|([^\n]*\n){1,3}\{"[^\t\n]*\}\r?\n', text[:_HEAD_BYTES]))


def _read_json(text: str, name: str, progress: Progress) -> Table:
    rows, unreadable = [], []
    for line, where, value in _json_values(text, name):
        progress.check()
        if isinstance(value, dict):
            rows.append(Row(line, where, dict(_fields(value))))
        else:
            cause = value.cause if isinstance(value, AnchorscopeError) else f"{where} is not an object."
            unreadable.append(BadRow(line, cause))
    return Table(name, tuple(dict.fromkeys(column for row in rows for column in row.cells)), rows, unreadable)


def _json_values(text: str, name: str) -> Iterator[tuple[int, str, Any]]:
    """Unlike a journal's, a table's bad line does not end the reading: its value is the error."""
    with suppress(AnchorscopeError):
        whole = jsonio.parse(text, name)
        items = enumerate(whole if isinstance(whole, list) else [whole], 1)
        yield from ((number, f"{name} item {number}", item) for number, item in items)
        return
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                yield number, (where := f"{name} line {number}"), jsonio.parse(line, f"{name} line {number}")
            except AnchorscopeError as error:
                yield number, where, error


def _fields(record: dict[str, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    """Nested objects give columns such as usage.total_tokens. A graph stays whole."""
    for key, value in record.items():
        if isinstance(value, dict) and "edges" not in value and depth < _DEEPEST_FIELD:
            yield from _fields(value, f"{prefix}{key}.", depth + 1)
        elif value is not None and not (isinstance(value, str) and not value.strip()):
            yield prefix + key, value


def _read_separated(text: str, name: str, progress: Progress) -> Table:
    csv.field_size_limit(MAX_TEXT_BYTES)
    separator, header_line, header = _find_header(text[: 16 * _HEAD_BYTES])
    columns, rows, unreadable = _distinct(header), [], []
    for line, last_line, cells in _split(text, separator):
        progress.check()
        where = f"{name} line {line}" if line == last_line else f"{name} lines {line} to {last_line}"
        if line <= header_line:
            continue
        if isinstance(cells, csv.Error):
            unreadable.append(BadRow(line, f"{where}: a quote is out of place: {first_line(cells)}"))
        elif any(cell.strip() for cell in cells[len(columns) :]):
            unreadable.append(BadRow(line, f"{where}: there are {len(cells)} cells under {len(columns)} columns."))
        elif filled := {column: cell for column, cell in zip(columns, cells, strict=False) if cell.strip()}:
            rows.append(Row(line, where, filled))
    return Table(name, columns, rows, unreadable, separator)


def _split(text: str, separator: str) -> Iterator[tuple[int, int, list[str] | csv.Error]]:
    """Each row's first and last line, with its cells or what is wrong with it.

    A quote that is never closed swallows the lines after it, so those are read again.
    """
    source, last_line, rereadings = io.StringIO(text, None), 0, 0
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        start, lines_read, line = source.tell(), reader.line_num, last_line + 1
        try:
            cells: list[str] | csv.Error | None = next(reader, None)
        except csv.Error as error:
            cells = error
        if cells is None:
            return
        last_line += reader.line_num - lines_read
        if isinstance(cells, csv.Error) and last_line > line and rereadings < _MOST_REREADINGS:
            source.seek(start)
            source.readline()
            last_line, rereadings = line, rereadings + 1
        yield line, last_line, cells


def _find_header(text: str) -> tuple[str, int, list[str]]:
    """The separator, and the header's line and cells.

    It is the row that names the most roles, if any names two. Else it is the first that is as wide as most rows.
    """
    candidates: list[tuple[tuple[int, int], str, int, list[str]]] = [((0, -1), ",", 0, [])]
    for separator in _SEPARATORS:
        first_rows = islice(_split(text, separator), _ROWS_SEARCHED)
        rows = [(line, cells) for line, _, cells in first_rows if isinstance(cells, list) and "".join(cells).strip()]
        widths = Counter(len(cells) for _, cells in rows)
        for line, cells in rows:
            named = len(roles_named([cell for cell in cells[:MOST_COLUMNS] if len(cell) < 60]))
            is_full = len(cells) > 1 and 2 * sum(bool(cell.strip()) for cell in cells) > len(cells)
            rank = named * (named > 1 and is_full), is_full * widths[len(cells)] * len(cells)
            candidates.append((rank, separator, line, cells))
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _distinct(header: Sequence[str]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = " ".join(cell.split()) or f"column {number}"
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return tuple(names)
