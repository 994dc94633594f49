"""The view of a diff. The plot, the table and the detail point at the same tensor."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QPushButton, QTabWidget, QWidget

from engine.audit.diff.changes import SIGNS, TONES, Change, Setting, Status
from engine.audit.diff.result import Difference
from engine.audit.diff.series import LayerSeries
from engine.core.document import Table
from engine.core.wording import number, percent, visible
from gui.panels.audit.layer_plot import LayerPlot
from gui.widgets.basics import PAD, STRETCH, card, column, label, row, split
from gui.widgets.evidence import provenance_view
from gui.widgets.filtered_table import FilteredTable, ranks
from gui.widgets.table import Column, bar
from gui.widgets.text_view import Span, TextView, facts
from gui.widgets.verdict import VerdictCard

_LINE_COLOURS = {"+": "good", "-": "bad", "@": "muted"}
_MOST_LINES = 2000


class DifferenceView(QWidget):
    def __init__(self, difference: Difference, next_step: QPushButton | None) -> None:
        super().__init__()
        self.next_step = next_step
        self.verdict = VerdictCard(difference.warnings, next_step)
        self.verdict.show_summary(difference.summary())
        self.tabs = QTabWidget()
        if tensors := difference.tensors:
            self.plot = LayerPlot(LayerSeries.of(difference))
            self.tensors = ChangesView(tensors, above=_with_legend(self.plot))
            self.plot.picked.connect(self.tensors.listing.select)
            self.tensors.listing.table.picked.connect(self.plot.select)
            self.plot.select(self.tensors.listing.table.selected or 0)
            self.tabs.addTab(self.tensors, f"Tensors ({len(tensors):,})")
        if difference.settings:
            self.settings = SettingsView(difference.settings)
            self.tabs.addTab(self.settings, f"Settings ({len(difference.settings):,})")
        if files := difference.files:
            self.files = ChangesView(files)
            self.tabs.addTab(self.files, f"Other files ({len(files):,})")
        self.tabs.addTab(provenance_view(difference, list(zip("AB", difference.paths, strict=True))), "Provenance")
        self.setLayout(column(self.verdict, self.tabs, grow=self.tabs))


class ChangesView(QWidget):
    """Tensors or files, with the largest change first."""

    def __init__(self, changes: Sequence[Change], above: QWidget | None = None) -> None:
        super().__init__()
        self._changes = changes
        columns = [
            _status_column([change.status for change in changes]),
            Column(
                "Name", lambda row: visible(changes[row].name), np.arange(len(changes)), stretch=True, elide_start=True
            ),
        ]
        keys = np.array([change.rank for change in changes])
        if changes[0].kind == "tensor":
            sizes = np.array([change.relative or 0 for change in changes])
            paint = bar((sizes / (sizes.max() or 1)).item, "reference")
            columns.append(
                Column("Relative change", lambda row: changes[row].relative_text, keys, numeric=True, paint=paint)
            )
        else:
            columns.append(Column("A → B", lambda row: changes[row].forms))
        self.listing = FilteredTable(
            Table(columns, len(changes), noun=changes[0].kind),
            words=lambda row: f"{changes[row].name} {changes[row].status} {changes[row].forms}",
        )
        self.detail = TextView("Selected change")
        self.listing.table.picked.connect(self._show_detail)
        self.listing.table.sort_by(2, falling=True)
        self.listing.select(int(keys.argmax()))
        below = split(Qt.Orientation.Horizontal, (self.listing, 69), (card(self.detail), 31))
        self.setLayout(column(split(Qt.Orientation.Vertical, (above, 1), (below, 1)) if above else below))

    def _show_detail(self, row: int) -> None:
        change = self._changes[row]
        spans = [Span(f"{visible(change.name)}\n", bold=True), Span(f"{visible(change.forms)}\n")]
        if (distance := change.distance) and distance.changed_share:
            reach = "" if distance.largest is None else f", by {number(distance.largest)} at most"
            spans.append(Span(f"{percent(distance.changed_share)} of its values changed{reach}.\n"))
        spans.append(Span(f"{change.note}\n", "muted"))
        self.detail.show_spans(spans + facts([("A", change.a), ("B", change.b)]) * ("sha256:" in change.a))


class SettingsView(QWidget):
    def __init__(self, settings: Sequence[Setting]) -> None:
        super().__init__()
        self._settings = settings
        columns = [
            _status_column([setting.status for setting in settings]),
            Column("Part", lambda row: settings[row].aspect, ranks([setting.aspect for setting in settings])),
            Column(
                "Setting",
                lambda row: visible(settings[row].name),
                ranks([setting.name for setting in settings]),
                elide_start=True,
            ),
            Column("A → B", lambda row: visible(settings[row].gist), stretch=True),
        ]
        self.listing = FilteredTable(
            Table(columns, len(settings), noun="setting"),
            words=lambda row: f"{settings[row].aspect} {settings[row].name}",
        )
        self.detail = TextView("Selected setting")
        self.listing.table.picked.connect(self._show_detail)
        self.listing.select(0)
        self.setLayout(column(split(Qt.Orientation.Horizontal, (self.listing, 60), (card(self.detail), 40))))

    def _show_detail(self, row: int) -> None:
        setting = self._settings[row]
        if not setting.note:
            values = facts([("A", visible(setting.a or "", "\n")), ("B", visible(setting.b or "", "\n"))])
            self.detail.show_spans([Span(f"{visible(setting.name)}\n\n", bold=True), *values])
            return
        lines = setting.lines()
        spans = [
            Span(f"{visible(setting.name)}\n", bold=True),
            Span("Lines with - are A’s, and with + B’s.\n\n", "muted"),
        ]
        spans += [
            Span(f"{visible(line)}\n", _LINE_COLOURS.get(line[:1], "text"), fixed=True) for line in lines[:_MOST_LINES]
        ]
        rest = [Span(f"… and {len(lines) - _MOST_LINES:,} more lines", "muted")] * (len(lines) > _MOST_LINES)
        self.detail.show_spans(spans + rest)


def _status_column(statuses: Sequence[Status]) -> Column:
    return Column(
        "Status",
        lambda row: f"{SIGNS[statuses[row]]} {statuses[row]}",
        ranks(statuses),
        tone=lambda row: TONES[statuses[row]],
    )


def _with_legend(plot: LayerPlot) -> QWidget:
    keys = [label("● a tensor", "reference"), label("▬ a layer’s changed tensors together", "caption")]
    keys += [label("✕ added, removed, equal or not measured", "candidate")] * (not plot.series.is_measured.all())
    return card(row(label("‖B − A‖ / ‖A‖ by layer", "strong"), STRETCH, *keys, spacing=PAD), plot, grow=plot)
