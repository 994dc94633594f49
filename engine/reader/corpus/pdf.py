"""A PDF only says where its letters are. This finds the headings, paragraphs, lists and tables that they make."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, groupby, pairwise
from typing import NamedTuple

from engine.core.errors import AnchorscopeError
from engine.core.wording import listed
from engine.reader.corpus.blocks import LABEL_LEVEL, LONGEST_HEADING, Block, Outline, Source, is_real_title
from engine.reader.corpus.passages import SENTENCE_END
from engine.reader.corpus.pdf_pages import Bookmark, Line, Pages, Span, read_pages
from engine.reader.corpus.tables import Cell, Row, table_blocks

_BULLET = re.compile(r"(?:[•◦▪■●○‣·*–-]|\(?(?:\d{1,2}|[a-z])[.)])(?:\s|$)|•")
_LEADER = re.compile(r"(?: ?\.){5,} ?")  # the dots in a table of contents
_PAGE_NUMBER = re.compile(r"\b\d{1,5}\b")
_WORDS = re.compile(r"\w+(?:-\w+)*")
_ENDS_SENTENCE = re.compile(r"[.!?:。][\"'”’)]?$")
_UNSPACED = re.compile(r"[\u3000-\u30ff\u4e00-\u9fff\uff00-\uffef]{2}")  # Chinese and Japanese
_LARGER = 1.15  # than the body, for a heading
_LONGEST_HEADING = 150
_UNLISTED_LEVEL = 100  # a heading that the bookmarks leave out is below those that they have
_MOST_FRONT_PAGES = 40  # by which a printed page number may differ from the page's place
_RANGES_LISTED = 10
_CODE_DEPTH = 1000  # code belongs to the item above it


class _Heading(NamedTuple):
    text: str
    level: int
    height: int  # how many lines it takes up; none if it is only in the bookmarks


def read_pdf(source: Source) -> Iterator[Block]:
    pages = read_pages(source, 0.8)
    source.extent = len(pages.lines)
    if pages.scanned and not any(pages.lines) and not any(pages.notes):
        raise AnchorscopeError("It is a scan with no text. Run text recognition (OCR) on it, and save it again.")
    if pages.scanned:
        source.unread.append(f"{_pages_are(pages.scanned, 'a scan', 'scans')} with no text.")
    if pages.damaged:
        source.unread.append(f"{_pages_are(pages.damaged, 'damaged', 'damaged')}.")
    if any(pages.lines) or any(pages.notes):
        yield from _Reading(pages, source).blocks()


def _pages_are(numbers: list[int], one: str, several: str) -> str:
    if len(numbers) == 1:
        return f"Page {numbers[0]} is {one}"
    runs = [[page for _, page in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    names = [name for run in runs for name in ([f"{run[0]} to {run[-1]}"] if len(run) > 2 else map(str, run))]
    return f"Pages {listed([*names[:_RANGES_LISTED], 'others'] if names[_RANGES_LISTED:] else names)} are {several}"


class _Reading:
    def __init__(self, pages: Pages, source: Source) -> None:
        self._pages, self._source, self._outline = pages, source, Outline(source.title)
        sizes: Counter[float] = Counter()
        self._words: set[str] = set()
        for lines in pages.lines:
            source.progress.check()
            for line in lines:
                sizes[line.size] += 1 if line.is_fixed else len(line.text)
            # The ends of lines are left out, because they may be halves of words.
            self._words.update(word for line in lines for word in _WORDS.findall(line.text.lower())[1:-1])
        self._body = max(sizes, key=sizes.__getitem__, default=0)
        self._levels: dict[float, int] = {}  # by size, as the bookmarks have shown
        self._term: Line | None = None  # whose definition is being read
        self._columns: Row | None = None  # the header of a table that reached the end of its page

    def blocks(self) -> Iterator[Block]:
        outline, notes = self._outline, self._pages.notes
        pages, running = self._without_running_lines()
        marks = defaultdict(list)
        for mark in self._pages.bookmarks:
            marks[mark.page].append(mark)
        yield from self._title(pages[0])
        for number, lines in enumerate(pages, 1):
            self._source.progress.check()
            if number < len(pages):
                self._finish_sentence(lines, pages[number])
            done = 0
            for at, heading in self._headings(lines, marks[number]):
                yield from self._section(lines[done:at], number)
                yield from outline.heading(heading.text, heading.level, number)
                done, self._columns = max(done, at + heading.height), None
            yield from self._section(lines[done:], number)
            yield from (outline.block(note, number, "row") for note in notes[number - 1])
        yield from outline.close(1)
        for line in running:
            yield outline.block(line.text, line.page, "row")
        yield from outline.close()

    def _title(self, lines: list[Line]) -> Iterator[Block]:
        """The title is in the file's properties, or else is the largest type on its cover or in the whole document."""
        largest = max((line.size for line in lines), default=0)
        runs = groupby(lines[:6], lambda line: line.size == largest >= _LARGER * self._body)
        own = next((list(run) for is_largest, run in runs if is_largest), [])
        is_alone = len(own) == sum(line.size >= largest for line in chain(*self._pages.lines))
        if own[1:] and own[0].left - largest > own[-1].left <= min(line.left for line in lines) + 1:
            own, is_alone = own[:-1], True  # a centred title, and a heading in the same type at the margin
        is_cover = len(lines) < 12 and len(self._pages.lines) > 2 and all(line.text[-1] != "." for line in lines)
        if is_real_title(self._pages.title):
            yield from self._outline.name(self._pages.title, 1)
        elif own and (is_alone or is_cover):
            lines[:] = [line for line in lines if line not in own]
            yield from self._outline.name(self._joined(own), 1)

    def _without_running_lines(self) -> tuple[list[list[Line]], list[Line]]:
        """Take out the headers and footers, which would cut into sentences. Return each different one once."""

        def keys(line: Line) -> list[tuple[int, str, int]]:
            """A line is the same as another that differs only by a number that goes up with the pages."""
            found = [(round(line.base), line.text, 0)]
            for number in _PAGE_NUMBER.finditer(line.text):
                if abs(ahead := int(number[0]) - line.page) <= _MOST_FRONT_PAGES:
                    found.append(
                        (round(line.base), f"{line.text[: number.start()]}#{line.text[number.end() :]}", ahead)
                    )
            return found

        def candidates(lines: list[Line]) -> set[Line]:
            """Only a line that stands apart, above or below all the others, can be one."""
            heights = sorted({round(line.base) for line in lines})
            apart = [low for low, high in pairwise(heights[:2]) if high - low > 2 * self._body]
            apart += [high for low, high in pairwise(heights[-2:]) if high - low > 2 * self._body]
            return {line for line in lines if round(line.base) in apart and self._is_in_margin(line)}

        edges = [candidates(lines) for lines in self._pages.lines]
        times = Counter(key for lines in edges for line in lines for key in keys(line))
        heights = {key[0] for key, seen in times.items() if seen >= min(3, max(len(edges), 2))}
        pages = []
        running: dict[str, Line] = {}
        for lines, edge in zip(self._pages.lines, edges, strict=True):
            taken = [line for line in lines if line in edge and round(line.base) in heights]
            taken = [line for line in taken if len(line.text) < 60 or max(map(times.__getitem__, keys(line))) > 1]
            pages.append([line for line in lines if line not in taken])
            for line in taken:
                key = max(keys(line), key=times.__getitem__)
                if key[1] != "#":
                    running.setdefault(key[1], line)
        return pages, list(running.values())

    def _is_in_margin(self, line: Line) -> bool:
        """TeX sets its headers and page numbers far in, where other programs put a page's first heading."""
        is_plain = line.size <= self._body and not line.is_bold
        return not (0.2 < line.altitude < 0.87 if is_plain else 0.08 < line.altitude < 0.93)

    def _finish_sentence(self, lines: list[Line], following: list[Line]) -> None:
        """Move the end of a sentence back from the next page, so that it is cited where it starts."""
        while lines and following and not _ENDS_SENTENCE.search(lines[-1].text):
            last, first = lines[-1], following[0]
            is_prose = not any(line.is_fixed or line.is_bold or line.spans[1:] for line in (last, first))
            is_wrapped = len(last.text) > 40 and len(last.text) > 0.8 * len(first.text)
            if not (is_prose and is_wrapped and last.size == first.size) or _BULLET.match(first.text):
                return
            ends = (SENTENCE_END.search(line.text + " X") for line in following[:4])
            if not any(ends):
                return
            end = found.end() if (found := SENTENCE_END.search(first.text)) else len(first.text)
            lines[-1] = last._replace(text=self._joined([last, first._replace(text=first.text[:end])]))
            following[:1] = [first._replace(text=first.text[end:].strip())] if found and first.text[end:] else []

    def _headings(self, lines: list[Line], marks: list[Bookmark]) -> list[tuple[int, _Heading]]:
        found: list[tuple[int, _Heading]] = []
        taken: set[int] = set()
        squeezed = [_squeezed(line.text) for line in lines] if marks else []
        for mark in marks:
            start = max(taken, default=-1) + 1
            if own := _printed(mark, lines, squeezed, start):
                taken.update(own)
                text = self._joined(lines[own.start : own.stop])
                if lines[own.start].size >= _LARGER * self._body:
                    self._levels.setdefault(lines[own.start].size, mark.level)
                found.append((own.start, _Heading(text, mark.level, len(own))))
            else:
                below = (at for at in range(start, len(lines)) if mark.top is None or lines[at].base <= mark.top)
                found.append((next(below, len(lines)), _Heading(mark.title, mark.level, 0)))
        for (size, is_evident), run in groupby(
            range(len(lines)), lambda at: (lines[at].size, at not in taken and self._stands_out(lines[at]))
        ):
            places = list(run)
            text = self._joined(lines[places[0] : places[-1] + 1]) if is_evident else ""
            above = lines[places[0] - 1] if places[0] else None
            is_apart = above is None or above.size != size or not 0 < above.base - lines[places[0]].base < 1.4 * size
            if 0 < len(text) <= _LONGEST_HEADING and len(places) <= 3 and is_apart and text[-1] not in ".,;:":
                level = self._levels.get(size, _UNLISTED_LEVEL + max(200 - round(2 * size), 0))
                found.append((places[0], _Heading(text, level, len(places))))
        return sorted(found, key=lambda pair: pair[0])

    def _stands_out(self, line: Line) -> bool:
        if len(line.spans) > 1 + line.text[0].isdigit() or _LEADER.search(line.text):
            return False
        is_strong = line.size >= _LARGER * self._body or (line.is_bold and line.size >= self._body)
        return is_strong and not line.is_fixed and any(map(str.isalpha, line.text))

    def _section(self, lines: list[Line], page: int) -> Iterator[Block]:
        done = at = 0
        while at < len(lines):
            grid, end = _table(lines, at)
            if not grid:
                at += 1
                continue
            rows = [Row(page, [self._cell(cell) for cell in cells]) for cells in grid]
            yield from self._paragraphs(lines[done:at], page)
            header, done = rows[0], end
            if not at and (before := self._columns) and len(before.cells) == len(header.cells):
                rows, header = rows if before.cells == header.cells else [before, *rows], before
            yield from table_blocks(rows, self._outline)
            at, self._columns = done, header
        if done < len(lines):
            self._columns = None
        yield from self._paragraphs(lines[done:], page)

    def _cell(self, lines: list[Line]) -> Cell:
        return Cell(self._joined(lines), lines[0].is_bold) if lines else Cell("")

    def _paragraphs(self, lines: list[Line], page: int) -> Iterator[Block]:
        steps = sorted(step for one, two in pairwise(lines) if (step := one.base - two.base) > 0.9 * two.size)
        spacing = steps[len(steps) // 4] if steps else 0
        starts = [0] if lines else []
        for at in range(1, len(lines)):
            if _starts_block(lines, at, starts[-1], spacing):
                starts.append(at)
        for start, end in pairwise([*starts, len(lines)]):
            own = lines[start:end]
            if self._term and own[0].left < self._term.left + own[0].size / 2:
                yield from self._outline.close(LABEL_LEVEL)
                self._term = None
            if len(own) == 1 and end < len(lines) and _is_term(own[0], lines[end]):
                yield from self._outline.heading(own[0].text, LABEL_LEVEL, page)
                self._term = own[0]
            elif all(line.is_fixed for line in own):
                yield self._outline.block("\n".join(line.text for line in own), page, "code", _CODE_DEPTH)
            elif _BULLET.match(own[0].text) or _LEADER.search(own[-1].text):
                text = _LEADER.sub(" … ", self._joined(own))
                yield self._outline.block(text, page, "item", 1 + max(round(own[0].left / 8), 0))
            else:
                yield self._outline.block(self._joined(own), page)

    def _joined(self, lines: list[Line]) -> str:
        parts = [lines[0].text]
        for line in lines[1:]:
            above = parts[-1]
            if above.endswith("-") and above[-2:-1].isalnum():
                parts[-1] = above if self._is_compound(above, line.text) else above[:-1]
            elif not _UNSPACED.match(above[-1:] + line.text[:1]):
                parts.append(" ")
            parts.append(line.text)
        return "".join(parts)

    def _is_compound(self, above: str, below: str) -> bool:
        """Tell a hyphen of the word's own from one that only breaks it, by how the document writes it elsewhere."""
        if not (found := _WORDS.match(below)):
            return True
        head, tail = _WORDS.findall(above[-80:])[-1], found[0]
        if (head + tail).lower() in self._words:
            return False
        if (head + tail).isupper() and (head + tail).isalpha():
            return head.lower() in self._words and tail.lower() in self._words
        if not (tail[0].islower() and head[-1].isalpha()) or "-" in head or f"{head}-{tail}".lower() in self._words:
            return True
        return min(len(head), len(tail)) > 3 and {head.lower(), tail.lower()} <= self._words


def _starts_block(lines: list[Line], at: int, start: int, spacing: float) -> bool:
    above, line, first = lines[at - 1], lines[at], lines[start]
    step, size = above.base - line.base, max(above.size, line.size)
    if _BULLET.fullmatch(above.text) or abs(step) < 0.6 * size:  # a bullet or a raised figure on a line of its own
        return False
    if step > min(max(1.25 * spacing, 1.3 * size), 2.6 * size) or abs(above.size - line.size) > 0.15 * size:
        return True
    if _LEADER.search(above.text) or (at == start + 1 and _is_term(above, line)):
        return True
    if first.is_fixed and above.is_fixed:
        return not line.is_fixed
    near = lines[max(at - 3, 0) : at + 3]
    edge = max(other.right for other in near if other.left < above.right or other is above)
    first_word = (line.right - line.left) * (len(line.text.split()[0]) + 1) / len(line.text)
    had_room = above.right + first_word + size < edge  # so the line was ended on purpose
    is_ended = bool(_ENDS_SENTENCE.search(above.text))
    if _BULLET.match(line.text):
        return had_room or is_ended or not line.text[0].isalnum() or bool(_BULLET.match(first.text))
    if line.text[0].islower() and not is_ended and not line.is_fixed:
        return False
    is_indented = is_ended and step > 0 and line.left > above.left + 0.8 * size and not _BULLET.match(first.text)
    is_label = (
        edge - above.left < 20 * size and not above.text.endswith((",", "-")) and not is_ended and at == start + 1
    )
    return had_room or is_indented or is_label


def _is_term(line: Line, below: Line) -> bool:
    """A term is a few words at the margin, over prose that is indented."""
    if len(line.text) > LONGEST_HEADING or line.text[-1] in ".,;:!?-" or _BULLET.match(line.text):
        return False
    is_near = 0 < line.base - below.base < 2.6 * line.size
    is_indented = line.size < below.left - line.left < 8 * line.size and below.right > line.right
    is_prose = below.text[0].isupper() and not below.is_fixed and not _LEADER.search(line.text + below.text)
    return is_near and is_indented and is_prose


def _table(lines: list[Line], start: int) -> tuple[list[list[list[Line]]], int]:
    """Gather the lines from `start` on whose parts stand in the columns of the first.

    Return the lines of each cell of each row, and where the table ends. There are no rows if no table starts here.
    """
    header, columns = lines[start], lines[start].spans
    is_labelled = columns[-1].text.startswith(("[", "("))  # as an equation is, or an entry in a reference manual
    if len(columns) < 2 or header.is_fixed or is_labelled or _BULLET.fullmatch(columns[0].text):
        return [], start
    may_wrap = header.is_bold or len(columns) > 2  # with less to go by, prose would pass for a cell
    rows: list[list[list[Line]]] = []
    column, lowest, ends = len(columns), header.base, []
    for at in range(start, len(lines)):
        line = lines[at]
        places = [_column_of(span, columns) for span in line.spans]
        drop = (lowest - line.base) / max(line.size, 1)
        is_near = drop < 2.5 or any(other.base > line.base for other in lines[at + 1 : at + 2])  # beside a taller cell
        is_loose = len(places) < 2 and not (may_wrap and is_near and line.size <= header.size)
        if is_loose or -1 in places or places != sorted(set(places)) or _LEADER.search(line.text):
            break
        # Cells come one after the other, each with all its lines. So going back to the left starts a row.
        if (not places[0] and column) or (places[0] <= column and drop > 1.4):
            rows.append([[] for _ in columns])
            ends.append(at)
        elif not rows:
            break
        for column, span in zip(places, line.spans, strict=True):
            rows[-1][column].append(line._replace(text=span.text))
        lowest, ends[-1] = min(lowest, line.base), at + 1
    while rows and sum(map(bool, rows[-1])) < 2:
        del rows[-1], ends[-1]
    # A first row that repeats a word of the line above it shows that this was no header.
    if len(rows) < 2 or any(cell and cell[0].text == name.text for name, cell in zip(columns, rows[1], strict=True)):
        return [], start
    return rows, ends[-1]


def _column_of(span: Span, columns: tuple[Span, ...]) -> int:
    """Return the column that a part of a line is nearest to, or -1 if it lies across two."""
    gaps = [max(top.left - span.right, span.left - top.right, 0) for top in columns]
    return -1 if gaps.count(0) > 1 else gaps.index(min(gaps))


def _printed(mark: Bookmark, lines: list[Line], squeezed: list[str], start: int) -> range | None:
    """Find the lines on which a bookmark's heading is printed, perhaps with a number that the bookmark lacks."""
    wanted, found = _squeezed(mark.title), []
    for at in range(start, len(lines)):
        for end in range(at + 1, min(at + 3, len(lines)) + 1):
            text = "".join(squeezed[at:end])
            if wanted and squeezed[at] and text.endswith(wanted) and _is_numbering(text.removesuffix(wanted)):
                found.append(range(at, end))
                break
    return max(found, key=lambda own: (lines[own[-1]].size, lines[own[-1]].is_bold), default=None)


def _is_numbering(text: str) -> bool:
    return len(text.removeprefix("chapter").removeprefix("appendix").strip("0123456789")) <= 1


def _squeezed(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
