"""Every kind of result shares these views of its findings and its provenance."""

from collections.abc import Iterable, Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from engine.core.document import Table
from engine.core.findings import Finding
from engine.core.presenter import failures_first, findings_table, status_text
from engine.core.results import Result
from engine.core.wording import visible, without_flags
from gui.widgets.basics import card, column, split
from gui.widgets.filtered_table import FilteredTable
from gui.widgets.text_view import Span, TextView, facts


class FindingsView(QWidget):
    """It lists findings, failures first, with the selected one's expected and found values beside them."""

    def __init__(self, findings: Sequence[Finding], table: Table | None = None) -> None:
        """`table` takes the place of `findings_table(findings)`, and numbers its rows in the same way."""
        super().__init__()
        self.findings = failures_first(findings)
        self.listing = FilteredTable(table or findings_table(findings), most_lines=8)
        self.table, self.detail = self.listing.table, TextView("Selected finding")
        self.table.picked.connect(self._show_detail)
        self.setLayout(column(split(Qt.Orientation.Horizontal, (self.listing, 69), (card(self.detail), 31))))
        if findings:
            self.table.select(0)

    def _show_detail(self, row: int) -> None:
        finding = self.findings[row]
        status = status_text(finding)
        spans = [
            Span(f"{status.marked}\n", "accent" if status.tone in ("neutral", None) else status.tone, bold=True),
            Span(f"{visible(finding.subject)}\n", bold=True),
            Span(f"{visible(finding.message)}\n\n"),
            *facts([("What to do", without_flags(finding.next_step))], fixed=False),
        ]
        self.detail.show_spans(spans + facts([("Expected", finding.expected), ("Found", finding.found)]))


def provenance_view(result: Result, extra: Iterable[tuple[str, str]] = ()) -> QWidget:
    prose = facts([("Warnings", "\n".join(result.warnings)), *extra], fixed=False)
    return card(TextView("Provenance", prose + facts(result.provenance.facts())))
