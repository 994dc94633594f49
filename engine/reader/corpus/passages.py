"""Blocks are cut into passages, and each passage gets a title that says where in its document it stands."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, pairwise
from typing import Literal, NamedTuple

from engine.reader.corpus.blocks import LONGEST_HEADING, Block, Record, one_line

# With "lines", a passage keeps the line breaks of its file. With "pages", it keeps to one page.
Layout = Literal["lines", "pages", "free"]

LONGEST_TITLE = 120
SENTENCE_END = re.compile(
    r"[.!?](?<!\b[A-Za-z]\.)(?<!\b(?:Mr|Ms|Dr|St|No|vs|cf)\.)(?<!\b(?:Mrs|Fig|Inc)\.)[\"'”’)\]]*+(?=\s++[^\sa-z])"
    r"|(?<=[a-z]{5})(?<!approx)\.(?=\s)"  # no abbreviation is so long, so a name in lower case may follow
    r"|[。！？][」』”]?"  # noqa: RUF001
)

_LONGEST_OWN_TITLE = 300  # a title with no headings after it is not shortened up to here
_SHORT_HEADING = 45
_POINTER = re.compile(r"\b(?:follow(?:s|ing)|below|these|table|list)\b", re.IGNORECASE)
_LINE_END = re.compile(r"(?=\n)")
# For a sentence or row that is too long, from the most natural.
_BREAKS = tuple(map(re.compile, (r"[.!?][\"'”’)]?\s", r"\n", r";\s", r"[,:]\s|[，、；]", r"\s")))  # noqa: RUF001
_NOT_SPACE = re.compile(r"\S")
_LEAST_FILL = 0.3  # of the limit, for a break to be taken that is not forced
_MOST_LINE_BREAKS = 8  # in a row, that a passage spends on keeping its lines in step with the file's


class Passage(NamedTuple):
    title: str
    text: str
    place: int
    record: Record | None


class _Piece(NamedTuple):
    """A piece is never cut. It is a sentence, a row or a line of code, unless that exceeds the limit."""

    gap: str  # the white space before it
    text: str
    place: int
    leads: tuple[str, ...]  # the lead-in of its list or table, then the items that it belongs to
    wants: int = 0  # how many characters from its start had better stay together
    introduces: bool = False  # what it wants is the block after it
    is_first: bool = False  # it must start a passage


def cut_passages(blocks: Iterable[Block], limit: int, layout: Layout, file_title: str = "") -> Iterator[Passage]:
    """Cut passages of at most `limit` characters. Their texts and titles hold every word of the blocks and paths."""
    shown = {file_title}

    def filled() -> Iterator[Block]:
        for block in blocks:
            if block.text in block.path[-1:]:
                shown.add(block.text)
            if _NOT_SPACE.search(block.text):
                yield block

    for (path, record), section in groupby(filled(), lambda block: (block.path, block.record)):
        for first, text in _packed(_pieces(section, limit, layout), limit, layout):
            title = _title(path, first.leads)
            for depth, heading in enumerate(path):
                if heading not in shown and heading.rstrip(": ") not in title:  # no title has had room for it
                    above, apart = _title(path[: depth + 1], ()), record and Record(f"{record.id}.heading")
                    for start, end in _within_limit(heading, 0, len(heading), limit):
                        yield Passage(above, heading[start:end], first.place, apart)
                shown.add(heading)
            yield Passage(title, text, first.place, record)


def _packed(pieces: Iterable[_Piece], limit: int, layout: Layout) -> Iterator[tuple[_Piece, str]]:
    """Yield the first piece and the text of each passage."""
    first, text = None, ""
    for piece in pieces:
        room = limit - len(text) - len(piece.gap)
        if first and (
            piece.is_first
            or len(piece.text) > room
            or (room < piece.wants <= limit and (piece.introduces or len(text) >= _LEAST_FILL * limit))
            or piece.leads[: len(first.leads)] != first.leads
            or (layout == "pages" and piece.place != first.place)
        ):
            yield first, text
            first = None
        first, text = (first, text + piece.gap + piece.text) if first else (piece, piece.text)
    if first:
        yield first, text


def _pieces(blocks: Iterable[Block], limit: int, layout: Layout) -> Iterator[_Piece]:
    lead: tuple[str, ...] = ()
    led_kind, previous = "", None
    items: list[Block] = []
    for block, following in pairwise(chain(blocks, [Block("", 0)])):
        while items and items[-1].depth >= block.depth:
            items.pop()
        if not items and block.kind != led_kind:
            lead = ()
        leads = (*lead, *(item.text[:_LONGEST_OWN_TITLE] for item in items[-2:]))
        breaks = _line_breaks(previous, block, layout)
        own = _own_pieces(block, "\n" * breaks, leads, limit, layout)
        last = next(own)._replace(wants=len(block.text), is_first=breaks > _MOST_LINE_BREAKS)
        for piece in own:
            yield last
            last = piece
        if following.kind != "prose" and block.kind in ("prose", "item") and following.kind != block.kind:
            together = len(last.text) + _line_breaks(block, following, layout) + len(following.text)
            is_list = following.kind != "code" and _announces(last.text)
            may_lead = following.kind != "code" and (last.text == block.text.strip() or _POINTER.search(last.text))
            is_lead = (may_lead or _announces(last.text)) and any(map(str.isalpha, last.text))
            if block.kind == "prose" and not items and is_lead:
                lead, led_kind = (last.text,), following.kind
                last = last._replace(leads=lead, is_first=True) if is_list else last
            last = last._replace(wants=together, introduces=True) if together <= limit else last
        elif block.kind == "prose" and following.text and _announces(last.text):  # a label stays with its paragraph
            last = last._replace(wants=min(len(last.text) + 2 + len(following.text), limit))
        yield last
        if block.kind == "item":
            items.append(block)
        previous = block


def _announces(sentence: str) -> bool:
    """Tell whether a sentence clearly introduces a list. If so, it joins the title of every passage of the list."""
    return sentence.endswith((":", "：")) or (sentence[-1].isalnum() and len(sentence) <= LONGEST_HEADING)  # noqa: RUF001


def _line_breaks(previous: Block | None, block: Block, layout: Layout) -> int:
    if previous is None:
        return 0
    if layout == "lines":
        return max(block.place - previous.place - previous.text.rstrip().count("\n"), 1)
    return 1 if previous.kind == block.kind != "prose" else 2


def _own_pieces(block: Block, gap: str, leads: tuple[str, ...], limit: int, layout: Layout) -> Iterator[_Piece]:
    text, place, done = block.text, block.place, 0
    is_whole = block.kind != "prose" and len(text) <= limit
    ends = () if is_whole else (_LINE_END if block.kind == "code" else SENTENCE_END).finditer(text)
    later_leads = leads
    if block.kind in ("row", "item"):  # what is cut from a long one keeps its opening as context
        later_leads = (*leads, text[: 2 * LONGEST_HEADING].partition("; ")[0])
    counted = 0
    for opening, closing in pairwise(chain([0], (found.end() for found in ends), [len(text)])):
        for start, end in _within_limit(text, opening, closing, limit):
            if layout == "lines":
                place, counted = place + text.count("\n", counted, start), start
            yield _Piece(gap + text[done:start], text[start:end], place, leads)
            gap, done, leads = "", end, later_leads


def _within_limit(text: str, start: int, stop: int, limit: int) -> Iterator[tuple[int, int]]:
    """Yield the bounds of the parts of `text[start:stop]`, without the white space around them."""
    while found := _NOT_SPACE.search(text, start, stop):
        window = text[found.start() : min(found.start() + limit + 1, stop)]
        length = len(window) if len(window) <= limit else _best_break(window, limit)
        yield found.start(), found.start() + len(window[:length].rstrip())
        start = found.start() + length


def _best_break(window: str, limit: int) -> int:
    for pattern in _BREAKS:
        ends = [found.end() for found in pattern.finditer(window) if found.end() <= limit or window[-1].isspace()]
        if ends and (ends[-1] >= _LEAST_FILL * limit or pattern is _BREAKS[-1]):
            return ends[-1]
    return limit


def _title(path: tuple[str, ...], leads: tuple[str, ...]) -> str:
    """The document's title, the nearest heading and the nearest lead are the last to be given up."""
    if len(path) == 1 and not leads and len(path[0]) <= _LONGEST_OWN_TITLE:
        return path[0]
    headings = [heading.rstrip(": ") or heading for heading, _ in groupby(path)]
    if len(headings) > 1 and f" {headings[1]} " in f" {headings[0]} ":  # as in "Backups - Manual"
        del headings[1]
    ends = [_gist(lead) for lead in leads]
    parts = [part for part, _ in groupby([*headings, *ends]) if part]
    nearest = min(len(headings), len(parts)) - 1
    for place in range(len(parts)):
        if len(": ".join(parts)) > LONGEST_TITLE:
            parts[place] = _clipped(parts[place], LONGEST_HEADING if place >= nearest else _SHORT_HEADING)
    for place in range(1, len(parts) - 1):
        if len(_joined(parts)) > LONGEST_TITLE and place != nearest:
            parts[place] = "…"
    for place in (0, -1):
        if (excess := len(_joined(parts)) - LONGEST_TITLE) > 0 and place % len(parts) != nearest:
            parts[place] = _clipped(parts[place], max(len(parts[place]) - excess, 20))
    return _joined(parts)


def _joined(parts: list[str]) -> str:
    return ": ".join(part for part, _ in groupby(parts)).replace("…: …", "…")


def _gist(lead: str) -> str:
    """A lead-in has its subject at the start, and says at the end what follows."""
    lead = one_line(lead).lstrip("-*+• ").rstrip(":.： ")  # noqa: RUF001
    if len(lead) <= LONGEST_HEADING:
        return lead
    half = LONGEST_HEADING // 2
    return f"{_clipped(lead, half)} {lead[1 - half :].partition(' ')[2]}".rstrip()


def _clipped(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    words = text[:length].rpartition(" ")[0]
    return (words if 2 * len(words) > length else text[: length - 1]).rstrip(" ,;:") + "…"
