"""Reads a journal, which may be growing meanwhile."""

from dataclasses import replace
from pathlib import Path

from engine.core.errors import AnchorscopeError
from engine.core.files import MAX_TEXT_BYTES, decode_text, read_bytes
from engine.core.hashing import hash_bytes
from engine.core.progress import Progress
from engine.core.records import json_records
from engine.prior.errors import prior_error
from engine.prior.journal.builder import Journal, JournalBuilder, Record

MOST_LINES = 5_000_000  # of a journal or a table, and as many JSON objects


def read_journal(path: Path, progress: Progress) -> Journal:
    """Its bytes are read once, because runs may be appended meanwhile, and its hash must be of what was read."""
    progress.stage(f"Reading {path.name}")
    sha256, text = _read(path)
    check_length(text, path.name)
    builder, unended_line = JournalBuilder(), text.count("\n") + 1
    for line, where, value, error in json_records(text, path.name):
        if not error:
            builder.add(Record.parse(value, where), where, line)
        elif line == unended_line:
            builder.warnings.append(f"{where} is incomplete, probably an interrupted write, and was skipped.")
        else:
            raise error
        progress.check()
    if not builder.rows:
        raise prior_error("NoRecords", f"{path.name} holds no records", "Give JSON Lines with one run a line.")
    return replace(builder.finish(), sha256=sha256)


def check_length(text: str, name: str) -> None:
    """A run takes far more memory than its line does, so the limit on a file's size is not enough."""
    if max(text.count("\n"), text.count("{")) > MOST_LINES:
        raise AnchorscopeError(
            f"{name} has over {MOST_LINES:,} lines or objects, which is the limit.", "Keep a sample of the tasks."
        )


def _read(path: Path) -> tuple[str, str]:
    """Return the hash and the text. A write torn inside a character, or padded with zeros, spoils only its line."""
    data = read_bytes(path, MAX_TEXT_BYTES)
    last = data[(end := data.rfind(b"\n") + 1) :]
    is_torn = end and last.startswith((b"{", b"\0\0")) and not last.rstrip().endswith((b"}", b"]"))
    return hash_bytes(data), decode_text(data[:end] + b"{" if is_torn else data, path.name)
