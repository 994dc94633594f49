"""Markdown is read with its tables, definition lists, front matter and HTML. Text keeps the lines of the file."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from html import unescape
from itertools import islice

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_block.table import escapedSplit
from markdown_it.token import Token
from mdit_py_plugins.deflist import deflist_plugin
from mdit_py_plugins.front_matter import front_matter_plugin

from engine.core.errors import AnchorscopeError
from engine.reader.corpus.blocks import LABEL_LEVEL, Block, Outline, Source, lines_of, one_line
from engine.reader.corpus.tables import Cell, Row, table_blocks
from engine.reader.corpus.web import BLOCK_TAGS, INLINE_TAGS, html_blocks

_LINES_AT_ONCE = 500
_MOST_NESTING = 100  # the parser leaves out what lies deeper
_LONGEST_PARSED = 20_000  # a longer paragraph keeps its marks, because parsing them could not be cancelled
_MARKUP = re.compile(r"[*_\[<&\\]")
_TAG = re.compile(r"\s*</?([a-zA-Z][\w-]*)")
_ALT = re.compile(r"""\balt=(?:"([^"]*)"|'([^']*)')""")


def read_markdown(source: Source) -> Iterator[Block]:
    outline = Outline(source.title)
    for offset, lines, tokens in _stretches(source):
        yield from _blocks(tokens, lines, offset, outline, source)
    yield from outline.close()


@cache
def _parser() -> MarkdownIt:
    """Link definitions and footnotes are left as text, which the parser's rule for them would take away."""
    parser = MarkdownIt("commonmark", {"maxNesting": _MOST_NESTING}).enable("table").disable("reference")
    parser.block.ruler.before("table", "cancel", _check_cancelled, {"alt": ["paragraph", "blockquote"]})
    return parser.use(front_matter_plugin).use(deflist_plugin)


def _check_cancelled(state: StateBlock, _start: int, _end: int, _silent: bool) -> bool:
    state.env["progress"].check()
    return False


def _stretches(source: Source) -> Iterator[tuple[int, list[str], list[Token]]]:
    """Parse a stretch of lines at a time, because tokens take a hundred times the memory of their text.

    Each comes with what to add to an index of its lines to get the line of the file. The last block of a stretch may
    be cut short, so the next stretch starts with it.
    """
    # On a Mac, the key for `#` is held with one that makes the space after it a no-break space.
    parser, unread, offset = _parser(), lines_of(source.text().replace("#\xa0", "# ")), 1
    lines: list[str] = []
    while True:
        more = list(islice(unread, wanted := max(_LINES_AT_ONCE, 3 * len(lines))))
        lines += more
        tokens: list[Token] = []
        parser.block.parse("\n".join(lines), parser, {"progress": source.progress}, tokens)
        if any(token.level >= _MOST_NESTING - 1 for token in tokens):
            raise AnchorscopeError("Its lists or quotations are nested too deeply.")
        if len(more) < wanted:
            yield offset, lines, tokens
            return
        starts = [(at, token.map[0]) for at, token in enumerate(tokens) if not token.level and token.map]
        if len(starts) > 1:
            at, line = starts[-1]
            yield offset, lines, tokens[:at]
            lines, offset = ["", *lines[line:]], offset + line - 1  # the blank line keeps `---` from being front matter


def _blocks(tokens: list[Token], lines: list[str], offset: int, outline: Outline, source: Source) -> Iterator[Block]:
    depth, terms, marker, line = 0, 0, "", offset
    rows: list[Row] = []
    for at, token in enumerate(tokens):
        line = offset + token.map[0] if token.map else line
        match token.type:
            case "front_matter":
                yield from _front_matter(token.content, outline)
            case "heading_open":
                words = _plain(tokens[at + 1].content, with_links=False)
                yield from outline.heading(words, int(token.tag[1]), line, may_name=True)
            case "dl_open":
                terms += 1
            case "dt_open":
                yield from outline.heading(_plain(tokens[at + 1].content), LABEL_LEVEL + terms, line)
            case "dl_close":
                yield from outline.close(LABEL_LEVEL + terms)
                terms -= 1
            case "list_item_open":
                depth, marker = depth + 2, f"{'  ' * (depth // 2)}{token.info}{token.markup} "
            case "list_item_close":
                depth, marker = depth - 2, ""
            case "paragraph_open" if marker:
                yield outline.block(marker + one_line(_plain(tokens[at + 1].content)), line, "item", depth - 1)
                marker = ""
            case "paragraph_open":
                yield outline.block(_plain(tokens[at + 1].content), line, depth=depth)
            case "fence":
                yield outline.block(f"{token.markup}{token.info}\n{token.content}{token.markup}", line, "code", depth)
            case "code_block":
                yield outline.block(token.content.rstrip(), line, "code", depth)
            case "html_block" if _is_html(token.content):
                yield from html_blocks(token.content, line, outline, source)
            case "html_block":
                yield outline.block(token.content.rstrip(), line, depth=depth)
            case "tr_open":
                source.progress.check()
                rows.append(Row(line, []))
            case "th_open" | "td_open":
                rows[-1].cells.append(Cell(_plain(tokens[at + 1].content), token.tag == "th"))
            case "tr_close":  # the parser leaves out the cells that have no column
                written = escapedSplit(lines[rows[-1].place - offset].lstrip("> \t").removeprefix("|"))
                rows[-1].cells.extend(Cell(_plain(cell.strip())) for cell in written[len(rows[-1].cells) :])
            case "table_close":
                yield from table_blocks(rows, outline, depth)
                rows = []


def _front_matter(text: str, outline: Outline) -> Iterator[Block]:
    fields = list(enumerate(text.split("\n"), 2))
    for field in fields:
        key, _, value = field[1].partition(":")
        if key.lower() == "title" and any(map(str.isalnum, value)):
            fields.remove(field)
            yield from outline.name(value.strip(" \t\"'"), field[0])
            break
    for line, written in fields:
        if written.strip():
            yield outline.block(written, line, "item", len(written) - len(written.lstrip(" -")))


def _is_html(text: str) -> bool:
    """People write placeholders such as `<token>`, which are text."""
    tag = _TAG.match(text)
    return tag is None or tag[1].lower() in BLOCK_TAGS or tag[1].lower() in INLINE_TAGS


def _plain(text: str, *, with_links: bool = True) -> str:
    if len(text) > _LONGEST_PARSED or not _MARKUP.search(text):
        return text
    return _inline(_parser().parseInline(text)[0].children or [], with_links=with_links)


def _inline(tokens: Sequence[Token], *, with_links: bool) -> str:
    """Leave out the marks of emphasis. A link's address follows its words, unless it is only a picture's."""
    parts, target = [], ""
    for at, token in enumerate(tokens):
        if token.type in ("softbreak", "hardbreak"):
            parts.append("\n")
        elif token.type == "code_inline":
            parts.append(f"`{token.content}`")
        elif token.type == "image":
            parts.append(_inline(token.children or [], with_links=False))
            parts.append(f" ({token.attrs['title']})" if "title" in token.attrs else "")
        elif token.type == "link_open":
            address = _parser().normalizeLinkText(str(token.attrs["href"]))
            is_shown = with_links and token.info != "auto" and not address.startswith("#")
            is_shown &= tokens[at + 1].type != "image" and tokens[at + 1].content != address
            target = f"{address if is_shown else ''} {token.attrs.get('title', '')}".strip()
        elif token.type == "link_close":
            parts.append(f" ({target})" if target else "")
        elif token.type == "html_inline" and _is_html(token.content):
            parts.append(_in_place_of_tag(token.content))
        else:
            parts.append(token.content)
    return "".join(parts)


def _in_place_of_tag(tag: str) -> str:
    alt, name = _ALT.search(tag), _TAG.match(tag)
    parts_words = name is not None and (name[1].lower() == "br" or name[1].lower() in BLOCK_TAGS)
    return (unescape(alt[1] or alt[2] or "") if alt else " " if parts_words else "") + "\n" * tag.count("\n")
