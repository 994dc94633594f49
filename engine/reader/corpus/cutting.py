"""Cuts text into passages that a reader sees whole, at the most natural break that fits."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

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
class Chunk:
    title: str
    text: str
    line: int  # where it starts, from 1


def cut_text(text: str, title: str, limit: int, first_line: int = 1) -> Iterator[Chunk]:
    """Cut chunks of at most `limit` characters. Together they hold all of `text` but the white space between them."""
    end = counted = 0
    line = first_line
    while found := _NOT_SPACE.search(text, end):
        start = found.start()
        window = text[start : start + limit + 1]
        end = start + (len(window) if len(window) <= limit else _best_break(window, limit))
        line, counted = line + text.count("\n", counted, start), start
        yield Chunk(title[:_LONGEST_TITLE], text[start:end].rstrip(), line)


def cut_markdown(text: str, title: str, limit: int) -> Iterator[Chunk]:
    """A heading starts a new chunk and names it, after the first heading of the file."""
    start = 0
    if (front := _FRONT_MATTER.match(text)) and _NOT_SPACE.search(text, front.end()):  # alone, it is the note
        start = front.end()
        title = ((named := _FRONT_TITLE.search(front[1])) and named[1].strip(" \t\"'")) or title
    own_title, is_code, level, words, line = title, False, 0, "", 1 + text.count("\n", 0, start)

    def section(end: int, next_level: int) -> Iterator[Chunk]:
        body = text[start:end]  # from the end of its heading's line
        is_bare = not body.strip() and next_level <= level  # a heading over nothing is itself the note
        return cut_text(words if is_bare else body, own_title, limit, line)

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
