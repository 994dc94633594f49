"""What a diff's reports say."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from engine.audit.diff.changes import Change, Setting
from engine.audit.diff.result import Difference
from engine.audit.diff.series import AXIS_LABEL, LayerSeries
from engine.audit.report import MOST_ROWS, table
from engine.core.bridge import Plot
from engine.core.document import Block, Facts, Heading, Section, Text
from engine.core.palette import LIGHT
from engine.core.wording import percent, visible

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 4000


def sections(difference: Difference) -> Iterator[Section]:
    sides = Facts([(letter, Text(path, fixed=True)) for letter, path in zip("AB", difference.paths, strict=True)])
    yield Section("", [difference.summary(), sides])
    if difference.settings:
        blocks: list[Block] = [*table(["Part", "Setting", "A → B"], difference.settings, _setting_row)]
        for setting in [setting for setting in difference.settings if setting.note][:MOST_ROWS]:
            lines = "\n".join(map(visible, setting.lines()[:MOST_ROWS]))
            blocks += [Heading(visible(setting.name)), Text(lines, fixed=True)]
        yield Section("Settings", blocks)
    if tensors := difference.tensors:
        plot = Plot("Relative change of each tensor, ‖B − A‖ / ‖A‖", partial(_draw, LayerSeries.of(difference)))
        largest_first = sorted(tensors, key=lambda change: -change.rank)
        headers = ["Tensor", "A → B", "Relative change", "Largest", "Values changed"]
        yield Section("Tensors", [plot, *table(headers, largest_first, _tensor_row, numeric=(2, 3, 4))])
    if files := difference.files:
        yield Section("Other files", table(["File", "Status", "A", "B"], files, _file_row))


def _draw(series: LayerSeries, axes: "Axes") -> None:
    axes.plot(
        series.layer_height, color=LIGHT.muted, linewidth=1, marker="_", label="a layer's changed tensors together"
    )
    for chosen, marker, colour, text in (
        (series.is_measured, "o", LIGHT.reference, "a tensor"),
        (~series.is_measured, "X", LIGHT.candidate, "added, removed, equal or not measured"),
    ):
        if chosen.any():
            is_dense = chosen.sum() > _MOST_POINTS
            axes.scatter(
                series.x[chosen],
                series.height[chosen],
                14,
                colour,
                marker=marker,
                linewidths=0,
                label=text,
                rasterized=is_dense,
            )
    axes.set(xlabel="layer", ylabel=AXIS_LABEL, xlim=series.x_limits, ylim=series.y_limits)
    axes.set_xticks([place for place, _ in series.x_ticks], [text for _, text in series.x_ticks])
    axes.set_yticks([place for place, _ in series.y_ticks], [text for _, text in series.y_ticks])
    axes.grid(axis="y")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3)


def _setting_row(setting: Setting) -> list[str | Text]:
    return [setting.aspect, visible(setting.name), visible(setting.gist)]


def _tensor_row(change: Change) -> list[str | Text]:
    distance = change.distance
    figures = [distance.largest_text, percent(distance.changed_share)] if distance else ["", ""]
    return [
        visible(change.name),
        visible(f"{change.forms}\n{change.note}".strip(), keep="\n"),
        change.relative_text or change.status,
        *figures,
    ]


def _file_row(change: Change) -> list[str | Text]:
    return [visible(change.name), change.status, change.a, change.b]
