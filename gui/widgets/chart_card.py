"""A card frames a chart with its title, its legend and a choice among several charts."""

from collections.abc import Sequence

from PySide6.QtWidgets import QComboBox, QFrame, QGraphicsOpacityEffect, QLabel, QWidget

from engine.core.chart import Bars, Chart, Image, Mark, Points, Rule
from engine.core.wording import visible
from gui.widgets.basics import GAP, STRETCH, TIGHT, column, holding, label, named, row
from gui.widgets.chart import ChartView

_SIGNS = {"circle": "●", "diamond": "◆", "square": "■", "cross": "✕", "star": "★"}


class ChartCard(QFrame):
    """A chart stands under its title and legend. Several share the card, with a chooser in place of the title.

    `beside` follows the legend, and the first of it takes the spare room. A narrow card can do without a title.
    """

    def __init__(self, charts: Sequence[Chart], *beside: QWidget, caption: str = "", titled: bool = True) -> None:
        super().__init__()
        self.setProperty("role", "card")
        self.plot, self.chooser = ChartView(charts[0]), named(QComboBox(), "Chart")
        self._title, self._legend, self._titled = label(role="strong"), row(), titled
        self._title.setContentsMargins(TIGHT, 0, GAP, 0)
        spare = beside or [STRETCH]
        heading = row(self.chooser, self._title, self._legend, *spare, grow=spare[0])
        self.setLayout(layout := column(heading, self.plot, grow=self.plot, margin=GAP))
        if caption:
            layout.insertWidget(0, label(caption, wrap=True))
        self._charts: Sequence[Chart] = ()
        self.show_charts(charts)
        self.chooser.currentIndexChanged.connect(self._show_chart)

    def show_charts(self, charts: Sequence[Chart]) -> None:
        chosen = self.chooser.currentIndex() if len(charts) == len(self._charts) else 0
        self._charts = charts
        self.chooser.blockSignals(True)
        self.chooser.clear()
        self.chooser.addItems([visible(chart.title) for chart in charts])
        self.chooser.setCurrentIndex(chosen)
        self.chooser.blockSignals(False)
        self.chooser.setVisible(len(charts) > 1)
        self._title.setVisible(self._titled and len(charts) == 1)
        self._show_chart(chosen)

    def _show_chart(self, index: int) -> None:
        chart = self._charts[index]
        if chart is not self.plot.chart:
            self.plot.show_chart(chart)
        self._title.setText(visible(chart.title))
        while (entry := self._legend.takeAt(0)) and (widget := entry.widget()):
            widget.hide()
            widget.deleteLater()
        for mark in chart.legend:
            self._legend.addWidget(_legend_entry(mark))
        for image in (mark for mark in chart.marks if isinstance(mark, Image)):
            for shade, words in image.key:
                swatch = label("■", image.colour)
                swatch.setGraphicsEffect(QGraphicsOpacityEffect(swatch, opacity=shade))  # so it follows the theme
                self._legend.addWidget(holding(row(swatch, label(visible(words), "caption"), spacing=TIGHT // 2)))


def _legend_entry(mark: Mark) -> QLabel:
    if isinstance(mark, Points):
        sign = {"circle": "○", "star": "☆"}.get(mark.shape, "◇") if mark.hollow else _SIGNS[mark.shape]
    elif isinstance(mark, Bars):
        sign = "▨" if mark.hatched else "■"
    else:
        sign = "┊" if isinstance(mark, Rule) else "▬"
    entry = label(
        f"{sign} {visible(mark.label)}", mark.colour if mark.colour in ("reference", "candidate") else "caption"
    )
    entry.setProperty("tone", "neutral" if mark.colour == "accent" else mark.colour)
    return entry
