"""The view of an audit has tabs for its findings, tensors, documents and chat templates."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QPushButton, QTabWidget, QTreeWidget, QTreeWidgetItem, QWidget

from engine.audit.presenter import AuditPresenter
from engine.audit.request import AuditRequest
from engine.core.chart import Chart
from engine.core.document import Table, Text, unwrapped
from engine.core.findings import Finding
from engine.core.wording import count, excerpt, visible
from gui.panels.audit.chain import ChainView
from gui.widgets.basics import card, column, fixed_font, holding, row, scrolling, split, tooltip
from gui.widgets.evidence import FindingsView, provenance_view
from gui.widgets.filtered_table import FilteredTable
from gui.widgets.text_view import Span, TextView, facts
from gui.widgets.verdict import VerdictCard

CHECK_FURTHER = "Check further…"

_FIELDS = {option.flag: f" (in the field “{option.label}”)" for option in AuditRequest.options()}
_FLAG = re.compile(r" \((--[a-z0-9-]+)\)")
_LONGEST_VALUE = 400
_OPEN_DOCUMENTS = 2


class AuditView(QWidget):
    def __init__(
        self, presenter: AuditPresenter, next_step: QPushButton | None, other_steps: Sequence[QPushButton]
    ) -> None:
        super().__init__()
        audit, self.next_step, self.other_steps = presenter.result, next_step, other_steps
        self.verdict = VerdictCard(chooser=holding(row(*other_steps, *filter(None, [next_step]))))
        self.verdict.show_summary(presenter.verdict())
        self.findings = FindingsView([_naming_fields(finding) for finding in presenter.findings])
        self.tabs = QTabWidget()
        overview: QWidget = self.findings
        if audit.links:
            self.chain = ChainView(audit)
            self.chain.picked.connect(self._select_subject)
            self.findings.table.picked.connect(self._mark_subject)
            self._mark_subject(0)
            overview = split(Qt.Orientation.Vertical, (card(scrolling(column(self.chain))), 1), (self.findings, 1))
        self.tabs.addTab(overview, "Findings")
        if presenter.tensors:
            self.tensors = _tensors_view(presenter)
            self.tabs.addTab(self.tensors, "Tensors")
        contents = audit.contents
        if audit.documents:
            self.tabs.addTab(card(ManifestTree(presenter.documents)), "Metadata" if contents else "Documents")
        if templates := presenter.chat_templates:
            texts = [(visible(name), visible(text, keep="\n\t")) for name, text in templates]
            self.templates = TextView("Chat templates", facts(texts))
            self.tabs.addTab(card(self.templates), "Chat template")
        blocks = unwrapped(block for section in presenter.sections() for block in section.blocks)
        if charts := [block for block in blocks if isinstance(block, Chart)]:
            from gui.widgets.chart_card import ChartCard  # it brings in the plotting library

            self.tabs.addTab(ChartCard(charts), "Charts")
        sources, signer = ("\n".join(contents.evidence), contents.signer) if contents else ("", "")
        evidence = [("Digests from", visible(sources, "\n")), ("Signed by the key", signer)]
        self.tabs.addTab(provenance_view(audit, evidence), "Provenance")
        self.setLayout(column(self.verdict, self.tabs, grow=self.tabs))

    def _select_subject(self, name: str) -> None:
        """A missing document has no findings of its own, so the one that names it is shown."""
        findings = self.findings.findings
        role = self.chain.roles.get(name, name)
        rows = [row for row, finding in enumerate(findings) if finding.subject == name]
        rows += [
            row for row, finding in enumerate(findings) if finding.status == "not_checked" and role in finding.message
        ]
        if rows:
            self.findings.listing.select(rows[0])
        self.chain.mark(name)

    def _mark_subject(self, row: int) -> None:
        self.chain.mark(self.findings.findings[row].subject)


class TableWithDetail(QWidget):
    """The selected row of a table is described beside it. `detail_width` is a percentage."""

    def __init__(self, table: Table, describe: Callable[[int], list[Span]], detail_width: int = 31) -> None:
        super().__init__()
        self.listing, self.detail = FilteredTable(table), TextView(f"Selected {table.noun}")
        self._describe = describe
        self.listing.table.picked.connect(self._show_detail)
        self.listing.select(int(table.order[0]))
        panes = (self.listing, 100 - detail_width), (card(self.detail), detail_width)
        self.setLayout(column(split(Qt.Orientation.Horizontal, *panes)))

    def _show_detail(self, row: int) -> None:
        self.detail.show_spans(self._describe(row))


def _tensors_view(presenter: AuditPresenter) -> TableWithDetail:
    """Show every tensor, beside the selected one's place in its file and the totals of each type."""
    totals = presenter.type_table()
    cells = ({column.title: Text.of(column.cell(int(row))).text for column in totals.columns} for row in totals.order)
    lines = ["{Tensors} of {Type}: {Size}".format_map(row) for row in cells]

    def describe(row: int) -> list[Span]:
        tensor = presenter.tensors[row]
        place = f"{visible(presenter.shortened(tensor.file))}\nbytes {tensor.start:,} to {tensor.end:,}"
        return [
            Span(f"{visible(tensor.name)}\n", bold=True),
            Span(f"{tensor.elements:,} values of {visible(tensor.type)}\n\n"),
            *facts([("Stored in", place), (totals.title, "\n".join(lines))], fixed=False),
        ]

    return TableWithDetail(presenter.tensor_table(), describe)


def _naming_fields(finding: Finding) -> Finding:
    """Advice names a flag in brackets. The window names the form's field instead."""
    advice = _FLAG.sub(lambda flag: _FIELDS.get(flag[1], flag[0]), finding.next_step)
    if advice == finding.next_step:
        return finding
    return replace(finding, next_step=f"{advice} “{CHECK_FURTHER}” opens the form.")


class _Entry(QTreeWidgetItem):
    """Values stay Python objects: Qt's own JSON classes would round 64-bit integers."""

    def __init__(self, name: str, value: Any) -> None:
        super().__init__([visible(name), _describe(value)])
        self.unopened = value if isinstance(value, dict | list) else None
        if self.unopened:
            self.setChildIndicatorPolicy(QTreeWidgetItem.ChildIndicatorPolicy.ShowIndicator)
        else:
            self.setFont(1, fixed_font())
            self.setToolTip(1, tooltip(self.text(1)))


class ManifestTree(QTreeWidget):
    """This tree shows an artifact's documents. A branch is filled when opened, since it can hold thousands of rows."""

    def __init__(self, documents: dict[str, Any]) -> None:
        super().__init__()
        self.setAccessibleName("Documents")
        self.ensurePolished()  # or the first row would fix the height before the style sheet pads it
        self.setUniformRowHeights(True)
        self.setHeaderLabels(["Field", "Value"])
        self.setColumnWidth(0, 360)
        self.itemExpanded.connect(self._fill)
        entries = [_Entry(name, value) for name, value in documents.items()]
        self.addTopLevelItems(entries)
        telling = [entry for entry in entries if len(entry.unopened or ()) > 1]  # each shard has a header of one field
        for entry in (telling or entries)[:_OPEN_DOCUMENTS]:
            entry.setExpanded(True)

    def _fill(self, entry: _Entry) -> None:
        value, entry.unopened = entry.unopened, None
        if value:
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            entry.addChildren([_Entry(str(name), item) for name, item in pairs])


def _describe(value: Any) -> str:
    if isinstance(value, dict | list):
        return count(len(value), "field" if isinstance(value, dict) else "item")
    return visible(excerpt(value, _LONGEST_VALUE)) if isinstance(value, str) else json.dumps(value)
