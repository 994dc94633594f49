"""Which layer does the damage: a plot and a table that point at the same part."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QTabWidget, QWidget

from engine.compare.drift import report
from engine.compare.drift.profile import Profile
from engine.compare.drift.result import Drift
from engine.core.palette import Palette
from engine.core.wording import count, number, visible
from gui.widgets.basics import ElidedLabel, card, column, label, named, row, split
from gui.widgets.evidence import provenance_view
from gui.widgets.picking_plot import PickingPlot
from gui.widgets.plot import NumberAxis
from gui.widgets.table import Column, Table
from gui.widgets.verdict import VerdictCard

# For each field of a part: its title, and its axis.
_MEASURES = {
    "isolated_kl": ("KL of each part alone", "isolated KL (nats)"),
    "relative_error": ("Error after each part", "relative error"),
    "isolated_error": ("Error of each part alone", "relative error"),
}


class LayerPlot(PickingPlot):
    def __init__(self, profile: Profile, measure: str) -> None:
        super().__init__("Layers", left=NumberAxis("left"))
        self._profile, self.measure = profile, measure
        self.redraw()

    @property
    def length(self) -> int:
        return len(self._profile.parts)

    def draw(self, palette: Palette) -> None:
        parts = self._profile.parts
        self.name_axes("decoder block", _MEASURES[self.measure][1])
        heights = np.array([getattr(part, self.measure) or 0 for part in parts])
        top, none = (heights.max() or 1) * 1.2, pg.mkPen(None)
        brushes = [palette.candidate if part is self._profile.suspect else palette.reference for part in parts]
        self.item.addItem(pg.BarGraphItem(x=[self.selected], width=1, height=top, pen=none, brush=palette.selection))
        self.item.addItem(
            pg.BarGraphItem(x=np.arange(len(parts)), width=0.7, height=heights, pen=none, brushes=brushes)
        )
        if tolerance := self._profile.tolerance:
            dashes = self.pen(palette.muted, style=Qt.PenStyle.DashLine)
            self.item.addItem(pg.InfiniteLine(tolerance, angle=0, pen=dashes), ignoreBounds=True)
        for place, part in enumerate(parts):
            if part.nonfinite or (part is self._profile.suspect and heights[place]):
                self.write(
                    "✗" if part.nonfinite else "▼",
                    place,
                    heights[place],
                    palette.bad if part.nonfinite else palette.candidate,
                )
        self.item.getAxis("bottom").setTicks([report.tick_labels(self._profile, 16)])
        self.view.setRange(xRange=(-1.2, len(parts) + 0.2), yRange=(0, top), padding=0)


class LayersPlotCard(QWidget):
    """The plot, with the choice of what it shows and the selected part's figures."""

    def __init__(self, profile: Profile, headline: str = "") -> None:
        super().__init__()
        self._parts = profile.parts
        self.chooser, self.detail = named(QComboBox(), "Measure"), ElidedLabel(role="muted")
        for measure in list(_MEASURES) if profile.tolerance is None else ["relative_error"]:
            self.chooser.addItem(_MEASURES[measure][0], measure)
        self.plot = LayerPlot(profile, self.chooser.currentData())
        self.chooser.currentIndexChanged.connect(self._show_measure)
        self.plot.picked.connect(self.select)
        sentence = [label(f"{headline} Measured on {count(profile.row_count, 'row')}.", wrap=True)] * bool(headline)
        heading = row(self.chooser, self.detail, grow=self.detail)
        self.setLayout(column(card(*sentence, heading, self.plot, grow=self.plot)))
        self.select(self._parts.index(profile.suspect))

    def select(self, place: int) -> None:
        part = self._parts[place]
        kl = f"KL alone {part.kl_text} · " * (part.isolated_kl is not None or part.nonfinite)
        self.detail.setText(f"{part.label.capitalize()}: {kl}error {number(part.relative_error)}")
        self.plot.select(place)

    def _show_measure(self) -> None:
        self.plot.measure = self.chooser.currentData()
        self.plot.redraw()


class DriftView(QWidget):
    def __init__(self, drift: Drift) -> None:
        super().__init__()
        profile, parts = drift.profile, drift.profile.parts
        self.verdict, self.layers, self.table = VerdictCard(drift.warnings), LayersPlotCard(profile), Table("Parts")
        self.verdict.show_summary(drift.summary())

        def keys(measure: str) -> np.ndarray:
            return np.array([getattr(part, measure) for part in parts], float)

        columns = [
            Column("Part", lambda n: visible(parts[n].name), np.arange(len(parts)), stretch=True),
            Column("Relative error", lambda n: number(parts[n].relative_error), keys("relative_error"), numeric=True),
            Column("Isolated error", lambda n: number(parts[n].isolated_error), keys("isolated_error"), numeric=True),
            Column(report.kl_title(profile), lambda n: parts[n].kl_text, keys("isolated_kl"), numeric=True),
        ]
        self.table.show_rows(columns if profile.tolerance is None else columns[:2], len(parts))
        self.table.picked.connect(self.layers.select)
        self.layers.plot.picked.connect(self.table.select)
        tabs = QTabWidget()
        tabs.addTab(card(self.table), "Parts")
        tabs.addTab(provenance_view(drift, [*drift.sides(), ("Method", report.METHOD)]), "Provenance")
        panes = split(Qt.Orientation.Vertical, (self.layers, 55), (tabs, 45))
        self.setLayout(column(self.verdict, panes, grow=panes))
        if profile.tolerance is None:
            self.table.sort_by(3, falling=True)
        self.table.select(parts.index(profile.suspect))
