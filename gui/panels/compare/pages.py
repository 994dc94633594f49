"""These tabs of a comparison lay out its presenter's tables, charts and words."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QDoubleValidator
from PySide6.QtWidgets import QComboBox, QLineEdit, QWidget

from engine.compare.analysis.breakdown import flip_kinds
from engine.compare.analysis.candidate import Candidate
from engine.compare.analysis.layers import LayerProfile
from engine.compare.analysis.trajectories import Trajectory
from engine.compare.display import phrases, tables
from engine.compare.display.passages import rows_mentioning
from engine.compare.drift.presenter import part_text
from engine.compare.inputs.vocabulary import TokenText
from engine.compare.kernels.columns import Columns
from engine.compare.result import Comparison
from engine.core.chart import Chart
from engine.core.document import Block, Table, unwrapped
from engine.core.wording import count, visible
from gui.widgets.basics import ElidedLabel, card, column, label, named, row, split
from gui.widgets.blocks import BlocksView, charts_in
from gui.widgets.chart_card import ChartCard
from gui.widgets.table import TableView
from gui.widgets.text_view import Span, TextView

_PROMPT_TOKENS = 12
_TYPING_MS = 200
_FILTERS: dict[str, Callable[[Columns], np.ndarray]] = {
    "All rows": lambda columns: np.ones(len(columns), bool),
    "Top token differs": lambda columns: ~columns.top1_match & ~columns.is_padding,
    "Confident flips": lambda columns: flip_kinds(columns)[1],
    "Near-tie flips": lambda columns: flip_kinds(columns)[0],
    "No finite KL": lambda columns: columns.is_nonfinite,
    "Padding": lambda columns: columns.is_padding,
}


def other_tables(blocks: Iterable[Block], shown_noun: str = "") -> list[Table]:
    """List the tables among the blocks, except the one about `shown_noun`, which a page shows in its own way."""
    return [block for block in unwrapped(blocks) if isinstance(block, Table) and block.noun != shown_noun]


def above_tables(page: QWidget, listed: Sequence[Table]) -> QWidget:
    return split(Qt.Orientation.Vertical, (page, 55), (BlocksView("Tables", listed), 45)) if listed else page


class RowsPage(QWidget):
    """It shows every row in a table that sorts, filters and searches."""

    picked = Signal(int)

    def __init__(self, comparison: Comparison, candidate: Candidate) -> None:
        super().__init__()
        self._comparison, self._candidate = comparison, candidate
        self._rows = tables.rows(comparison, candidate)
        self.table, self.extent = TableView("Rows"), label(role="caption")
        self.kind = named(QComboBox(), "Filter")
        self.kind.addItems(list(_FILTERS))
        self.least_kl = named(QLineEdit(placeholderText="KL from", clearButtonEnabled=True), "Least KL")
        self.least_kl.setFixedWidth(96)
        self.least_kl.setValidator(validator := QDoubleValidator(self))
        validator.setLocale(validator.locale().c())
        self.search = named(
            QLineEdit(placeholderText="Search the text and top tokens", clearButtonEnabled=True), "Search"
        )
        typing = QTimer(self, singleShot=True, interval=_TYPING_MS)
        typing.timeout.connect(self._filter)
        for field in (self.least_kl, self.search):
            field.textChanged.connect(lambda _: typing.start())
        self.kind.currentIndexChanged.connect(self._filter)
        self.table.picked.connect(self.picked)
        controls = row(self.kind, self.least_kl, self.search, self.extent, grow=self.search)
        self.setLayout(column(card(controls, self.table, grow=self.table)))
        self._filter()

    def select(self, row: int) -> None:
        self.table.select(row)

    def _filter(self) -> None:
        comparison, columns = self._comparison, self._candidate.columns
        shown = _FILTERS[self.kind.currentText()](columns)
        if self.least_kl.hasAcceptableInput():
            shown &= ~columns.is_padding
            shown &= ~(columns.kl < self.least_kl.validator().locale().toDouble(self.least_kl.text())[0])
        if words := self.search.text():
            shown &= rows_mentioning(words, comparison.layout, columns, comparison.token_text)
        rows = np.flatnonzero(shown)
        self.table.show_table(replace(self._rows, rows=rows))
        total = count(len(columns), "row")
        self.extent.setText(total if len(rows) == len(columns) else f"{len(rows):,} of {total}")


class DistributionPage(QWidget):
    """It shows how a candidate's KL is spread: the charts one at a time, and the other blocks beside them."""

    picked = Signal(int)

    def __init__(self, blocks: Iterable[Block]) -> None:
        super().__init__()
        shown = list(unwrapped(blocks))
        hint = ElidedLabel("Pick a bar to see one of its rows", "caption")
        hint.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        charts = ChartCard(charts_in(shown), hint)
        self.chooser, self.plot = charts.chooser, charts.plot
        self.plot.picked.connect(self.picked)
        facts = BlocksView("Tail, flips and perplexity", [block for block in shown if not isinstance(block, Chart)])
        self.setLayout(column(split(Qt.Orientation.Horizontal, (charts, 68), (facts, 32))))


class DivergencePage(QWidget):
    """It shows where each prompt's greedy continuations first diverge, and the two side by side."""

    def __init__(self, charts: Sequence[Chart], trajectories: Sequence[Trajectory], text: TokenText) -> None:
        super().__init__()
        self._text, self._trajectories = text, trajectories
        chart_card = ChartCard(charts, titled=False)
        self.plot, self.margin = chart_card.plot, label(wrap=True)
        self.sides = TextView("The reference’s continuation"), TextView("The candidate’s continuation")
        self.chooser = named(
            QComboBox(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon), "Prompt"
        )
        self.chooser.addItems([f"{visible(item.stable_id)}: {phrases.divergence_text(item)}" for item in trajectories])
        self.chooser.currentIndexChanged.connect(self._show)
        self.plot.picked.connect(self.chooser.setCurrentIndex)
        texts = card(self.chooser, self.margin, sides := row(*self.sides), grow=sides)
        self.setLayout(column(split(Qt.Orientation.Horizontal, (chart_card, 38), (texts, 62))))
        self._show(0)

    def _show(self, index: int) -> None:
        trajectory, text = self._trajectories[index], self._text
        self.plot.select(index)
        unrecorded = "A receipt records the hashes of both continuations, but not their tokens."
        self.margin.setText(phrases.margin_text(trajectory, text) if trajectory.reference_tokens else unrecorded)
        self.margin.setVisible(bool(self.margin.text()))
        lead = phrases.ending(trajectory.prompt, text, _PROMPT_TOKENS)
        same, continued = trajectory.matching_prefix, (trajectory.reference_tokens, trajectory.candidate_tokens)
        for view, name, tokens in zip(self.sides, ("reference", "candidate"), continued, strict=True):
            parts = (visible(text.join(part)) for part in (tokens[:same], tokens[same : same + 1], tokens[same + 1 :]))
            shared, first, rest = parts
            spans = [Span(visible(lead), "muted"), Span(shared), Span(first, name, True, marked=True), Span(rest, name)]
            view.show_spans([Span(f"{name.capitalize()}\n", name, bold=True), *spans] if tokens else [])


class LayersCard(ChartCard):
    """It shows the charts of the layers, with the selected part's figures."""

    def __init__(self, profile: LayerProfile, blocks: Iterable[Block], caption: str = "") -> None:
        super().__init__(charts_in(blocks), detail := ElidedLabel(role="muted"), caption=caption)
        self._parts, self.detail = profile.parts, detail
        self.plot.picked.connect(self.select)
        self.select(self._parts.index(profile.suspect))

    def select(self, place: int) -> None:
        self.detail.setText(part_text(self._parts[place]))
        self.plot.select(place)


class MismatchesPage(QWidget):
    """It lists every candidate's mismatches, each with its example and what to do."""

    def __init__(self, comparison: Comparison, first: Candidate) -> None:
        """`first` is the candidate on show, which leads if it has any."""
        super().__init__()
        flawed = [candidate for candidate in comparison.candidates if candidate.mismatches]
        flawed.sort(key=lambda candidate: candidate.name != first.name)
        self.text = TextView(
            "Mismatches", [span for candidate in flawed for span in _mismatch_spans(comparison, candidate)]
        )
        self.setLayout(column(card(self.text)))
        self.setFocusProxy(self.text)


def _mismatch_spans(comparison: Comparison, candidate: Candidate) -> Iterator[Span]:
    subject = "It" if len(comparison.candidates) == 1 else candidate.name
    for mismatch in candidate.mismatches:
        heading = phrases.mismatch_heading(comparison, mismatch)
        yield Span(f"{heading.marked}  ", heading.tone or "text", bold=True)
        yield Span(f"{visible(mismatch.sentence(subject))}\n", bold=True)
        if mismatch.detail:
            yield Span(f"{visible(mismatch.detail)}\n")
        if example := mismatch.example:
            yield Span(f"{example.where}:\n")
            for side, text in (("reference", example.reference), ("candidate", example.candidate)):
                yield from (Span(f"{side.capitalize()}  ", side, fixed=True), Span(f"{text}\n", fixed=True))
        if mismatch.remedy:
            yield Span(f"{mismatch.remedy}\n", "muted")
        yield Span("\n")
    if len(comparison.candidates) == 1:
        yield Span(phrases.coverage(candidate), "muted")
