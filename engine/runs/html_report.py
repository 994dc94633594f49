"""A report as one HTML file, with no script and no link to anything outside it."""

import base64

import jinja2

import resources
from engine.core.chart import Chart
from engine.core.palette import DEEPEST_SHADE, LIGHT, MARKS
from engine.core.wording import visible
from engine.runs.outline import Outline
from engine.runs.plots import picture


def render(outline: Outline) -> bytes:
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
