"""This module reads plain text, reStructuredText, logs and settings files. Their words stay as they were written."""

import re
from collections.abc import Iterator
from itertools import groupby

from engine.reader.corpus.blocks import LABEL_LEVEL, LONGEST_HEADING, Block, Outline, Source, lines_of, one_line

_RULE = re.compile(r"([=\-~^*#+\"'`_])\1{2,}\s*")
_BULLET = re.compile(r"\s*(?:[-*+•–]|\(?(?:\d{1,3}|[a-z#])[.)])\s+\S")
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")  # what a terminal was told, in a saved log
_SECTION = re.compile(r"\[\[?([^\[\]]+)\]\]?\s*")
_DIRECTIVE_OF_CODE = re.compile(r"\s*\.\. (?:code|sourcecode|code-block)::")
_GRID_BORDER = re.compile(r"\s*\+(?:[-=]+\+)+\s*|\s*=+(?: +=+)+\s*")


def read_prose(source: Source) -> Iterator[Block]:
    outline = Outline(source.title)
    styles: list[tuple[str, bool]] = []  # as in reStructuredText, a style's level is the order of its first use
    code_indent = None  # what is indented further than this is code
    for line, lines in _paragraphs(source):
        done = 0
        while found := _heading(lines[done : done + 3]):
            words, style, height = found
            styles += [style] if style not in styles else []
            yield from outline.heading(words, styles.index(style) + 1, line + done, may_name=True)
            done, code_indent = done + height, None
        line, lines = line + done, lines[done:]
        if not lines:
            continue
        indent = _indent(lines[0])
        if indent == 0:
            yield from outline.close(LABEL_LEVEL)
        if (code_indent is not None and indent > code_indent) or _GRID_BORDER.fullmatch(lines[0]):
            yield outline.block("\n".join(lines), line, "code", indent and indent + 1)
            continue
        if _is_definition(lines):
            yield from outline.heading(lines[0], LABEL_LEVEL, line)
            line, lines = line + 1, lines[1:]
        yield from _prose_and_items(lines, line, outline)
        is_lead_in = lines[-1].rstrip().endswith("::") and not lines[-1].lstrip().startswith("..")
        code_indent = indent if is_lead_in or _DIRECTIVE_OF_CODE.match(lines[0]) else None
    yield from outline.close()


def read_log(source: Source) -> Iterator[Block]:
    return _indented_lines(source, has_sections=False)


def read_settings(source: Source) -> Iterator[Block]:
    return _indented_lines(source, has_sections=True)


def _indented_lines(source: Source, *, has_sections: bool) -> Iterator[Block]:
    """Each line is an item, so that the keys or the message that it is indented under become its context."""
    outline = Outline(source.title)
    for first, lines in _paragraphs(source):
        for number, line in enumerate(lines, first):
            if has_sections and (section := _SECTION.fullmatch(line)):
                yield from outline.heading(section[1], 1, number)
            else:  # YAML may leave the items of a list level with their key
                depth = 2 * _indent(line) + line.lstrip().startswith("- ")
                yield outline.block(line.rstrip(), number, "item", depth)
    yield from outline.close()


def _paragraphs(source: Source) -> Iterator[tuple[int, list[str]]]:
    number, text = 1, _COLOUR.sub("", source.text())
    for is_filled, group in groupby(lines_of(text), lambda line: bool(line.strip())):
        lines = list(group)
        if is_filled:
            yield number, lines
        number += len(lines)


def _heading(lines: list[str]) -> tuple[str, tuple[str, bool], int] | None:
    """Return the words, the style and the number of lines of an underlined heading that opens `lines`."""
    has_overline = len(lines) > 2 and bool(_RULE.fullmatch(lines[0])) and lines[0].strip() == lines[2].strip()
    if len(lines) < 2 or _RULE.fullmatch(words := lines[has_overline]):
        return None
    rule = lines[has_overline + 1]
    if _RULE.fullmatch(rule) and 2 * len(rule) >= len(words.strip()):
        return words, (rule[0], has_overline), 2 + has_overline
    return None


def _is_definition(lines: list[str]) -> bool:
    """A term is a few words on a line of their own, with the rest of the paragraph indented below them."""
    term = lines[0].rstrip()
    if len(lines) < 2 or _indent(term) or len(term) > LONGEST_HEADING // 2 or term.startswith(".."):
        return False
    return not (_BULLET.match(term) or term.endswith((".", ",", ":"))) and all(map(_indent, lines[1:]))


def _prose_and_items(lines: list[str], first: int, outline: Outline) -> Iterator[Block]:
    """A line continues an item if it is indented further, or goes on in lower case."""
    starts: list[tuple[int, bool]] = []
    for at, line in enumerate(lines):
        in_list = bool(starts) and starts[-1][1]
        # In wrapped prose, a line may start with a dash or a number by chance.
        if _BULLET.match(line) and (not at or in_list or _may_start_list(lines, at)):
            starts.append((at, True))
        elif not starts or (in_list and _indent(line) <= _indent(lines[starts[-1][0]]) and not line[0].islower()):
            starts.append((at, False))
    for (start, is_item), (end, _) in zip(starts, [*starts[1:], (len(lines), False)], strict=True):
        text, indent = "\n".join(lines[start:end]), _indent(lines[start])
        if is_item:
            yield outline.block(" " * indent + one_line(text), first + start, "item", indent + 1)
        else:
            yield outline.block(text, first + start, depth=indent and indent + 1)


def _may_start_list(lines: list[str], at: int) -> bool:
    above = lines[at - 1].rstrip()
    return above.endswith((":", ".")) or len(above) < 50 or any(map(_BULLET.match, lines[at + 1 : at + 3]))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
