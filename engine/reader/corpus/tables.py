"""Each row of a table is written as one line that stands alone, with the names of its columns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple

from engine.core.errors import AnchorscopeError
from engine.core.records import MOST_COLUMNS
from engine.reader.corpus.blocks import Block, Outline, one_line

_LONGEST_NAME = 60
_AMOUNT = re.compile(r"(?!(?:19|20)\d\d$)[-+$€£]?\d[\d.,: ]*%?")  # a year may well name a column


class Cell(NamedTuple):
    text: str
    is_heading: bool = False  # it is marked as one, or is bold


class Row(NamedTuple):
    place: int
    cells: list[Cell]  # one for each column; a cell that spans several is the same object in each


def row_line(fields: Iterable[tuple[str, str]]) -> str:
    pairs = ((one_line(name).rstrip(":"), one_line(value)) for name, value in fields)
    return "; ".join(f"{name}: {value}" if name else value for name, value in pairs if value)


def check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise AnchorscopeError(f"It has more than {MOST_COLUMNS:,} columns.")


def is_column_name(text: str) -> bool:
    return len(text) <= _LONGEST_NAME and not _AMOUNT.fullmatch(text) and not text.endswith(":")


def table_blocks(rows: Sequence[Row], outline: Outline, depth: int = 0) -> Iterator[Block]:
    """A row of one wide cell is written as a paragraph, which then leads in the rows below it."""
    rows = [row for row in rows if any(cell.text for cell in row.cells)]
    top = next((place for place, row in enumerate(rows) if not _is_banner(row)), len(rows))
    header = rows[top : top + _header_height(rows[top:])]
    columns = zip_longest(*(row.cells for row in header), fillvalue=Cell(""))
    names = [one_line(" ".join(dict.fromkeys(cell.text for cell in column))) for column in columns]
    used: set[int] = set()
    for row in (*rows[:top], *rows[top + len(header) :]):
        if _is_banner(row):
            yield outline.block(row.cells[0].text, row.place, depth=depth)
            continue
        own = [(at, cell.text) for at, cell in enumerate(row.cells) if not at or cell is not row.cells[at - 1]]
        used.update(at for at, text in own if text)
        if not header and len(own) == 2 and own[1][1]:
            line = row_line([(own[0][1], own[1][1])])
        else:
            line = row_line((names[at] if at < len(names) else "", text) for at, text in own)
        yield outline.block(line, row.place, "row", depth)
    if unused := [name for at, name in enumerate(names) if name and at not in used]:
        yield outline.block("; ".join(unused), rows[-1].place, "row", depth)


def _is_banner(row: Row) -> bool:
    return len(row.cells) > 1 and all(cell is row.cells[0] for cell in row.cells)


def _header_height(rows: Sequence[Row]) -> int:
    """Count the rows that name the columns. Where none is marked, the first does if it looks the part."""
    if len(rows) < 2:
        return 0
    marked = [all(cell.is_heading or not cell.text for cell in row.cells) for row in rows[:3]]
    first = rows[0].cells
    if marked[0]:
        has_groups = any(left is right for left, right in pairwise(first))
        return 2 if has_groups and marked[1:] == [True, False] else 1
    names_rows = first[0].is_heading and bool(first[0].text)
    return int(not names_rows and all(is_column_name(cell.text) for cell in first) and all(c.text for c in first[1:]))
