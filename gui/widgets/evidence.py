"""The views of evidence that every kind of result shares: findings and provenance."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from engine.core.findings import STATUS_ORDER, STATUS_WORDS, Finding
from engine.core.palette import MARKS
from engine.core.results import Result
from engine.core.wording import visible, without_flags
from gui.widgets.basics import card, column, split
from gui.widgets.filtered_table import FilteredTable, ranks
from gui.widgets.table import Column
from gui.widgets.text_view import Span, TextView, facts


class FindingsView(QWidget):
    """Findings, failures first, with the selected one's expected and found values beside them."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__()
        self.findings = sorted(findings, key=lambda finding: STATUS_ORDER.index(finding.status))
        rows = self.findings
        columns = [
            Column(
                "Status",
                lambda row: _status(rows[row]),
                np.arange(len(rows)),
                tone=lambda row: STATUS_WORDS[rows[row].status][0],
            ),
            Column(
                "Subject",
                lambda row: visible(rows[row].subject),
                ranks([finding.subject for finding in rows]),
                elide_start=True,
            ),
            Column("Finding", lambda row: visible(rows[row].message), stretch=True),
        ]
        self.listing = FilteredTable(
            "finding",
            columns,
            len(rows),
            lambda row: f"{_status(rows[row])} {rows[row].subject} {rows[row].message}",
            wraps=True,
        )
        self.table, self.detail = self.listing.table, TextView("Selected finding")
        self.table.picked.connect(self._show_detail)
        self.setLayout(column(split(Qt.Orientation.Horizontal, (self.listing, 69), (card(self.detail), 31))))
        if rows:
            self.table.select(0)

    def _show_detail(self, row: int) -> None:
        finding = self.findings[row]
        tone = STATUS_WORDS[finding.status][0]
        heading = [
            Span(f"{_status(finding)}\n", "accent" if tone == "neutral" else tone, bold=True),
            Span(f"{visible(finding.subject)}\n", bold=True),
            Span(f"{visible(finding.message)}\n" + "\n" * (not finding.next_step)),
        ]
        values = facts([("Expected", finding.expected), ("Found", finding.found)])
        self.detail.show_spans(
            heading + [Span(f"{without_flags(finding.next_step)}\n\n", "muted")] * bool(finding.next_step) + values
        )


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
