"""Drawing a report's plots, on white and with no display."""

import io
import warnings
from collections.abc import Sequence
from typing import Literal

import matplotlib
from matplotlib.figure import Figure

from engine.core.document import Plot
from engine.core.palette import LIGHT

WIDTH_INCHES = 9.6

_DOTS_PER_INCH = 200
_CAPTION_INCHES = 0.4
_STYLE = {
    "font.size": 9,
    "text.parse_math": False,  # a dollar sign in a name is text
    "text.color": LIGHT.text,
    "axes.axisbelow": True,
    "axes.labelcolor": LIGHT.muted,
    "axes.edgecolor": LIGHT.border,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": LIGHT.border,
    "grid.linewidth": 0.5,
    "xtick.color": LIGHT.muted,
    "ytick.color": LIGHT.muted,
    "legend.frameon": False,
    "svg.hashsalt": "anchorscope",
}


def picture(plots: Sequence[Plot], kind: Literal["png", "svg"], *, captioned: bool = False) -> bytes:
    """The plots, one under another."""
    heights = [plot.height + _CAPTION_INCHES * captioned for plot in plots]
    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((WIDTH_INCHES, sum(heights)), layout="constrained")
        for plot, part in zip(
            plots, figure.subfigures(len(plots), squeeze=False, height_ratios=heights).flat, strict=True
        ):
            if captioned:
                part.suptitle(plot.caption, x=0.005, ha="left", weight="bold", size=10)
            plot.draw(part.subplots())
        unsaid = ["Creator", "Date", "Format", "Type"] if kind == "svg" else ["Software"]
        figure.savefig(buffer, format=kind, dpi=_DOTS_PER_INCH, metadata=dict.fromkeys(unsaid))
    return buffer.getvalue()
