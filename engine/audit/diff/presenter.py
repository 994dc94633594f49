"""A diff is described by its verdict, its tables, and the chart of each tensor's change by layer."""

import difflib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from engine.audit.diff.result import STATUSES, Change, Difference, SettingChange, Status
from engine.audit.presenter import IN_JSON, first_few
from engine.core.chart import Axis, Chart, Intervals, Mark, Points, Targets
from engine.core.document import Block, CellBar, Column, Detail, Facts, Heading, Section, Sheet, Table, Text
from engine.core.presenter import Presenter, name_column
from engine.core.results import ExitStatus, Summary
from engine.core.wording import count, excerpt, listed, number, percent, visible

_STATUS_CELLS: dict[Status, Text] = {
    "changed": Text("changed", "caution", mark="~"),
    "added": Text("added", "good", mark="+"),
    "removed": Text("removed", "bad", mark="−"),
}
_FILE_VERBS = (
    ("changed", "differs", "differ"),
    ("added", "was added", "were added"),
    ("removed", "was removed", "were removed"),
)
_NOT_FINITE = "not finite"
_MOST_NAMED = 3  # settings in the headline, and tensors before a note
_MOST_REPORTED = 500  # notes, settings whose lines are shown, and lines of each
_MOST_COMPARED_LINES = 5000  # difflib is quadratic
_LEAST_SPAN = 1.0  # of the chart's heights, in decades
_FLOOR_GAP = 0.25  # under the lowest measured change, as a share of that span


class DifferencePresenter(Presenter[Difference]):
    def verdict(self) -> Summary:
        difference, tensors = self.result, self.result.tensors
        amounts = {status: sum(change.status == status for change in tensors) for status in STATUSES}
        figures = []
        if tensors or difference.same_tensors:
            figures += [(f"Tensors {status}", f"{amount:,}") for status, amount in amounts.items()]
            figures.append(("Tensors the same", f"{difference.same_tensors:,}"))
        figures.append(("Settings that differ", f"{len(difference.settings):,}"))
        figures.append(("Other files that differ", f"{len(difference.files):,}"))
        for letter, origin in zip("AB", difference.origins, strict=True):
            if origin:
                figures.append((f"Commit of {letter}", origin.partition("@")[2][:7]))
        adapters = list(_adapter_sentences(difference))
        if difference.exit_status is ExitStatus.DONE:
            compared = ((difference.same_tensors, "tensor"), (difference.same_files, "file"))
            same = " and ".join(count(amount, noun) for amount, noun in compared if amount)
            headline = visible(" ".join([f"Nothing differs in the {same or 'metadata'} compared.", *adapters]))
            return Summary("caution" if difference.warnings else "good", "The same", headline, tuple(figures))
        sentences = [*_tensor_sentences(tensors, amounts, difference.same_tensors), *_other_sentences(difference)]
        return Summary("caution", "Different", visible(" ".join([*adapters, *sentences])), tuple(figures))

    def sections(self) -> Iterator[Section]:
        sides = Facts([(letter, Text(path, fixed=True)) for letter, path in self.sides()])
        yield Section("", [self.verdict(), Detail([sides])])
        if self.result.settings:
            yield Section("Settings", [self.setting_table(), Detail(self._setting_lines())], printed_last=True)
        if self.result.tensors:
            yield Section("Tensors", [_layer_chart(self.result), self.tensor_table(), Detail(self._notes())])
        if self.result.files:
            yield Section("Other files", [self.file_table()])

    def sheet(self) -> Sheet:
        rows = [{"status": change.status} | change.to_json() for change in self.result.changes]
        rows += [{"kind": setting.aspect} | setting.to_json() for setting in self.result.settings]
        headers = ["name", "kind", "status", "a", "b", "layer", "relative_change", "max_abs", "changed_share", "note"]
        return Sheet(headers, ([row.get(key) for key in headers] for row in rows))

    def sides(self) -> list[tuple[str, str]]:
        return list(zip("AB", self.result.paths, strict=True))

    def tensor_table(self) -> Table:
        """A tensor that is gone or cannot be measured comes first, and then the largest change."""
        changes = self.result.tensors
        keys = np.array([math.inf if change.relative is None else change.relative for change in changes])
        largest = max(change.relative or 0 for change in changes) or 1
        bar = CellBar(lambda row: (changes[row].relative or 0) / largest)
        gaps = [change.distance.max_abs if change.distance else -1 for change in changes]
        shares = [change.distance.changed_share if change.distance else -1 for change in changes]

        def changed_share(row: int) -> str:
            return percent(shares[row]) if changes[row].distance else ""

        columns = [
            *_leading_columns("Tensor", changes),
            Column("Relative change", lambda row: _relative_text(changes[row]), keys, numeric=True, drawing=bar),
            Column("Largest change", lambda row: _largest_text(changes[row]), gaps, numeric=True, secondary=True),
            Column("Values changed", changed_share, shares, numeric=True, secondary=True),
            Column("A → B", lambda row: visible(before_and_after(changes[row])), secondary=True),
        ]
        order = np.argsort(-keys, kind="stable")
        return Table(columns, order, noun="tensor", rest_in=IN_JSON, falling_by="Relative change")

    def file_table(self) -> Table:
        changes = self.result.files
        columns = [*_leading_columns("File", changes), Column("A → B", lambda row: before_and_after(changes[row]))]
        digests = [
            "\n".join(f"{letter}: {digest}" for letter, digest in change.digests if digest) for change in changes
        ]
        if any(digests):
            columns.append(Column("SHA-256", digests.__getitem__, detail=True, secondary=True, width=420))
        return Table(columns, len(changes), noun="file", rest_in=IN_JSON)

    def setting_table(self) -> Table:
        rows = self.result.settings
        columns = [
            _status_column([setting.status for setting in rows]),
            Column("Part", lambda row: rows[row].aspect, [setting.aspect for setting in rows]),
            Column("Setting", lambda row: visible(rows[row].name), [one.name for one in rows], elide_start=True),
            Column("A → B", lambda row: visible(_setting_text(rows[row])), stretch=True),
        ]
        return Table(columns, len(rows), noun="setting", rest_in=IN_JSON)

    def _notes(self) -> Iterator[Block]:
        names = defaultdict(list)
        for change in self.result.tensors:
            if change.note:
                names[change.note].append(visible(change.name))
        yield Facts([(first_few(names[note], _MOST_NAMED), note) for note in names][:_MOST_REPORTED], "Notes")

    def _setting_lines(self) -> Iterator[Block]:
        for setting in [setting for setting in self.result.settings if setting.note][:_MOST_REPORTED]:
            yield Heading(visible(setting.name))
            yield Text("\n".join(map(visible, unified_diff(setting)[:_MOST_REPORTED])), fixed=True)


def before_and_after(change: Change) -> str:
    """Describe both sides in a few words, which leave out a file's hash."""
    a, b = (side.partition(" sha256:")[0] or "absent" for side in (change.a, change.b))
    return a if a == b else f"{a} → {b}"


def unified_diff(setting: SettingChange) -> list[str]:
    """Give the lines of a diff without its heading. A template on one line is broken after each of its statements."""
    texts = [setting.a or "", setting.b or ""]
    if setting.aspect == "chat template" and all(text.count("\n") < text.count("%}") / 2 for text in texts if text):
        texts = [text.replace("\n", "\\n").replace("%}", "%}\n") for text in texts]
    a, b = (text.split("\n") if text else [] for text in texts)
    if max(len(a), len(b)) > _MOST_COMPARED_LINES:
        in_a, in_b = set(a), set(b)
        return [*(f"-{line}" for line in a if line not in in_b), *(f"+{line}" for line in b if line not in in_a)]
    return list(difflib.unified_diff(a, b, lineterm="", n=2))[2:]


def _leading_columns(title: str, changes: Sequence[Change]) -> list[Column]:
    return [_status_column([change.status for change in changes]), name_column(title, [one.name for one in changes])]


def _status_column(statuses: Sequence[Status]) -> Column:
    return Column("Status", lambda row: _STATUS_CELLS[statuses[row]], statuses)


def _percentage(change: float | None) -> str:
    return "" if change is None else f"{number(change * 100)} %"


def _relative_text(change: Change) -> str:
    return _NOT_FINITE if change.is_nonfinite else _percentage(change.relative)


def _largest_text(change: Change) -> str:
    if not change.distance:
        return ""
    return _NOT_FINITE if change.is_nonfinite else number(change.distance.max_abs)


def _setting_text(setting: SettingChange) -> str:
    sides = ("absent" if text is None else excerpt(text, 60) or "empty" for text in (setting.a, setting.b))
    return setting.note or " → ".join(sides)


def _adapter_sentences(difference: Difference) -> Iterator[str]:
    a, b = difference.adapters
    if a and a == b:
        yield f"Each side holds {a.phrase}."
        return
    yield from (f"{letter} holds {adapter.phrase}." for letter, adapter in (("A", a), ("B", b)) if adapter)
    if bool(a) != bool(b):
        yield "A diff does not apply an adapter to its base, as a comparison does."


def _tensor_sentences(tensors: list[Change], amounts: dict[Status, int], same: int) -> Iterator[str]:
    if not tensors:
        if same == 1:
            yield "The one tensor is the same."
        elif same:
            yield "Both tensors are the same." if same == 2 else f"All {same:,} tensors are the same."
        return
    parts = [f"{amount:,} {status}" for status, amount in amounts.items() if amount]
    total = count(len(tensors) + same, "tensor")
    is_all = amounts["changed"] == len(tensors) > 2 and not same
    yield f"All {total} changed." if is_all else f"Of {total}, {listed(parts)}."
    largest = max(tensors, key=lambda change: change.relative or 0)
    if broken := [change for change in tensors if change.is_nonfinite]:
        yield f"{excerpt(broken[0].name, 80)} differs in NaN or infinite values."
    elif largest.relative:
        yield f"{excerpt(largest.name, 80)} moved most, by {_percentage(largest.relative)}."
    elif all(change.distance and not change.distance.changed_share for change in tensors):
        yield "Their values are equal, and only stored differently."


def _other_sentences(difference: Difference) -> Iterator[str]:
    if settings := [setting for setting in difference.settings if setting.aspect != "text"]:
        aspects = list(dict.fromkeys(f"the {setting.aspect}" for setting in settings))
        names = list(dict.fromkeys(excerpt(setting.name, 40) for setting in settings))
        named = f": {listed(names)}" if len(names) <= _MOST_NAMED else ""
        yield f"{'There are also' if difference.tensors else 'There are'} changes in {listed(aspects)}{named}."
    for status, one, several in _FILE_VERBS:
        names = [excerpt(file.name, 80) for file in difference.files if file.status == status]
        if names and not (settings and status == "changed"):  # the settings say more than their files' names
            others = f"and {count(len(names) - 1, 'other file')} {several}" if names[1:] else one
            yield f"The file {names[0]} {others}."


def _layer_chart(difference: Difference) -> Chart:
    """Draw a point for each tensor that differs. Heights are logarithms, and what was not measured lies on a floor."""
    changes, layer_count = difference.tensors, difference.layer_count
    outside = -max(1, round(layer_count / 15))  # the x of tensors that are in no layer
    x = np.array([outside if change.layer is None else change.layer for change in changes], float)
    for place in np.unique(x):  # side by side, so that each can be clicked
        members = np.flatnonzero(x == place)
        x[members] += np.linspace(-0.3, 0.3, len(members) + 2)[1:-1]
    y = np.log10([change.relative or math.nan for change in changes]).clip(-100, 100)
    is_measured = np.isfinite(y)
    measured = y[is_measured] if is_measured.any() else np.zeros(1)
    margin = max(0.0, _LEAST_SPAN - np.ptp(measured)) / 2
    low, high = measured.min() - margin, measured.max() + margin
    y[~is_measured] = floor = low - _FLOOR_GAP * (high - low)

    marks: list[Mark] = []
    y_ticks = []
    if layers := {layer: change for layer, change in difference.layers.items() if change}:
        middles, heights = np.array(list(layers)), np.log10(list(layers.values()))
        label = "a layer’s changed tensors together"
        marks.append(
            Intervals(heights, middles - 0.42, middles + 0.42, horizontal=True, width=2, colour="muted", label=label)
        )
    if not is_measured.all():
        label = "added, removed, equal or not measured"
        marks.append(Points(x[~is_measured], y[~is_measured], shape="cross", colour="candidate", label=label))
        y_ticks.append((floor, "n/a"))
    if is_measured.any():
        marks.append(Points(x[is_measured], measured, label="a tensor"))
        y_ticks += _percentage_ticks(low, high)
    step = next((step for step in (1, 2, 5, 10, 100) if layer_count <= 20 * step), 1000)
    x_ticks = [(outside, "other"), *((layer, str(layer)) for layer in range(0, layer_count, step))]
    padding = 0.1 * (high - low)
    return Chart(
        "‖B − A‖ / ‖A‖ by layer",
        Axis("layer", low=outside - 0.6, high=max(layer_count - 1, outside) + 0.6, ticks=x_ticks),
        Axis("relative change", low=min(low, y.min()) - padding, high=high + padding, ticks=y_ticks, grid=True),
        marks,
        targets=Targets(x, y),
    )


def _percentage_ticks(low: float, high: float) -> list[tuple[float, str]]:
    span = high - low
    decades = range(math.floor(low), math.ceil(high) + 1, math.ceil(span / 5))
    heights = [decade + math.log10(step) for decade in decades for step in ((1, 2, 5) if span < 1.6 else (1,))]
    return [(height, _percentage(10**height)) for height in heights if low - span / 20 <= height <= high + span / 10]
