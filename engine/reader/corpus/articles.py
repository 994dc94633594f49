"""Finds an id, a title and a text in each record of a JSON Lines or CSV file."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, repeat

from engine.core.errors import AnchorscopeError
from engine.core.records import MOST_COLUMNS, find_header, json_records, table_records

MAX_BAD_LINES = 10_000

_TEXT_KEYS = ("text", "content", "contents", "body", "passage", "page_content", "paragraph_text", "document")
_TITLE_KEYS = ("title", "heading", "subject")
_ID_KEYS = ("id", "_id", "doc_id", "docid")


@dataclass(frozen=True)
class Article:
    id: str  # may be empty, as may the title
    title: str
    text: str
    line: int  # for a JSON array, the item's number


def json_articles(text: str, name: str, bad_lines: list[int]) -> Iterator[Article]:
    """Where some records are sound, the lines of the others are added to `bad_lines`."""
    is_sound, is_damaged, bad_items = False, False, 0
    for line, _, value, error in json_records(text, name):
        is_damaged |= error is not None
        if is_damaged and not isinstance(value, dict):  # a text or a list may be a fragment of a broken record
            value = None
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict | str):
                is_sound = True
                yield _article(item if isinstance(item, dict) else {"text": item}, line)
            elif (bad_items := bad_items + 1) > MAX_BAD_LINES:
                raise AnchorscopeError(f"More than {MAX_BAD_LINES:,} of its lines or items are not JSON records.")
            elif line not in bad_lines[-1:]:
                bad_lines.append(line)
    if bad_lines and not is_sound:
        raise AnchorscopeError(f"{name} holds neither JSON objects nor texts.", 'Write {"text": "…"}.')


def table_articles(text: str, name: str) -> Iterator[Article]:
    header = find_header(text, _meanings, enough_alone=frozenset({"text"}))
    _check_width(header.names)
    for line, _, cells, error in table_records(text, name, header, strict=False):
        if error:
            raise error
        if len(header.names) == 1:  # in a single column, a separator is text
            cells = [header.separator.join(cells)]
        _check_width(cells)
        columns = (cell.strip() or f"column {place}" for place, cell in enumerate(chain(header.names, repeat("")), 1))
        yield _article(dict(zip(columns, cells, strict=False)), line)


def _check_width(cells: list[str]) -> None:
    if len(cells) > MOST_COLUMNS:
        raise AnchorscopeError(f"It has more than {MOST_COLUMNS:,} columns.")


def _meanings(names: Iterable[str]) -> set[str]:
    keys = set(map(_key, names))
    return {
        meaning for meaning, own in (("id", _ID_KEYS), ("title", _TITLE_KEYS), ("text", _TEXT_KEYS)) if keys & {*own}
    }


def _article(fields: Mapping[str, object], line: int) -> Article:
    """With no text field, the text is every other field under its name."""
    plain = {name: str(value).strip() for name, value in fields.items() if isinstance(value, str | int | float)}
    by_key = {_key(name): value for name, value in plain.items()}
    own_id, title, text = (
        next((by_key[key] for key in keys if key in by_key), "") for keys in (_ID_KEYS, _TITLE_KEYS, _TEXT_KEYS)
    )
    if "text" not in _meanings(fields):
        others = ((name, value) for name, value in plain.items() if _key(name) not in _ID_KEYS + _TITLE_KEYS)
        text = "\n".join(f"{name}: {value}" for name, value in others if value)
    return Article(own_id, title, text or title, line)


def _key(name: str) -> str:
    return name.strip().lower()
