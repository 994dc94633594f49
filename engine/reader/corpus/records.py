"""The records of a JSON Lines or CSV file, each as a title and a text."""

import csv
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice, repeat

from engine.core import jsonio
from engine.core.errors import AnchorscopeError, first_line
from engine.core.records import parse_records
from engine.core.separated import MOST_COLUMNS, find_header, split_rows

MAX_BAD_LINES = 10_000

_TEXT_KEYS = ("text", "content", "contents", "body", "passage", "page_content", "paragraph_text", "document")
_TITLE_KEYS = ("title", "heading", "subject")
_ID_KEYS = ("id", "_id", "doc_id", "docid")


@dataclass(frozen=True)
class Record:
    id: str  # may be empty, as may the title
    title: str
    text: str
    line: int  # for a JSON array, the item's number


def json_records(text: str, name: str, bad_lines: list[int]) -> Iterator[Record]:
    """Where some records are sound, the lines of the others are added to `bad_lines`."""
    is_sound, bad_items = False, 0
    for line, value in _values(text, name):
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict | str):
                is_sound = True
                yield _record(item if isinstance(item, dict) else {"text": item}, line)
            elif (bad_items := bad_items + 1) > MAX_BAD_LINES:
                raise AnchorscopeError(f"More than {MAX_BAD_LINES:,} of its lines or items are not JSON records.")
            elif line not in bad_lines[-1:]:
                bad_lines.append(line)
    if bad_lines and not is_sound:
        raise AnchorscopeError(f"{name} holds neither JSON objects nor texts.", 'Write {"text": "…"}.')


def _values(text: str, name: str) -> Iterator[tuple[int, object]]:
    """Each with its line, or its place in an array. From the first line that is not JSON, each line stands alone."""
    line = 0
    try:
        for where, value in parse_records(text, name):
            yield (line := int(where.rpartition(" ")[2])), value
    except AnchorscopeError:
        rest = islice(enumerate(text.split("\n"), 1), line, None)
        yield from ((number, _object(own)) for number, own in rest if own.strip())


def _object(line: str) -> dict[str, object] | None:
    """In a damaged file, a line that is any other value may be a fragment of a record."""
    try:
        value = jsonio.parse(line, "The line")
    except AnchorscopeError:
        return None
    return value if isinstance(value, dict) else None


def csv_records(text: str) -> Iterator[Record]:
    separator, header_line, header = find_header(text, _meanings, enough_alone=frozenset({"text"}))
    for line, _, cells in split_rows(text, separator, strict=False):
        if isinstance(cells, csv.Error):
            raise AnchorscopeError(f"Line {line:,} cannot be read as CSV: {first_line(cells)}")
        own = [separator.join(cells)] if len(header) == 1 else cells  # in a single column, a separator is text
        if len(own) > MOST_COLUMNS:
            raise AnchorscopeError(f"It has more than {MOST_COLUMNS:,} columns.")
        if line > header_line:
            names = (name.strip() or f"column {place}" for place, name in enumerate(chain(header, repeat("")), 1))
            yield _record(dict(zip(names, own, strict=False)), line)


def _meanings(names: Iterable[str]) -> set[str]:
    keys = set(map(_key, names))
    return {
        meaning for meaning, own in (("id", _ID_KEYS), ("title", _TITLE_KEYS), ("text", _TEXT_KEYS)) if keys & {*own}
    }


def _record(fields: Mapping[str, object], line: int) -> Record:
    """With no text field, the text is every other field under its name."""
    plain = {name: str(value).strip() for name, value in fields.items() if isinstance(value, str | int | float)}
    by_key = {_key(name): value for name, value in plain.items()}
    own_id, title, text = (
        next((by_key[key] for key in keys if key in by_key), "") for keys in (_ID_KEYS, _TITLE_KEYS, _TEXT_KEYS)
    )
    if "text" not in _meanings(fields):
        others = ((name, value) for name, value in plain.items() if _key(name) not in _ID_KEYS + _TITLE_KEYS)
        text = "\n".join(f"{name}: {value}" for name, value in others if value)
    return Record(own_id, title, text or title, line)


def _key(name: str) -> str:
    return name.strip().lower()
