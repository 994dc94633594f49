"""Labels stand round the dots of a chart in the window, and move as it changes size."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtGui import QPen

from engine.core.chart import Labels
from engine.core.labelling import place_labels
from engine.core.palette import Palette
from engine.core.wording import visible

_GAP = 11  # pixels, which clear a dot and its ring


class DotLabels:
    def __init__(self, labels: Labels, palette: Palette, pen: QPen) -> None:
        self._places = labels.places
        is_muted = np.broadcast_to(labels.is_muted, len(labels.texts))
        self.texts = [
            pg.TextItem(
                visible(text),
                palette.muted if muted else palette.colour(labels.colour),
                anchor=(0.5, 0.5),
                fill=palette.surface,
            )
            for text, muted in zip(labels.texts, is_muted, strict=True)
        ]
        for text in self.texts:
            text.textItem.document().setDocumentMargin(1)
        self.lines = pg.PlotCurveItem(pen=pen, antialias=True)

    def place(self, view: pg.ViewBox) -> None:
        low, high = np.transpose(view.viewRange())
        room = max(view.width(), 1), max(view.height(), 1)
        per_pixel = (high - low) / room
        sizes = np.array([text.textItem.boundingRect().size().toTuple() for text in self.texts])
        ends = []
        placings = place_labels((self._places - low) / per_pixel, sizes, room, _GAP)
        for text, place, placing in zip(self.texts, self._places, placings, strict=False):
            text.setPos(*(low + placing.middle * per_pixel))
            if placing.tip is not None:
                ends += [place, low + placing.tip * per_pixel]
        self.lines.setData(*np.reshape(ends, (-1, 2)).T, connect="pairs")
