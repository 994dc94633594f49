"""A prior over graphs for one query, and the anchor tasks that carry it."""

import numpy as np
from PySide6.QtCore import QRect, QRectF, Qt, Signal
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QBoxLayout, QComboBox, QFileDialog, QLineEdit, QSlider, QTabWidget, QWidget

from engine.core.wording import count, excerpt, number, percent, visible
from engine.prior.result import Ranking
from gui.panels.prior.graph_drawing import GraphView, paint_graph
from gui.widgets.basics import GAP, PAD, STRETCH, TIGHT, button, card, column, label, named, row, split
from gui.widgets.evidence import provenance_view
from gui.widgets.table import Column, Table, bar
from gui.widgets.verdict import VerdictCard

_HIGHEST_TEMPERATURE = 64
_CODE_ROW_HEIGHT = 60


class RankingView(QWidget):
    text_asked = Signal(str, float)  # with the temperature
    file_asked = Signal(str, float)

    def __init__(self, ranking: Ranking) -> None:
        super().__init__()
        self.ranking, self._prior = ranking, ranking.prior
        self.temperature = ranking.queries[0].temperature if ranking.queries else ranking.prior.predictor.temperature
        self.query = named(
            QLineEdit(placeholderText="Describe a task, and press Enter to rank the graphs for it"), "Query"
        )
        self.rank_button = button("Rank", self._ask, "primary")
        self.query.returnPressed.connect(self.rank_button.click)
        self.slider = named(QSlider(Qt.Orientation.Horizontal), "Temperature")
        self.slider.setMaximum(_HIGHEST_TEMPERATURE)
        self.slider.setValue(round(min(max(self.temperature, 0), _HIGHEST_TEMPERATURE)))
        self.slider.setFixedWidth(130)
        self.slider.setEnabled(bool(ranking.queries))
        self.slider.setToolTip("A higher temperature lets the nearest anchor tasks count for more.")
        self._temperature_label = label()
        self._temperature_label.setMinimumWidth(self.fontMetrics().horizontalAdvance("Temperature 64 "))
        self.chooser = named(QComboBox(self), "Query shown")
        self.chooser.addItems([visible(excerpt(query.label, 50)) for query in ranking.queries])
        self.verdict = VerdictCard(ranking.warnings, self.chooser)
        self.chooser.setVisible(len(ranking.queries) > 1)
        self.codes, self.anchors = Table("Codes", _CODE_ROW_HEIGHT), Table("Anchor tasks")
        self.graph, self.code_name, self.code_facts = (
            GraphView(136),
            label(role="figure", wrap=True),
            label(role="muted", wrap=True),
        )
        self.setLayout(self._arrange())
        self.slider.valueChanged.connect(self._on_temperature_moved)
        self.chooser.currentIndexChanged.connect(self._show_query)
        self.codes.picked.connect(self._show_code)
        self._show_query()

    def _arrange(self) -> QBoxLayout:
        words = column(STRETCH, self.code_name, self.code_facts, STRETCH, spacing=TIGHT)
        evidence = card(row(self.graph, words, grow=words, spacing=PAD, margin=TIGHT), self.anchors, grow=self.anchors)
        tabs = QTabWidget()
        tabs.addTab(split(Qt.Orientation.Horizontal, (card(self.codes), 40), (evidence, 60)), "Graphs")
        tabs.addTab(provenance_view(self.ranking), "Provenance")
        from_file = button("Queries from a file…", self._ask_file)
        top = row(self.query, self.rank_button, from_file, self._temperature_label, self.slider, grow=self.query)
        top.insertSpacing(3, GAP)
        return column(top, self.verdict, tabs, grow=tabs)

    def _ask(self) -> None:
        self.text_asked.emit(self.query.text(), self.temperature)

    def _ask_file(self) -> None:
        if chosen := QFileDialog.getOpenFileName(self, "Queries as JSON Lines")[0]:
            self.file_asked.emit(chosen, self.temperature)

    def _on_temperature_moved(self, value: int) -> None:
        self.temperature = float(value)
        self._redraw()

    def _show_query(self) -> None:
        if self.ranking.queries:
            self.query.setText(excerpt(self.ranking.queries[self.chooser.currentIndex()].label, 30_000))
            self.query.setCursorPosition(0)
        self._redraw()
        self.codes.select(self.prediction.top_codes(1)[0])

    def _redraw(self) -> None:
        index = max(self.chooser.currentIndex(), 0)
        self.prediction = prediction = self.ranking.prediction(index, self.temperature)
        self._temperature_label.setText(f"Temperature {number(self.temperature)}")
        self.verdict.show_summary(self.ranking.summary(index, self.temperature))
        shares = prediction.prior.astype(np.float64)
        columns = [
            Column("Code", str, numeric=True, width=52),
            *(
                [Column("Graph", lambda code: "", width=_CODE_ROW_HEIGHT + GAP, paint=self._paint_code)]
                if self._prior.codebook
                else []
            ),
            Column("Name", lambda code: visible(self._prior.code_name(code))),
            Column(
                "Prior",
                lambda code: percent(shares[code]),
                numeric=True,
                stretch=True,
                paint=bar(lambda code: shares[code], "reference"),
            ),
        ]
        self.codes.show_rows(columns, np.array(prediction.top_codes(len(shares))))
        if self.codes.selected is not None:
            self._show_code(self.codes.selected)

    def _paint_code(self, painter: QPainter, cell: QRect, code: int) -> None:
        if self._prior.codebook:
            paint_graph(painter, QRectF(cell).adjusted(TIGHT, TIGHT, -TIGHT, -TIGHT), self._prior.codebook.codes[code])

    def _show_code(self, code: int) -> None:
        prior, prediction = self._prior, self.prediction
        graph = prior.codebook.codes[code] if prior.codebook else None
        self.graph.show_graph(graph)
        self.code_name.setText(visible(prior.code_name(code)))
        lines = ["A bare predictor file holds no graphs and no task names."]
        if graph:
            lines = [
                f"{count(graph.n, 'agent')}, {count(len(graph.edges), 'edge')}. "
                "An arrow points at the agent that reads."
            ]
        if prior.fit:
            facts = prior.fit.codes[code]
            lines.append(
                f"{count(facts.runs, 'run')}: mean utility {facts.mean_utility:.2f}, "
                f"mean {number(facts.mean_tokens)} tokens."
            )
        self.code_facts.setText("\n".join(lines))
        weights, targets = prediction.weights, prior.predictor.soft_targets[:, code]
        columns = [
            Column("Anchor task", lambda task: visible(excerpt(prior.task_text(task), 600)), stretch=True),
            Column(
                "Weight",
                lambda task: percent(weights[task]),
                weights,
                numeric=True,
                width=100,
                paint=bar(lambda task: weights[task] / weights.max(), "reference"),
            ),
            *(
                [Column("Cosine", lambda task: f"{prediction.cosines[task]:.2f}", prediction.cosines, numeric=True)]
                if self.ranking.queries
                else []
            ),
            Column("Favours this", lambda task: percent(float(targets[task])), targets, numeric=True),
        ]
        self.anchors.show_rows(columns, np.lexsort((-targets, -weights)))
