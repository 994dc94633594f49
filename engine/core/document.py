"""What a report says, apart from how HTML, Markdown or PDF spells it. Every string here is plain text."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from engine.core.palette import MARKS
from engine.core.results import Summary, Tone

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Text:
    """A paragraph, or a table's cell. A tone also gives it that tone's mark."""

    text: str
    tone: Tone | None = None
    muted: bool = False
    fixed: bool = False  # tokens, hashes and commands: a fixed font, with every space kept

    @classmethod
    def of(cls, cell: "str | Text") -> "Text":
        return cell if isinstance(cell, Text) else cls(cell)

    @property
    def marked(self) -> str:
        return f"{MARKS[self.tone]} {self.text}" if self.tone else self.text


Row = Sequence[str | Text]


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]  # empty for a table of labels and values
    rows: Sequence[Row]
    numeric: Collection[int] = ()  # the columns to align right


@dataclass(frozen=True)
class Plot:
    """`draw` gets styled axes on white. It should take its colours from `palette.LIGHT`."""

    caption: str
    draw: Callable[["Axes"], object]
    height: float = 2.6  # inches, of a width of 9.6


@dataclass(frozen=True)
class Shaded:
    """Running text whose pieces are shaded from 0 to 1."""

    caption: str
    pieces: Sequence[tuple[str, float]]


Block = Summary | Heading | Text | Table | Plot | Shaded


@dataclass(frozen=True)
class Section:
    title: str  # may be empty where the first block is a verdict
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Sheet:
    """Rows for a spreadsheet. Numbers stay numbers, and None is an empty cell."""

    headers: Sequence[str]
    rows: Iterable[Sequence[str | float | None]]
