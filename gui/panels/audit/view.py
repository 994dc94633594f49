"""The view of an audit."""

import re
from collections.abc import Sequence
from dataclasses import replace

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QPushButton, QTabWidget, QWidget

from engine.audit.result import Audit
from engine.core.findings import Finding
from engine.core.wording import visible
from gui.panels.audit.chain import ChainView
from gui.panels.audit.manifest_tree import ManifestTree
from gui.panels.audit.tensors_view import TensorsView
from gui.widgets.basics import card, column, holding, row, split
from gui.widgets.evidence import FindingsView, provenance_view
from gui.widgets.text_view import TextView, facts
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
        lambda flag: f" (in the field “{FIELDS[flag[1]]}”)" if flag[1] in FIELDS else flag[0], finding.next_step
    )
    return replace(finding, next_step=advice + f" “{FURTHER}” opens the form." * bool(FIELDS.keys() & flags))


class AuditView(QWidget):
    def __init__(self, audit: Audit, next_step: QPushButton | None, other_steps: Sequence[QPushButton]) -> None:
        super().__init__()
        self.next_step, self.other_steps = next_step, other_steps
        self.verdict = VerdictCard(chooser=holding(row(*other_steps, *filter(None, [next_step]))))
        self.verdict.show_summary(audit.summary())
        self.findings = FindingsView([_for_the_window(finding) for finding in audit.readable_findings])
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
            self.tensors = TensorsView(contents.tensors, audit.shortened)
            self.tabs.addTab(self.tensors, "Tensors")
        if audit.documents:
            documents = {audit.shortened(name): document for name, document in audit.documents.items()}
            self.tabs.addTab(card(ManifestTree(documents)), "Metadata" if contents else "Documents")
        if contents and contents.chat_templates:
            templates = contents.chat_templates.items()
            texts = [(visible(audit.shortened(name)), visible(text, keep="\n\t")) for name, text in templates]
            self.templates = TextView("Chat templates", facts(texts))
            self.tabs.addTab(card(self.templates), "Chat template")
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
