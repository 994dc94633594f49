"""A PDF report has A4 pages with selectable text. It needs no display, and its fonts come with matplotlib."""

import io
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import matplotlib
from reportlab import platypus
from reportlab.lib.colors import HexColor, linearlyInterpolatedColor, white
from reportlab.lib.enums import TA_LEFT, TA_RIGHT
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont

from engine.core.chart import Chart
from engine.core.document import Grid, Heading, Shaded, StaticBlock, Text
from engine.core.palette import DEEPEST_SHADE, LIGHT, MARKS
from engine.core.results import Summary
from engine.core.wording import excerpt, visible
from engine.runs.outline import Outline
from engine.runs.plots import WIDTH_INCHES, picture

_PLAIN, _BOLD, _FIXED = "DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono"
# Lengths are in points.
_MARGIN = 42
_WIDTH = A4[0] - 2 * _MARGIN - 12  # a page's frame has padding of its own
_CELL_SIZE, _CELL_GAP = 7.5, 12
_TIGHT_GAP, _SMALLEST_SCALE, _MOST_FIGURES = 5, 0.7, 5  # for a table with more columns of numbers than that
_SECTION_HEAD, _BLOCK_HEAD, _FIRST_LINES = 60, 32, 80
_UNSPLIT_ROWS = 10
_TALLEST_UNSPLIT_ROW = A4[1] / 3
_FIGURE_SHARES = 0.34, 0.22, 0.22, 0.22  # the first figure often has an interval
_FIGURES_ACROSS = len(_FIGURE_SHARES)


def render(outline: Outline) -> bytes:
    story = [
        _paragraph(outline.kind, 8, colour=LIGHT.muted),
        _paragraph(outline.title, 16, _BOLD, spaceAfter=6),
        *(flowable for warning in outline.warnings for flowable in _flowables(warning)),
    ]
    for title, blocks in outline.sections:
        story += [
            platypus.CondPageBreak(_SECTION_HEAD + max(map(_unsplit_height, blocks[:1]), default=0)),
            platypus.HRFlowable("100%", 0.6, color=LIGHT.border, spaceBefore=14, spaceAfter=10),
        ]
        if title:
            story.append(_paragraph(title, 12, _BOLD, spaceAfter=4))
        story += [flowable for block in blocks for flowable in _flowables(block)]

    def foot(canvas: Any, document: Any) -> None:
        canvas.setFont(_PLAIN, 7)
        canvas.setFillColor(LIGHT.muted)
        canvas.drawString(_MARGIN + 6, _MARGIN / 2, _printable(excerpt(outline.title, 90), _PLAIN))
        canvas.drawRightString(_MARGIN + 6 + _WIDTH, _MARGIN / 2, str(document.page))

    margins: dict[str, Any] = dict.fromkeys(["leftMargin", "rightMargin", "topMargin", "bottomMargin"], _MARGIN)
    document = platypus.SimpleDocTemplate(
        buffer := io.BytesIO(), pagesize=A4, title=visible(outline.title), author="", creator="Anchorscope", **margins
    )
    document.build(story, foot, foot)
    return buffer.getvalue()


def _flowables(block: StaticBlock) -> Iterator[platypus.Flowable]:
    match block:
        case Summary():
            yield _paragraph(f"{MARKS[block.tone]} {block.badge}", 8.5, _BOLD, LIGHT.of(block.tone))
            yield _paragraph(block.headline, 11, _BOLD, spaceBefore=2, spaceAfter=4)
            cells: list[Any] = [
                [_paragraph(label, 7, colour=LIGHT.muted), _paragraph(value, 9, _BOLD)]
                for label, value in block.figures
            ]
            cells += [""] * (-len(cells) % _FIGURES_ACROSS)
            if rows := [cells[start : start + _FIGURES_ACROSS] for start in range(0, len(cells), _FIGURES_ACROSS)]:
                yield platypus.Table(rows, [_WIDTH * share for share in _FIGURE_SHARES], style=_flush(), spaceAfter=4)
        case Heading():
            yield from _heading(block.text, block)
        case Text():
            yield _styled(block, 8.5, spaceAfter=3)
        case Chart():
            yield from _heading(block.title, block)
            yield platypus.Image(io.BytesIO(picture([block], "png")), _WIDTH, _WIDTH * block.height / WIDTH_INCHES)
        case Shaded():
            yield from _heading(block.caption, block)
            yield platypus.Paragraph("".join(_shaded(*piece) for piece in block.pieces), _style(8, _FIXED, LIGHT.text))
        case Grid():
            yield platypus.KeepTogether(_table(block)) if _is_unsplit(block) else _table(block)


def _is_unsplit(table: Grid) -> bool:
    return len(table.rows) <= _UNSPLIT_ROWS and not table.headers


def _unsplit_height(block: StaticBlock) -> float:
    """Return the room that the start of a block needs, so that no heading is left alone at the foot of a page."""
    if isinstance(block, Chart):
        return _BLOCK_HEAD + _WIDTH * block.height / WIDTH_INCHES
    return _table(block).wrap(_WIDTH, A4[1])[1] if isinstance(block, Grid) and _is_unsplit(block) else _FIRST_LINES


def _heading(text: str, block: StaticBlock) -> Iterator[platypus.Flowable]:
    yield platypus.CondPageBreak(_unsplit_height(block))
    yield _paragraph(text, 9, _BOLD, spaceBefore=12, spaceAfter=4)


def _table(table: Grid) -> platypus.Table:
    rows = list(table.rows)
    if table.headers:
        rows.insert(0, [Text(header, muted=True) for header in table.headers])
    wanted = [max(map(_cell_width, column)) for column in zip(*rows, strict=True)]
    size, gap = _CELL_SIZE, _CELL_GAP
    if len(table.numeric) > _MOST_FIGURES and sum(wanted) > _WIDTH:  # smaller type, because a number must not wrap
        gap, texts = _TIGHT_GAP, [width - _CELL_GAP for width in wanted]
        scale = max(min((_WIDTH - gap * len(texts)) / sum(texts), 1), _SMALLEST_SCALE)
        size, wanted = size * scale, [width * scale + gap for width in texts]
    cells = [
        [
            _styled(cell, size, alignment=TA_RIGHT if index in table.numeric else TA_LEFT)
            for index, cell in enumerate(row)
        ]
        for row in rows
    ]
    style = [*_flush(gap), ("LINEBELOW", (0, 0), (-1, -1), 0.4, LIGHT.border)]
    widths = _shared_out(wanted)
    heights = (cell.wrap(width - gap, A4[1])[1] for row in cells for cell, width in zip(row, widths, strict=True))
    may_split_rows = max(heights) > _TALLEST_UNSPLIT_ROW
    return platypus.Table(
        cells, widths, style=style, repeatRows=int(bool(table.headers)), splitInRow=int(may_split_rows), spaceAfter=4
    )


def _shared_out(wanted: list[float]) -> list[float]:
    """Choose widths that fill the page. Narrow columns get all they want, and wide ones share the rest and wrap."""
    widths, left = wanted.copy(), _WIDTH
    for place, index in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        widths[index] = min(wanted[index], left / (len(wanted) - place))
        left -= widths[index]
    return [width + left * width / sum(widths) for width in widths]


def _cell_width(cell: Text) -> float:
    font = _FIXED if cell.fixed else _PLAIN
    lines = _printable(cell.marked, font).split("\n")
    return max(pdfmetrics.stringWidth(line, font, _CELL_SIZE) for line in lines) + _CELL_GAP + 1


def _flush(gap: float = _CELL_GAP) -> list[Any]:
    everywhere = (0, 0), (-1, -1)
    return [("VALIGN", *everywhere, "TOP"), ("LEFTPADDING", *everywhere, 0), ("RIGHTPADDING", *everywhere, gap)]


def _shaded(text: str, shade: float) -> str:
    colour = linearlyInterpolatedColor(white, HexColor(LIGHT.candidate), 0, 1, shade * DEEPEST_SHADE)
    return f'<font backColor="{colour.hexval()}">{_markup(text, _FIXED)}</font>'


def _styled(text: Text, size: float, **layout: Any) -> platypus.Paragraph:
    colour = LIGHT.of(text.tone) if text.tone else LIGHT.muted if text.muted else LIGHT.text
    return _paragraph(text.marked, size, _FIXED if text.fixed else _PLAIN, colour, **layout)


def _paragraph(
    text: str, size: float, font: str = _PLAIN, colour: str = LIGHT.text, **layout: Any
) -> platypus.Paragraph:
    return platypus.Paragraph(_markup(text, font), _style(size, font, colour, **layout))


def _style(size: float, font: str, colour: str, **layout: Any) -> ParagraphStyle:
    return ParagraphStyle("", fontName=font, fontSize=size, leading=1.35 * size, textColor=HexColor(colour), **layout)


def _markup(text: str, font: str) -> str:
    """reportlab reads a paragraph as XML, and folds runs of spaces."""
    return escape(_printable(text, font)).replace("  ", " &nbsp;").replace("\n", "<br/>")


def _printable(text: str, font: str) -> str:
    """A character that the font lacks is spelled out, where it would otherwise be an empty box."""
    glyphs = _glyphs(font)
    return "".join(
        character if ord(character) in glyphs or character == "\n" else ascii(character)[1:-1]
        for character in visible(text, keep="\n")
    )


@cache
def _glyphs(name: str) -> frozenset[int]:
    """Register the font, and return the characters that it has."""
    font = TTFont(name, str(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf")))
    pdfmetrics.registerFont(font)
    return frozenset(font.face.charToGlyph)
