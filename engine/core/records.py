"""The records of a user's file."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from engine.core.errors import AnchorscopeError
from engine.core.files import read_text
from engine.core.jsonio import parse


def read_records(path: Path, on_torn_line: Callable[[str], None] | None = None) -> Iterator[tuple[str, Any]]:
    yield from parse_records(read_text(path), path.name, on_torn_line)


def parse_records(text: str, name: str, on_torn_line: Callable[[str], None] | None = None) -> Iterator[tuple[str, Any]]:
    """Each record of a user's JSON Lines file, with the words that locate it.

    One JSON array of records, or one record spread over several lines, reads the same. With `on_torn_line`, a last
    line that is unparsable and has no newline is passed to it instead of being an error.
    """
    try:
        whole = parse(text, name)
    except AnchorscopeError:
        pass
    else:
        if isinstance(whole, list) and all(isinstance(item, dict | list) for item in whole):
            yield from ((f"{name} item {index}", item) for index, item in enumerate(whole, 1))
        else:
            yield f"{name} line 1", whole
        return
    lines = text.split("\n")
    for index, line in enumerate(lines, 1):
        if not line.strip():
            continue
        where = f"{name} line {index}"
        try:
            value = parse(line, where)
        except AnchorscopeError:
            if on_torn_line is None or index < len(lines):
                raise
            on_torn_line(where)
        else:
            yield where, value
