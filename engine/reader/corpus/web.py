"""This module reads HTML as a browser would show it. Nothing that a page links to is fetched, and no script is run."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from lxml import etree

from engine.core.errors import AnchorscopeError
from engine.reader.corpus.blocks import LABEL_LEVEL, MAX_FILE_LINES, Block, Kind, Outline, Source, one_line
from engine.reader.corpus.tables import Cell, Row, check_width, table_blocks

INLINE_TAGS = frozenset(
    """
    a abbr acronym b bdi bdo big br cite code data del dfn em font i img input ins kbd label mark nobr picture q rp
    rt ruby s samp small source span strike strong sub sup time tt u var wbr
    """.split()  # noqa: SIM905
)
BLOCK_TAGS = frozenset(
    """
    address article aside blockquote body button caption center dd details dialog div dl dt fieldset figcaption
    figure footer form h1 h2 h3 h4 h5 h6 head header hgroup hr html legend li main menu nav noscript ol option p pre
    script section select style summary table tbody td textarea tfoot th thead title tr ul
    """.split()  # noqa: SIM905
)

_UNSEEN = ("script", "style")
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_LABELS = {"details": "summary", "fieldset": "legend", "table": "caption"}
_MOST_DEPTH = 100  # elements below it are read as part of the one above
_MOST_CELLS = 5_000_000  # with their spans
_FEED = re.compile(r"[^\n]{1,65536}\n?|\n")


@dataclass(slots=True)
class _Node:
    tag: str  # empty for text
    line: int
    text: str = ""
    attributes: Mapping[str, str] | None = None
    children: list["_Node"] = field(default_factory=list)
    has_blocks: bool = False

    def get(self, name: str) -> str:
        return (self.attributes or {}).get(name) or ""

    def number(self, name: str) -> int:
        value = self.get(name).strip()
        return int(value) if value.isdecimal() and len(value) < 10 else 1


class _Tree:
    """It takes the parser's events. lxml's own tree loses what is nested deeply or follows `</html>`."""

    def __init__(self, line: int) -> None:
        self.line = line
        self._open = [_Node("html", line)]
        self._too_deep: list[str] = []
        self._elements = 0

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._elements += 1
        if self._elements > 2 * MAX_FILE_LINES:
            raise AnchorscopeError(f"It holds more than {2 * MAX_FILE_LINES:,} HTML elements. Split it.")
        node = _Node(tag, self.line, attributes=attributes or None)
        self._open[-1].children.append(node)
        self._open[-1].has_blocks |= tag in BLOCK_TAGS
        if len(self._open) < _MOST_DEPTH:
            self._open.append(node)
        else:
            self._too_deep.append(tag)

    def end(self, tag: str) -> None:
        if self._too_deep:
            self._too_deep.pop()
            self.data(" " if tag in BLOCK_TAGS else "")
        elif len(self._open) > 1:
            closed = self._open.pop()
            self._open[-1].has_blocks |= closed.has_blocks

    def data(self, text: str) -> None:
        if (self._too_deep[-1] if self._too_deep else self._open[-1].tag) not in _UNSEEN:
            # The parser gives a text when it has read to its end.
            line = self.line - text.strip().count("\n")
            self._open[-1].children.append(_Node("", max(line, self._open[-1].line), text))

    def close(self) -> _Node:
        return self._open[0]


def read_html(source: Source) -> Iterator[Block]:
    outline = Outline(source.title)
    yield from html_blocks(source.text(), 1, outline, source)
    yield from outline.close()


def html_blocks(text: str, first_line: int, outline: Outline, source: Source) -> Iterator[Block]:
    tree = _Tree(first_line)
    parser = etree.HTMLParser(target=tree, encoding="utf-8", no_network=True, huge_tree=True)  # type: ignore[arg-type]
    parser.feed(b"<html>")  # the parser waits for a few bytes, and fails on none
    for found in _FEED.finditer(text):
        source.progress.check()
        parser.feed(found[0].encode())
        tree.line += found[0].endswith("\n")
    parser.close()
    return _Page(outline).contents(tree.close(), 0)


class _Page:
    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._marker = ""  # of a list item whose first words are still to come
        self._label_level = LABEL_LEVEL

    def contents(self, node: _Node, depth: int, without: _Node | None = None) -> Iterator[Block]:
        run: list[_Node] = []
        terms: list[_Node] = []
        number = node.number("start")
        for child in node.children:
            if child is without:
                continue
            if not (child.tag in BLOCK_TAGS or child.has_blocks):
                run.append(child)
                continue
            yield from self._paragraph(run, depth)
            run = []
            if child.tag == "dt":
                terms.append(child)
                continue
            if terms:
                yield from self._outline.heading(", ".join(map(_words, terms)), self._label_level, terms[0].line)
                terms = []
            if child.tag == "li":
                self._marker, number = f"{number}. " if node.tag == "ol" else "- ", number + 1
            yield from self._element(child, depth)
        for term in terms:
            yield from self._paragraph([term], depth)
        yield from self._paragraph(run, depth)

    def _element(self, node: _Node, depth: int) -> Iterator[Block]:
        outline = self._outline
        if node.tag in _HEADINGS:
            self._marker = ""
            yield from outline.heading(_words(node), int(node.tag[1]), node.line, may_name=True)
        elif node.tag == "head":
            title = next((child for child in node.children if child.tag == "title"), None)
            yield from outline.name(_words(title), title.line) if title else ()
            yield from self.contents(node, depth, title)
        elif node.tag == "pre":
            yield outline.block(_text(node, keeps_lines=True).strip("\n").rstrip(), node.line, "code", depth)
        elif node.tag == "li":
            yield from self.contents(node, depth + 2)
            self._marker = ""
        elif node.tag == "dl" or node.tag in _LABELS:
            yield from self._labelled(node, depth)
        else:
            yield from self.contents(node, depth)

    def _labelled(self, node: _Node, depth: int) -> Iterator[Block]:
        """A term, a caption or a summary is a heading until its element ends."""
        self._label_level += 1
        if label := next((child for child in node.children if child.tag == _LABELS.get(node.tag)), None):
            yield from self._outline.heading(_words(label), self._label_level, label.line)
        if node.tag == "table" and not _is_layout(node):
            strays: list[_Node] = []
            yield from table_blocks(_rows(node, strays), self._outline, depth)
            yield from self._paragraph([stray for stray in strays if stray is not label], depth)
        else:
            yield from self.contents(node, depth, label)
        yield from self._outline.close(self._label_level)
        self._label_level -= 1

    def _paragraph(self, run: list[_Node], depth: int) -> Iterator[Block]:
        texts = [_text(node) for node in run]
        if text := "\n".join(filter(None, map(one_line, "".join(texts).split("\n")))):
            line = next(node.line for node, own in zip(run, texts, strict=True) if own.strip())
            kind: Kind = "prose"
            if self._marker:
                text, kind, depth = "  " * (depth // 2 - 1) + self._marker + one_line(text), "item", depth - 1
            self._marker = ""
            yield self._outline.block(text, line, kind, depth)


def _text(node: _Node, *, keeps_lines: bool = False) -> str:
    if not node.tag:
        return node.text if keeps_lines else node.text.replace("\n", " ")
    if node.tag == "br":
        return "\n"
    if node.tag in ("img", "area", "input"):
        shown = node.get("alt") or (node.get("value") if node.get("type") not in ("hidden", "password") else "")
        return f" {one_line(shown)} "
    text = "".join([_text(child, keeps_lines=keeps_lines) for child in node.children])
    if node.tag == "a" and text.strip() in ("¶", "#", "§"):  # a link to the heading that it stands in
        return ""
    if node.tag == "sup" and text.isdecimal():  # 10², which is not 102
        return f"^{text}"
    return f" {text} " if node.tag not in INLINE_TAGS and not keeps_lines else text


def _words(node: _Node) -> str:
    return one_line(_text(node))


def _is_layout(table: _Node) -> bool:
    """Older pages are laid out with tables, whose cells hold whole sections."""
    pending, widest, has_header = list(table.children), 0, False
    while pending:
        node = pending.pop()
        if node.tag in (*_HEADINGS, "table") and not has_header:
            return True
        if node.tag == "tr":
            widest = max(widest, sum(child.tag in ("td", "th") for child in node.children))
        has_header |= node.tag == "th"
        if node.tag != "th":
            pending += reversed(node.children)
    return table.get("role") == "presentation" or (widest < 2 and not has_header)


def _rows(table: _Node, strays: list[_Node]) -> list[Row]:
    """Whatever stands in the table outside its cells is added to `strays`."""
    rows, cell_count = [], 0
    above: dict[int, tuple[Cell, int]] = {}  # by column, a cell and the row that it reaches down to
    for number, (row, in_head) in enumerate(_row_nodes(table, strays, in_head=False)):
        cells: list[Cell] = []
        for node in [*row.children, None]:
            while (spanning := above.get(len(cells))) and spanning[1] > number:
                cells.append(spanning[0])
            if node and node.tag in ("td", "th"):
                check_width(len(cells) + (width := max(node.number("colspan"), 1)))
                cell = Cell(_words(node), in_head or node.tag == "th" or _is_bold(node))
                for _ in range(width):
                    above[len(cells)] = cell, number + node.number("rowspan")
                    cells.append(cell)
            elif node:
                strays.append(node)
        if (cell_count := cell_count + len(cells)) > _MOST_CELLS:
            raise AnchorscopeError(f"A table in it has more than {_MOST_CELLS:,} cells.")
        rows.append(Row(row.line, cells))
    return rows


def _row_nodes(node: _Node, strays: list[_Node], *, in_head: bool) -> Iterator[tuple[_Node, bool]]:
    for child in node.children:
        if child.tag == "tr":
            yield child, in_head
        elif child.tag in ("thead", "tbody", "tfoot", "form"):
            yield from _row_nodes(child, strays, in_head=child.tag == "thead")
        else:
            strays.append(child)


def _is_bold(node: _Node) -> bool:
    filled = [child for child in node.children if child.tag or child.text.strip()]
    return node.tag in ("b", "strong") or (len(filled) == 1 and _is_bold(filled[0]))
