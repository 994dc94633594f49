"""What a presenter describes once is shown by the terminal, the window and reports."""

from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import Qt

import resources
from engine import api
from engine.compare.display import charts, tables
from engine.compare.presenter import ComparisonPresenter
from engine.core.chart import Arrows, Axis, Bars, Chart, Image, Intervals, Labels, Line, Points, Rule, Targets
from engine.core.document import Column, Detail, Grid, Hint, Table, Text, for_report, for_terminal
from engine.runs.plots import picture
from gui.shell.theme import apply_theme
from gui.widgets.blocks import ResultView
from gui.widgets.chart import ChartView
from gui.widgets.table import TableView
from gui.widgets.text_view import TextView
from tests.gui.support import cell, page

EXAMPLE = resources.EXAMPLES / "smollm2-q4_0.ascope"
NEW_CHART = Chart("A new chart", Axis("x"), Axis("y"), [Line([0, 1], [2, 3])])
AWKWARD = "<b>$x^$"
EVERY_MARK = [
    Chart(
        AWKWARD,
        Axis(AWKWARD, "whole"),
        Axis(AWKWARD, grid=True),
        [
            Bars([1, 2], [2, 1], label=AWKWARD),
            Bars([3], [1], starts=1, hatched=True, colour="candidate", label="hatched"),
            Line(range(6), [1, 2, np.nan, 3, 2, 3], width=2, colour="good", label="line"),
            Intervals([1, 2], [1.5, np.nan], [2.5, np.nan], label="interval"),
            Points([4, 0], [1, 2], shape="star", size=[3, 1], hollow=True, colour="bad", label="points"),
            Rule(4.5, AWKWARD, label="rule"),
            Rule(0.5, "level", horizontal=True),
            Labels([4], [1], [AWKWARD], side="right"),
        ],
        targets=Targets([4, 0], [1, 2], row_of=[7, 9].__getitem__),
    ),
    Chart(
        "A graph",
        Axis(hidden=True, margin=0.3),
        Axis(hidden=True, margin=0.3),
        [Arrows([(0, 0), (1, 1)], [(1, 1), (2, 0)]), Points([0, 1, 2], [0, 1, 0]), Labels([1], [1], ["top"])],
        equal_scales=True,
    ),
    Chart(
        "An image",
        Axis("tasks", margin=0, ticks=[]),
        Axis.of_categories(["first", AWKWARD], inverted=True),
        [Image(np.arange(10.0).reshape(2, 5))],
        zoom="x",
        targets=Targets(range(5)),
    ),
    Chart("Nothing", Axis(), Axis(scale="log"), [Points([], []), Bars([], []), Line([], [])], targets=Targets([], [])),
]


def report_of(path):
    api.export(api.load_run(EXAMPLE), path)
    return path.read_text(encoding="utf-8")


def test_a_column_added_once_is_in_the_terminal_the_window_and_reports(monkeypatch, cli, user, tmp_path):
    def with_column(*arguments, rows=tables.rows):
        table = rows(*arguments)
        return replace(table, columns=[*table.columns, Column("Twice", lambda row: f"twice{2 * row}")])

    monkeypatch.setattr(tables, "rows", with_column)
    view = user.open(EXAMPLE).view
    table, expected = page(view, "Rows").table, f"twice{2 * view.pages.page.row}"
    assert cell(table, 0, table.model().columnCount() - 1) == expected
    for text in (cli("show", EXAMPLE).out, report_of(tmp_path / "r.html"), report_of(tmp_path / "r.md")):
        assert "Twice" in text
        assert expected in text


@pytest.mark.parametrize("topic", ["Distribution", "Divergence", "Layers", "A new topic"])
def test_a_chart_added_once_is_in_the_window_and_reports(monkeypatch, user, tmp_path, topic):
    def with_chart(*arguments, topics=ComparisonPresenter.topics):
        found = topics(*arguments)
        return found | {topic: lambda: [NEW_CHART, *found.get(topic, list)()]}

    monkeypatch.setattr(ComparisonPresenter, "topics", with_chart)
    view = user.open(EXAMPLE).view
    assert page(view, topic).findChild(ChartView).chart is NEW_CHART
    assert '<img alt="A new chart"' in report_of(tmp_path / "r.html")


def test_the_default_view_shows_every_section(qtbot):
    view = ResultView(ComparisonPresenter(api.load_run(EXAMPLE)))
    qtbot.addWidget(view)
    view.show()
    assert view.tabs.titles == ["Overview", "Method", "Provenance"]
    shown = view.tabs.page
    assert {"KL per row", "Distribution of KL"} <= {plot.chart.title for plot in shown.findChildren(ChartView)}
    assert [table.model().rowCount() for table in shown.findChildren(TableView)] == [744, 4]
    assert "Perplexity ratio" in shown.findChild(TextView).toPlainText()


@pytest.mark.parametrize("chart", EVERY_MARK, ids=lambda chart: chart.title)
def test_both_renderers_draw_every_kind_of_mark(qtbot, chart):
    assert picture([chart], "png", captioned=True).startswith(b"\x89PNG")
    apply_theme("light")
    qtbot.addWidget(view := ChartView(chart))
    view.show()
    qtbot.keyClick(view, Qt.Key.Key_End)
    apply_theme("dark")
    assert view.grab().toImage().pixelColor(3, 3).lightness() < 128


def test_a_chart_keeps_users_text_as_text_and_announces_the_row_of_a_target(qtbot):
    qtbot.addWidget(view := ChartView(EVERY_MARK[0]))
    assert view.item.getAxis("left").label.toPlainText().strip() == AWKWARD
    view.select(7)
    with qtbot.waitSignal(view.picked) as signal:
        qtbot.keyClick(view, Qt.Key.Key_Right)
    assert signal.args == [9]


def test_a_long_table_is_asked_only_for_the_rows_that_are_shown():
    asked = []
    table = Table([Column("Row", lambda row: asked.append(row) or str(row))], 10**6, most_reported=3, most_printed=2)
    assert list(for_report([table]))[-1].text == "… and 999,997 more rows."
    assert list(for_terminal([table], in_full=False))[-1].text == "… and 999,998 more rows."
    assert asked == [0, 1, 2, 0, 1]


def test_details_wait_for_the_flag_and_hints_stay_in_the_terminal():
    blocks = [
        Detail([Text("detail")]),
        Hint("hint"),
        NEW_CHART,
        Table([Column("a", str), Column("b", str, detail=True)], 1),
    ]
    brief, whole = Grid(["a"], [[Text("0")]], []), Grid(["a", "b"], [[Text("0"), Text("0")]], [])
    assert list(for_terminal(blocks, in_full=False)) == [Text("hint"), brief]
    assert list(for_terminal(blocks, in_full=True)) == [Text("detail"), Text("hint"), whole]
    assert list(for_report(blocks)) == [Text("detail"), NEW_CHART, whole]


def shown(qtbot, chart):
    qtbot.addWidget(view := ChartView(chart))
    view.resize(600, 300)
    with qtbot.waitExposed(view):
        view.show()
    view.grab()  # pyqtgraph lays itself out when first painted
    return view


def test_the_title_of_an_axis_is_centred_after_another_chart(qtbot):
    view = shown(qtbot, NEW_CHART)
    view.show_chart(replace(NEW_CHART, x=Axis("a much longer title than the first")))
    view.grab()
    middle = view.item.getAxis("bottom").label.sceneBoundingRect().center().x()
    assert middle == pytest.approx(view.view.sceneBoundingRect().center().x(), abs=3)


def test_the_texts_of_close_rules_do_not_cover_each_other(qtbot):
    view = shown(qtbot, replace(NEW_CHART, marks=[*NEW_CHART.marks, Rule(0.5, "median"), Rule(0.51, "99 %")]))
    first, second = (item.textItem.sceneBoundingRect() for item in view.item.items if hasattr(item, "textItem"))
    assert first.bottom() <= second.top() + 1


def test_rows_keep_their_size_while_a_comparison_fills_its_plot(qtbot):
    kl = np.full(600, 0.01)
    sizes = []
    for done in (60, 600):
        view = shown(qtbot, charts.kl_so_far(np.where(np.arange(600) < done, kl, np.nan)))
        sizes += [set(scatter.data["size"]) for scatter in view._scatters.values()]
    assert sizes[0] == sizes[1]
