"""The views of evidence that every kind of result shares: findings and provenance."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from engine.core.findings import STATUS_ORDER, STATUS_WORDS, Finding
from engine.core.palette import MARKS
from engine.core.results import Result
from engine.core.wording import visible
from gui.widgets.basics import card, column, split
from gui.widgets.table import Column, Table
from gui.widgets.text_view import Span, TextView, facts


class FindingsView(QWidget):
    """Findings, failures first, with the selected one's expected and found values beside them."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__()
        self.findings = sorted(findings, key=lambda finding: STATUS_ORDER.index(finding.status))
        self.table, self.detail = Table("Findings"), TextView("Selected finding")
        self.table.picked.connect(self._show_detail)
        self.setLayout(column(split(Qt.Orientation.Horizontal, (card(self.table), 69), (card(self.detail), 31))))
        rows = self.findings
        columns = [
            Column(
                "Status",
                lambda row: _status(rows[row]),
                np.arange(len(rows)),
                tone=lambda row: STATUS_WORDS[rows[row].status][0],
            ),
            Column("Subject", lambda row: visible(rows[row].subject), np.array([finding.subject for finding in rows])),
            Column("Finding", lambda row: visible(rows[row].message), stretch=True),
        ]
        self.table.show_rows(columns, len(rows))
        if rows:
            self.table.select(0)

    def _show_detail(self, row: int) -> None:
        finding = self.findings[row]
        tone = STATUS_WORDS[finding.status][0]
        heading = [
            Span(f"{_status(finding)}\n", "accent" if tone == "neutral" else tone, bold=True),
            Span(f"{visible(finding.subject)}\n", bold=True),
            Span(f"{finding.message}\n" + "\n" * (not finding.next_step)),
        ]
        values = facts([("Expected", finding.expected), ("Found", finding.found)])
        self.detail.show_spans(heading + [Span(f"{finding.next_step}\n\n", "muted")] * bool(finding.next_step) + values)


def provenance_view(result: Result, extra: Sequence[tuple[str, str]] = ()) -> QWidget:
    provenance = result.provenance
    inputs = [
        (entry.role.capitalize(), entry.name + (entry.sha256 and f"\nsha256:{entry.sha256}"))
        for entry in provenance.inputs
    ]
    prose = facts([("Warnings", "\n".join(result.warnings)), *extra], fixed=False)
    return card(TextView("Provenance", prose + facts([*provenance.facts(), *inputs])))


def _status(finding: Finding) -> str:
    tone, word = STATUS_WORDS[finding.status]
    return f"{MARKS[tone]} {word}"
