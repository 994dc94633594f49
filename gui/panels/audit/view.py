"""The view of an audit."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QPushButton, QTabWidget, QWidget

from engine.audit.report import by_type
from engine.audit.result import Audit
from engine.audit.weights.tensors import Tensor, natural_order
from engine.core.findings import Finding
from engine.core.wording import size, visible
from gui.panels.audit.chain import ChainView
from gui.panels.audit.manifest_tree import ManifestTree
from gui.widgets.basics import card, column, holding, row, split
from gui.widgets.evidence import FindingsView, provenance_view
from gui.widgets.filtered_table import FilteredTable, ranks
from gui.widgets.table import Column, bar
from gui.widgets.text_view import Span, TextView, facts
from gui.widgets.verdict import VerdictCard

FURTHER = "Check further…"
FIELDS = {
    "--expect-sha256": "Expected SHA-256",
    "--against": "List or signature",
    "--key": "Public key",
    "--model": "Base model",
}

_FLAG = re.compile(r" \((--[a-z0-9-]+)\)")


def _for_the_window(finding: Finding) -> Finding:
    """Advice names a flag in brackets, where the window has a field."""
    if not (flags := _FLAG.findall(finding.next_step)):
        return finding
    advice = _FLAG.sub(
        lambda flag: f" (in the field “{FIELDS[flag[1]]}”)" if flag[1] in FIELDS else "", finding.next_step
    )
    return replace(finding, next_step=advice + f" “{FURTHER}” opens the form." * bool(FIELDS.keys() & flags))


class AuditView(QWidget):
    def __init__(self, audit: Audit, next_step: QPushButton | None, other_steps: Sequence[QPushButton]) -> None:
        super().__init__()
        self.next_step, self.other_steps = next_step, other_steps
        self.verdict = VerdictCard(chooser=holding(row(*other_steps, *filter(None, [next_step]))))
        self.verdict.show_summary(audit.summary())
        self.findings = FindingsView([_for_the_window(finding) for finding in audit.findings])
        self.tabs = QTabWidget()
        overview: QWidget = self.findings
        if audit.links:
            self.chain = ChainView(audit)
            self.chain.picked.connect(self._select_subject)
            self.findings.table.picked.connect(self._mark_subject)
            self._mark_subject(0)
            overview = split(Qt.Orientation.Vertical, (card(self.chain.in_scroll_area()), 1), (self.findings, 1))
        self.tabs.addTab(overview, "Findings")
        contents = audit.contents
        if contents and contents.tensors:
            self.tensors = TensorsView(contents.tensors)
            self.tabs.addTab(self.tensors, "Tensors")
        if audit.documents:
            self.tabs.addTab(card(ManifestTree(audit.documents)), "Metadata" if contents else "Documents")
        if contents and contents.chat_templates:
            texts = [(visible(name), visible(text, keep="\n\t")) for name, text in contents.chat_templates.items()]
            self.templates = TextView("Chat templates", facts(texts))
            self.tabs.addTab(card(self.templates), "Chat template")
        evidence = (
            [("Digests from", visible("\n".join(contents.evidence), "\n")), ("Signed by the key", contents.signer)]
            if contents
            else []
        )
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

    def _mark_subject(self, row: int) -> None:
        self.chain.mark(self.findings.findings[row].subject)


class TensorsView(QWidget):
    """Every tensor, beside the selected one's place in its file and the totals of each type."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        super().__init__()
        self._tensors = rows = sorted(tensors, key=lambda tensor: natural_order(tensor.name))
        sizes = np.array([tensor.byte_count for tensor in rows], float)
        shares = sizes / max(sizes.max(), 1)
        columns = [
            Column("Tensor", lambda row: visible(rows[row].name), np.arange(len(rows)), stretch=True, elide_start=True),
            Column("Type", lambda row: visible(rows[row].type), ranks([tensor.type for tensor in rows])),
            Column(
                "Shape", lambda row: rows[row].shape_text, np.array([tensor.elements for tensor in rows]), numeric=True
            ),
            Column(
                "Size",
                lambda row: size(sizes[row]),
                sizes,
                numeric=True,
                width=120,
                paint=bar(shares.item, "reference"),
            ),
        ]
        self.listing = FilteredTable(
            "tensor", columns, len(rows), lambda row: f"{rows[row].name} {rows[row].type} {rows[row].file}"
        )
        self.detail = TextView("Selected tensor")
        self._totals = facts(
            [
                (
                    "All tensors, by type",
                    "\n".join(f"{amount} of {name}: {room}" for name, amount, _, room in by_type(rows)),
                )
            ],
            fixed=False,
        )
        self.listing.table.picked.connect(self._show_detail)
        self.listing.select(0)
        self.setLayout(column(split(Qt.Orientation.Horizontal, (self.listing, 69), (card(self.detail), 31))))

    def _show_detail(self, row: int) -> None:
        tensor = self._tensors[row]
        heading = [
            Span(f"{visible(tensor.name)}\n", bold=True),
            Span(f"{tensor.elements:,} values of {visible(tensor.type)}\n\n"),
        ]
        place = facts([("Stored in", f"{visible(tensor.file)}\nbytes {tensor.start:,} to {tensor.end:,}")], fixed=False)
        self.detail.show_spans(heading + place + self._totals)
