"""The records of a JSON Lines or CSV file, each as a title and a text."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from engine.core import jsonio
from engine.core.errors import AnchorscopeError, first_line
from engine.core.files import read_text

_TEXT_KEYS = ("text", "content", "contents", "body", "passage", "page_content", "paragraph_text", "document")
_TITLE_KEYS = ("title", "heading", "subject")
_ID_KEYS = ("id", "_id", "doc_id", "docid")
_SEPARATORS = ",;\t|"
_ROWS_SAMPLED = 50
_LONGEST_CELL = 2**27


@dataclass(frozen=True)
class Record:
    id: str  # may be empty, as may the title
    title: str
    text: str
    line: int  # for a JSON array, the item's number


def json_records(path: Path, bad_lines: list[int]) -> Iterator[Record]:
    """Where some records are sound, the lines of the others are added to `bad_lines`."""
    try:
        values = [(int(where.rpartition(" ")[2]), value) for where, value in jsonio.read_records(path)]
    except AnchorscopeError:
        values = [(line, _object(text)) for line, text in enumerate(read_text(path).split("\n"), 1) if text.strip()]
        if all(value is None for _, value in values):
            raise
    items = [(line, item) for line, value in values for item in (value if isinstance(value, list) else [value])]
    if items and not any(isinstance(item, dict | str) for _, item in items):
        raise AnchorscopeError(f"{path.name} holds neither objects nor texts.", 'Write {"text": "…"}.')
    for line, item in items:
        if isinstance(item, dict | str):
            yield _record(item if isinstance(item, dict) else {"text": item}, line)
        else:
            bad_lines.append(line)


def _object(line: str) -> dict[str, object] | None:
    """In a damaged file, a line that is any other value may be a fragment of a record."""
    try:
        value = jsonio.parse(line, "The line")
    except AnchorscopeError:
        return None
    return value if isinstance(value, dict) else None


def csv_records(path: Path) -> Iterator[Record]:
    text = read_text(path)
    csv.field_size_limit(_LONGEST_CELL)
    try:
        (_, width), separator = max(((_shape(text, mark), mark) for mark in _SEPARATORS), key=lambda pair: pair[0])
        rows = list(_rows(text, separator))
    except csv.Error as error:
        raise AnchorscopeError(f"{path.name} is not a table: {first_line(error)}", "Save it again as CSV.") from error
    # Titles may stand above the header, which is the first row to name a text column, or else the first full one.
    named = (index for index, (_, cells) in enumerate(rows[:_ROWS_SAMPLED]) if set(map(_key, cells)) & {*_TEXT_KEYS})
    full = (index for index, (_, cells) in enumerate(rows) if sum(map(bool, cells)) >= min(width, 2))
    top = next(named, next(full, 0))
    if rows and len(rows[top][1]) == 1:  # in a single column, a separator is part of the text
        rows = [(line, [separator.join(cells)]) for line, cells in rows]
    for line, cells in rows[top + 1 :]:
        header = rows[top][1]
        names = [name.strip() or f"column {place}" for place, name in enumerate(header + [""] * len(cells), 1)]
        yield _record(dict(zip(names, cells, strict=False)), line)


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line on which it starts."""
    reader, line = csv.reader(io.StringIO(text), delimiter=separator), 1
    for cells in reader:
        if any(cell.strip() for cell in cells):
            yield line, cells
        line = reader.line_num + 1


def _shape(text: str, separator: str) -> tuple[tuple[bool, int], int]:
    """How well `separator` parts the first rows, to be compared, and into how many cells."""
    rows = [cells for _, cells in islice(_rows(text, separator), _ROWS_SAMPLED)]
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    width, rows_alike = widths.most_common(1)[0] if widths else (1, 0)
    return (any(_key(cell) in _TEXT_KEYS for cells in rows for cell in cells), rows_alike), width


def _record(fields: Mapping[str, object], line: int) -> Record:
    """With no text field, the text is every other field under its name."""
    plain = {name: str(value).strip() for name, value in fields.items() if isinstance(value, str | int | float)}
    by_key = {_key(name): value for name, value in plain.items()}
    own_id, title, text = (
        next((by_key[key] for key in keys if key in by_key), "") for keys in (_ID_KEYS, _TITLE_KEYS, _TEXT_KEYS)
    )
    if not {*map(_key, fields)} & {*_TEXT_KEYS}:
        others = ((name, value) for name, value in plain.items() if _key(name) not in _ID_KEYS + _TITLE_KEYS)
        text = "\n".join(f"{name}: {value}" for name, value in others if value)
    return Record(own_id, title, text or title, line)


def _key(name: str) -> str:
    return name.strip().lower()
