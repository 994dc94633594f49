import json

import numpy as np
import pytest
from PySide6.QtCore import QPointF, Qt
from PySide6.QtWidgets import QApplication, QLabel

import resources
from engine.audit.formats.run import load_run
from engine.opening import Ingredient
from engine.prior.graphs import Graph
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


def test_a_table_is_imported_fitted_queried_and_checked(user, tiny_encoder, tmp_path):
    rows = [
        f'"{run["text"]}",{Graph.parse(run["topology"], "").name()},{run["utility"]},{run["tokens"]}'
        for run in INVENTED
    ]
    (table := tmp_path / "my runs.csv").write_text("\n".join(["Question,Method,Mark,Tokens", *rows, "<b>,star,1,lots"]))
    panel = user.form("Prior", encoder=tiny_encoder, gamma="x")
    panel.take(Ingredient("journal", table))
    user.wait()
    importer = panel.importer
    assert ("hold the utility" in importer.state.text(), importer.import_button.isEnabled()) == (True, False)
    for _ in range(3):  # from none to Mark
        user.qtbot.keyClick(importer.choosers["utility"], Qt.Key.Key_Down)
        user.wait()
    importer.agents.set(4)
    user.wait()
    assert cells(importer.runs.table, 3) == [f"{run['tokens']:,}" for run in INVENTED]
    assert importer.runs.isVisible()
    assert cells(importer.bad_rows, 0) == ["line 92: Tokens is 'lots', which is not a number."]
    user.click(importer.import_button)
    user.wait()
    assert ("1 bad row" in panel.banner.text(), panel.records.path().name) == (True, "my runs-journal.jsonl")

    user.start(panel)
    assert "“Sharpness γ” is 'x'" in panel.banner.text()
    user.start(user.form("Prior", gamma=3))
    assert (tmp_path / "my runs-journal-prior/predictor.json").exists()
    panel.view.query.setText("What is the capital of Portugal?")
    user.qtbot.keyClick(panel.view.query, Qt.Key.Key_Return)
    user.wait()
    view = panel.view
    assert cells(view.anchors, 0)[0] == "What is the capital of Portugal?"
    assert view.graph.graph == panel.result.prior.codebook.codes[view.answer.chosen]

    user.click(view.check_button)
    user.wait()
    assert (panel.result.kind, panel.result.settings.gamma) == ("check", 3)
    assert cells(panel.view.policies.table, 0)[:3] == ["Kernel head", "MLP head", "Selector"]


def test_the_temperature_moves_the_kernel_head_alone_and_is_saved(user, tmp_path):
    panel = user.open(EXAMPLE)
    view, before = panel.view, panel.view.answer
    view.slider.setValue(0)
    mean = panel.result.prior.predictor.soft_targets.mean(axis=0)
    assert cells(view.codes, 2) == [f"{100 * share:.1f} %" for share in sorted(mean, reverse=True)]
    assert cells(view.codes, 3) == [f"{100 * share:.1f} %" for share in before.mlp[np.argsort(-mean)]]
    assert set(cells(view.anchors, 1)) == {"5.6 %"}
    panel._copy_command()
    command = QApplication.clipboard().text()
    assert (command.endswith(" --temperature 0"), command.count("--temperature")) == (True, 1)
    user.click(panel.save_button)
    user.save_as(panel, tmp_path / "cold.ascope")
    assert load_run(tmp_path / "cold.ascope").answer().prior == pytest.approx(mean)


def test_every_plot_clicks_through_to_its_records(user):
    view = user.open(EXAMPLE).view

    def lines():
        return sorted(map(int, cells(view.runs.table, view.runs.table.model().columnCount() - 1)))

    click_plot(user, view, view.map, *view.map.points[7])
    assert (view.anchors.selected, lines()) == (7, [36, 37, 38, 39, 40])
    click_plot(user, view, view.targets, 10.5, 3.5)
    task = view.targets.order[10]
    assert (view.codes.selected, view.anchors.selected, lines()[0]) == (3, task, 5 * task + 1)
    click_plot(user, view, view.costs, *view.costs.points[1])
    graph = view.graph.graph
    assert view.codes.selected == 1
    assert lines() == [line for line, run in enumerate(INVENTED, 1) if Graph.parse(run["topology"], "") == graph]
    user.window.set_theme("dark")
    assert view.costs.item.getAxis("left").autoSIPrefixScale == 1


def test_the_chosen_graph_copies_as_json_and_as_mermaid(user):
    card = user.open(EXAMPLE).view.codes_card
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
    click_plot(user, panel.view, means.costs, *means.costs.points[2])
    assert means.runs.title.text() == f"30 runs of {check.configurations[2].name}"


def test_a_journal_that_cannot_be_checked_lists_the_runs_to_do(user, tmp_path):
    journal = write_lines(tmp_path / "r.jsonl", invented_runs(12, planted=False, teams=1))
    panel = user.form("Prior", records=journal)
    user.click(panel.check_button)
    user.wait()
    assert ("Not measurable" in panel.view.verdict.badge.text(), panel.view.policies) == (True, None)
    panel.view.tabs.setCurrentIndex(1)
    user.click(panel.view.copy_button)
    assert len(QApplication.clipboard().text().splitlines()) == len(cells(panel.view.next_runs, 0)) == 60


@pytest.mark.parametrize(
    "path", [GOLDEN / "predictor.json", GOLDEN / "uniform_predictor.json", DATA / "saved/prior-v1"]
)
def test_a_prior_without_its_runs_shows_what_it_has(user, path):
    view = user.open(path).view
    for tab in range(view.tabs.count()):
        view.tabs.setCurrentIndex(tab)
        user.window.grab()
    view.pick_task(0)
    assert (view.runs, view.check_button.isEnabled(), view.graph.isVisible()) == (None, False, path.is_dir())
    assert cells(view.codes, 1)[0].startswith("supervisor" if path.is_dir() else "code ")


def test_the_preview_names_its_fields_and_no_flags(user, tmp_path):
    (table := tmp_path / "t.csv").write_text("text,label,score\nq,a,50\nq,b,100\n")
    importer = user.open(table).importer
    user.wait()
    words = " ".join(label.text() for label in importer.findChildren(QLabel))
    assert ("(“Perfect score”)" in words, "--" in words, importer.import_button.isEnabled()) == (True, False, False)
