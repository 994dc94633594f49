"""A check opens on the curve of cost against quality, along which a slider moves the budget."""

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QSlider, QWidget

from engine.prior.frontier.curve import Point
from engine.prior.frontier.presenter import CurvePresenter
from gui.widgets.basics import GAP, STRETCH, TIGHT, WIDE, button, card, column, holding, label, named, row, split
from gui.widgets.chart_card import ChartCard
from gui.widgets.table import TableView


class CurveTab(QWidget):
    point_used = Signal(str)  # the budget, as `prior fit` takes it

    def __init__(self, presenter: CurvePresenter) -> None:
        super().__init__()
        self._presenter, curve, units = presenter, presenter.curve, presenter.units
        self.slider = named(QSlider(Qt.Orientation.Horizontal), "Budget")
        self.slider.setMaximum(len(curve.routed) - 1)
        self.slider.setValue(curve.routed.index(curve.suggested))
        self.chart = ChartCard([presenter.chart.at(self.point, is_live=True)], titled=not curve.has_costs)
        self.quality, self.budget = label(role="figure"), label(role="figure")
        self._interval, self.comparison = label(role="caption"), label(role="muted", wrap=True)
        self.shares = TableView(f"Share of the queries for each {units.choice}")
        self.use_button = button("Use this point", self._use, "primary" if curve.claim else "")
        self.use_button.setToolTip("Fit a prior that routes queries like this, and save it beside the runs.")
        self._suggest_button = button("Back to the suggested point", self._suggest, "quiet")
        budget = holding(column(self.budget, label("Budget per query", "caption"), spacing=0))
        figures = row(budget, column(self.quality, self._interval, spacing=0), STRETCH, spacing=WIDE)
        controls = column(figures, self.slider, self.comparison, margin=TIGHT)
        buttons = row(self._suggest_button, STRETCH, self.use_button)
        side = card(controls, self.shares, buttons, grow=self.shares, margin=GAP)
        self.setLayout(column(split(Qt.Orientation.Horizontal, (self.chart, 60), (side, 40))))
        budget.setVisible(curve.has_costs)
        self.slider.setVisible(len(curve.routed) > 1)
        self.slider.valueChanged.connect(self._on_moved)
        self.chart.plot.picked.connect(self.slider.setValue)
        self.chart.plot.rule_moved.connect(self._on_dragged)
        self._show_point()

    @property
    def point(self) -> Point:
        return self._presenter.curve.routed[self.slider.value()]

    def _on_moved(self) -> None:
        self.chart.show_charts([self._presenter.chart.at(self.point, is_live=True)])
        self._show_point()

    def _on_dragged(self, place: float) -> None:
        costs = np.array([point.cost for point in self._presenter.curve.routed])
        self.slider.setValue(int(abs(costs - self._presenter.chart.cost_at(place)).argmin()))

    def _show_point(self) -> None:
        presenter, units, point = self._presenter, self._presenter.units, self.point
        self.chart.plot.select(self.slider.value())
        self.budget.setText(units.cost(point.budget))
        self.quality.setText(units.quality(point.utility))
        self._interval.setText(f"Expected {units.noun} ({units.span(point.interval)})")
        self.comparison.setText("\n".join(presenter.comparisons(point)))
        self.shares.show_table(presenter.shares_table(point))
        self._suggest_button.setVisible(bool(presenter.curve.claim) and point is not presenter.curve.suggested)

    def _suggest(self) -> None:
        self.slider.setFocus()  # since the button goes
        self.slider.setValue(self._presenter.curve.routed.index(self._presenter.curve.suggested))

    def _use(self) -> None:
        self.point_used.emit(self._presenter.budget_of(self.point))
