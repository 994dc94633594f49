"""This module takes the lines of text out of a PDF, each with its position and its type. `pdf` makes sense of them."""

import ctypes
import math
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from engine.core.errors import AnchorscopeError
from engine.core.files import open_regular
from engine.core.wording import count, size
from engine.reader.corpus.blocks import MAX_FILE_LINES, MAX_TEXT_BYTES, Source, one_line, too_many_lines

MAX_PAGES = 20_000

_PDFIUM = threading.Lock()  # the library must not be entered by two threads, even for different files
# PDFium puts a mark in place of a hyphen at the end of a line, and of the line break after it.
_LINE = re.compile(r"[^\r\n\x02\ufffe]+[\x02\ufffe]?")
_WORD = re.compile(r"\S+")
_TIDY = str.maketrans(
    {chr(code): None for code in (*range(9), *range(14, 32))}
    | {"\x02": "-", "\ufffe": "-", "\xad": "-", "\x7f": "•", "\uf0b7": "•", "\uf0a7": "•"}
    | {"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl"}
)
_BOLD_FONT = re.compile(rb"bold|black|demi|-medi|cmbx|cmb10|sfbx", re.IGNORECASE)
_FIXED_FONT = re.compile(rb"courier|mono|monl|consol|cm\w*tt|sftt|menlo", re.IGNORECASE)
_COLUMN_GAP = 1.0  # in ems; a space is about a quarter of one
_MOST_STAMPED = 40  # characters of a page number or a stamp, on a page that is otherwise one picture


class Span(NamedTuple):
    text: str
    left: float
    right: float


class Line(NamedTuple):
    page: int
    text: str
    spans: tuple[Span, ...]  # its parts between wide gaps
    base: float  # the height of its baseline, in points
    size: float
    is_bold: bool
    is_fixed: bool  # set in a typewriter's font
    altitude: float  # from 0 at the foot of the page to 1 at its top

    @property
    def left(self) -> float:
        return self.spans[0].left

    @property
    def right(self) -> float:
        return self.spans[-1].right


class Bookmark(NamedTuple):
    page: int
    level: int  # from 1
    title: str
    top: float | None


@dataclass(frozen=True)
class Pages:
    title: str
    lines: list[list[Line]]  # for each page
    notes: list[list[str]]  # for each page, its comments and what was filled in on it
    bookmarks: list[Bookmark]
    scanned: list[int]
    damaged: list[int]


def read_pages(source: Source, share: float) -> Pages:
    """`share` is how much of the file's progress this stands for."""
    with _PDFIUM, open_regular(source.path) as file:
        try:
            document = pdfium.PdfDocument(file)
        except pdfium.PdfiumError as error:
            if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
                raise AnchorscopeError("It is encrypted. Save a copy with no password.") from error
            raise AnchorscopeError("It is damaged, or is not a PDF. Save or download it again.") from error
        with closing(document):
            return _pages(document, source, share)


def _pages(document: Any, source: Source, share: float) -> Pages:
    if len(document) > MAX_PAGES:
        raise AnchorscopeError(f"It has more than {MAX_PAGES:,} pages. Split it.")
    title = _string(lambda *out: raw.FPDF_GetMetaText(document, b"Title", *out))
    pages, characters, line_count = Pages(title, [], [], list(_bookmarks(document)), [], []), 0, 0
    for number in range(1, len(document) + 1):
        source.reach(share * number / len(document))
        lines, notes = [], []
        try:
            with closing(document[number - 1]) as page, closing(page.get_textpage()) as text:
                if (characters := characters + text.count_chars()) > MAX_TEXT_BYTES:
                    raise AnchorscopeError(f"Its text unpacks to more than {size(MAX_TEXT_BYTES)}. Split it.")
                lines, notes = list(_lines(page, text, number)), list(_notes(page))
                if _is_scanned(page, lines):
                    pages.scanned.append(number)
        except pdfium.PdfiumError:
            pages.damaged.append(number)
        if (line_count := line_count + len(lines)) > MAX_FILE_LINES:
            raise too_many_lines()
        pages.lines.append(lines)
        pages.notes.append(notes)
    if attached := document.count_attachments():
        source.unread.append(f"It holds {count(attached, 'embedded file')}, which must be saved apart to be read.")
    return pages


def _lines(page: Any, textpage: Any, number: int) -> Iterator[Line]:
    handle, (_, bottom, _, top) = textpage.raw, page.get_bbox()
    # Asked one by one, characters keep the indices that their positions are asked by.
    codes = (raw.FPDFText_GetUnicode(handle, index) for index in range(textpage.count_chars()))
    text = "".join([chr(code) if code <= 0x10FFFF else "\ufffd" for code in codes])
    box, matrix, x, y = raw.FS_RECTF(), raw.FS_MATRIX(), ctypes.c_double(), ctypes.c_double()
    name = ctypes.create_string_buffer(128)

    def font(index: int) -> tuple[float, bool, bool]:
        name.value = b""
        raw.FPDFText_GetFontInfo(handle, index, name, len(name), None)
        raw.FPDFText_GetMatrix(handle, index, matrix)
        points = abs(raw.FPDFText_GetFontSize(handle, index)) * math.hypot(matrix.c, matrix.d)
        return points, bool(_BOLD_FONT.search(name.value)), bool(_FIXED_FONT.search(name.value))

    for found in _LINE.finditer(text):
        if not (words := [word.span() for word in _WORD.finditer(text, found.start(), found.end())]):
            continue
        middle = words[len(words) // 2][0]
        sizes, bolds, fixed = zip(*map(font, (words[0][0], middle, words[-1][0])), strict=True)
        points = sorted(sizes)[1]
        spans: list[Span] = []
        for start, end in words:
            raw.FPDFText_GetLooseCharBox(handle, start, box)
            left = box.left
            raw.FPDFText_GetLooseCharBox(handle, end - 1, box)
            if spans and left - spans[-1].right < _COLUMN_GAP * points:
                spans[-1] = Span(f"{spans[-1].text} {text[start:end]}", spans[-1].left, box.right)
            else:
                spans.append(Span(text[start:end], left, box.right))
        spans = [span._replace(text=tidy) for span in spans if (tidy := _tidy(span.text))]
        raw.FPDFText_GetCharOrigin(handle, middle, x, y)
        altitude = (y.value - bottom) / max(top - bottom, 1)
        if spans:
            whole = " ".join(span.text for span in spans)
            yield Line(number, whole, tuple(spans), y.value, round(points, 1), all(bolds), all(fixed), altitude)


def _tidy(text: str) -> str:
    """A character beyond the first plane may come as two halves."""
    return text.translate(_TIDY).encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip()


def _is_scanned(page: Any, lines: list[Line]) -> bool:
    """A blank page is not. Nor is one with a picture beside its text."""
    if not lines:
        return bool(raw.FPDFPage_CountObjects(page) > 0)
    if sum(len(line.text) for line in lines) > _MOST_STAMPED:
        return False
    bounds = (image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
    return bool(2 * area > math.prod(page.get_size()))


def _notes(page: Any) -> Iterator[str]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        if not (annotation := raw.FPDFPage_GetAnnot(page, index)):
            continue
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        name, value, comment = (_annotated(annotation, key) for key in (b"T", b"V", b"Contents"))
        raw.FPDFPage_CloseAnnot(annotation)
        if kind == raw.FPDF_ANNOT_WIDGET and value:
            yield f"{name or 'Field'}: {value}"
        elif comment and kind not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP):
            yield f"Comment: {comment}"


def _annotated(annotation: Any, key: bytes) -> str:
    def fetch(buffer: Any, length: int) -> Any:
        return raw.FPDFAnnot_GetStringValue(
            annotation, key, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), length
        )

    return _string(fetch)


def _bookmarks(document: Any) -> Iterator[Bookmark]:
    for mark in document.get_toc():
        if (target := mark.get_dest()) and (index := target.get_index()) is not None:
            mode, position = target.get_view()
            top = position[1] if mode == raw.PDFDEST_VIEW_XYZ and len(position) > 1 else None
            if title := _string(partial(raw.FPDFBookmark_GetTitle, mark)):
                yield Bookmark(index + 1, mark.level + 1, title, top or None)


def _string(fetch: Callable[[Any, int], Any]) -> str:
    """PDFium is asked for a text's length, and then for the text. Its wrappers raise on one that is malformed."""
    buffer = ctypes.create_string_buffer(length := fetch(None, 0))
    fetch(buffer, length)
    return one_line(buffer.raw[:-2].decode("utf-16-le", "replace").translate(_TIDY))
