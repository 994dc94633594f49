"""This module reads Parquet files and workbooks. Their cells become the plain values that JSON has."""

import math
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO

from engine.core.errors import AnchorscopeError, first_line
from engine.core.files import MAX_TEXT_BYTES, open_regular, read_head
from engine.core.records import Record
from engine.core.wording import size

PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_MARK = b"PAR1\x15"  # with a page's first byte

_BATCH_ROWS = 1024
_START_BATCH_ROWS = 32  # a row may hold a whole book
_ROW_BYTES = 64  # counted for each row, since an empty one takes almost no room in the file


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in PARQUET or read_head(path, len(PARQUET_MARK)) == PARQUET_MARK


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in WORKBOOKS


def parquet_records(path: Path, name: str, most_rows: int) -> Iterator[Record]:
    """Yield each row as a dictionary, in which a missing value is None."""
    import pyarrow  # it is slow to import, and most commands read no Parquet
    from pyarrow.parquet import ParquetFile

    with open_regular(path) as file:
        try:
            parquet = ParquetFile(file)
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            if parquet.metadata.num_rows > most_rows or sum(group.total_byte_size for group in groups) > MAX_TEXT_BYTES:
                raise _too_large(name, most_rows)
            batches = parquet.iter_batches(_BATCH_ROWS, use_threads=False)
            rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))
            for number, row in enumerate(rows, 1):
                yield Record(number, f"{name} row {number}", _plain(row))
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise _unreadable(name, "Parquet", error) from error


def first_parquet_records(file: BinaryIO, name: str, most_bytes: int) -> tuple[list[Record], bool]:
    """Give the rows in about the first `most_bytes` of a file of any size, and whether more rows follow."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    records: list[Record] = []
    try:
        parquet = ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        for batch in parquet.iter_batches(_START_BATCH_ROWS, use_threads=False):
            rows = enumerate(batch.to_pylist(maps_as_pydicts="lossy"), len(records) + 1)
            records += [Record(number, f"{name} row {number}", _as_written(row)) for number, row in rows]
            if (most_bytes := most_bytes - batch.nbytes - _ROW_BYTES * len(batch)) < 0:
                break
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise _unreadable(name, "Parquet", error) from error
    return records, len(records) < parquet.metadata.num_rows


def workbook_records(path: Path, name: str, most_rows: int) -> dict[str, list[Record]]:
    """Give each sheet's rows that are not blank, as lists in which an empty cell is "". A formula is its last value."""
    from python_calamine import CalamineError, CalamineWorkbook

    with open_regular(path) as file:
        try:
            workbook = CalamineWorkbook.from_filelike(file)
            sheets = {
                title: workbook.get_sheet_by_name(title, load_merged_cells=False) for title in workbook.sheet_names
            }
            if sum(sheet.height for sheet in sheets.values()) > most_rows:
                raise _too_large(name, most_rows)
            grids = {title: (sheet.start[0], sheet.to_python()) for title, sheet in sheets.items() if sheet.start}
        except (CalamineError, OSError) as error:
            raise _unreadable(name, "a workbook", error) from error
    return {
        title: [
            Record(number, f"{name}{f' sheet {title!r}' if len(grids) > 1 else ''} row {number}", _plain(cells))
            for number, cells in enumerate(rows, above + 1)
            if any(str(cell).strip() for cell in cells)
        ]
        for title, (above, rows) in grids.items()
    }


def _plain(value: Any) -> Any:
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None  # pandas marks a missing number as NaN
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str | int | None) else str(value)


def _as_written(value: Any) -> Any:
    """Parquet gives every object the keys of all the others, as nulls. Those go, as do bytes that are not text."""
    if isinstance(value, dict):
        return {str(key): kept for key, item in value.items() if (kept := _as_written(item)) is not None}
    if isinstance(value, list):
        return value if value and isinstance(value[0], int) else [_as_written(item) for item in value]
    plain = _plain(value)
    return None if isinstance(value, bytes) and plain.encode() != value else plain


def _too_large(name: str, most_rows: int) -> AnchorscopeError:
    return AnchorscopeError(
        f"{name} unpacks to over {most_rows:,} rows or {size(MAX_TEXT_BYTES)}, which is the limit.", "Keep a sample."
    )


def _unreadable(name: str, kind: str, error: Exception) -> AnchorscopeError:
    return AnchorscopeError(
        f"{name} cannot be read as {kind}: {first_line(error)}", "Save or download it again, or save it as CSV."
    )
