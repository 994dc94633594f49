"""This module reads JSON, JSON Lines and CSV. Each record has passages of its own, and so has each record inside it."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, repeat, zip_longest

from engine.core.errors import AnchorscopeError
from engine.core.jsonio import parse
from engine.core.records import Header, find_header, table_records
from engine.reader.corpus.blocks import MAX_FILE_LINES, Block, Record, Source, lines_of, one_line, too_many_lines
from engine.reader.corpus.tables import check_width, row_line

MAX_BAD_LINES = 10_000
MAX_BLANK_RECORDS = 100_000

_LINES_LISTED = 10
_LONGEST_FIELD = 200  # that shares a line with others
_LONGEST_LISTED = 40  # a list of longer texts has a line for each
_TEXT_KEYS = ("text", "content", "contents", "body", "passage", "page_content", "paragraph_text", "document")
_TITLE_KEYS = ("title", "heading", "subject")
_NAME_KEYS = ("name", "label", "question")
_ID_KEYS = ("id", "_id", "doc_id", "docid")
_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}]')


@dataclass(slots=True)
class _Object:
    fields: list[tuple[str, "_Value"]]  # a name may come twice
    line: int


_Value = str | bool | None | _Object | list["_Value"]  # a number stays as it was written


def read_json(source: Source) -> Iterator[Block]:
    return _file_blocks(_json_records(source), source, {}, [])


def read_table(source: Source) -> Iterator[Block]:
    text = source.text()
    header = _header(text, source)
    check_width(len(header.names))

    def rows() -> Iterator[_Object]:
        for line, _, cells, error in table_records(text, source.name, header, strict=False):
            if error:
                raise error
            check_width(len(cells))
            named = enumerate(zip_longest(header.names or ["text"], _mended(cells, header), fillvalue=""), 1)
            yield _Object([(name.strip() or f"column {at}", cell) for at, (name, cell) in named if cell.strip()], line)

    unused = {name.strip(): header.line for name in header.names}
    return _file_blocks(rows(), source, unused, _above_header(text, header))


def _file_blocks(
    records: Iterable[_Object], source: Source, unused: dict[str, int], above: list[tuple[int, str]]
) -> Iterator[Block]:
    """`unused` has the line of each field's name, or 0 once it has had a value. `above` are the lines over a header.

    The first of those is the table's caption. What no record has shown by the end has a passage of its own.
    """
    path, blanks, is_shown = (source.title, *(words for _, words in above[:1])), 0, False
    for number, record in enumerate(records, 1):
        is_blank = True
        for block in _record_blocks(record, path, f"{source.name}#{number}", unused, is_top=True):
            is_blank, is_shown = False, is_shown or block.path[: len(path)] == path
            yield block
        if (blanks := blanks + is_blank) > MAX_BLANK_RECORDS:
            raise AnchorscopeError(f"More than {MAX_BLANK_RECORDS:,} of its records hold no text.")
    rest = above[is_shown:]
    if empty := {name: line for name, line in unused.items() if name and line and not _meanings([name])}:
        rest.append((min(empty.values()), "Left empty: " + "; ".join(empty)))
    own = Record(f"{source.name}#0")
    yield from (Block(words, line, (source.title,), "row", record=own) for line, words in rest)


def _record_blocks(
    record: _Object, path: tuple[str, ...], own_id: str, unused: dict[str, int], *, is_top: bool = False
) -> Iterator[Block]:
    flat: list[tuple[str, str]] = []
    nested: list[tuple[str, _Value]] = []
    for name, value in record.fields:
        if (spelled := _spelled(value, is_text=_key(name) in _TEXT_KEYS)) is None:
            nested.append((name, value))
        elif spelled:
            flat.append((name, spelled))
        unused[name] = 0 if spelled else unused.get(name, record.line)
    given_id, title, text = (_field(flat, keys) for keys in (_ID_KEYS, _TITLE_KEYS, _TEXT_KEYS))
    named = title or _field(flat, _NAME_KEYS)
    own_id, line = given_id[1] if given_id else own_id, record.line
    own = Record(own_id)
    own_path = (title[1],) if title and is_top else (*path, named[1]) if named else path
    others = [field for field in flat if field not in (given_id, named, text)]
    if text:
        yield Block(text[1], line, own_path, record=own)
        # Beside a title, the text stays exactly as it was given. Without one, the other fields need it as context.
        yield from _field_blocks(others, line, own_path, Record(f"{own_id}.fields") if title else own)
    elif others or (named and given_id):
        is_short = all(len(value) <= _LONGEST_FIELD for _, value in flat)  # then the line names the record
        yield from _field_blocks(flat, line, path if is_short and not title else own_path, own)
    elif named and not nested:
        yield Block(named[1] if title else row_line(flat), line, own_path if title else path, record=own)
    elif given_id:
        yield Block(row_line(flat), line, path, "row", record=own)
    if not named and (first := next((field for field in flat if len(field[1]) <= _LONGEST_LISTED), None)):
        own_path = (*path, " ".join(first))
    number, has_blocks = 0, bool(text or others or given_id or not nested)
    for name, value in nested:
        for item in _items(value, line):
            number += 1
            for block in _record_blocks(item, (*own_path, name.replace("_", " ")), f"{own_id}/{number}", unused):
                has_blocks, unused[name] = True, 0
                yield block
    if named and not has_blocks:
        yield Block(named[1], line, own_path, record=own)


def _field_blocks(fields: list[tuple[str, str]], line: int, path: tuple[str, ...], own: Record) -> Iterator[Block]:
    """Short fields share one line. A long one has its own, so that what is cut from it is titled with its name."""
    yield Block(row_line(field for field in fields if len(field[1]) <= _LONGEST_FIELD), line, path, "row", record=own)
    for name, value in fields:
        if len(value) > _LONGEST_FIELD:
            yield Block(row_line([(name, value)]), line, path, "row", record=own)


def _spelled(value: _Value, *, is_text: bool = False) -> str | None:
    """Spell a value that fits in a field. Return None for a record, and for a list that needs lines of its own."""
    if isinstance(value, _Object):
        return None
    if not isinstance(value, list):
        return "" if value is None else value.strip() if isinstance(value, str) else str(value).lower()
    if any(isinstance(item, _Object | list) for item in value):
        return None
    items = [spelled for item in value if (spelled := _spelled(item))]
    if is_text:
        return "\n".join(items)
    return ", ".join(items) if all(len(item) <= _LONGEST_LISTED for item in items) else None


def _items(value: _Value, line: int) -> Iterator[_Object]:
    if isinstance(value, _Object):
        yield value
    elif isinstance(value, list) and (texts := _spelled(value, is_text=True)) is not None:
        yield _Object([("text", _spelled(value) or texts)], line)
    elif isinstance(value, list):
        for item in value:
            yield from _items(item, line)
    else:
        yield _Object([("text", value)], line)


def _field(fields: list[tuple[str, str]], keys: tuple[str, ...]) -> tuple[str, str] | None:
    found = [field for field in fields if _key(field[0]) in keys]
    return min(found, key=lambda field: keys.index(_key(field[0]))) if found else None


def _key(name: str) -> str:
    return name.strip().lower()


def _json_records(source: Source) -> Iterator[_Object]:
    """Yield the records of one JSON value, or else of JSON Lines. Where some are sound, the others are noted."""
    text = source.text()
    if text.count("{") > MAX_FILE_LINES:
        raise too_many_lines()
    parts: Iterable[tuple[int, str]] = [(1, text)]
    if not (is_whole := _is_json(text)):
        parts = ((line, part) for line, part in enumerate(lines_of(text), 1) if part.strip())
    bad_lines: list[int] = []
    is_sound, is_damaged, bad_items = False, False, 0
    for line, part in parts:
        source.progress.check()
        is_valid = is_whole or _is_json(part)
        is_damaged |= not is_valid
        # In a damaged file, a text or a list may be a fragment of a broken record.
        is_record = is_valid and part.lstrip().startswith("{" if is_damaged else ("{", "[", '"'))
        value = _decoded(part, line, source) if is_record else None
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, _Object | list) or (isinstance(item, str) and not isinstance(item, _Number)):
                is_sound = True
                yield from _items(item, line)
            elif (bad_items := bad_items + 1) > MAX_BAD_LINES:
                raise AnchorscopeError(f"More than {MAX_BAD_LINES:,} of its lines or items are not JSON records.")
            elif line not in bad_lines[-1:]:
                bad_lines.append(line)
    if bad_lines and not is_sound:
        parse(text, source.path.name)  # if it is damaged, this says how
        raise AnchorscopeError(f"{source.path.name} holds neither JSON objects nor texts.", 'Write {"text": "…"}.')
    if bad_lines:
        source.unread.append(_describe_bad_lines(bad_lines))


class _Number(str):
    """It is a JSON number as it was written, so that 12.50 keeps its last digit."""


def _is_json(text: str) -> bool:
    try:
        parse(text, "")
    except AnchorscopeError:
        return False
    return True


def _decoded(text: str, line: int, source: Source) -> _Value:
    """Decode valid JSON, keeping what the strict parser does not: repeated names, and the line of each object."""
    lines = _object_lines(text, line) if "\n" in text else repeat(line)

    def record(fields: list[tuple[str, _Value]]) -> _Object:
        source.progress.check()
        return _Object(fields, next(lines))

    value: _Value = json.loads(text, object_pairs_hook=record, parse_float=_Number, parse_int=_Number)
    return value


def _object_lines(text: str, line: int) -> Iterator[int]:
    """Yield the line on which each object opens, in the order in which they close."""
    opened, counted = [], 0
    for found in _STRING_OR_BRACE.finditer(text):
        if found[0] == "{":
            line, counted = line + text.count("\n", counted, found.start()), found.start()
            opened.append(line)
        elif found[0] == "}":
            yield opened.pop()


def _describe_bad_lines(lines: list[int]) -> str:
    if len(lines) == 1:
        return f"Line {lines[0]} is not a JSON record."
    more = f" and {len(lines) - _LINES_LISTED:,} more" if len(lines) > _LINES_LISTED else ""
    return f"Lines {', '.join(map(str, lines[:_LINES_LISTED]))}{more} are not JSON records."


def _header(text: str, source: Source) -> Header:
    """A sentence is no header. The commas are then its own, and the table has one column, perhaps with no name."""
    header = find_header(text, _meanings, enough_alone=frozenset({"text"}))
    is_sentence = _is_sentence(next(islice(lines_of(text), max(header.line - 1, 0), None)), header.separator)
    if _meanings(header.names) or (len(header.names) > 1 and not is_sentence):
        return header
    rows = list(islice(table_records(text, source.name, Header(header.separator, 0, []), strict=False), 3))
    cells = [header.separator.join(row.value or []).strip(f" {header.separator}") for row in rows]
    if not cells or _is_sentence(cells[0], header.separator):
        return Header(header.separator, 0, [])
    has_title = len(cells) == 3 and " " in cells[0] and " " not in cells[1] and " " in cells[2]
    return Header(header.separator, rows[has_title].line, [cells[has_title]])


def _is_sentence(line: str, separator: str) -> bool:
    line = line.strip()
    is_spaced = line.count(separator) == line.count(f"{separator} ")
    return is_spaced and len(line.split()) > 2 and (line.endswith((".", "!")) or len(line) > _LONGEST_FIELD)


def _above_header(text: str, header: Header) -> list[tuple[int, str]]:
    lines = enumerate(islice(lines_of(text), max(header.line - 1, 0)), 1)
    tidied = ((number, one_line(line.strip(f'{header.separator}"# '))) for number, line in lines)
    return [(number, line) for number, line in tidied if line and not line.startswith("sep=")]


def _mended(cells: list[str], header: Header) -> list[str]:
    """Put back the separators that were typed without quotes, in a row that has more cells than columns."""
    width = max(len(header.names), 1)
    while len(cells) > width and not cells[-1].strip():
        cells.pop()
    keys = list(map(_key, header.names)) if len(cells) > width else []
    text_column = next((at for at, key in enumerate(keys) if key in _TEXT_KEYS), 0 if width == 1 else None)
    surplus = len(cells) - width
    spaced = [at for at, cell in enumerate(cells) if at and cell.startswith(" ")] if surplus > 0 else []
    if len(spaced) != surplus:  # people type a space after a comma in a sentence, which would have shown where
        spaced = [] if text_column is None else list(range(text_column + 1, text_column + 1 + surplus))
    for at in reversed(spaced):
        cells[at - 1 : at + 1] = [header.separator.join(cells[at - 1 : at + 1])]
    return cells


def _meanings(names: Iterable[str]) -> set[str]:
    keys = set(map(_key, names))
    return {
        meaning for meaning, own in (("id", _ID_KEYS), ("title", _TITLE_KEYS), ("text", _TEXT_KEYS)) if keys & {*own}
    }
