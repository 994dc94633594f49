"""The answer beside plain RAG's, and how far the markers moved each of its tokens."""

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from engine.core.wording import number, visible
from engine.reader.result import Plain, Reading
from gui.widgets.basics import card, column, split
from gui.widgets.table import Column, Table, bar
from gui.widgets.text_view import Span, TextView

_BAR_WIDTH = 96
_KL_LEGEND = (
    "Plain RAG is the same model with the same documents and no markers. Both are fed the R²AG answer; the KL of "
    "R²AG’s next-token distribution from plain RAG’s shows how far the markers move the model at each token."
)


class PlainView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.answers, self.tokens = TextView("Both answers"), Table("KL by token")
        self.setLayout(column(split(Qt.Orientation.Horizontal, (card(self.answers), 60), (card(self.tokens), 40))))

    def show_reading(self, reading: Reading, plain: Plain) -> None:
        self.answers.show_spans(
            [
                Span("R²AG\n", "reference", bold=True),
                Span(visible(reading.anchor, keep="\n\t") + "\n\n"),
                Span("Plain RAG\n", "candidate", bold=True),
                Span(visible(plain.answer, keep="\n\t") + "\n\n"),
                Span(_KL_LEGEND, "muted"),
            ]
        )
        kl, tokens = np.array(plain.kl), reading.spelled_tokens
        columns = [
            Column(
                "Token of the R²AG answer",
                lambda n: f"“{visible(tokens[n])}”" if tokens[n] == plain.tokens[n] else tokens[n].strip(),
                stretch=True,
            ),
            Column("KL (nats)", lambda n: number(kl[n]), kl, numeric=True),
            Column("", lambda n: "", width=_BAR_WIDTH, paint=bar(lambda n: kl[n] / max(kl.max(), 1), "candidate")),
        ]
        self.tokens.show_rows(columns, len(kl))
