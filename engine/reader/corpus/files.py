"""This module lists the files of a corpus, and tells which of them are documents."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from engine.core.errors import AnchorscopeError, explain
from engine.core.files import is_litter
from engine.core.progress import Progress

MARKDOWN = (".md", ".markdown")
PROSE = (".txt", ".text", ".rst", *MARKDOWN)
JSON = (".jsonl", ".ndjson", ".json")
TABLES = (*JSON, ".csv", ".tsv")
MAX_FILES = 200_000
MAX_DEPTH = 64

_ENTRIES_TRIED = 2000


@dataclass(frozen=True)
class Entry:
    name: str  # relative to the corpus, with `/`
    path: Path
    reason: str = ""  # why it is not read


def is_corpus(path: Path) -> bool:
    """Tell cheaply whether this is a document, or a folder that has one and is not a model's."""
    if not path.is_dir():
        return path.is_file() and _is_document(path)
    if (path / "config.json").exists() and any(path.glob("*.safetensors")):
        return False
    entries = islice(_walk(path, Progress()), _ENTRIES_TRIED)
    return any(not entry.reason and _is_document(entry.path) for entry in entries)


def list_files(path: Path, progress: Progress) -> list[Entry]:
    path.stat()  # a missing path gets its own message
    if not path.is_dir():
        return [_entry(path, path.parent)]
    progress.stage(f"Listing {path.name}")
    if len(entries := list(islice(_walk(path, progress), MAX_FILES + 1))) > MAX_FILES:
        raise AnchorscopeError(f"{path} holds more than {MAX_FILES:,} files.", "Give a part of it.")
    return entries


def _is_document(path: Path) -> bool:
    """A .json file is not enough, because it could be anything."""
    return path.suffix.lower() in {*PROSE, *TABLES} - {".json"}


def _walk(folder: Path, progress: Progress) -> Iterator[Entry]:
    """Yield every file. A folder that is not entered is also an entry, with the reason."""
    failures: list[OSError] = []
    for parent, folders, files in os.walk(folder, onerror=failures.append):
        progress.check()
        reasons = {name: _reason_to_skip(Path(parent, name)) for name in folders + files if not is_litter(name)}
        if len(Path(parent).relative_to(folder).parts) == MAX_DEPTH:
            reasons |= dict.fromkeys(folders, f"It lies more than {MAX_DEPTH} folders deep.")
        folders[:] = sorted(name for name in folders if reasons.get(name) == "")
        for name in sorted(reasons.keys() - set(folders)):
            yield _entry(Path(parent, name), folder, reasons[name])
    for failure in failures:
        yield _entry(Path(failure.filename), folder, explain(failure).cause)


def _reason_to_skip(path: Path) -> str:
    if path.name.startswith("."):
        return "It is hidden."
    is_link = os.path.islink(path)  # noqa: PTH114  pathlib's raises in a folder that can be listed but not entered
    return "It is a link." if is_link else ""


def _entry(path: Path, folder: Path, reason: str = "") -> Entry:
    """A name in another encoding holds lone surrogates, which can be neither hashed nor saved."""
    return Entry(path.relative_to(folder).as_posix().encode(errors="replace").decode(), path, reason)
