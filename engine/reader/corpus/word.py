"""This module reads a Word file, which is a zip of XML parts. Only the parts that hold text are unpacked."""

import posixpath
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from lxml import etree

from engine.core.errors import AnchorscopeError
from engine.core.files import open_regular
from engine.core.wording import count, size
from engine.reader.corpus.blocks import (
    LABEL_LEVEL,
    LONGEST_HEADING,
    MAX_TEXT_BYTES,
    Block,
    Outline,
    Source,
    is_real_title,
    one_line,
)
from engine.reader.corpus.tables import Cell, Row, check_width, table_blocks

Element = etree._Element

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # the container of .doc files, and of encrypted .docx files
_NOTES = {"footnotes": "Footnote", "endnotes": "Endnote", "comments": "Comment"}
_MARGINS = {"header": "Header", "footer": "Footer", "diagramData": "Diagram", "chart": "Chart"}
_CHARACTERS = {"tab": " ", "ptab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# Tracked deletions, settings, and the second copy of a text box that is kept for older programs.
_UNSEEN = ("del", "moveFrom", "pPr", "rPr", "Fallback")
_HEADING_STYLE = re.compile(r"heading ([1-9])")
_BOLD_LEVEL = 10  # a line in bold is a heading below those of the nine styles
_BYTES_AT_ONCE = 2**18


class _Style(NamedTuple):
    name: str = ""
    level: int = 0  # of a heading
    numbering: str = ""  # the id of its list
    indent: int = 0  # its level in that list, from 0


def read_word(source: Source) -> Iterator[Block]:
    with open_regular(source.path) as file:
        if file.read(4) == _COMPOUND_FILE:
            raise AnchorscopeError("It is encrypted, or is an older .doc file. Save it as .docx with no password.")
        try:
            with zipfile.ZipFile(file) as archive:
                document = _Document(_Package(archive, source), source)
        except (
            zipfile.BadZipFile,
            zlib.error,
            etree.XMLSyntaxError,
            EOFError,
            ValueError,
            NotImplementedError,
        ) as error:
            raise _damaged() from error
    yield from document.blocks()


def _damaged() -> AnchorscopeError:
    return AnchorscopeError("It is damaged, or is not a Word file. Save it again from Word.")


class _Package:
    def __init__(self, archive: zipfile.ZipFile, source: Source) -> None:
        self._archive, self._source = archive, source
        self._entries = {entry.filename.lower(): entry for entry in archive.infolist()}
        self._bytes_left = MAX_TEXT_BYTES

    def related(self, part: str) -> list[tuple[str, str]]:
        """Return the kind and name of each part that `part` refers to inside the file."""
        folder, name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        links = self.read(listing) if listing.lower() in self._entries else ()
        targets = (
            (link.get("Type", ""), link.get("Target", "")) for link in links if link.get("TargetMode") != "External"
        )
        found = (
            (kind.rpartition("/")[2], posixpath.normpath(posixpath.join("/", folder, target)).lstrip("/"))
            for kind, target in targets
        )
        return list(dict.fromkeys(found))

    def read(self, part: str) -> Element:
        entry = self._entries.get(part.lower())
        if entry is None or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise _damaged()
        if entry.flag_bits & 1:
            raise AnchorscopeError("It is encrypted. Save it with no password.")
        self._bytes_left -= entry.file_size  # zipfile gives no more than this, whatever the entry really holds
        if self._bytes_left < 0:
            raise AnchorscopeError(f"Its text unpacks to more than {size(MAX_TEXT_BYTES)}. Split it.")
        parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
        with self._archive.open(entry) as stream:
            while data := stream.read(_BYTES_AT_ONCE):
                self._source.progress.check()
                parser.feed(data)
        root: Element = parser.close()
        if root.getroottree().docinfo.internalDTD is not None:
            raise AnchorscopeError("It declares XML entities, which Word never writes. Save it again from Word.")
        return root


class _Document:
    def __init__(self, package: _Package, source: Source) -> None:
        self._source, self._outline = source, Outline(source.title)
        top = dict(package.related(""))
        self._body = package.read(main := top.get("officeDocument", ""))
        if _tag(self._body) != "document":
            raise _damaged()
        related = package.related(main)
        wanted = ("styles", "numbering", *_NOTES, *_MARGINS)
        parts = [(kind, package.read(name)) for kind, name in related if kind in wanted]
        by_kind = dict(parts)
        properties = package.read(top["core-properties"]) if "core-properties" in top else None
        self._title = "" if properties is None else properties.findtext("{*}title") or ""
        self._styles = _styles(by_kind.get("styles"))
        self._numbered = _numbered_levels(by_kind.get("numbering"))
        self._margins = [(_MARGINS[kind], root) for kind, root in parts if kind in _MARGINS]
        self._notes = {
            (_NOTES[kind], _attribute(note, "id")): note for kind, root in parts if kind in _NOTES for note in root
        }
        self._places = {paragraph: at for at, paragraph in enumerate(self._body.iter("{*}p"), 1)}
        self._counts: Counter[tuple[str, int]] = Counter()
        self._has_term = False  # whose definition is being read
        self._asides: list[Block] = []  # notes wait for the end of a list or table, which they would split
        source.extent = len(self._places)
        if embedded := sum(kind in ("oleObject", "package", "aFChunk") for kind, _ in related):
            source.unread.append(f"It holds {count(embedded, 'embedded file')}, which must be saved apart to be read.")

    def blocks(self) -> Iterator[Block]:
        outline = self._outline
        has_title = any(self._style(one).name == "title" for one, at in self._places.items() if at <= 30)
        if not has_title and is_real_title(self._title):
            yield from outline.name(self._title, 1)
        yield from self._contents(self._body)
        yield from self._waiting()
        yield from outline.close(1)
        for label, name in list(self._notes):
            self._add_note(label, name, max(len(self._places), 1))
        yield from self._waiting()
        margins = ((label, self._words(root, 1)) for label, root in self._margins)
        for label, words in dict.fromkeys(margins):
            if words:
                yield outline.block(f"{label}: {words}", 1, "row")
        yield from self._waiting()
        yield from outline.close()

    def _contents(self, parent: Element) -> Iterator[Block]:
        parts = list(_parts(parent, ("p", "tbl")))
        used: set[int] = set()
        for at, part in enumerate(parts):
            if _tag(part) == "tbl":
                yield from self._table(part, self._caption(parts, at, used))
            elif at not in used and not (self._is_caption(part) and _tags(parts[at + 1 : at + 2]) == ["tbl"]):
                yield from self._paragraph(part)

    def _caption(self, parts: list[Element], table: int, used: set[int]) -> Element | None:
        """Find the caption above a table, or else the one below it, and add its index to `used`."""
        for at in (table - 1, table + 1):
            if 0 <= at < len(parts) and at not in used and self._is_caption(parts[at]):
                used.add(at)
                return parts[at]
        return None

    def _is_caption(self, part: Element) -> bool:
        return _tag(part) == "p" and self._style(part).name == "caption"

    def _paragraph(self, paragraph: Element) -> Iterator[Block]:
        outline, place, style = self._outline, self._places[paragraph], self._style(paragraph)
        if not style.numbering or style.level:
            yield from self._waiting()
        if not (text := self._text(paragraph, place).strip()):
            return
        if self._has_term and not style.name.startswith("definition"):
            yield from outline.close(LABEL_LEVEL)
            self._has_term = False
        if style.name == "title":
            yield from outline.name(text, place)
        elif style.level:
            yield from outline.heading(text, style.level, place)
        elif style.name == "definition term":
            yield from outline.heading(text, LABEL_LEVEL, place)
            self._has_term = True
        elif any(word in style.name for word in ("code", "preformatted", "macro")):
            yield outline.block(text, place, "code", style.indent + 2 if style.numbering else 0)
        elif style.numbering:
            yield outline.block(self._marker(style) + one_line(text), place, "item", style.indent + 1)
        elif len(text) <= LONGEST_HEADING and text[-1] not in ".!,;:" and _is_bold(paragraph):
            yield from outline.heading(text, _BOLD_LEVEL, place)
        else:
            yield outline.block(text, place)

    def _marker(self, style: _Style) -> str:
        key = style.numbering, style.indent
        self._counts[key] += 1
        for deeper in range(style.indent + 1, 9):
            self._counts.pop((style.numbering, deeper), None)
        return "  " * style.indent + (f"{self._counts[key]}. " if key in self._numbered else "- ")

    def _table(self, table: Element, caption: Element | None) -> Iterator[Block]:
        yield from self._waiting()
        if caption is not None:
            place = self._places[caption]
            yield from self._outline.heading(self._text(caption, place), LABEL_LEVEL, place)
        grid = [(row, list(_parts(row, ("tc",)))) for row in _parts(table, ("tr",))]
        if all(len(cells) == 1 for _, cells in grid):  # a frame around ordinary paragraphs
            for _, cells in grid:
                yield from self._contents(cells[0])
        else:
            rows: list[Row] = []
            for row, cells in grid:
                self._source.progress.check()
                rows.append(self._row(row, cells, rows[-1] if rows else Row(1, [])))
            yield from table_blocks(rows, self._outline)
        if caption is not None:
            yield from self._outline.close(LABEL_LEVEL)

    def _row(self, row: Element, nodes: list[Element], above: Row) -> Row:
        place = next((self._places[paragraph] for paragraph in row.iter("{*}p")), above.place)
        is_header = _is_on(row.find("{*}trPr/{*}tblHeader"))
        check_width(skipped := _number(row.find("{*}trPr/{*}gridBefore"), 0))
        cells = [Cell("") for _ in range(skipped)]
        for node in nodes:
            cell, merge = Cell(self._words(node, place), is_header or _is_bold(node)), node.find("{*}tcPr/{*}vMerge")
            if merge is not None and _attribute(merge) != "restart" and not cell.text and len(cells) < len(above.cells):
                cell = above.cells[len(cells)]
            check_width(len(cells) + (width := max(_number(node.find("{*}tcPr/{*}gridSpan"), 1), 1)))
            cells += [cell] * width
        return Row(place, cells)

    def _text(self, element: Element, place: int) -> str:
        """Return the text in an element. Its notes, text boxes and pictures' descriptions are put aside."""
        parts = []
        for child in element:
            tag = _tag(child)
            if tag in ("t", "v"):  # the text of a run, a formula or a drawing, and the value in a chart
                parts.append((child.text or "") + (" " if tag == "v" else ""))
            elif tag in _CHARACTERS:
                parts.append(_CHARACTERS[tag])
            elif tag in ("footnoteReference", "endnoteReference", "commentReference"):
                self._add_note(tag.removesuffix("Reference").title(), _attribute(child, "id"), place)
            elif tag == "txbxContent":
                self._put_aside("", self._words(child, place), place)
            elif tag == "docPr":
                self._put_aside("Picture: ", one_line(f"{child.get('title', '')} {child.get('descr', '')}"), place)
            elif tag not in _UNSEEN:
                text = self._text(child, place)
                is_power = text.isdecimal() and (tag == "sup" or _is_raised(child))  # 10², which is not 102
                parts.append(f"^{text}" if is_power else f"{text} " if tag == "p" else text)
        return "".join(parts)

    def _words(self, element: Element, place: int) -> str:
        return one_line(self._text(element, place))

    def _add_note(self, label: str, name: str, place: int) -> None:
        if (note := self._notes.pop((label, name), None)) is not None:
            author = _attribute(note, "author")
            self._put_aside(f"{label} by {author}: " if author else f"{label}: ", self._words(note, place), place)

    def _put_aside(self, label: str, words: str, place: int) -> None:
        if words:
            self._asides.append(Block(label + words, place))

    def _waiting(self) -> Iterator[Block]:
        asides, self._asides = self._asides, []
        return (self._outline.block(aside.text, aside.place) for aside in asides)

    def _style(self, paragraph: Element) -> _Style:
        named = self._styles.get(_attribute(paragraph.find("{*}pPr/{*}pStyle")), _Style())
        return _with_settings(named, paragraph)


def _styles(root: Element | None) -> dict[str, _Style]:
    """A style's id is in the language of its author's Word, but the name of a built-in one is always in English."""
    elements = {} if root is None else {_attribute(style, "styleId"): style for style in root.iter("{*}style")}
    styles = {}
    for own_id, element in elements.items():
        lineage, style = [element], _Style()
        while len(lineage) < 10 and (base := _attribute(lineage[-1].find("{*}basedOn"))) in elements:
            lineage.append(elements[base])
        for ancestor in reversed(lineage):
            name = _attribute(ancestor.find("{*}name")).lower()
            level = int(found[1]) if (found := _HEADING_STYLE.fullmatch(name)) else style.level
            style = _with_settings(style._replace(name=name, level=level), ancestor)
        if style.numbering and (found := re.fullmatch(r"list \w+ ([2-9])", style.name)):  # each is a list of its own
            style = style._replace(indent=int(found[1]) - 1)
        styles[own_id] = style
    return styles


def _with_settings(style: _Style, element: Element) -> _Style:
    if (settings := element.find("{*}pPr")) is None:
        return style
    level = _number(settings.find("{*}outlineLvl"), style.level - 1) + 1
    numbering = _attribute(settings.find("{*}numPr/{*}numId")) or style.numbering
    indent = min(_number(settings.find("{*}numPr/{*}ilvl"), style.indent), 8)
    return _Style(style.name, level if level <= 9 else 0, "" if numbering == "0" else numbering, indent)


def _numbered_levels(root: Element | None) -> set[tuple[str, int]]:
    """Return the lists and levels that Word numbers. The others have bullets."""
    if root is None:
        return set()
    levels = {
        _attribute(design, "abstractNumId"): [
            at
            for at, level in enumerate(design.findall("{*}lvl")[:9])
            if _attribute(level.find("{*}numFmt")) not in ("bullet", "none")
        ]
        for design in root.iter("{*}abstractNum")
    }
    lists = ((_attribute(one, "numId"), _attribute(one.find("{*}abstractNumId"))) for one in root.iter("{*}num"))
    return {(own_id, level) for own_id, design in lists for level in levels.get(design, ())}


def _parts(parent: Element, tags: tuple[str, ...]) -> Iterator[Element]:
    """Yield the outermost elements with these tags, which content controls and tracked changes may wrap."""
    for child in parent:
        if _tag(child) in tags:
            yield child
        elif _tag(child) not in _UNSEEN:
            yield from _parts(child, tags)


def _is_bold(element: Element) -> bool:
    runs = [run for run in element.iter("{*}r") if (run.findtext("{*}t") or "").strip()]
    return bool(runs) and all(_is_on(run.find("{*}rPr/{*}b")) for run in runs)


def _is_raised(run: Element) -> bool:
    return _attribute(run.find("{*}rPr/{*}vertAlign")) == "superscript"


def _is_on(switch: Element | None) -> bool:
    return switch is not None and _attribute(switch) not in ("0", "false", "off")


def _number(element: Element | None, default: int) -> int:
    value = _attribute(element)
    return int(value) if value.isdecimal() and len(value) < 10 else default


def _attribute(element: Element | None, name: str = "val") -> str:
    """Names are matched without their namespace, which differs between the strict and the usual form of the format."""
    pairs = () if element is None else element.items()
    return next((str(value) for key, value in pairs if str(key).rpartition("}")[2] == name), "")


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _tags(elements: list[Element]) -> list[str]:
    return list(map(_tag, elements))
