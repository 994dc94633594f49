"""The Recipe page predicts the best file of any size, beside the files that were measured, and builds it."""

from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QStackedWidget, QWidget

from engine.compare.analysis.prices import PriceList
from engine.compare.recipe import presenter
from engine.compare.recipe.in_run import file_name_for, original_in
from engine.compare.recipe.request import PricingOptions
from engine.compare.result import Comparison
from engine.compare.sources.reopening import find
from engine.core.errors import AnchorscopeError
from gui.panels.compare.choose_page import SizeBox
from gui.widgets.basics import STRETCH, ElidedLabel, ask_where, button, column, label, row, scrolling, split
from gui.widgets.chart_card import ChartCard
from gui.widgets.form import Field, Form
from gui.widgets.verdict import VerdictCard

_INTRODUCTION = (
    "One pass of the original prices every tensor in every type. You then choose a size, and llama-quantize builds the "
    "closest file that fits. This run’s own rows are never priced on, so the run is the new file’s proof."
)


class RecipePage(QStackedWidget):
    prices_requested = Signal(object)  # the options
    build_requested = Signal(object, object)  # a size in bytes, and a path
    refused = Signal(object)

    def __init__(self, comparison: Comparison, run_file: Path | None) -> None:
        super().__init__()
        self._comparison, self._run_file = comparison, run_file
        self._back = button("Back to the curve", self._turn)
        self.form = Form([PricingOptions], _INTRODUCTION, "Price every type", self._ask_for_prices, self._back)
        self.form.add("model")
        self.form.add(
            Field(self.form.options["text"], "A built-in text. Your own, like what the model will read, is better")
        )
        self.form.add("imatrix", "pin")
        self.form.add_the_rest()
        original = comparison.prices.source.argument if comparison.prices else original_in(comparison)
        self.form["model"].set(find(original, run_file) if original else "")
        self.addWidget(scrolling(column(self.form, STRETCH)))
        self._back.setVisible(comparison.prices is not None)
        if comparison.prices:
            self._build_curve(comparison.prices)
            self._turn()

    def start_at(self, byte_count: int) -> None:
        """Take the keyboard, and any size that was set on the Choose page."""
        if self.currentIndex() and byte_count:
            self.size_box.show_size(byte_count)
        (self.size_box if self.currentIndex() else self.form.start_button).setFocus()

    def _build_curve(self, prices: PriceList) -> None:
        self._prices, choice, labels = prices, self._comparison.choice, self._comparison.labels
        self._measured = {labels[one.name]: (one.size_bytes, one.mean_kl) for one in choice.contenders.values()}
        _, largest = presenter.size_range(prices.curve, [size for size, _ in self._measured.values()])
        self.size_box = SizeBox("Size", largest, least=int(prices.curve[0][0]))
        self.size_box.show_size(
            choice.limit(self._comparison.size_limit_bytes) or prices.stock_within(int(largest)).size_bytes
        )
        self.size_box.size_changed.connect(self._show)
        self.verdict, mix = VerdictCard(prices.warnings), prices.within(self.size_box.byte_count)
        self.curve = ChartCard(
            [presenter.curve_chart(prices.curve, self._measured, mix.size_bytes, mix.kl)], titled=False
        )
        self.curve.plot.rule_moved.connect(self.size_box.drag_to)
        self.map = ChartCard([presenter.type_map(mix.types)], titled=False)
        self.map.plot.picked.connect(self._describe)
        self.detail = ElidedLabel(role="muted")
        self.build_button = button("Build…", self._choose_file, "primary")
        actions = row(
            self.detail,
            button("Price again…", self._turn),
            label("Size"),
            self.size_box,
            self.build_button,
            grow=self.detail,
        )
        charts = split(Qt.Orientation.Horizontal, (self.curve, 45), (self.map, 55))
        self.addWidget(page := QWidget())
        page.setLayout(column(self.verdict, charts, actions, grow=charts))
        self._place = -1
        self._show()

    def _turn(self) -> None:
        self.setCurrentIndex(1 - self.currentIndex())

    def _show(self) -> None:
        prices, limit = self._prices, self.size_box.byte_count
        self.mix = mix = prices.within(limit)
        self.verdict.show_summary(presenter.prediction(prices, mix, limit))
        self.curve.show_charts([presenter.curve_chart(prices.curve, self._measured, limit, mix.kl)])
        self.map.show_charts([presenter.type_map(mix.types)])
        self._describe(self._place)

    def _describe(self, place: int) -> None:
        self._place = place
        self.map.plot.select(place)
        self.detail.setText(presenter.choice_text(self._prices, self.mix, place))

    def _ask_for_prices(self) -> None:
        try:
            self.prices_requested.emit(self.form.request(PricingOptions))
        except AnchorscopeError as error:
            self.refused.emit(error)

    def _choose_file(self) -> None:
        source = find(self._prices.source.argument, self._run_file)
        ask_where(self, "GGUF file", file_name_for(source, self.mix), ".gguf", self._on_chosen)

    def _on_chosen(self, path: str) -> None:
        self.build_requested.emit(self.size_box.byte_count, Path(path))
