import json
from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import QPointF, Qt
from PySide6.QtWidgets import QApplication, QLabel, QTabBar

import resources
from engine.core.document import Column
from engine.prior.graphs import Graph
from engine.prior.ranking.presenter import RankingPresenter
from engine.runs.run_file import load_run
from gui.panels.prior.panel import PriorPanel
from tests.engine.prior.journals import invented_runs
from tests.support import DATA, GOLDEN, read_lines, write_lines

EXAMPLE = resources.EXAMPLES / "prior-query.ascope"
INVENTED = read_lines(resources.EXAMPLES / "invented-runs.jsonl")


def cells(table, column):
    return [table.model().index(row, column).data() for row in range(table.model().rowCount())]


def click_plot(user, view, plot, x, y):
    view.tabs.setCurrentIndex(next(tab for tab in range(view.tabs.count()) if view.tabs.widget(tab).isAncestorOf(plot)))
    user.qtbot.wait(50)  # pyqtgraph lays itself out when first painted
    user.click(plot.canvas.viewport(), plot.canvas.mapFromScene(plot.view.mapViewToScene(QPointF(x, y))))


def heads_of(panel):
    """Turn to a prior's Method tab."""
    panel.view.tabs.setCurrentWidget(panel.view.heads)
    return panel.view.heads


def point_of(plot, row):
    targets = plot.chart.targets
    place = [targets.row_of(place) for place in range(len(targets.x))].index(row)
    return targets.x[place], targets.y[place]


def tab_to(user, widget):
    """Press Tab until the widget has the focus. All that it passes must have a name."""
    for _ in range(40):
        if (focused := QApplication.focusWidget()) is not None:
            assert isinstance(focused, QTabBar | PriorPanel) or focused.accessibleName() or focused.text()
        if widget.hasFocus():
            return
        user.press("Tab")
    pytest.fail(f"Tab never reaches {widget}")


def type_into(user, widget, text):
    tab_to(user, widget)
    user.press("Ctrl+A")
    user.qtbot.keyClicks(QApplication.focusWidget(), str(text))


def enter(user, widget=None):
    if widget:
        tab_to(user, widget)
    user.press("Return")
    user.wait()


def test_a_table_is_imported_checked_fitted_and_queried_from_the_keyboard(user, tmp_path, tiny_encoder):
    runs = invented_runs(30, planted=True, width=16)
    rows = [
        f'{run["task_id"]},"{run.get("query", "")}",{Graph.parse(run["topology"], "").name()},{run["utility"]},900'
        for run in runs
    ]
    (table := tmp_path / "my runs.csv").write_text("\n".join(["Id,Vector,Team,Mark,Tokens", *rows, "t0,,star,1,<b>"]))
    panel, importer = user.form("Prior"), user.window.current_panel.importer
    type_into(user, panel.form["encoder"], tiny_encoder)
    type_into(user, panel.records, table)
    enter(user)
    assert ("hold the score" in importer.state.text(), importer.import_button.isEnabled()) == (True, False)
    tab_to(user, importer.choosers["utility"])
    for _ in range(4):  # from none to Mark
        user.press("Down")
        user.wait()
    type_into(user, importer.fields["agents"], 4)
    user.wait()
    assert cells(importer.runs.table, 2) == [str(run["utility"]) for run in runs]
    assert cells(importer.bad_rows, 0) == ["line 92: Tokens is '<b>', which is not a number."]
    enter(user)
    assert ("1 bad row" in panel.banner.text(), panel.records.path().name) == (True, "my runs-journal.jsonl")
    assert panel.banner.accept_button.hasFocus()

    tab_to(user, panel.heads)
    user.press("Down")  # to the heads and the selector
    tab_to(user, panel.form.more)
    user.press("Return")
    type_into(user, panel.form["gamma"], "x")
    enter(user)
    assert "“Sharpness γ” is 'x'" in panel.banner.text()
    type_into(user, panel.form["gamma"], 3)
    enter(user)
    assert (panel.result.settings.gamma, panel.result.winner) == (3, "kernel")
    assert cells(panel.view.policies.table, 0)[:3] == ["Kernel head", "MLP head", "Selector"]

    enter(user, panel.view.curve.use_button)
    assert (tmp_path / "my runs-journal-prior/predictor.json").exists()
    assert (panel.result.prior.networks, panel.view.query.hasFocus()) == (None, True)
    type_into(user, panel.view.query, "What is the capital of Portugal?")
    enter(user)
    view = panel.view
    assert panel.result.queries[0].label == "What is the capital of Portugal?"
    assert cells(view.choices.table, 0)[0] == f"✓ {panel.result.prior.code_name(view.answer.chosen)}"

    enter(user, user.open(DATA / "saved/prior-v2").view.check_button)  # too few tasks to train on, so it is quick
    assert (panel.result.kind, panel.result.settings.head) == ("check", "mlp")


def test_the_arrow_keys_lead_through_every_plot_to_its_records(user):
    view = heads_of(user.open(EXAMPLE))

    def press_in_next_plot(plot, *keys):
        tab_to(user, view.tabs.tabBar())
        user.press("Right")
        user.qtbot.wait(20)
        unfocused = plot.grab().toImage().pixel(0, 9)
        tab_to(user, plot)
        assert plot.grab().toImage().pixel(0, 9) != unfocused
        user.press(*keys)

    task_map, targets = view.task_charts.values()
    press_in_next_plot(task_map, "Right", "Right")
    assert view.anchors.selected == np.argsort([point_of(task_map, task)[0] for task in range(18)])[1]
    press_in_next_plot(targets, "End", "Left", "Down", "Down", "Up")
    assert (view.codes.selected, point_of(targets, view.anchors.selected)) == (
        view.answer.chosen + 1,
        (16, view.answer.chosen + 1),
    )
    assert user.window.current_panel.result.prior.task_text(view.anchors.selected) in view.runs.title.text()
    press_in_next_plot(view.code_charts["Utility and cost"], "Home")
    assert view.runs.title.text() == "18 runs of independent"


def test_a_graphs_name_is_not_cut_short_in_a_small_window(user):
    user.window.resize(1280, 720)
    codes = heads_of(user.open(EXAMPLE)).codes
    user.qtbot.wait(50)
    assert codes.columnWidth(1) > codes.fontMetrics().horizontalAdvance("multipersona-2") + 24


def test_the_temperature_moves_the_kernel_head_alone_and_is_saved(user, tmp_path):
    panel = user.open(EXAMPLE)
    view, before = heads_of(panel), panel.view.answer
    assert len(set(view.task_charts["Map"].chart.marks[0].size)) > 1
    view.slider.setValue(0)
    assert len(set(view.task_charts["Map"].chart.marks[0].size)) == 1
    mean = panel.result.prior.predictor.soft_targets.mean(axis=0)
    assert cells(view.codes, 2) == [f"{100 * share:.1f} %" for share in sorted(mean, reverse=True)]
    assert cells(view.codes, 3) == [f"{100 * share:.1f} %" for share in before.mlp[np.argsort(-mean)]]
    assert set(cells(view.anchors, 1)) == {"5.6 %"}
    user.click(panel.copy_button)
    command = QApplication.clipboard().text()
    assert (command.endswith(" --temperature 0"), command.count("--temperature")) == (True, 1)
    user.click(panel.save_button)
    user.save_as(panel, tmp_path / "cold.ascope")
    assert load_run(tmp_path / "cold.ascope").answer().prior == pytest.approx(mean)


def test_every_plot_clicks_through_to_its_records(user):
    view = heads_of(user.open(EXAMPLE))

    def lines():
        return sorted(map(int, cells(view.runs.table, view.runs.table.model().columnCount() - 1)))

    (task_map, targets), costs = view.task_charts.values(), view.code_charts["Utility and cost"]
    click_plot(user, view, task_map, *point_of(task_map, 7))
    assert (view.anchors.selected, lines()) == (7, [36, 37, 38, 39, 40])
    click_plot(user, view, targets, 10, 3)
    task = targets.chart.targets.row_of(10)
    assert (view.codes.selected, view.anchors.selected, lines()[0]) == (3, task, 5 * task + 1)
    click_plot(user, view, costs, *point_of(costs, 1))
    graph = view.graph.graph
    assert view.codes.selected == 1
    assert lines() == [line for line, run in enumerate(INVENTED, 1) if Graph.parse(run["topology"], "") == graph]
    user.window.set_theme("dark")
    assert costs.item.getAxis("left").autoSIPrefixScale == 1


def test_a_column_and_a_chart_that_the_presenter_gains_appear_in_the_window(user, monkeypatch):
    codes_table, code_charts = RankingPresenter.codes_table, RankingPresenter.code_charts

    def with_column(*arguments):
        table = codes_table(*arguments)
        return replace(table, columns=[*table.columns, Column("New", lambda code: "new")])

    def with_chart(presenter):
        return code_charts(presenter) | {"New": code_charts(presenter)["Utility and cost"]}

    monkeypatch.setattr(RankingPresenter, "codes_table", with_column)
    monkeypatch.setattr(RankingPresenter, "code_charts", with_chart)
    view = heads_of(user.open(EXAMPLE))
    assert cells(view.codes, view.codes.model().columnCount() - 1)[0] == "new"
    click_plot(user, view, view.code_charts["New"], *point_of(view.code_charts["New"], 1))
    assert view.codes.selected == 1


def test_the_chosen_graph_copies_as_json_and_as_mermaid(user):
    card = heads_of(user.open(EXAMPLE)).codes_card
    user.click(card.json_button)
    assert json.loads(QApplication.clipboard().text()) == {"n": 4, "edges": [[0, 1], [1, 2], [2, 3]]}
    user.click(card.mermaid_button)
    text = QApplication.clipboard().text()
    assert text.startswith('flowchart LR\n    a0["agent 0"]\n')
    assert text.endswith('a3["agent 3"]\n    a0 --> a1\n    a1 --> a2\n    a2 --> a3\n')


def test_a_check_clicks_through_from_a_policy_to_a_tasks_runs(user):
    panel = user.open(DATA / "saved/run-v1/check.ascope")
    tab, check = panel.view.policies, panel.result
    user.qtbot.keyClick(tab.table, Qt.Key.Key_Down)
    assert np.mean(list(map(float, cells(tab.tasks, 3)))) == pytest.approx(
        check.outcomes.scores["mlp"].difference, abs=0.005
    )
    tab.tasks.select(4)
    assert cells(tab.runs.table, 4) == ["13", "14", "15"]
    means = panel.view.configurations
    click_plot(user, panel.view, means.charts.plot, *point_of(means.charts.plot, 2))
    assert means.runs.title.text() == f"30 runs of {check.configurations[2].name}"


def test_a_journal_that_cannot_be_checked_lists_the_runs_to_do(user, tmp_path):
    journal = write_lines(tmp_path / "r.jsonl", invented_runs(12, planted=False, teams=1))
    panel = user.form("Prior", records=journal)
    user.start(panel)
    assert ("Not measurable" in panel.view.verdict.badge.text(), panel.view.policies) == (True, None)
    panel.view.tabs.setCurrentIndex(1)
    user.click(panel.view.copy_button)
    copied = [json.loads(line) for line in QApplication.clipboard().text().splitlines()]
    assert (len(copied), cells(panel.view.next_runs, 0)) == (60, [run["task_id"] for run in copied[::5]])
    assert " · ".join(cells(panel.view.next_runs, 1)) == " · ".join(run["name"] for run in copied)


@pytest.mark.parametrize(
    "path", [GOLDEN / "predictor.json", GOLDEN / "uniform_predictor.json", DATA / "saved/prior-v1"]
)
def test_a_prior_without_its_runs_shows_what_it_has(user, path):
    view = (panel := user.open(path)).view.heads
    for tab in range(view.tabs.count()):
        view.tabs.setCurrentIndex(tab)
        user.window.grab()
    view.pick_task(0)
    assert (view.runs, panel.view.check_button.isEnabled(), view.graph.isVisible()) == (None, False, path.is_dir())
    assert cells(view.codes, 1)[0].startswith("supervisor" if path.is_dir() else "code ")


def test_the_preview_names_its_fields_and_no_flags(user, tmp_path):
    (table := tmp_path / "t.csv").write_text("text,label,score\nq,a,50\nq,b,100\n")
    importer = user.open(table).importer
    user.wait()
    words = " ".join(label.text() for label in importer.findChildren(QLabel))
    assert ("(“Perfect score”)" in words, "--" in words, importer.import_button.isEnabled()) == (True, False, False)


def test_repeated_runs_are_averaged_unless_the_form_says_to_sum_them(user, tmp_path):
    panel = user.form("Prior", records=GOLDEN / "records.jsonl", out=tmp_path / "p")
    panel.heads.setCurrentIndex(3)
    user.start(panel)
    assert panel.result.settings.repeats == "mean"
    user.form("Prior")
    user.click(panel.form.more)
    tab_to(user, panel.form.controls["repeats"].box)
    user.press("Down")
    user.click(panel.fit_button)
    user.wait()
    assert "--repeats sum" in panel.result.provenance.command
    assert "summed" in [label.text() for label in panel.view.findChildren(QLabel)]
