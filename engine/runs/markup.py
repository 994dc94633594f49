"""A report is spelled as HTML or as Markdown.

The HTML is one file, with no script and no link to anything outside it. The pages that show Markdown
draw no inline pictures, so its charts are files beside it.
"""

import base64
import re
from collections.abc import Iterator
from urllib.parse import quote

import jinja2

import resources
from engine.core.chart import Chart
from engine.core.document import Grid, Heading, StaticBlock, Text
from engine.core.palette import DEEPEST_SHADE, LIGHT, MARKS
from engine.core.results import Summary
from engine.core.wording import visible
from engine.runs.outline import Outline
from engine.runs.plots import picture

_MARKUP = re.compile(
    r"[\\`*\[\]<>|~#&$]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # inside a word, as in q4_0, an underscore is only itself
    r"|:(?=\S)|(?<=www)\."  # what would become a link or an emoji
    r"|^[-+=]|(?<=^\d)[.)](?= )|(?<=^\d\d)[.)](?= )"  # what would start a list
)


def render_html(outline: Outline) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(resources.TEMPLATES),
        autoescape=True,  # this is what keeps users' text as text
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: visible(value, keep="\n") if type(value) is str else value,
    )
    environment.filters |= {"kind": lambda block: type(block).__name__, "svg": _svg}
    return (
        environment.get_template("report.html")
        .render(outline=outline, colours=LIGHT, marks=MARKS, deepest=DEEPEST_SHADE)
        .encode()
    )


def _svg(chart: Chart) -> str:
    return base64.b64encode(picture([chart], "svg")).decode()


def render_markdown(outline: Outline, folder_name: str) -> tuple[bytes, dict[str, bytes]]:
    """Return the page, and its pictures by their names in the folder."""
    pictures: dict[str, bytes] = {}
    paragraphs = [f"# {_escaped(outline.title)}", f"*{outline.kind}*", *map(_inline, outline.warnings)]
    for title, blocks in outline.sections:
        if title:
            paragraphs.append(f"## {_escaped(title)}")
        for block in blocks:
            if isinstance(block, Chart):
                pictures[name := f"plot-{len(pictures) + 1}.png"] = picture([block], "png")
                caption = _escaped(block.title)
                paragraphs += [f"### {caption}", f"![{caption}]({quote(folder_name)}/{name})"]
            else:
                paragraphs += paragraphs_of(block)
    return ("\n\n".join(paragraphs) + "\n").encode(), pictures


def paragraphs_of(block: StaticBlock) -> Iterator[str]:
    """Shaded text has no form in Markdown."""
    match block:
        case Summary():
            yield f"**{MARKS[block.tone]} {_escaped(block.badge)}:** {_escaped(block.headline)}"
            if block.figures:
                labels, values = zip(*block.figures, strict=True)
                yield _table(Grid(labels, [[Text(value) for value in values]], range(len(labels))))
        case Heading():
            yield f"### {_escaped(block.text)}"
        case Text():
            yield _inline(block)
        case Grid():
            yield _table(block)


def _table(table: Grid) -> str:
    headers = table.headers or [""] * len(table.rows[0])
    lines = [
        list(map(_escaped, headers)),
        ["--:" if index in table.numeric else ":--" for index in range(len(headers))],
        *([_inline(cell) for cell in row] for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _inline(text: Text) -> str:
    return "<br>".join(map(_code if text.fixed else _escaped, text.marked.split("\n")))


def _code(line: str) -> str:
    if "`" in line or "|" in line or not line.strip():  # renderers disagree on these inside a code span in a table
        return _escaped(line)
    padding = " " if line[0] == line[-1] == " " else ""  # one space is stripped from both ends
    return f"`{padding}{visible(line)}{padding}`"


def _escaped(line: str) -> str:
    return _MARKUP.sub(lambda found: "&#124;" if found[0] == "|" else "\\" + found[0], visible(line).strip(" "))
