"""In the views of a finished comparison and of a drift, the charts and tables all point at the same row."""

from collections.abc import Callable
from functools import partial

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QComboBox, QTabWidget, QWidget

from engine.compare.display.charts import kl_per_row
from engine.compare.drift.presenter import METHOD, DriftPresenter
from engine.compare.gates import Gate
from engine.compare.presenter import ComparisonPresenter
from engine.compare.request import DEFAULT_LAYER_ROWS
from engine.compare.result import Comparison, Drift
from engine.core.document import Block, Facts, Text, unwrapped
from gui.panels.compare.gate_page import GatePage
from gui.panels.compare.pages import (
    CandidatesPage,
    DistributionPage,
    DivergencePage,
    LayersCard,
    MismatchesPage,
    RowsPage,
    above_tables,
    other_tables,
)
from gui.panels.compare.row_detail import RowDetail
from gui.panels.compare.text_page import TextPage
from gui.widgets.basics import ElidedLabel, button, card, column, empty_state, named, split
from gui.widgets.blocks import BlocksView, charts_in
from gui.widgets.chart_card import ChartCard
from gui.widgets.evidence import FindingsView, provenance_view
from gui.widgets.lazy_tabs import LazyTabs
from gui.widgets.table import TableView
from gui.widgets.verdict import VerdictCard

_ZOOM_STEP = 2
_WHOLE_RUN_TABS = ("Candidates", "Gate", "Audit")  # the others are about one candidate


class ComparisonView(QWidget):
    revised = Signal(object)  # the comparison under another gate
    layers_requested = Signal(int)
    gate_save_requested = Signal(object)

    def __init__(self, comparison: Comparison) -> None:
        super().__init__()
        first = _first_to_show(comparison)
        self.comparison, self.candidate = comparison, comparison.candidates[first]
        self.row = int(self.candidate.columns.worst_rows(1)[0])
        self.chooser = named(QComboBox(self), "Candidate")
        self.chooser.addItems([candidate.name for candidate in comparison.candidates])
        self.chooser.setCurrentIndex(first)
        self.verdict = VerdictCard(comparison.warnings, self.chooser)
        self.chooser.setVisible(len(comparison.candidates) > 1)
        fit = button("Fit", role="quiet")
        self._kl_card = ChartCard(
            [kl_per_row(self.candidate)], ElidedLabel("Click a row; + and − zoom", "caption"), fit
        )
        self.plot, self.detail = self._kl_card.plot, RowDetail(comparison)
        fit.clicked.connect(self.plot.fit)
        self.tabs = LazyTabs(self._page_makers())
        left = split(Qt.Orientation.Vertical, (self._kl_card, 41), (self.tabs, 59))
        panes = split(Qt.Orientation.Horizontal, (left, 66), (self.detail, 34))
        self.setLayout(column(self.verdict, panes, grow=panes))
        self.plot.picked.connect(self.select)
        self.detail.stepped.connect(self.step)
        self.tabs.page_shown.connect(self._update_page)
        self.chooser.currentIndexChanged.connect(self._show_candidate)
        for keys, action in {
            "N": partial(self.step, 1),
            "P": partial(self.step, -1),
            "W": lambda: self.select(int(self.candidate.columns.worst_rows(1)[0])),
            "+": partial(self.plot.zoom, 1 / _ZOOM_STEP),
            "=": partial(self.plot.zoom, 1 / _ZOOM_STEP),  # + without Shift
            "-": partial(self.plot.zoom, _ZOOM_STEP),
            "0": self.plot.fit,
            "Ctrl+F": self._search,
        }.items():
            QShortcut(QKeySequence(keys), self).activated.connect(action)
        self.verdict.show_summary(self.presenter.verdict(first))
        first_tabs = "Mismatches", "Candidates", "Text" if comparison.token_text.pieces else "Rows"
        self.tabs.turn_to(next(title for title in first_tabs if title in self.tabs.titles))
        self.select(self.row)

    @property
    def presenter(self) -> ComparisonPresenter:
        return ComparisonPresenter(self.comparison)

    def select(self, row: int) -> None:
        self.row = row
        self.plot.select(row)
        self.detail.show_row(self.candidate, row)
        self._update_page(self.tabs.page)

    def step(self, places: int) -> None:
        """Go down the rows in order of falling KL, or up."""
        columns = self.candidate.columns
        place = int(np.clip(columns.place_among_worst(self.row) + places, 0, len(columns) - 1))
        self.select(int(columns.worst_rows(place + 1)[-1]))

    def show_revision(self, comparison: Comparison, *stale_tabs: str) -> None:
        """Show the same comparison with its layers measured, or under another gate."""
        self.comparison, self.candidate = comparison, comparison.candidates[self.chooser.currentIndex()]
        self.verdict.show_summary(self.presenter.verdict(self.chooser.currentIndex()))
        self.tabs.drop("Provenance", *stale_tabs)

    def _show_candidate(self, index: int) -> None:
        self.candidate = self.comparison.candidates[index]
        self.verdict.show_summary(self.presenter.verdict(index))
        self._kl_card.show_charts([kl_per_row(self.candidate)])
        self.tabs.drop(*(title for title in self.tabs.titles if title not in _WHOLE_RUN_TABS))
        self.select(self.row)

    def _update_page(self, page: QWidget) -> None:
        if isinstance(page, TextPage | RowsPage):
            page.select(self.row)
        elif isinstance(page, CandidatesPage):
            page.show_candidate(self.chooser.currentIndex())
        elif isinstance(page, GatePage):
            page.show_checks(self.comparison, self.candidate)

    def _search(self) -> None:
        self.tabs.turn_to("Rows")
        if isinstance(page := self.tabs.page, RowsPage):
            page.search.setFocus()

    def _apply_gate(self, gate: Gate | None) -> None:
        comparison = gate.apply(self.comparison) if gate else Gate.removed_from(self.comparison)
        self.show_revision(comparison, "Candidates", "Mismatches")
        self.revised.emit(comparison)

    def _page_makers(self) -> dict[str, Callable[[], QWidget]]:
        makers: dict[str, Callable[[], QWidget]] = {}
        if any(candidate.mismatches for candidate in self.comparison.candidates):
            makers["Mismatches"] = lambda: MismatchesPage(self.comparison, self.candidate)
        makers["Text"] = self._text_page
        makers["Rows"] = lambda: self._picking(RowsPage(self.comparison, self.candidate))
        for title in self.presenter.topics(self.candidate):
            makers[title] = partial(self._topic_page, title)
        if self.comparison.pairs:
            makers["Candidates"] = self._candidates_page
        makers["Gate"] = self._gate_page
        if self.comparison.findings:
            makers["Audit"] = lambda: FindingsView(self.comparison.findings)
        makers["Provenance"] = lambda: provenance_view(self.comparison, self.presenter.sides(self.candidate))
        return makers

    def _topic_page(self, title: str) -> QWidget:
        blocks = list(unwrapped(self.presenter.topics(self.candidate)[title]()))
        match title:
            case "Distribution":
                facts = Facts(list(self.presenter.breakdown(self.candidate)))
                return self._picking(DistributionPage([facts, *blocks]))
            case "Divergence":
                return above_tables(self._divergence_page(blocks), other_tables(blocks, "prompt"))
            case "Layers":
                return above_tables(self._layers_page(blocks), other_tables(blocks))
        return BlocksView(title, blocks)

    def _picking(self, page: TextPage | RowsPage | DistributionPage) -> QWidget:
        page.picked.connect(self._on_picked)
        return page

    def _on_picked(self, row: int) -> None:
        if row != self.row:
            self.select(row)

    def _text_page(self) -> QWidget:
        if not self.comparison.layout.has_tokens:
            return empty_state("These logits came without their tokens. Give token ids to see the rows as text.")
        return self._picking(TextPage(self.comparison, self.candidate))

    def _divergence_page(self, blocks: list[Block]) -> QWidget:
        if not self.candidate.trajectories:
            return empty_state("No prompts were continued. Add prompts to see where greedy text first diverges.")
        return DivergencePage(charts_in(blocks), self.candidate.trajectories, self.comparison.token_text)

    def _layers_page(self, blocks: list[Block]) -> QWidget:
        if profile := self.candidate.layers:
            return LayersCard(profile, blocks, " ".join(block.text for block in blocks if isinstance(block, Text)))
        if not (self.comparison.reference_model and self.candidate.model):
            return empty_state(
                "This run does not name two models whose layers can be swapped. "
                "Under “New comparison”, “Find the layer” takes two models, or dumps of their activations."
            )
        rows = min(DEFAULT_LAYER_ROWS, len(self.comparison.layout))
        return empty_state(
            f"Put each block of {self.candidate.name} into the reference in turn, and see which does the damage. "
            f"It loads both models again, and uses the first {rows:,} rows.",
            button("Find the layer", lambda: self.layers_requested.emit(self.chooser.currentIndex()), "primary"),
        )

    def _candidates_page(self) -> QWidget:
        page = CandidatesPage(self.presenter)
        page.chosen.connect(self.chooser.setCurrentIndex)
        return page

    def _gate_page(self) -> QWidget:
        page = GatePage(self.comparison)
        page.edited.connect(self._apply_gate)
        page.save_requested.connect(self.gate_save_requested)
        return page


class DriftView(QWidget):
    def __init__(self, drift: Drift) -> None:
        super().__init__()
        presenter, profile = DriftPresenter(drift), drift.profile
        self.verdict, self.table = VerdictCard(drift.warnings), TableView("Parts")
        self.verdict.show_summary(presenter.verdict())
        blocks = [block for section in presenter.sections() for block in unwrapped(section.blocks)]
        self.layers = LayersCard(profile, blocks)
        self.table.show_table(presenter.table())
        self.table.picked.connect(self.layers.select)
        self.layers.plot.picked.connect(self.table.select)
        tabs = QTabWidget()
        tabs.addTab(above_tables(card(self.table), other_tables(blocks, "part")), "Parts")
        tabs.addTab(provenance_view(drift, [*presenter.sides(), ("Method", METHOD)]), "Provenance")
        panes = split(Qt.Orientation.Vertical, (self.layers, 55), (tabs, 45))
        self.setLayout(column(self.verdict, panes, grow=panes))
        self.table.select(profile.parts.index(profile.suspect))


def _first_to_show(comparison: Comparison) -> int:
    """Choose a candidate that has something wrong, if any has, so that the verdict opens on it."""
    troubles = [
        (bool(comparison.failures_of(candidate)), bool(candidate.mismatches)) for candidate in comparison.candidates
    ]
    return troubles.index(max(troubles))
