"""The Audit panel: its form, and the view of an audit."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMenu, QPushButton, QTabWidget, QWidget

from engine.audit.job import run_audit
from engine.audit.request import AuditRequest
from engine.audit.result import Audit
from engine.models.devices import Compute
from engine.opening import Ingredient, comparable_paths
from gui.panels.audit.chain import ChainView
from gui.panels.audit.manifest_tree import ManifestTree
from gui.shell.catalogue import PanelEntry
from gui.shell.jobs import JobRunner
from gui.shell.panel import Panel
from gui.widgets.basics import button, card, column, split
from gui.widgets.evidence import FindingsView, provenance_view
from gui.widgets.form import Field, Form
from gui.widgets.verdict import VerdictCard


class AuditPanel(Panel[Audit]):
    def __init__(self, entry: PanelEntry, runner: JobRunner, compute: Callable[[], Compute]) -> None:
        super().__init__(entry, runner, compute)
        self.path = Field(
            "Artifact", "hf2q evidence, a reader artifact, a prior or a run file", files=True, folders=True
        )
        self.expected = Field("Expected SHA-256", "Optional: of the file, or of the folder’s manifest")
        self.model = Field("Base model", "Optional, for a reader artifact: a folder or a downloaded name", folders=True)
        self.form = Form(
            "An audit runs no code from the artifact, writes nothing beside it and contacts no one.",
            "Audit",
            self.on_start,
        )
        for field in (self.path, self.expected, self.model):
            self.form.add(field)
        self.assemble()

    def submit(self) -> None:
        request = AuditRequest(self.path.required_path(), self.expected.text(), self.model.text())
        self.start("Auditing", run_audit, request, needs_model=False)

    def build_view(self, result: Audit) -> QWidget:
        return AuditView(result, self._next_step(result))

    def _next_step(self, audit: Audit) -> QPushButton | None:
        """A button that goes on to use what was audited."""
        path = Path(audit.path).expanduser()
        if audit.artifact_kind == "reader_artifact" and audit.verdict != "failed":
            return button(
                "Ask this reader", partial(self.ingredient_offered.emit, Ingredient("reader artifact", path)), "primary"
            )
        if not (plots := comparable_paths(audit)):
            return None
        plot = button("Plot the comparison", role="menu")
        plot.setMenu(menu := QMenu(plot))
        for target in plots:
            title = "Recomputed from the target files" if target.is_dir() else target.name.replace("&", "&&")
            menu.addAction(title, partial(self.compare_requested.emit, target))
        return plot


class AuditView(QWidget):
    def __init__(self, audit: Audit, next_step: QPushButton | None) -> None:
        super().__init__()
        self.next_step = next_step
        self.verdict = VerdictCard(chooser=next_step)
        self.verdict.show_summary(audit.summary())
        self.findings = FindingsView(audit.findings)
        self.tabs = QTabWidget()
        overview: QWidget = self.findings
        if audit.links:
            self.chain = ChainView(audit)
            self.chain.picked.connect(self._select_subject)
            self.findings.table.picked.connect(self._mark_subject)
            self._mark_subject(0)
            overview = split(Qt.Orientation.Vertical, (card(self.chain.in_scroll_area()), 1), (self.findings, 1))
        self.tabs.addTab(overview, "Findings")
        if audit.documents:
            self.tabs.addTab(card(ManifestTree(audit.documents)), "Documents")
        self.tabs.addTab(provenance_view(audit), "Provenance")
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
            self.findings.table.select(rows[0])

    def _mark_subject(self, row: int) -> None:
        self.chain.mark(self.findings.findings[row].subject)
