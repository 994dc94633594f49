"""This is the one reader of a user's JSON Lines, JSON array or table. A bad record does not end the reading.

Tables are read as spreadsheets and people write them, with any usual separator, a title above the header or a stray
quote.
"""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from engine.core.errors import AnchorscopeError, first_line
from engine.core.files import MAX_TEXT_BYTES, decode_text, read_unpacked
from engine.core.jsonio import parse

MOST_COLUMNS = 2000

_SEPARATORS = ",;\t|"
_ROWS_SEARCHED, _CHARACTERS_SEARCHED = 50, 2**20  # for the header
_LONGEST_NAME = 60
_MOST_REREADINGS = 100  # each may run to the end of the file


class Record(NamedTuple):
    line: int  # where it starts, from 1; in a JSON array, the item's number
    where: str  # such as "runs.jsonl line 3"
    value: Any = None  # parsed JSON, or a row's list of cells
    error: AnchorscopeError | None = None  # in place of the value


class Header(NamedTuple):
    separator: str
    line: int
    names: list[str]


_NO_HEADER = (0, -1, 0), Header(",", 0, [])  # with its rank


def read_records(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield the place and the value of each JSON record in a file, which may be gzipped. A bad one raises."""
    for record in json_records(decode_text(read_unpacked(path), path.name), path.name):
        if record.error:
            raise record.error
        yield record.where, record.value


def json_records(text: str, name: str) -> Iterator[Record]:
    """Yield the records of JSON Lines, the items of one array, or one record that is spread over several lines."""
    whole = _parse_record(text, 1, f"{name} line 1")
    if whole.error:
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                yield _parse_record(line, number, f"{name} line {number}")
    elif _is_array_of_records(whole.value):
        for number, item in enumerate(whole.value, 1):
            yield Record(number, f"{name} item {number}", item)
    else:
        yield whole


def _parse_record(text: str, line: int, where: str) -> Record:
    try:
        return Record(line, where, parse(text, where))
    except AnchorscopeError as error:
        return Record(line, where, error=error)


def _is_array_of_records(value: Any) -> bool:
    """An array of plain values, such as token ids, is itself one record."""
    return isinstance(value, list) and (not value or any(isinstance(item, dict | list) for item in value))


def table_records(
    text: str, name: str, header: Header, *, strict: bool = True, keep_spaces: bool = False
) -> Iterator[Record]:
    """Yield the rows below the header that are not blank.

    Prose is better read without `strict`, which then keeps its spaces and takes a quote that is out of place as text.
    """
    for line, last_line, cells in _split_rows(text, header.separator, strict=strict, keep_spaces=keep_spaces):
        if line <= header.line:
            continue
        where = f"{name} line {line}" if line == last_line else f"{name} lines {line} to {last_line}"
        if isinstance(cells, csv.Error):
            yield Record(line, where, error=AnchorscopeError(f"{where}: a quote is out of place: {first_line(cells)}"))
        else:
            yield Record(line, where, cells)


def _split_rows(
    text: str, separator: str, *, strict: bool = True, keep_spaces: bool = False
) -> Iterator[tuple[int, int, list[str] | csv.Error]]:
    """Yield each row's first and last line, with its cells or what is wrong with it.

    A quote that is never closed swallows the lines after it, so those are read again.
    """
    csv.field_size_limit(MAX_TEXT_BYTES)
    source, last_line, rereadings = io.StringIO(text, None), 0, 0
    reader = csv.reader(source, delimiter=separator, skipinitialspace=strict and not keep_spaces, strict=strict)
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
        if isinstance(cells, csv.Error) or any(map(str.strip, cells)):
            yield line, last_line, cells


def find_header(
    text: str, known: Callable[[list[str]], set[str]], enough_alone: frozenset[str] = frozenset()
) -> Header:
    """Find a table's separator and header. `known` gives the meanings that some column names have.

    The header is the row with the most meanings, if any has two. Else it is the first that is as wide as most rows
    below it, unless one above that has a meaning that is `enough_alone`. Further down, a cell may hold such a word.
    """
    candidates = [_NO_HEADER]
    for separator in _SEPARATORS:
        first_rows = islice(_split_rows(text[:_CHARACTERS_SEARCHED], separator), _ROWS_SEARCHED)
        rows = [(line, cells) for line, _, cells in first_rows if isinstance(cells, list)]
        candidates += _ranked_headers(rows, separator, known, enough_alone)
    return max(candidates, key=lambda candidate: candidate[0])[1]


def find_sheet_header(
    records: Sequence[Record], known: Callable[[list[str]], set[str]], enough_alone: frozenset[str] = frozenset()
) -> Header:
    """Find the header among rows that are split into cells already, by the rule of `find_header`."""
    rows = [(record.line, [str(cell) for cell in record.value]) for record in records[:_ROWS_SEARCHED]]
    return max([_NO_HEADER, *_ranked_headers(rows, "", known, enough_alone)], key=lambda candidate: candidate[0])[1]


def _ranked_headers(
    rows: list[tuple[int, list[str]]],
    separator: str,
    known: Callable[[list[str]], set[str]],
    enough_alone: frozenset[str],
) -> Iterator[tuple[tuple[int, int, int], Header]]:
    in_table = False
    for place, (line, cells) in enumerate(rows):
        meanings = known([cell for cell in cells[:MOST_COLUMNS] if len(cell) < _LONGEST_NAME])
        is_full, below = _is_full(cells), [len(other) for _, other in rows[place + 1 :]]
        named = len(meanings) if len(meanings) > 1 and is_full else bool(meanings & enough_alone and not in_table)
        heads_table = is_full and (2 * below.count(len(cells)) > len(below) or not place)
        fit = (below.count(len(cells)), len(cells)) if heads_table else (0, 0)
        yield (named, *fit), Header(separator, line, cells)
        in_table |= heads_table and len(cells) in below


def _is_full(cells: list[str]) -> bool:
    """A header fills most of its cells, unlike a title. pandas leaves the name of its first column empty."""
    filled = [bool(cell.strip()) for cell in cells]
    return len(cells) > 1 and (2 * sum(filled) > len(cells) or all(filled[1:]))
