"""An agent framework calls `record_run` to append a run to a journal."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import decode_text, user_path
from engine.prior.graphs import Edges, Graph
from engine.prior.journal import JournalBuilder, Record, check_version
from engine.prior.routing import Choice

_BLOCK_BYTES = 2**16
_WHERE = "The run"
_CORRECT_THE_CALL = "Correct the call to record_run."


def record_run(
    journal: Path | str,
    task_id: str | int,
    topology: Choice | Graph | str | Mapping[str, Any] | Sequence[Sequence[int]] | np.ndarray,
    *,
    utility: float,
    tokens: int | None = None,
    cost: float | None = None,
    cost_unit: str | None = None,
    text: str | None = None,
    query: Sequence[float] | np.ndarray | None = None,
    label: str | None = None,
    embedder: str | None = None,
) -> None:
    """Append one run, safely from any number of threads and processes. It is on disk when this returns.

    Give the task's `text` or its `query` vector, and `tokens` or a `cost` with its unit. `topology` is a graph, as a
    `Graph`, `{"n", "edges"}`, a 0/1 matrix, a `Choice` or its `edges`, or else the name of a configuration. A run that
    would spoil the journal is refused.
    """
    from filelock import FileLock  # it imports asyncio, which nothing else here needs

    given: dict[str, Any] = {
        "task_id": str(task_id) if isinstance(task_id, Integral) else task_id,
        "topology": _team(topology),
    }
    given |= {"text": text, "label": label, "query": query, "embedder": embedder, "cost_unit": cost_unit}
    record = _checked(given | {"utility": utility, "tokens": tokens, "cost": cost})
    path = user_path(journal).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"), path.open("a+b") as file:
        if not _is_journal(file):
            raise AnchorscopeError(
                f"{path.name} is not a journal in UTF-8 with one run a line, and was kept.", "Record to another file."
            )
        _end_last_line(file, path)
        _check_agreement(file, record)
        file.write(record.line())
        file.flush()
        os.fsync(file.fileno())


def _team(topology: Any) -> Any:
    if topology is None:
        raise AnchorscopeError("The run has no topology.", "Give a graph or a name, such as choice.topology.")
    if isinstance(topology, Choice):
        return topology.topology
    return topology.graph if isinstance(topology, Edges) else topology


def _checked(given: dict[str, Any]) -> Record:
    """Make a valid record. A journal reader's advice is about files, so it is replaced by advice about the call."""
    try:
        fields = msgspec.to_builtins(given, enc_hook=_plain)
        if isinstance(fields["utility"], bool):
            fields["utility"] = float(fields["utility"])
        record = Record.parse(fields, _WHERE)
        JournalBuilder().add(record, _WHERE)
        jsonio.parse(record.line(), _WHERE)  # half of a surrogate pair can be written, but not read
    except AnchorscopeError as error:
        is_list = "topology" in error.cause and isinstance(given["topology"], list | tuple)
        advice = 'Give a list of edges as {"n": agents, "edges": edges}.' if is_list else _CORRECT_THE_CALL
        raise AnchorscopeError(error.cause, advice) from error
    if record.tokens is not None and record.cost is not None:
        raise AnchorscopeError("The run has both tokens and a cost.", "Give one of them.")
    return record


def _plain(value: Any) -> Any:
    """Turn numpy's and torch's arrays and numbers into Python's."""
    if not hasattr(value, "tolist"):
        raise AnchorscopeError(f"The run holds a {type(value).__name__}, and can hold only text, numbers and lists.")
    return value.tolist()


def _line_before(file: BinaryIO, end: int) -> bytes:
    """Read from the last newline before `end`, up to `end`."""
    start = end
    while start:
        block_end, start = start, max(0, start - _BLOCK_BYTES)
        file.seek(start)
        if (found := file.read(block_end - start).rfind(b"\n")) >= 0:
            start += found + 1
            break
    file.seek(start)
    return file.read(end - start)


def _parse(line: bytes) -> Any:
    """Parse a line, or return None if it is not JSON."""
    with suppress(AnchorscopeError):
        return jsonio.parse(decode_text(line, "The journal"), "The journal")
    return None


def _first_line(file: BinaryIO) -> bytes:
    file.seek(0)
    return next((line for line in file if line.strip()), b"")


def _is_journal(file: BinaryIO) -> bool:
    """Tell whether a file is a journal. An empty file is one, and so is one whose only line was torn."""
    first = _first_line(file)
    if (value := _parse(first)) is None:
        return first[:1] in (b"", b"{", b"\0") and not first.endswith(b"\n")
    return isinstance(value, dict) and b'"task_id"' in first  # spelled as the lines that are to follow it


def _end_last_line(file: BinaryIO, path: Path) -> None:
    """End the last line, or move it to a file beside the journal if it is torn, since it would become an error."""
    size = file.seek(0, os.SEEK_END)
    if not (last := _line_before(file, size)):
        return
    if _parse(last) is None:
        with Path(f"{path}.torn").open("ab") as kept:
            kept.write(last + b"\n")
        file.truncate(size - len(last))
    else:
        file.write(b"\n")
        file.flush()


def _check_agreement(file: BinaryIO, record: Record) -> None:
    """Check the record against the first line and the last, which takes the same time however long the journal is."""
    builder, last = JournalBuilder(), _line_before(file, max(0, file.seek(0, os.SEEK_END) - 1))
    for value in map(_parse, (_first_line(file), last)):
        check_version(value, "The journal")
        with suppress(AnchorscopeError):  # what else is wrong with them is not this run's fault
            builder.add(Record.parse(value, ""), "")
    builder.add(record, _WHERE)
