"""Which layer does the damage: charts and a table that point at the same part."""

from collections.abc import Iterable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QTabWidget, QWidget

from engine.compare.drift.presenter import METHOD, DriftPresenter, part_text
from engine.compare.drift.profile import Profile
from engine.compare.drift.result import Drift
from engine.core.document import Block
from gui.widgets.basics import ElidedLabel, card, column, split
from gui.widgets.blocks import charts_in
from gui.widgets.chart import ChartCard
from gui.widgets.evidence import provenance_view
from gui.widgets.table import TableView
from gui.widgets.verdict import VerdictCard


class LayersCard(ChartCard):
    """The charts of the layers, with the selected part's figures."""

    def __init__(self, profile: Profile, blocks: Iterable[Block], caption: str = "") -> None:
        super().__init__(charts_in(blocks), detail := ElidedLabel(role="muted"), caption=caption)
        self._parts, self.detail = profile.parts, detail
        self.plot.picked.connect(self.select)
        self.select(self._parts.index(profile.suspect))

    def select(self, place: int) -> None:
        self.detail.setText(part_text(self._parts[place]))
        self.plot.select(place)


class DriftView(QWidget):
    def __init__(self, drift: Drift) -> None:
        super().__init__()
        presenter, profile = DriftPresenter(drift), drift.profile
        self.verdict, self.table = VerdictCard(drift.warnings), TableView("Parts")
        self.verdict.show_summary(presenter.verdict())
        self.layers = LayersCard(profile, [block for section in presenter.sections() for block in section.blocks])
        self.table.show_table(presenter.table())
        self.table.picked.connect(self.layers.select)
        self.layers.plot.picked.connect(self.table.select)
        tabs = QTabWidget()
        tabs.addTab(card(self.table), "Parts")
        tabs.addTab(provenance_view(drift, [*presenter.sides(), ("Method", METHOD)]), "Provenance")
        panes = split(Qt.Orientation.Vertical, (self.layers, 55), (tabs, 45))
        self.setLayout(column(self.verdict, panes, grow=panes))
        self.table.select(profile.parts.index(profile.suspect))
