"""The view of a prior takes a query, and shows the choice for it with what lies behind that."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QFileDialog, QLineEdit, QTabWidget, QWidget

from engine.core.options import options_of
from engine.core.wording import excerpt, visible
from engine.models.devices import Compute
from engine.prior.ranking.predict import PredictRequest
from engine.prior.ranking.presenter import RankingPresenter
from engine.prior.ranking.result import Ranking
from gui.panels.prior.choices_tab import ChoicesTab
from gui.panels.prior.heads_tab import HeadsTab
from gui.widgets.basics import GAP, TIGHT, button, column, holding, label, named, row, toggle
from gui.widgets.evidence import provenance_view
from gui.widgets.form import control_for
from gui.widgets.verdict import VerdictCard

_ASKED_OTHERWISE = "path", "text", "queries", "temperature"


class RankingView(QWidget):
    asked = Signal(object)  # a text, or the path of a file of queries
    check_asked = Signal()
    noted = Signal(str)

    def __init__(self, ranking: Ranking) -> None:
        super().__init__()
        self.ranking, self._presenter = ranking, RankingPresenter(ranking)
        self.temperature = ranking.queries[0].temperature if ranking.queries else ranking.prior.predictor.temperature
        self.is_adjusted, self.answer = False, ranking.answer(0, self.temperature)
        self.query = named(QLineEdit(placeholderText="Type a query, and press Enter"), "Query")
        self.rank_button = button("Choose", self._ask, "primary")
        self.query.returnPressed.connect(self.rank_button.click)
        self.check_button = button("Should I believe it?", self.check_asked.emit)
        self.check_button.setToolTip("Hold out whole tasks, and compare with always using the best single choice.")
        self.check_button.setEnabled(ranking.prior.history is not None)
        self.more = toggle("More settings")
        actions = self.rank_button, button("From a file…", self._ask_file), self.more, self.check_button
        top = column(row(self.query, *actions, grow=self.query), self._settings_line())
        self.chooser = named(QComboBox(self), "Query shown")
        self.chooser.addItems([visible(excerpt(query.label, 50)) for query in ranking.queries])
        self.verdict = VerdictCard(ranking.warnings, self.chooser)
        self.chooser.setVisible(len(ranking.queries) > 1)
        self._make_tabs()
        self.setLayout(column(top, self.verdict, self.tabs, grow=self.tabs))
        self.setFocusProxy(self.query)
        self.chooser.currentIndexChanged.connect(self._show_query)
        self._show_query()

    def turn_like(self, other: "RankingView") -> None:
        """Show the settings and the tabs that the view of the previous query showed."""
        if other.ranking.prior is self.ranking.prior:
            self.more.setChecked(other.more.isChecked())
            self.settings["encoder"].set(other.settings["encoder"].value() or "")
            self.tabs.setCurrentIndex(other.tabs.currentIndex())
            if self.heads and other.heads:
                self.heads.tabs.setCurrentIndex(other.heads.tabs.currentIndex())

    def _settings_line(self) -> QWidget:
        elsewhere = {*_ASKED_OTHERWISE, *(option.name for option in options_of(Compute))}
        self.settings = {one.name: control_for(one) for one in PredictRequest.options() if one.name not in elsewhere}
        self.settings["head"].set(self.ranking.head)
        self.settings["top"].set(self.ranking.top)
        line = row()
        for control in self.settings.values():
            line.addWidget(label(control.option.label))
            line.addWidget(control, 1 if control.option.kind is int else 4)
            control.entered.connect(self.rank_button.click)
        folded = holding(line)
        folded.hide()
        self.more.toggled.connect(folded.setVisible)
        return folded

    def _make_tabs(self) -> None:
        presenter, history, self.tabs = self._presenter, self.ranking.prior.history, QTabWidget()
        self.choices = ChoicesTab(presenter.choices, history, self.answer) if presenter.choices and history else None
        self.heads = None if self.ranking.is_routed else HeadsTab(presenter, self.answer, self.temperature)
        if self.choices:
            self.tabs.addTab(self.choices, "Choices")
        if self.heads:
            self.tabs.addTab(self.heads, "Method")
            self.tabs.setCornerWidget(corner := holding(row(self.heads.temperature_control)))
            corner.setContentsMargins(0, 0, 0, GAP + TIGHT)
            self.heads.slider.valueChanged.connect(self._on_temperature_moved)
            self.heads.codes_card.noted.connect(self.noted)
            self.tabs.currentChanged.connect(self._on_turned)
            self._on_turned()
        self.tabs.addTab(provenance_view(self.ranking, presenter.fit_facts()), "Provenance")

    def _on_turned(self) -> None:
        if self.heads:
            self.heads.temperature_control.setVisible(self.tabs.currentWidget() is self.heads)

    def _ask(self) -> None:
        self.asked.emit(self.query.text())

    def _ask_file(self) -> None:
        if chosen := QFileDialog.getOpenFileName(self, "Queries as JSON Lines")[0]:
            self.asked.emit(Path(chosen))

    def _on_temperature_moved(self, value: int) -> None:
        self.temperature, self.is_adjusted = float(value), True
        self._redraw()

    def _show_query(self) -> None:
        if self.ranking.queries:
            self.query.setText(excerpt(self.ranking.queries[self.chooser.currentIndex()].label, 30_000))
            self.query.setCursorPosition(0)
        self._redraw()
        if self.heads:
            self.heads.pick_code(self.answer.chosen)

    def _redraw(self) -> None:
        index = max(self.chooser.currentIndex(), 0)
        self.answer = self.ranking.answer(index, self.temperature)
        self.verdict.show_summary(self._presenter.verdict(self.answer))
        if self.choices:
            self.choices.show_answer(self.answer)
        if self.heads:
            self.heads.show_answer(index, self.answer, self.temperature)
