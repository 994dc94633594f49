"""These views show any of a presenter's blocks, for the results and tabs that need no view of their own."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from PySide6.QtWidgets import QWidget

from engine.core.chart import Chart
from engine.core.document import Block, Facts, Heading, Shaded, Table, Text, unwrapped
from engine.core.presenter import Presenter
from engine.core.results import Summary
from engine.core.wording import excerpt, visible
from gui.widgets.basics import STRETCH, card, column, label, scrolling
from gui.widgets.chart_card import ChartCard
from gui.widgets.evidence import provenance_view
from gui.widgets.filtered_table import FilteredTable
from gui.widgets.lazy_tabs import LazyTabs
from gui.widgets.text_view import Span, TextView
from gui.widgets.verdict import VerdictCard

_PIXELS_PER_INCH = 100  # of a chart's height in a report
_MOST_ROWS_AT_ONCE = 12  # of a table among other blocks
_LONGEST_TAB = 30
_LONGEST_FIGURE = 40  # characters; a longer value is prose, which is not set in bold


def charts_in(blocks: Iterable[Block]) -> list[Chart]:
    return [block for block in unwrapped(blocks) if isinstance(block, Chart)]


class BlocksView(QWidget):
    """Each chart, table and run of text gets a card, one under another. A single card fills the view."""

    def __init__(self, name: str, blocks: Iterable[Block]) -> None:
        super().__init__()
        runs: list[Sequence[Block]] = []
        shown = (block for block in unwrapped(blocks) if not isinstance(block, Table) or len(block.order))
        for is_text, run in groupby(shown, lambda block: not isinstance(block, Chart | Table | Summary)):
            alike = list(run)
            runs += [alike] if is_text else [[block] for block in alike]
        if len(runs) == 1 and not isinstance(runs[0][0], Summary):
            self.setLayout(column(_card(name, runs[0], fills=True)))
        else:
            self.setLayout(column(scrolling(column(*(_card(name, run, fills=False) for run in runs), STRETCH))))


class ResultView(QWidget):
    """The verdict stands over a tab for each section and one for the provenance."""

    def __init__(self, presenter: Presenter[Any]) -> None:
        super().__init__()
        self.verdict = VerdictCard(presenter.warnings)
        self.verdict.show_summary(verdict := presenter.verdict())
        pages: dict[str, list[Block]] = {}
        for section in presenter.sections():
            if blocks := [block for block in unwrapped(section.blocks) if block != verdict]:
                title = visible(excerpt(section.title, _LONGEST_TAB)).replace("&", "&&") or "Overview"
                pages.setdefault(title, []).extend(blocks)
        makers = {title: partial(BlocksView, title, blocks) for title, blocks in pages.items()}
        self.tabs = LazyTabs({**makers, "Provenance": partial(provenance_view, presenter.result)})
        self.tabs.drop()  # which makes the first page
        self.setLayout(column(self.verdict, self.tabs, grow=self.tabs))


def _card(name: str, blocks: Sequence[Block], *, fills: bool) -> QWidget:
    """Unless it fills the view, a card is as tall as what it holds."""
    match block := blocks[0]:
        case Summary():
            verdict = VerdictCard()
            verdict.show_summary(block)
            return verdict
        case Chart():
            chart = ChartCard([block])
            if not fills:
                chart.plot.setFixedHeight(round(block.height * _PIXELS_PER_INCH))
            return chart
        case Table():
            listing = FilteredTable(block, label(visible(block.title), "strong") if block.title else None)
            if not fills:
                listing.table.fit_height(_MOST_ROWS_AT_ONCE)
            return listing
    text = TextView(name, spans_of(blocks))
    if not fills:
        text.fit_height()
    return card(text)


def spans_of(blocks: Iterable[Block]) -> list[Span]:
    return [span for block in blocks for span in _spans(block)][:-1]  # without the last line's end


def _spans(block: Block) -> Iterator[Span]:
    match block:
        case Heading():
            yield from (Span(visible(block.text), bold=True), Span("\n"))
        case Text():
            yield from (_span(block), Span("\n"))
        case Facts():
            if block.title and block.pairs:
                yield from _spans(Heading(block.title))
            for name, value in block.pairs:
                yield from _spans(name if isinstance(name, Text) else Text(name, muted=True))
                yield from (_span(text := Text.of(value), bold=len(text.text) <= _LONGEST_FIGURE), Span("\n"))
        case Shaded():
            yield from _spans(Text(block.caption, muted=True))
            yield from (Span(visible(text, keep="\n"), fixed=True, shade=shade) for text, shade in block.pieces)
            yield Span("\n")


def _span(text: Text, *, bold: bool = False) -> Span:
    colour = "muted" if text.muted else "text"
    if text.tone:
        colour = "accent" if text.tone == "neutral" else text.tone
    return Span(visible(text.marked, keep="\n"), colour, bold, text.fixed)
