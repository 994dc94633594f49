"""CSV as spreadsheets and people write it: any usual separator, a title above the header, a stray quote."""

import csv
import io
from collections.abc import Callable, Iterator
from itertools import islice

from engine.core.files import MAX_TEXT_BYTES

MOST_COLUMNS = 2000

_SEPARATORS = ",;\t|"
_ROWS_SEARCHED, _CHARACTERS_SEARCHED = 50, 2**20  # for the header
_LONGEST_NAME = 60
_MOST_REREADINGS = 100  # each may run to the end of the file


def split_rows(text: str, separator: str, *, strict: bool = True) -> Iterator[tuple[int, int, list[str] | csv.Error]]:
    """Each row's first and last line, with its cells or what is wrong with it. Blank rows are left out.

    A quote that is never closed swallows the lines after it, so those are read again. Prose is better read without
    `strict`, which keeps its spaces, and takes a quote that is out of place as text.
    """
    csv.field_size_limit(MAX_TEXT_BYTES)
    source, last_line, rereadings = io.StringIO(text, None), 0, 0
    reader = csv.reader(source, delimiter=separator, skipinitialspace=strict, strict=strict)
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
) -> tuple[str, int, list[str]]:
    """The separator, and the header's line and cells. `known` gives the meanings that some column names have.

    It is the row that has the most meanings, if any has two. Else it is the first that is as wide as most rows
    below it, unless one above that has a meaning that is `enough_alone`. Further down, a cell may hold such a word.
    """
    candidates: list[tuple[tuple[int, int, int], str, int, list[str]]] = [((0, -1, 0), ",", 0, [])]
    for separator in _SEPARATORS:
        first_rows = islice(split_rows(text[:_CHARACTERS_SEARCHED], separator), _ROWS_SEARCHED)
        rows = [(line, cells) for line, _, cells in first_rows if isinstance(cells, list)]
        in_table = False
        for place, (line, cells) in enumerate(rows):
            meanings = known([cell for cell in cells[:MOST_COLUMNS] if len(cell) < _LONGEST_NAME])
            is_full, below = _is_full(cells), [len(other) for _, other in rows[place + 1 :]]
            named = len(meanings) if len(meanings) > 1 and is_full else bool(meanings & enough_alone and not in_table)
            heads_table = is_full and (2 * below.count(len(cells)) > len(below) or not place)
            fit = (below.count(len(cells)), len(cells)) if heads_table else (0, 0)
            candidates.append(((named, *fit), separator, line, cells))
            in_table |= heads_table and len(cells) in below
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _is_full(cells: list[str]) -> bool:
    """Most cells are filled, unlike in a title's row. pandas leaves the name of its first column empty."""
    filled = [bool(cell.strip()) for cell in cells]
    return len(cells) > 1 and (2 * sum(filled) > len(cells) or all(filled[1:]))
