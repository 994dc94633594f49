"""A folder or file of documents as passages, each of which knows where it came from. It imports no torch."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from engine.core.errors import AnchorscopeError, explain
from engine.core.files import read_text
from engine.core.hashing import hash_file, hash_tree
from engine.core.progress import Progress
from engine.core.wording import count, size
from engine.reader.corpus.cutting import Piece, cut_markdown, cut_text
from engine.reader.corpus.records import csv_records, json_records
from engine.reader.corpus.search import Skipped
from engine.reader.queries import Document

MAX_FILE_BYTES = 2**26
MAX_PASSAGES = 200_000

_PROSE = {".txt": cut_text, ".text": cut_text, ".rst": cut_text, ".md": cut_markdown, ".markdown": cut_markdown}
_JSON = (".jsonl", ".ndjson", ".json")
_TABLES = (*_JSON, ".csv", ".tsv")
_LINES_LISTED = 10
_KINDS = "text, Markdown, JSON Lines or CSV"
_ENTRIES_TRIED = 2000


@dataclass(frozen=True)
class Corpus:
    folder: Path  # that the passages' files are relative to
    passages: tuple[Document, ...]
    file_count: int
    skipped: tuple[Skipped, ...]
    sha256: str  # the tree hash of the files that were read
    partly_read: int  # of the files in `skipped`, those that lost only some lines


def is_corpus(path: Path) -> bool:
    """A cheap look: is this a document, or a folder that has one and is not a model's?

    A .json file is not enough, because it could be anything.
    """
    if not path.is_dir():
        return path.is_file() and _is_document(path.name)
    if (path / "config.json").exists() and any(path.glob("*.safetensors")):
        return False
    return any(not reason and _is_document(name) for name, _, reason in islice(_entries(path), _ENTRIES_TRIED))


def read_corpus(path: Path, passage_chars: int, progress: Progress) -> Corpus:
    path.stat()  # a missing path gets its own message
    progress.stage(f"Listing {path.name}")
    entries = list(_entries(path, progress)) if path.is_dir() else [(path.name, path, "")]
    progress.stage(f"Reading {path.name}", len(entries))
    passages: list[Document] = []
    hashes, skipped, partly_read = {}, [], 0
    for name, file, reason in entries:
        try:
            if reason:
                raise AnchorscopeError(reason)
            bad_lines: list[int] = []
            own = list(islice(_passages(file, name, passage_chars, bad_lines), MAX_PASSAGES + 1))
            if not own:
                raise AnchorscopeError("It holds no text.")
            hashes[name] = hash_file(file, Progress())
            passages += own
            if bad_lines:
                skipped.append(Skipped(name, _without(bad_lines)))
                partly_read += 1
        except (AnchorscopeError, OSError) as error:
            skipped.append(Skipped(name, explain(error).cause))
        if len(passages) > MAX_PASSAGES:
            raise AnchorscopeError(f"{path} holds more than {MAX_PASSAGES:,} passages.", "Give a part of it.")
        progress.advance()
    if not passages:
        found = (
            f"Of {count(len(skipped), 'file')} skipped, the first is {skipped[0].path}: {skipped[0].reason}"
            if skipped
            else "It holds no files."
        )
        raise AnchorscopeError(f"The corpus {path} is empty. {found}", f"Give a folder or file of {_KINDS}.")
    folder = (path if path.is_dir() else path.parent).resolve()
    return Corpus(folder, _with_unique_ids(passages), len(hashes), tuple(skipped), hash_tree(hashes), partly_read)


def _without(bad_lines: list[int]) -> str:
    first, *others = lines = list(dict.fromkeys(bad_lines))
    if not others:
        return f"Line {first} is not a JSON record. The rest was read."
    more = f" and {len(lines) - _LINES_LISTED:,} more" * (len(lines) > _LINES_LISTED)
    return f"Lines {', '.join(map(str, lines[:_LINES_LISTED]))}{more} are not JSON records. The rest was read."


def _is_document(name: str) -> bool:
    suffix = Path(name).suffix.lower()
    return suffix != ".json" and (suffix in _PROSE or suffix in _TABLES)


def _entries(folder: Path, progress: Progress | None = None) -> Iterator[tuple[str, Path, str]]:
    """Each file by relative path, with a reason if it is not to be read. Hidden folders are not entered."""
    failures: list[OSError] = []
    for parent, folders, files in os.walk(folder, onerror=failures.append):
        if progress:
            progress.check()
        closed = [name for name in folders if name.startswith(".") or Path(parent, name).is_symlink()]
        folders[:] = sorted(set(folders).difference(closed))
        for path in sorted(Path(parent, name) for name in files + closed):
            reason = "It is hidden." if path.name.startswith(".") else "It is a link." if path.is_symlink() else ""
            yield _name(path, folder), path, reason
    for failure in failures:
        yield _name(Path(failure.filename), folder), Path(failure.filename), explain(failure).cause


def _name(path: Path, folder: Path) -> str:
    """A name in another encoding holds lone surrogates, which can be neither hashed nor saved."""
    return path.relative_to(folder).as_posix().encode(errors="replace").decode()


def _passages(file: Path, name: str, limit: int, bad_lines: list[int]) -> Iterator[Document]:
    suffix, stem = file.suffix.lower(), Path(name).stem.replace("_", " ")
    if suffix and not (suffix in _PROSE or suffix in _TABLES):
        raise AnchorscopeError(f"Files that end in {Path(name).suffix} are not read.")
    if (byte_count := file.stat().st_size) > MAX_FILE_BYTES:
        raise AnchorscopeError(f"It holds {size(byte_count)}; the limit is {size(MAX_FILE_BYTES)}.")
    passage = partial(_passage, name)
    if suffix not in _TABLES:
        text = read_text(file)  # Markdown that is all front matter is cut as plain text
        pieces = list(_PROSE.get(suffix, cut_text)(text, stem, limit)) or list(cut_text(text, stem, limit))
        for number, piece in enumerate(pieces, 1):
            yield passage(f"{name}#{number}", piece)
        return
    for place, record in enumerate(json_records(file, bad_lines) if suffix in _JSON else csv_records(file), 1):
        own_id, pieces = record.id or f"{name}#{place}", list(cut_text(record.text, record.title or stem, limit))
        for number, piece in enumerate(pieces, 1):
            yield passage(own_id if len(pieces) == 1 else f"{own_id}.{number}", replace(piece, line=record.line))


def _passage(name: str, own_id: str, piece: Piece) -> Document:
    return Document(own_id, piece.text, piece.title, metadata={"file": name, "line": piece.line})


def _with_unique_ids(passages: list[Document]) -> tuple[Document, ...]:
    """Records of different files, or careless ones, may share an id."""
    times = Counter(passage.id for passage in passages)
    seen: Counter[str] = Counter()
    for index, passage in enumerate(passages):
        if times[passage.id] > 1:
            seen[qualified := f"{passage.metadata['file']}#{passage.id}"] += 1
            passages[index] = replace(passage, id=f"{qualified} ({seen[qualified]})".removesuffix(" (1)"))
    return tuple(passages)
