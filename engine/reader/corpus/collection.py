"""This reads a folder or file of documents as passages. It imports no torch."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from pathlib import Path

from engine.core.errors import AnchorscopeError, explain
from engine.core.files import read_text
from engine.core.hashing import hash_file, hash_tree
from engine.core.progress import Progress
from engine.core.records import MOST_COLUMNS, find_header, json_records, table_records
from engine.core.wording import count, size
from engine.reader.corpus.files import JSON, MARKDOWN, PROSE, TABLES, Entry, list_files
from engine.reader.queries import Document
from engine.reader.request import CORPUS_KINDS
from engine.reader.result import Skipped

MAX_FILE_BYTES = 2**26
MAX_FILE_LINES = 1_000_000  # and as many JSON objects, which take far more time and memory than their bytes do
MAX_PASSAGES = 200_000
MAX_BAD_LINES = 10_000

_LINES_LISTED = 10
_MOST_BLANK_RECORDS = 100_000
_TEXT_KEYS = ("text", "content", "contents", "body", "passage", "page_content", "paragraph_text", "document")
_TITLE_KEYS = ("title", "heading", "subject")
_ID_KEYS = ("id", "_id", "doc_id", "docid")

_FENCE_OR_HEADING = re.compile(
    r"^(?:[^\S\n]*+(?P<fence>```|~~~)| {0,3}(?P<marks>#{1,6})[^\S\n]++(?P<words>\S.*))", re.MULTILINE
)
_FRONT_MATTER = re.compile(r"---\n(\w[\w -]*:.*\n(?:.*\n){0,60}?)---[ \t]*(?:\n|\Z)")
_FRONT_TITLE = re.compile(r"^title:(.+)$", re.MULTILINE | re.IGNORECASE)
# From the most natural: a paragraph's end, a sentence's, a line's, a word's.
_BREAKS = tuple(map(re.compile, (r"\n[ \t]*\n", r"[.!?][\"'”’)]?\s|[。！？]", r"\n", r"\s")))  # noqa: RUF001
_NOT_SPACE = re.compile(r"\S")
_LEAST_FILL = 0.3  # of the limit, for a break to be taken
_LONGEST_TITLE = 120


@dataclass(frozen=True)
class Corpus:
    folder: Path  # that the passages' files are relative to
    passages: tuple[Document, ...]
    file_count: int
    skipped: tuple[Skipped, ...]
    sha256: str  # the tree hash of the files that were read


@dataclass(frozen=True)
class _Article:
    id: str  # may be empty, as may the title
    title: str
    text: str
    line: int  # for a JSON array, the item's number


def read_corpus(path: Path, passage_chars: int, progress: Progress) -> Corpus:
    entries = list_files(path, progress)
    progress.stage(f"Reading {path.name}", len(entries))
    passages: list[Document] = []
    hashes, skipped = {}, []
    for entry in entries:
        bad_lines: list[int] = []
        try:
            own = list(islice(_passages(entry, passage_chars, bad_lines), MAX_PASSAGES + 1 - len(passages)))
            if not own:
                raise AnchorscopeError("It holds no text.")
            hashes[entry.name] = hash_file(entry.path, Progress())
            passages += own
            if bad_lines:
                skipped.append(Skipped(entry.name, _describe_bad_lines(bad_lines), partly=True))
        except (AnchorscopeError, OSError) as error:
            skipped.append(Skipped(entry.name, explain(error).cause))
        if len(passages) > MAX_PASSAGES:
            raise AnchorscopeError(f"{path} holds more than {MAX_PASSAGES:,} passages.", "Give a part of it.")
        progress.advance()
    if not passages:
        found = "It holds no files."
        if skipped:
            found = f"Of {count(len(skipped), 'file')} skipped, the first is {skipped[0].path}: {skipped[0].reason}"
        raise AnchorscopeError(f"The corpus {path} is empty. {found}", f"Give a folder or file of {CORPUS_KINDS}.")
    folder = (path if path.is_dir() else path.parent).resolve()
    return Corpus(folder, _with_unique_ids(passages), len(hashes), tuple(skipped), hash_tree(hashes))


def _describe_bad_lines(lines: list[int]) -> str:
    if len(lines) == 1:
        return f"Line {lines[0]} is not a JSON record. The rest was read."
    more = f" and {len(lines) - _LINES_LISTED:,} more" if len(lines) > _LINES_LISTED else ""
    return f"Lines {', '.join(map(str, lines[:_LINES_LISTED]))}{more} are not JSON records. The rest was read."


def _passages(entry: Entry, limit: int, bad_lines: list[int]) -> Iterator[Document]:
    file, name = entry.path, Path(entry.name)
    suffix, stem = name.suffix.lower(), name.stem.replace("_", " ")
    if entry.reason:
        raise AnchorscopeError(entry.reason)
    if suffix not in ("", *PROSE, *TABLES):
        raise AnchorscopeError(f"Files that end in {name.suffix} are not read. Save a copy as text.")
    if (byte_count := file.stat().st_size) > MAX_FILE_BYTES:
        raise AnchorscopeError(f"It holds {size(byte_count)}; the limit is {size(MAX_FILE_BYTES)}.")
    text = read_text(file)
    if text.count("\n") > MAX_FILE_LINES or (suffix in JSON and text.count("{") > MAX_FILE_LINES):
        raise AnchorscopeError(f"It holds more than {MAX_FILE_LINES:,} lines or JSON objects. Split it.")

    def passage(own_id: str, chunk: Chunk, line: int) -> Document:
        return Document(own_id, chunk.text, chunk.title, metadata={"file": entry.name, "line": line})

    if suffix not in TABLES:
        for number, chunk in enumerate((chunk_markdown if suffix in MARKDOWN else chunk_text)(text, stem, limit), 1):
            yield passage(f"{entry.name}#{number}", chunk, chunk.line)
        return
    articles = _json_articles(text, file.name, bad_lines) if suffix in JSON else _table_articles(text, file.name)
    blanks = 0
    for place, article in enumerate(articles, 1):
        if not article.text and (blanks := blanks + 1) > _MOST_BLANK_RECORDS:
            raise AnchorscopeError(f"More than {_MOST_BLANK_RECORDS:,} of its records hold no text.")
        own_id, is_whole = article.id or f"{entry.name}#{place}", len(article.text) <= limit
        for number, chunk in enumerate(chunk_text(article.text, article.title or stem, limit), 1):
            yield passage(own_id if is_whole else f"{own_id}.{number}", chunk, article.line)


def _json_articles(text: str, name: str, bad_lines: list[int]) -> Iterator[_Article]:
    """Where some records are sound, the lines of the others are added to `bad_lines`."""
    is_sound, is_damaged, bad_items = False, False, 0
    for line, _, value, error in json_records(text, name):
        is_damaged |= error is not None
        if is_damaged and not isinstance(value, dict):  # a text or a list may be a fragment of a broken record
            value = None
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict | str):
                is_sound = True
                yield _article(item if isinstance(item, dict) else {"text": item}, line)
            elif (bad_items := bad_items + 1) > MAX_BAD_LINES:
                raise AnchorscopeError(f"More than {MAX_BAD_LINES:,} of its lines or items are not JSON records.")
            elif line not in bad_lines[-1:]:
                bad_lines.append(line)
    if bad_lines and not is_sound:
        raise AnchorscopeError(f"{name} holds neither JSON objects nor texts.", 'Write {"text": "…"}.')


def _table_articles(text: str, name: str) -> Iterator[_Article]:
    header = find_header(text, _meanings, enough_alone=frozenset({"text"}))
    _check_width(header.names)
    for line, _, cells, error in table_records(text, name, header, strict=False):
        if error:
            raise error
        if len(header.names) == 1:  # in a single column, a separator is text
            cells = [header.separator.join(cells)]
        _check_width(cells)
        columns = (cell.strip() or f"column {place}" for place, cell in enumerate(chain(header.names, repeat("")), 1))
        yield _article(dict(zip(columns, cells, strict=False)), line)


def _check_width(cells: list[str]) -> None:
    if len(cells) > MOST_COLUMNS:
        raise AnchorscopeError(f"It has more than {MOST_COLUMNS:,} columns.")


def _meanings(names: Iterable[str]) -> set[str]:
    keys = set(map(_key, names))
    return {
        meaning for meaning, own in (("id", _ID_KEYS), ("title", _TITLE_KEYS), ("text", _TEXT_KEYS)) if keys & {*own}
    }


def _article(fields: Mapping[str, object], line: int) -> _Article:
    """With no text field, the text is every other field under its name."""
    plain = {name: str(value).strip() for name, value in fields.items() if isinstance(value, str | int | float)}
    by_key = {_key(name): value for name, value in plain.items()}
    own_id, title, text = (
        next((by_key[key] for key in keys if key in by_key), "") for keys in (_ID_KEYS, _TITLE_KEYS, _TEXT_KEYS)
    )
    if "text" not in _meanings(fields):
        others = ((name, value) for name, value in plain.items() if _key(name) not in _ID_KEYS + _TITLE_KEYS)
        text = "\n".join(f"{name}: {value}" for name, value in others if value)
    return _Article(own_id, title, text or title, line)


def _key(name: str) -> str:
    return name.strip().lower()


def _with_unique_ids(passages: list[Document]) -> tuple[Document, ...]:
    """Qualify the ids that several records share, whether in different files or in one."""
    times = Counter(passage.id for passage in passages)
    seen: Counter[str] = Counter()
    for index, passage in enumerate(passages):
        if times[passage.id] > 1:
            seen[qualified := f"{passage.metadata['file']}#{passage.id}"] += 1
            passages[index] = replace(passage, id=f"{qualified} ({seen[qualified]})".removesuffix(" (1)"))
    return tuple(passages)


@dataclass(frozen=True)
class Chunk:
    title: str
    text: str
    line: int  # where it starts, from 1


def chunk_text(text: str, title: str, limit: int, first_line: int = 1) -> Iterator[Chunk]:
    """Cut chunks of at most `limit` characters. Together they hold all of `text` but the white space between them."""
    end = counted = 0
    line = first_line
    while found := _NOT_SPACE.search(text, end):
        start = found.start()
        window = text[start : start + limit + 1]
        end = start + (len(window) if len(window) <= limit else _best_break(window, limit))
        line, counted = line + text.count("\n", counted, start), start
        yield Chunk(title[:_LONGEST_TITLE], text[start:end].rstrip(), line)


def chunk_markdown(text: str, title: str, limit: int) -> Iterator[Chunk]:
    """A heading starts a new chunk and names it, after the first heading of the file."""
    start = 0
    if (front := _FRONT_MATTER.match(text)) and _NOT_SPACE.search(text, front.end()):  # alone, it is the note
        start = front.end()
        title = ((named := _FRONT_TITLE.search(front[1])) and named[1].strip(" \t\"'")) or title
    own_title, is_code, level, words, line = title, False, 0, "", 1 + text.count("\n", 0, start)

    def section(end: int, next_level: int) -> Iterator[Chunk]:
        body = text[start:end]  # from the end of its heading's line
        is_bare = not body.strip() and next_level <= level  # a heading over nothing is itself the note
        return chunk_text(words if is_bare else body, own_title, limit, line)

    for found in _FENCE_OR_HEADING.finditer(text, start):
        is_code ^= bool(found["fence"])
        if found["marks"] and not is_code:
            yield from section(found.start(), len(found["marks"]))
            words = found["words"].rstrip()
            words = words.rstrip("#").rstrip() if " #" in words else words
            if not level and found["marks"] == "#":
                title = words
            own_title = words if words == title else f"{title[:_LONGEST_TITLE]}: {words}"
            line, start, level = line + text.count("\n", start, found.end()), found.end(), len(found["marks"])
    yield from section(len(text), 0)


def _best_break(window: str, limit: int) -> int:
    for pattern in _BREAKS:
        ends = [found.end() for found in pattern.finditer(window) if len(window[: found.end()].rstrip()) <= limit]
        if ends and ends[-1] >= _LEAST_FILL * limit:
            return ends[-1]
    return limit
