"""An input file is plain text or records, which come as JSON, Parquet, CSV or a workbook. It may be gzipped."""

import ast
import codecs
import io
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import msgspec

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import decode_text, is_gzip, open_regular, read_unpacked, read_unpacked_head
from engine.core.records import Header, Record, find_header, find_sheet_header, json_records, table_records
from engine.core.sheets import PARQUET, PARQUET_MARK, first_parquet_records, is_workbook, workbook_records
from engine.core.wording import count, excerpt, listed, numbered, visible

MAX_READ_BYTES = 2**27  # unpacked. That is more text than the most rows of a comparison take

Warn = Callable[[str], object]

_JSON, _TABLES = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv")
_WRAPPERS = ("data", "records", "rows", "items", "examples")  # under which one object may hold all the records
_HEAD_BYTES, _SAMPLED_LINES, _MOST_NAMED, _MOST_SHEET_ROWS = 512, 20, 12, 2**20
_LEADING_CHARACTERS = 2**20
_STRING_OR_NAN = re.compile(r'("(?:[^"\\\n]++|\\.)*+"?)|NaN|-?Infinity')
_COLUMN_NAME = re.compile(r"\s*(?:[\w.-]++(?<![.-]) ?){0,3}")  # in a file whose suffix does not say that it is a table
_QUOTE = "Put each text that holds a separator or a quote in quotes, and double the quotes inside it."
_UNPACK = "Unpack it, and give a file from inside it."
_EXPORT = "Export its text as a .txt file."
_CONVERT = "Save its records as JSON Lines or Parquet."
# The wrong files that people really have, by how they start. Some would pass for text.
_WRONG_FILES = {
    rb"%PDF-\d\.\d\s": ("a PDF document", _EXPORT),
    rb"\{\\rtf1|\xd0\xcf\x11\xe0": ("a word processor's document", _EXPORT),
    rb"PK\x03\x04": ("a zip archive, as Word's and torch's files also are", "Unpack it, or export what it holds."),
    rb"\x28\xb5\x2f\xfd|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|\x1f\x8b|.{257}ustar[\0 ]": ("an archive", _UNPACK),
    rb"ARROW1\0|\xff{4}": ("an Arrow file", "Save the dataset with to_parquet() or to_json()."),
    rb"\x93NUMPY": ("a NumPy array", "Save array.tolist() as JSON."),
    rb"\x80[\x02-\x05]": ("a pickle, which is never opened", _CONVERT),
    rb"version https://git-lfs": ("a Git LFS pointer, not the file it stands for", "Run `git lfs pull`."),
}


@dataclass(frozen=True, eq=False)
class Contents:
    """It holds a file's text or else its records, each with its place. A record's keys are as `key_of` gives them."""

    name: str
    text: str | None = None
    records: list[tuple[str, Any]] = field(default_factory=list)
    is_cut: bool = False  # whether more of the file follows

    @classmethod
    def read(
        cls,
        path: Path,
        expected: Collection[str],
        most_bytes: int = MAX_READ_BYTES,
        *,
        as_it_stands: bool = False,
        other_way: str = "",
    ) -> "Contents":
        """Read about `most_bytes` of a file, or the whole of one that cannot be cut.

        The `expected` names of fields tell a table's header from its title, and a table from plain text. `other_way`
        is more advice for JSON or a table that has a mistake.
        """
        name, suffix, keys = path.name, unpacked_name(path).suffix.lower(), frozenset(map(key_of, expected))
        head = read_unpacked_head(path, _HEAD_BYTES)
        if is_workbook(path):
            return cls(name, records=_checked(_sheet_rows(path, keys)))
        _refuse_wrong_file(head, name, expects_records=suffix in (*_JSON, *_TABLES, *PARQUET))
        if suffix in PARQUET or head.startswith(PARQUET_MARK):
            with io.BytesIO(read_unpacked(path)) if is_gzip(path) else open_regular(path) as file:
                rows, is_cut = first_parquet_records(file, name, most_bytes)
            return cls(name, records=_checked(rows), is_cut=is_cut)
        text, is_cut = _read_lines(path, most_bytes)
        try:
            records = None if as_it_stands else _records_in(text, name, suffix, keys, is_cut)
        except AnchorscopeError as error:
            raise AnchorscopeError(error.cause, f"{error.next_step} {other_way}".strip()) from error
        return cls(name, text if records is None else None, records or [], is_cut)

    def required_records(self, example: str) -> list[tuple[str, Any]]:
        """Give the records of a file that must have some, such as that `example`."""
        step = f"Save one record a line, such as {example}."
        if self.text is not None:
            lines = json_records(self.text[:_LEADING_CHARACTERS], self.name)
            error = next((record.error for record in lines if record.error), None)
            raise AnchorscopeError(error.cause if error else f"{self.name} holds no records.", step)
        if not self.records:
            raise AnchorscopeError(f"{self.name} holds no records.", step)
        return self.records


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in (".gz", ".gzip") else path


def key_of(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def with_plain_keys(value: Any) -> Any:
    """Spell an object's keys in one way, and drop those that have no value."""
    return {key_of(key): item for key, item in value.items() if item is not None} if isinstance(value, dict) else value


def fields_of(values: Iterable[Any]) -> str:
    """Name the fields of some records, for a message."""
    keys = dict.fromkeys(key for value in values if isinstance(value, dict) for key in value if key)
    return listed([f"“{visible(excerpt(key, 40))}”" for key in keys], _MOST_NAMED) or "no fields"


def nested(value: Any, where: str) -> Any:
    """Give the list or object that a string spells, as a table's cell must. pandas spells it as Python does."""
    if not isinstance(value, str):
        return value
    try:
        return jsonio.parse(value, where)
    except AnchorscopeError as error:
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return jsonio.parse(msgspec.json.encode(ast.literal_eval(value.strip())), where)
        raise AnchorscopeError(error.cause, _CONVERT) from error


def _refuse_wrong_file(head: bytes, name: str, *, expects_records: bool) -> None:
    for start, (found, next_step) in _WRONG_FILES.items():
        if re.match(start, head, re.DOTALL):
            raise AnchorscopeError(f"{name} is {found}.", next_step)
    if expects_records and re.match(rb"\s*<(!doctype )?html", head, re.IGNORECASE):
        raise AnchorscopeError(f"{name} is a web page.", "Download the file itself, not the page that shows it.")


def _read_lines(path: Path, most_bytes: int) -> tuple[str, bool]:
    """Give a file's text, and whether it was cut. Only a line's end in a code of single bytes is a safe place."""
    if len(data := read_unpacked_head(path, most_bytes + 1)) > most_bytes:
        end = data.rfind(b"\n") + 1
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE))
        if end > most_bytes // 2 and not is_wide and not _is_one_value(text := decode_text(data[:end], path.name)):
            return text, True
    return decode_text(data if 0 < len(data) <= most_bytes else read_unpacked(path), path.name), False


def _records_in(text: str, name: str, suffix: str, keys: frozenset[str], is_cut: bool) -> list[tuple[str, Any]] | None:
    """Give the records of JSON or of a table, or None if the text is neither."""
    if suffix in _JSON or _looks_like_json(text):
        return _checked(_json_rows(text, name))
    header = find_header(text, partial(_among, keys), keys)
    if suffix in _TABLES or (_among(keys, header.names) and _looks_like_table(text, header)):
        return _checked(_table_rows(text, name, header, is_cut))
    return None


def _among(keys: frozenset[str], names: list[str]) -> set[str]:
    return {key for key in map(key_of, names) if key in keys}


def _is_one_value(text: str) -> bool:
    """Tell whether a text opens an array or an object that goes on past its first line."""
    first = re.match(r"\s*(\{ *\n|\[[^\n]*)", text)
    return first is not None and not _is_record(first[0])


def _is_record(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=dict[str, msgspec.Raw] | list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _looks_like_json(text: str) -> bool:
    """A file of any name is JSON if most of its first lines are records, or if it is laid out as one value."""
    lines = [line[0] for line in islice(re.finditer(r"\S[^\n]*", text), _SAMPLED_LINES)]
    is_array = re.match(r'\s*\[ *\n\s*[\[{"]', text)  # even a broken one, whose syntax must not be scored
    return 2 * sum(map(_is_record, lines)) > len(lines) or bool(is_array) or _is_record(text)


def _looks_like_table(text: str, header: Header) -> bool:
    """A file of any name is a table if it opens with plain names, and the next rows have a cell for each."""
    if header.line != 1 or header.separator == "|" or not all(map(_COLUMN_NAME.fullmatch, header.names)):
        return False  # prose, source code or Markdown
    rows = list(islice(table_records(text[:_LEADING_CHARACTERS], "", header, strict=False), _SAMPLED_LINES))
    return len(header.names) > 1 and {len(row.value or ()) for row in rows[:-1] or rows} == {len(header.names)}


def _json_rows(text: str, name: str) -> Iterator[Record]:
    if "NaN" in text or "Infinity" in text:  # Python writes those for missing numbers, which no input needs
        text = _STRING_OR_NAN.sub(lambda found: found[1] or "null", text)
    for record in json_records(text, name):
        if record.error and _is_one_value(text):
            jsonio.parse(text, name)  # the mistake is no single line's
        whole = with_plain_keys(record.value) if isinstance(record.value, dict) else {}
        items = next((whole[key] for key in _WRAPPERS if isinstance(whole.get(key), list)), None)
        if items and isinstance(items[0], dict) and record.line == 1 and _is_record(text):
            yield from (Record(number, f"{name} item {number}", item) for number, item in enumerate(items, 1))
        else:
            yield record


def _table_rows(text: str, name: str, header: Header, is_cut: bool) -> Iterator[Record]:
    lines = text.split("\n")
    if len(header.names) < 2:  # then each line is one cell, whatever separators it holds
        line = header.line or next((number for number, line in enumerate(lines, 1) if line.strip()), 1)
        header = Header("\t" if name.lower().endswith(".tsv") else ",", line, [lines[line - 1].strip('" ')])
    is_spaced = f"{header.separator} " in lines[header.line - 1]  # otherwise a cell's first space is its own
    rows = list(table_records(text, name, header, keep_spaces=not is_spaced))
    if is_cut:  # the last cell may have been cut inside its quotes
        rows = list(takewhile(lambda row: not (row.error and "unexpected end" in row.error.cause), rows))
    if header.separator == "\t" and any(row.error for row in rows):  # many programs write tabs with no quoting at all
        below = islice(enumerate(lines, 1), header.line, None)
        rows = [Record(at, f"{name} line {at}", line.split("\t")) for at, line in below if line.strip()]
    return _under(header, rows)


def _sheet_rows(path: Path, keys: frozenset[str]) -> Iterator[Record]:
    for rows in workbook_records(path, path.name, _MOST_SHEET_ROWS).values():
        header = find_sheet_header(rows, partial(_among, keys), keys)
        if rows and not header.names:  # it has one column
            header = Header("", rows[0].line, [str(rows[0].value[0])])
        yield from _under(header, (row for row in rows if row.line > header.line))


def _under(header: Header, rows: Iterable[Record]) -> Iterator[Record]:
    """Make each row's cells an object, by the header's names."""
    names = numbered(map(key_of, header.names))
    for line, where, cells, error in rows:
        if error:
            raise AnchorscopeError(error.cause, _QUOTE)
        if len(names) == 1:
            cells = [header.separator.join(map(str, cells))]
        if any(str(cell).strip() for cell in cells[len(names) :]):
            raise AnchorscopeError(f"{where} has {len(cells)} cells under {count(len(names), 'column')}.", _QUOTE)
        yield Record(line, where, dict(zip(names, cells, strict=False)))


def _checked(records: Iterable[Record]) -> list[tuple[str, Any]]:
    checked = []
    for record in records:
        if record.error:
            raise record.error
        checked.append((record.where, with_plain_keys(record.value)))
    return checked
