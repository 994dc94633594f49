"""In the view of a diff, the chart, the table and the detail point at the same tensor."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QPushButton, QTabWidget, QWidget

from engine.audit.diff.presenter import DifferencePresenter, before_and_after, unified_diff
from engine.audit.diff.result import Change, Difference, SettingChange
from engine.core.wording import number, percent, visible
from gui.panels.audit.view import TableWithDetail
from gui.widgets.basics import column, split
from gui.widgets.blocks import charts_in
from gui.widgets.chart_card import ChartCard
from gui.widgets.evidence import provenance_view
from gui.widgets.text_view import Span, facts
from gui.widgets.verdict import VerdictCard

_LINE_COLOURS = {"+": "good", "-": "bad", "@": "muted"}
_MOST_LINES = 2000


class DifferenceView(QWidget):
    def __init__(self, difference: Difference, next_step: QPushButton | None) -> None:
        super().__init__()
        presenter, self.next_step = DifferencePresenter(difference), next_step
        self.verdict, self.tabs = VerdictCard(presenter.warnings, next_step), QTabWidget()
        self.verdict.show_summary(presenter.verdict())
        if tensors := difference.tensors:
            charts = ChartCard(charts_in(block for section in presenter.sections() for block in section.blocks))
            self.plot = charts.plot
            self.tensors = TableWithDetail(presenter.tensor_table(), lambda row: _change_detail(tensors[row]))
            self.plot.picked.connect(self.tensors.listing.select)
            self.tensors.listing.table.picked.connect(self.plot.select)
            self.plot.select(self.tensors.listing.table.selected or 0)
            panes = split(Qt.Orientation.Vertical, (charts, 1), (self.tensors, 1))
            self.tabs.addTab(panes, f"Tensors ({len(tensors):,})")
        if settings := difference.settings:
            self.settings = TableWithDetail(presenter.setting_table(), lambda row: _setting_detail(settings[row]), 40)
            self.tabs.addTab(self.settings, f"Settings ({len(settings):,})")
        if files := difference.files:
            self.files = TableWithDetail(presenter.file_table(), lambda row: _change_detail(files[row]))
            self.tabs.addTab(self.files, f"Other files ({len(files):,})")
        self.tabs.addTab(provenance_view(difference, presenter.sides()), "Provenance")
        self.setLayout(column(self.verdict, self.tabs, grow=self.tabs))


def _change_detail(change: Change) -> list[Span]:
    spans = [Span(f"{visible(change.name)}\n", bold=True), Span(f"{visible(before_and_after(change))}\n")]
    if (distance := change.distance) and distance.changed_share:
        reach = "" if distance.largest is None else f", by {number(distance.largest)} at most"
        spans.append(Span(f"{percent(distance.changed_share)} of its values changed{reach}.\n"))
    spans.append(Span(f"{change.note}\n", "muted"))
    return spans + facts((f"SHA-256 of {letter}", digest) for letter, digest in change.digests)


def _setting_detail(setting: SettingChange) -> list[Span]:
    spans = [Span(f"{visible(setting.name)}\n", bold=True)]
    if not setting.note:
        values = facts([("A", visible(setting.a or "", "\n")), ("B", visible(setting.b or "", "\n"))])
        return [*spans, Span("\n"), *values]
    lines = unified_diff(setting)
    spans.append(Span("Lines with - are A’s, and with + B’s.\n\n", "muted"))
    for line in lines[:_MOST_LINES]:
        spans.append(Span(f"{visible(line)}\n", _LINE_COLOURS.get(line[:1], "text"), fixed=True))
    if len(lines) > _MOST_LINES:
        spans.append(Span(f"… and {len(lines) - _MOST_LINES:,} more lines", "muted"))
    return spans
