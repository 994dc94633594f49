"""A finished comparison. The plot, the table and the detail always point at the same row."""

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QTabWidget, QWidget

from engine.compare.columns import CANDIDATE, REFERENCE
from engine.compare.result import Candidate, Comparison
from engine.compare.series import KlSeries
from engine.core.palette import MARKS
from engine.core.wording import number, visible
from gui.panels.compare.plots import DistributionPlot, DivergencePlot, KlPlot
from gui.panels.compare.row_detail import RowDetail
from gui.widgets.basics import STRETCH, ElidedLabel, button, card, column, label, named, row, split
from gui.widgets.evidence import FindingsView, provenance_view
from gui.widgets.table import Column, Table
from gui.widgets.text_view import Span, TextView
from gui.widgets.verdict import VerdictCard

_KL_COLUMN = 1


class ComparisonView(QWidget):
    def __init__(self, comparison: Comparison) -> None:
        super().__init__()
        self.comparison, self.candidate = comparison, comparison.candidates[0]
        self.chooser = named(QComboBox(self), "Candidate")
        self.chooser.addItems([candidate.name for candidate in comparison.candidates])
        self.verdict = VerdictCard(comparison.warnings, self.chooser)
        self.chooser.setVisible(len(comparison.candidates) > 1)
        self.plot = KlPlot(KlSeries.of(self.candidate))
        self.rows, self.detail, self.tabs = Table("Rows"), RowDetail(comparison), QTabWidget()
        self.tabs.addTab(card(self.rows), "Rows")
        hint = ElidedLabel("Click a row; scroll to zoom", "caption")
        legend = label("● same top token ", "reference"), label("◆ top token differs ", "candidate")
        heading = row(label(" KL per row  ", "strong"), *legend, hint, button("Fit", self.plot.fit, "quiet"), grow=hint)
        left = split(Qt.Orientation.Vertical, (card(heading, self.plot, grow=self.plot), 1), (self.tabs, 1))
        panes = split(Qt.Orientation.Horizontal, (left, 66), (self.detail, 34))
        self.setLayout(column(self.verdict, panes, grow=panes))
        self.plot.picked.connect(self.rows.select)
        self.plot.picked.connect(lambda _: self.rows.setFocus())  # the arrow keys then step through the rows
        self.rows.picked.connect(self._show_row)
        self.chooser.currentIndexChanged.connect(self._show_candidate)
        self._show_candidate(0)
        self.rows.sort_by(_KL_COLUMN, falling=True)
        self.rows.select(int(self.candidate.columns.worst_rows(1)[0]))

    def _show_candidate(self, index: int) -> None:
        self.candidate = candidate = self.comparison.candidates[index]
        self.verdict.show_summary(self.comparison.summary(index))
        self.plot.show_series(series := KlSeries.of(candidate))
        self.rows.show_rows(self._columns(candidate), len(candidate.columns))
        if self.rows.selected is not None:
            self._show_row(self.rows.selected)
        current = self.tabs.currentIndex()
        while page := self.tabs.widget(1):
            self.tabs.removeTab(1)
            page.deleteLater()
        for title, page in self._pages(candidate, series).items():
            self.tabs.addTab(page, title)
        self.tabs.setCurrentIndex(current)

    def _pages(self, candidate: Candidate, series: KlSeries) -> dict[str, QWidget]:
        comparison = self.comparison
        distribution = DistributionPlot(series)
        distribution.picked.connect(self.rows.select)
        pages: dict[str, QWidget] = {
            "Distribution": card(distribution),
            "Divergence": DivergenceView(comparison, candidate),
        }
        if checks := comparison.checks_of(candidate):
            tones = ["good" if check.passed else "bad" for check in checks]
            lines = [
                Span(f"{MARKS['good' if check.passed else 'bad']} {check.outcome()}\n", tone)
                for check, tone in zip(checks, tones, strict=True)
            ]
            pages["Gate"] = card(TextView("Gate", lines))
        if comparison.pairs:
            pages["Candidates"] = card(
                TextView("Candidates", [Span(f"{pair.sentence()}\n") for pair in comparison.pairs])
            )
        if printed := candidate.as_llama_cpp_prints():
            pages["As llama.cpp"] = card(
                TextView(
                    "As llama.cpp prints it", [Span(f"{name:<16}{value}\n", fixed=True) for name, value in printed]
                )
            )
        if comparison.findings:
            pages["Audit"] = FindingsView(comparison.findings)
        sides = [("Reference", comparison.reference_description), ("Candidate", candidate.description)]
        return pages | {"Provenance": provenance_view(comparison, sides)}

    def _columns(self, candidate: Candidate) -> list[Column]:
        comparison, columns = self.comparison, candidate.columns
        matches = columns.top1_match
        return [
            Column("Row", lambda row: f"{comparison.layout.ordinal(row):,}", np.arange(len(columns)), numeric=True),
            Column("KL", lambda row: candidate.kl_text(columns.kl[row]), columns.kl, numeric=True, width=92),
            Column("Logit gap", lambda row: number(columns.max_abs[row]), columns.max_abs, numeric=True),
            Column("Context", lambda row: visible(comparison.context(row, 12)), stretch=True, elide_start=True),
            Column("Reference", lambda row: comparison.choice(candidate, row, REFERENCE), width=104),
            Column(
                "Candidate",
                lambda row: "same" if matches[row] else f"◆ {comparison.choice(candidate, row, CANDIDATE)}",
                matches,
                width=116,
                tone=lambda row: None if matches[row] else "caution",
            ),
        ]

    def _show_row(self, row: int) -> None:
        self.plot.select(row)
        self.detail.show_row(self.candidate, row)


class DivergenceView(QWidget):
    """The divergence plot, with the chosen prompt's two continuations beside it."""

    def __init__(self, comparison: Comparison, candidate: Candidate) -> None:
        super().__init__()
        self._text, self._trajectories = comparison.token_text, candidate.trajectories
        if not self._trajectories:
            message = label(
                "No prompts were continued. Add prompts to a comparison to see where greedy text first diverges.",
                "muted",
                wrap=True,
            )
            message.setAlignment(Qt.AlignmentFlag.AlignCenter)
            self.setLayout(column(card(STRETCH, message, STRETCH)))
            return
        self.plot, self.texts = DivergencePlot(self._trajectories), TextView("Continuations")
        self.chooser = named(
            QComboBox(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon), "Prompt"
        )
        self.chooser.addItems([f"{visible(item.stable_id)}: {item.outcome()}" for item in self._trajectories])
        self.chooser.currentIndexChanged.connect(self._show)
        self.plot.picked.connect(self.chooser.setCurrentIndex)
        self.setLayout(
            column(split(Qt.Orientation.Horizontal, (card(self.plot), 1), (card(self.chooser, self.texts), 1)))
        )
        self._show(0)

    def _show(self, index: int) -> None:
        trajectory = self._trajectories[index]
        self.plot.select(index)
        if not trajectory.reference_tokens:
            self.texts.show_spans(
                [Span("A receipt records the hashes of both continuations, but not their tokens.", "muted")]
            )
            return
        shared, reference, other = map(visible, trajectory.parts(self._text))
        spans = [Span(visible(self._text.join(trajectory.prompt)), "muted", fixed=True), Span(shared, fixed=True)]
        if not trajectory.exact_match:
            for name, rest in (("reference", reference), ("candidate", other)):
                spans += [Span(f"\n{name.capitalize()}  ", name, bold=True), Span(rest, fixed=True)]
        self.texts.show_spans(spans)
