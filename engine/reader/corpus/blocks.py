"""Every kind of file is read as blocks: paragraphs, list items, rows and code, each with the headings above it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from engine.core.errors import AnchorscopeError
from engine.core.files import read_text
from engine.core.progress import Progress

Kind = Literal["prose", "item", "row", "code"]

MAX_FILE_LINES = 1_000_000  # and as many JSON objects, which take far more time and memory than their bytes do
MAX_TEXT_BYTES = 2**26  # of a text file, and of what a PDF or Word file unpacks to
LONGEST_HEADING = 70  # that a title always has room for
LABEL_LEVEL = 1000  # a term or a caption is a heading below all others

_PLACEHOLDER_TITLE = re.compile(
    r"^(?:\(?(?:untitled|anonymous|unspecified)|(?:word )?document ?\d*$)|\.[a-z]{3,4}$", re.I
)


@dataclass(frozen=True, eq=False, slots=True)
class Record:
    """The blocks of a record are never packed with those of another, even one that has the same id."""

    id: str


class Block(NamedTuple):
    text: str
    place: int  # the line, page or paragraph where it starts, from 1
    path: tuple[str, ...] = ()  # the document's title, then the headings
    kind: Kind = "prose"
    depth: int = 0  # it belongs to the nearest item above it that is less deep
    record: Record | None = None


@dataclass
class Source:
    """A source is a file that is being read."""

    path: Path
    name: str  # relative to the corpus
    byte_count: int
    progress: Progress
    unread: list[str] = field(default_factory=list)  # a sentence for each part of it that was left out
    extent: int = 0  # its number of lines, pages or paragraphs, once that is known
    _bytes_done: int = 0

    @property
    def title(self) -> str:
        """This is the title of a document that gives itself none."""
        return Path(self.name).stem.replace("_", " ")

    def text(self) -> str:
        text = read_text(self.path)
        self.extent = text.count("\n") + 1
        if self.extent > MAX_FILE_LINES + 1:
            raise too_many_lines()
        return text

    def reach(self, share: float) -> None:
        """Report how much of the file is done. This raises if the job was cancelled."""
        done = max(int(min(share, 1) * self.byte_count), self._bytes_done)
        self.progress.advance(done - self._bytes_done)
        self._bytes_done = done


class Outline:
    """It follows a document's headings, and makes the blocks that stand under them."""

    def __init__(self, title: str) -> None:
        self._path: tuple[str, ...] = (title,)
        self._levels = [0]
        self._headings_seen = 0
        self._bare: Block | None = None  # the last heading, while nothing stands under it

    def name(self, title: str, place: int) -> Iterator[Block]:
        """Give the document its title. If it has one, this is a heading of the first level."""
        return self.heading(title, 1, place, may_name=True)

    def heading(self, text: str, level: int, place: int, *, may_name: bool = False) -> Iterator[Block]:
        if not (text := one_line(text)):
            return
        yield from self.close(level)
        self._headings_seen += 1
        if self._headings_seen == 2 and self._path == (text,):  # a page often prints its title as its first heading
            return
        if may_name and level == 1 and self._headings_seen == 1:
            self._path, self._levels = (text,), [0]
        else:
            self._path, self._levels = (*self._path, text), [*self._levels, level]
        self._bare = Block(text, place, self._path)
        if len(text) > LONGEST_HEADING:
            yield self.block(text, place)

    def block(self, text: str, place: int, kind: Kind = "prose", depth: int = 0) -> Block:
        self._bare = None
        return Block(text, place, self._path, kind, depth)

    def close(self, level: int = 0) -> Iterator[Block]:
        """End the sections of this level and below, or else the document. A heading over nothing is itself a note."""
        if self._bare and self._levels[-1] >= level:
            yield self._bare
            self._bare = None
        while self._levels[-1] >= max(level, 1):
            self._path, self._levels = self._path[:-1], self._levels[:-1]


def one_line(text: str) -> str:
    return " ".join(text.split())


def lines_of(text: str) -> Iterator[str]:
    """Yield the lines one by one, which `str.split` would hold all at once."""
    start = 0
    while (end := text.find("\n", start)) >= 0:
        yield text[start:end]
        start = end + 1
    yield text[start:]


def too_many_lines() -> AnchorscopeError:
    return AnchorscopeError(f"It holds more than {MAX_FILE_LINES:,} lines or JSON objects. Split it.")


def is_real_title(text: str) -> bool:
    """Programs fill the title in a file's properties with a placeholder, or with the name of some other file."""
    return any(map(str.isalpha, text)) and not _PLACEHOLDER_TITLE.search(text.strip())
