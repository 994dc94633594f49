"""These blocks say what a result is, apart from how the terminal, the window or a report shows it.

Every string here is plain text. Charts are in `chart.py`, because they need numpy and the terminal draws none.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, TypeAlias

from engine.core.palette import MARKS, Colour
from engine.core.results import Summary, Tone
from engine.core.wording import count

if TYPE_CHECKING:
    import numpy as np

    from engine.core.chart import Chart

Keys: TypeAlias = "np.ndarray | Sequence[float] | Sequence[str]"
Rows: TypeAlias = "np.ndarray | Sequence[int]"


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Text:
    """A text is a paragraph or a table's cell. A tone also gives it a mark, so that colour is never the only sign."""

    text: str
    tone: Tone | None = None
    muted: bool = False
    fixed: bool = False  # tokens, hashes and commands: a fixed font, with every space kept
    mark: str | None = None  # in place of the tone's own; empty where the words already say it

    @classmethod
    def of(cls, cell: "str | Text") -> "Text":
        return cell if isinstance(cell, Text) else cls(cell)

    @property
    def marked(self) -> str:
        mark = MARKS[self.tone] if self.tone and self.mark is None else self.mark
        return f"{mark} {self.text}" if mark else self.text


Cell = str | Text


@dataclass(frozen=True)
class Facts:
    """Facts are labels with their values."""

    pairs: Sequence[tuple[Cell, Cell]]
    title: str = ""


@dataclass(frozen=True)
class Shaded:
    """Each piece of this running text is shaded from 0 to 1. The terminal and Markdown leave it out."""

    caption: str
    pieces: Sequence[tuple[str, float]]


@dataclass(frozen=True)
class CellBar:
    """A bar fills a share of each cell, behind its text or else before it."""

    share: Callable[[int], float]
    colour: Colour = "reference"
    beside: bool = False


@dataclass(frozen=True)
class CellInterval:
    """Each cell draws a difference, on one scale with a line at 0. A row has its value, then any interval's ends."""

    values: Sequence[tuple[float, ...]]
    tone: Callable[[int], Tone | None]


@dataclass(frozen=True, eq=False)
class Column:
    """A column gives a cell only when it is asked for, by the row's number in the data."""

    title: str
    cell: Callable[[int], Cell]
    keys: "Keys | Callable[[], Keys] | None" = None  # one for each row, by which the window sorts
    _: KW_ONLY
    numeric: bool = False
    detail: bool = False  # too wide for the terminal, which prints it only with --rows
    # The rest concerns only the window.
    secondary: bool = False  # hidden while the table is too narrow for it
    stretch: bool = False
    width: int | None = None  # in pixels, and the least if it stretches; by default it fits the first rows
    elide_start: bool = False
    drawing: CellBar | CellInterval | None = None  # a column with a drawing and no title is shown nowhere else


@dataclass(frozen=True, eq=False)
class Table:
    """The window shows every row. Reports and the terminal show the first, and say how many are left out."""

    columns: Sequence[Column]
    rows: "int | Rows"  # how many there are, or their numbers in order
    title: str = ""
    _: KW_ONLY
    noun: str = "row"
    most_reported: int = 500
    most_printed: int = 40  # --rows lifts this limit
    first: Callable[[int], Rows] | None = None  # chooses the rows under a limit; the title then names that choice
    rest_in: str = ""  # what holds the rows that are left out, such as "an export as CSV"
    falling_by: str = ""  # the title of the column by which the window first sorts

    @classmethod
    def of(
        cls, headers: Sequence[str], rows: Sequence[Sequence[Cell]], numeric: Collection[int] = (), title: str = ""
    ) -> "Table":
        """Make a small table from cells that are at hand. `numeric` holds the places of the columns of numbers."""

        def column(place: int) -> Column:
            return Column(headers[place], lambda row: rows[row][place], numeric=place in numeric)

        return cls([column(place) for place in range(len(headers))], len(rows), title)

    @property
    def order(self) -> Rows:
        return range(self.rows) if isinstance(self.rows, int) else self.rows


@dataclass(frozen=True)
class Detail:
    """The terminal prints these blocks only with --rows. If they come from a generator, they cost it nothing."""

    blocks: Iterable["Block"]


@dataclass(frozen=True)
class Hint:
    """A hint is a line for the terminal alone, such as which flag to give next."""

    text: str
    tone: Tone | None = None


Block: TypeAlias = "Summary | Heading | Text | Facts | Table | Chart | Shaded | Detail | Hint"


@dataclass(frozen=True)
class Section:
    title: str  # may be empty where the first block is a verdict
    blocks: Iterable[Block]
    detail: bool = False  # as if all of it were a `Detail`
    printed: bool = True  # False keeps it out of the terminal, even with --rows
    printed_last: bool = False  # a report opens on its conclusion, but a terminal is read from the bottom


@dataclass(frozen=True)
class Sheet:
    """A sheet holds rows for a spreadsheet. Numbers stay numbers, and None is an empty cell."""

    headers: Sequence[str]
    rows: Iterable[Sequence[str | float | None]]


@dataclass(frozen=True)
class Grid:
    """A grid is a table or facts with every cell spelled out, for reports and the terminal."""

    headers: Sequence[str]  # empty for facts
    rows: Sequence[Sequence[Text]]
    numeric: Collection[int] = ()


StaticBlock: TypeAlias = "Summary | Heading | Text | Grid | Chart | Shaded"


def unwrapped(blocks: Iterable[Block], *, details: bool = True, hints: bool = False) -> Iterator[Block]:
    """Give the blocks with each `Detail` and `Hint` either opened or left out."""
    for block in blocks:
        if isinstance(block, Detail):
            if details:
                yield from unwrapped(block.blocks, hints=hints)
        elif isinstance(block, Hint):
            if hints:
                yield Text(block.text, block.tone)
        else:
            yield block


def for_report(blocks: Iterable[Block]) -> Iterator[StaticBlock]:
    for block in unwrapped(blocks):
        yield from _spelled_out(block, lambda table: table.most_reported, details=True)


def for_terminal(blocks: Iterable[Block], *, in_full: bool) -> Iterator[StaticBlock]:
    for block in unwrapped(blocks, details=in_full, hints=True):
        for part in _spelled_out(block, lambda table: None if in_full else table.most_printed, details=in_full):
            if isinstance(part, Summary | Heading | Text | Grid):
                yield part


def _spelled_out(block: Block, limit: Callable[[Table], int | None], *, details: bool) -> Iterator[StaticBlock]:
    if isinstance(block, Facts):
        if block.title and block.pairs:
            yield Heading(block.title)
        if block.pairs:
            yield Grid([], [[Text.of(label), Text.of(value)] for label, value in block.pairs])
    elif isinstance(block, Table):
        if len(block.order):
            yield from _first_rows(block, limit(block), details=details)
    elif not isinstance(block, Detail | Hint):
        yield block


def _first_rows(table: Table, limit: int | None, *, details: bool) -> Iterator[StaticBlock]:
    rows, title = table.order[:limit], table.title
    if table.first:
        rows, title = (table.order, "") if limit is None else (table.first(limit), title)
    columns = [column for column in table.columns if column.title or not column.drawing]
    columns = [column for column in columns if details or not column.detail]
    if title:
        yield Heading(title)
    yield Grid(
        [column.title for column in columns],
        [[Text.of(column.cell(int(row))) for column in columns] for row in rows],
        [place for place, column in enumerate(columns) if column.numeric],
    )
    if left_out := len(table.order) - len(rows):
        where = f", which {table.rest_in} holds" if table.rest_in else ""
        yield Text(f"… and {count(left_out, f'more {table.noun}')}{where}.", muted=True)
