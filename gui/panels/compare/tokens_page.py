"""On the Tokens page, one candidate's plot, text, table and detail all point at the same row."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QWidget

from engine.compare.analysis.candidate import Candidate
from engine.compare.display import tables
from engine.compare.display.charts import kl_per_row
from engine.compare.presenter import ComparisonPresenter
from engine.compare.result import Comparison
from engine.core.document import Facts, unwrapped
from gui.panels.compare.pages import DistributionPage, DivergencePage, RowsPage, above_tables, other_tables
from gui.panels.compare.row_detail import RowDetail
from gui.panels.compare.text_page import TextPage
from gui.widgets.basics import ElidedLabel, button, column, empty_state, split
from gui.widgets.blocks import BlocksView, charts_in
from gui.widgets.chart_card import ChartCard
from gui.widgets.lazy_tabs import LazyTabs


class TokensPage(QWidget):
    live_requested = Signal(int)  # a row

    def __init__(self, comparison: Comparison, candidate: Candidate) -> None:
        super().__init__()
        self._comparison, self._candidate, self._presenter = comparison, candidate, ComparisonPresenter(comparison)
        self.row, self._was_picked = self._worst_row, False
        fit = button("Fit", role="quiet")
        self._kl_card = ChartCard([kl_per_row(candidate)], ElidedLabel("Click a row; + and − zoom", "caption"), fit)
        self.live_button = button("Open in Live", lambda: self.live_requested.emit(self.row), "quiet")
        self.live_button.setToolTip("Continue both sides from this row (L)")
        self.plot, self.detail = self._kl_card.plot, RowDetail(self.live_button)
        self.live_button.setVisible(comparison.layout.has_tokens)
        fit.clicked.connect(self.plot.fit)
        self.tabs = LazyTabs(self._page_makers())
        left = split(Qt.Orientation.Vertical, (self._kl_card, 41), (self.tabs, 59))
        self.setLayout(column(split(Qt.Orientation.Horizontal, (left, 66), (self.detail, 34))))
        self.plot.picked.connect(self.select)
        self.detail.stepped.connect(self.step)
        self.tabs.page_shown.connect(self._update_page)
        self.tabs.turn_to("Text" if comparison.token_text.pieces else "Rows")
        self._show_row()

    def show_candidate(self, candidate: Candidate) -> None:
        """A row that the user has picked stays. Otherwise each candidate opens on its own worst."""
        if candidate.name != self._candidate.name:
            self._candidate = candidate
            self.row = self.row if self._was_picked else self._worst_row
            self._kl_card.show_charts([kl_per_row(candidate)])
            self.tabs.drop(*self.tabs.titles)
            self._show_row()

    def select(self, row: int) -> None:
        self.row, self._was_picked = row, True
        self._show_row()

    def select_worst(self) -> None:
        self.select(self._worst_row)

    def step(self, places: int) -> None:
        self.select(self._candidate.columns.stepped_among_worst(self.row, places))

    def search(self) -> None:
        self.tabs.turn_to("Rows")
        if isinstance(page := self.tabs.page, RowsPage):
            page.search.setFocus()

    @property
    def _worst_row(self) -> int:
        return int(self._candidate.columns.worst_rows(1)[0])

    def _show_row(self) -> None:
        self.plot.select(self.row)
        self.detail.show_row(self._comparison, self._candidate, self.row)
        self._update_page(self.tabs.page)

    def _update_page(self, page: QWidget) -> None:
        if isinstance(page, TextPage | RowsPage):
            page.select(self.row)

    def _page_makers(self) -> dict[str, Callable[[], QWidget]]:
        makers: dict[str, Callable[[], QWidget]] = {
            "Text": self._text_page,
            "Rows": lambda: self._picking(RowsPage(self._comparison, self._candidate)),
        }
        if len(self._comparison.layout.sets) > 1:
            makers["Sets"] = lambda: BlocksView("Sets", [tables.sets(self._comparison, self._candidate)])
        topics = (title for title in self._presenter.topics(self._candidate) if title not in ("Layers", "Tensors"))
        return makers | {title: partial(self._topic_page, title) for title in topics}

    def _topic_page(self, title: str) -> QWidget:
        candidate = self._candidate
        blocks = list(unwrapped(self._presenter.topics(candidate)[title]()))
        match title:
            case "Distribution":
                return self._picking(DistributionPage([Facts(list(self._presenter.breakdown(candidate))), *blocks]))
            case "Divergence":
                page: QWidget = (
                    DivergencePage(charts_in(blocks), candidate.trajectories, self._comparison.token_text)
                    if candidate.trajectories
                    else empty_state("No prompts were continued in this run. Type one in Live.")
                )
                return above_tables(page, other_tables(blocks, "prompt"))
        return BlocksView(title, blocks)

    def _picking(self, page: TextPage | RowsPage | DistributionPage) -> QWidget:
        page.picked.connect(self._on_picked)
        return page

    def _on_picked(self, row: int) -> None:
        if row != self.row:
            self.select(row)

    def _text_page(self) -> QWidget:
        if not self._comparison.layout.has_tokens:
            return empty_state("These logits came without their tokens. Give token ids to see the rows as text.")
        return self._picking(TextPage(self._comparison, self._candidate))
