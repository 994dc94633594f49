"""Cutting text into passages that a reader sees whole, at the most natural break that fits."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_HEADING = re.compile(r" {0,3}(#{1,6})\s+(\S.*)")
_FENCES = ("```", "~~~")
_FRONT_MATTER = re.compile(r"---\n(\w[\w -]*:.*\n(?:.*\n){0,60}?)---[ \t]*(?:\n|\Z)")
_FRONT_TITLE = re.compile(r"^title:(.+)$", re.MULTILINE | re.IGNORECASE)
# From the most natural: a paragraph's end, a sentence's, a line's, a word's.
_BREAKS = tuple(map(re.compile, (r"\n[ \t]*\n", r"[.!?][\"'”’)]?\s|[。！？]", r"\n", r"\s")))  # noqa: RUF001
_NOT_SPACE = re.compile(r"\S")
_LEAST_FILL = 0.3  # of the limit, for a break to be taken
_LONGEST_TITLE = 120


@dataclass(frozen=True)
class Piece:
    title: str
    text: str
    line: int  # where it starts, from 1


def cut_text(text: str, title: str, limit: int, first_line: int = 1) -> Iterator[Piece]:
    """Pieces of at most `limit` characters. Together they hold all of `text` but the white space between them."""
    end = counted = 0
    line = first_line
    while found := _NOT_SPACE.search(text, end):
        start = found.start()
        window = text[start : start + limit + 1]
        end = start + (len(window) if len(window) <= limit else _best_break(window, limit))
        line, counted = line + text.count("\n", counted, start), start
        yield Piece(title[:_LONGEST_TITLE], text[start:end].rstrip(), line)


def cut_markdown(text: str, title: str, limit: int) -> Iterator[Piece]:
    """A heading starts a new piece and names it, after the first heading of the file."""
    start = 0
    if front := _FRONT_MATTER.match(text):
        start = front.group().count("\n")
        title = ((named := _FRONT_TITLE.search(front[1])) and named[1].strip(" \t\"'")) or title
    lines, own_title, is_code, level, words = text.split("\n"), title, False, 0, ""

    def section(end: int, next_level: int) -> Iterator[Piece]:
        body = "\n".join(lines[start:end])
        if body.strip() or next_level > level:
            return cut_text(body, own_title, limit, start + 1)
        return cut_text(words, own_title, limit, start)  # a heading over nothing is itself the note

    for index in range(start, len(lines)):
        is_code ^= lines[index].lstrip().startswith(_FENCES)
        if not is_code and (heading := _HEADING.fullmatch(lines[index])):
            yield from section(index, len(heading[1]))
            words = heading[2].rstrip(" \t").rstrip("#").rstrip() if " #" in heading[2] else heading[2].rstrip()
            if not level and heading[1] == "#":
                title = words
            own_title, start, level = words if words == title else f"{title}: {words}", index + 1, len(heading[1])
    yield from section(len(lines), 0)


def _best_break(window: str, limit: int) -> int:
    for pattern in _BREAKS:
        ends = [found.end() for found in pattern.finditer(window) if len(window[: found.end()].rstrip()) <= limit]
        if ends and ends[-1] >= _LEAST_FILL * limit:
            return ends[-1]
    return limit
