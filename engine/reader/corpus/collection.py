"""A folder or file of documents is read as passages. The latest is remembered, and only changed files are parsed."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import chain, groupby, islice
from pathlib import Path
from typing import NamedTuple

from engine.core.errors import AnchorscopeError, explain
from engine.core.hashing import hash_file, hash_tree
from engine.core.progress import Progress
from engine.core.wording import count, size
from engine.reader.corpus.blocks import MAX_TEXT_BYTES, Block, Source
from engine.reader.corpus.files import Entry, kind_of, list_files
from engine.reader.corpus.passages import Layout, cut_passages
from engine.reader.queries import Document, Skipped
from engine.reader.request import CORPUS_KINDS

MAX_FILE_BYTES = MAX_TEXT_BYTES
MAX_PACKED_BYTES = 2**29  # a PDF or Word file may be mostly pictures
MAX_PASSAGES = 200_000

# In nanoseconds, how long a file's time may stand still. Some file systems count whole seconds, and in twos.
_FINE_TICK, _COARSE_TICK = 20_000_000, 2_000_000_000


@dataclass(frozen=True)
class Corpus:
    folder: Path  # that the passages' files are relative to
    passages: tuple[Document, ...]
    file_count: int
    skipped: tuple[Skipped, ...]
    sha256: str  # the tree hash of the files that were read


class _Format(NamedTuple):
    module: str  # it is imported when a file needs it, because its libraries are slow to load
    function: str
    layout: Layout
    unit: str = "line"  # of a passage's place


_FORMATS = {
    "prose": _Format("plain", "read_prose", "lines"),
    "log": _Format("plain", "read_log", "lines"),
    "settings": _Format("plain", "read_settings", "lines"),
    "markdown": _Format("markdown", "read_markdown", "lines"),
    "html": _Format("web", "read_html", "free"),
    "word": _Format("word", "read_word", "free", "paragraph"),
    "pdf": _Format("pdf", "read_pdf", "pages", "page"),
    "json": _Format("records", "read_json", "free"),
    "table": _Format("records", "read_table", "free"),
}


class _File(NamedTuple):
    passages: tuple[Document, ...] = ()
    skipped: Skipped | None = None
    sha256: str = ""
    state: tuple[int, ...] = ()  # empty if the file was so new that it could change again and keep its time


_latest: dict[tuple[Path, int], dict[str, _File]] = {}  # the files of one corpus, under its path and limit


def read_corpus(path: Path, passage_chars: int, progress: Progress) -> Corpus:
    entries = list_files(path, progress)
    key = path.resolve(), passage_chars
    before = _latest.get(key, {})
    known = {entry.name: before[entry.name] for entry in entries if entry.name in before}
    _latest.clear()
    _latest[key] = known  # it is filled file by file, so a reading that is cancelled is not lost
    looks = [_look(entry) for entry in entries]
    progress.stage(f"Reading {path.name}", sum(look.st_size for look in looks if not isinstance(look, str)))
    passages: list[Document] = []
    hashes, skipped = {}, []
    for entry, look in zip(entries, looks, strict=True):
        if isinstance(look, str):
            skipped.append(Skipped(entry.name, look))
            continue
        room = MAX_PASSAGES - len(passages)
        file = _current(entry, look, known.get(entry.name), passage_chars, room, progress)
        if len(file.passages) > room:
            raise AnchorscopeError(f"{path} holds more than {MAX_PASSAGES:,} passages.", "Give a part of it.")
        known[entry.name] = file
        passages += file.passages
        if file.passages:
            hashes[entry.name] = file.sha256
        if file.skipped:
            skipped.append(file.skipped)
    if not passages:
        found = "It holds no files."
        if skipped:
            found = f"Of {count(len(skipped), 'file')} skipped, the first is {skipped[0].path}: {skipped[0].reason}"
        raise AnchorscopeError(f"The corpus {path} is empty. {found}", f"Give a folder or file of {CORPUS_KINDS}.")
    folder = (path if path.is_dir() else path.parent).resolve()
    return Corpus(folder, _with_unique_ids(passages), len(hashes), tuple(skipped), hash_tree(hashes))


def _look(entry: Entry) -> os.stat_result | str:
    """Return the status of a file that is worth opening, or else the reason why it is not."""
    if entry.reason:
        return entry.reason
    try:
        most = MAX_PACKED_BYTES if kind_of(entry.path) in ("pdf", "word") else MAX_FILE_BYTES
        status = entry.path.stat()
    except (AnchorscopeError, OSError) as error:
        return explain(error).cause
    return status if status.st_size <= most else f"It holds {size(status.st_size)}; the limit is {size(most)}."


def _current(
    entry: Entry, status: os.stat_result, known: _File | None, limit: int, room: int, progress: Progress
) -> _File:
    """Return what is `known` of a file, or read it if it has changed. Past `room` passages, the reading stops."""
    state: tuple[int, ...] = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    if known and known.state == state:
        progress.advance(status.st_size)
        return known
    if abs(time.time_ns() - status.st_mtime_ns) < (_FINE_TICK if status.st_mtime_ns % 10**7 else _COARSE_TICK):
        state = ()
    source = Source(entry.path, entry.name, status.st_size, progress)
    try:
        sha256 = hash_file(entry.path, Progress())
        file = known if known and known.sha256 == sha256 else _parsed(source, limit, room)
        file = file._replace(sha256=sha256, state=state)
    except (AnchorscopeError, OSError) as error:  # this may pass, so the file is tried again next time
        file = _File(skipped=Skipped(entry.name, explain(error).cause))
    source.reach(1)
    return file


def _parsed(source: Source, limit: int, room: int) -> _File:
    try:
        passages = tuple(islice(_documents(source, limit), room + 1))
    except AnchorscopeError as error:
        return _File(skipped=Skipped(source.name, error.cause))
    unread = " ".join(source.unread)
    if not passages:
        return _File(skipped=Skipped(source.name, unread or "It holds no text."))
    return _File(passages, Skipped(source.name, f"{unread} The rest was read.", partly=True) if unread else None)


def _documents(source: Source, limit: int) -> Iterator[Document]:
    form = _FORMATS[kind_of(source.path)]
    read: Callable[[Source], Iterator[Block]] = getattr(import_module(f"{__package__}.{form.module}"), form.function)
    passages = cut_passages(read(source), limit, form.layout, source.title)
    for record, group in groupby(passages, lambda passage: passage.record):
        first = list(islice(group, 2))
        for number, (title, text, place, _) in enumerate(chain(first, group), 1):
            source.reach(place / max(source.extent, 1))
            own_id = f"{source.name}#{number}" if not record else f"{record.id}.{number}" if first[1:] else record.id
            yield Document(own_id, text, title, metadata={"file": source.name, form.unit: place})


def _with_unique_ids(passages: list[Document]) -> tuple[Document, ...]:
    """Qualify the ids that several records share, whether in different files or in one."""
    times = Counter(passage.id for passage in passages)
    seen: Counter[str] = Counter()
    for index, passage in enumerate(passages):
        if times[passage.id] > 1:
            seen[qualified := f"{passage.metadata['file']}#{passage.id}"] += 1
            passages[index] = replace(passage, id=f"{qualified} ({seen[qualified]})".removesuffix(" (1)"))
    return tuple(passages)
