import numpy as np
import pytest
from PySide6.QtCore import QPointF
from PySide6.QtWidgets import QLabel, QTabBar

import resources
from engine.prior import Selector
from engine.prior.embedding import DEFAULT_ENCODER
from tests.engine.prior.journals import priced_runs
from tests.gui.test_prior_panel import cells, enter, tab_to, type_into
from tests.support import write_lines

LARGE, SMALL = "acme/llama-3.3-nemotron-super-49b-v1", "<b>small</b>"
CHANCES = [[0.8, 0.95], [0.85, 0.1]]


def checked(user, tmp_path, chances=CHANCES, small_cost=0.1, **fields):
    records = priced_runs(200, chances, {LARGE: 1.0, SMALL: small_cost})
    runs = [run | {"text": f"Task {run['task_id']}"} for run in records]
    user.window.resize(1280, 720)
    user.start(panel := user.form("Prior", records=write_lines(tmp_path / "r.jsonl", runs), **fields))
    return panel, records


def words_on(view):
    tabs = [bar.tabText(tab) for bar in view.findChildren(QTabBar) if bar.isVisible() for tab in range(bar.count())]
    return " ".join([*tabs, *(label.text() for label in view.findChildren(QLabel) if label.isVisible())])


def fits(table, name):
    return table.columnWidth(0) > table.fontMetrics().horizontalAdvance(f"✓ {name}") + 16


def test_the_slider_shows_what_to_expect_and_its_point_becomes_a_prior(user, tmp_path, tiny_encoder):
    panel, records = checked(user, tmp_path, encoder=tiny_encoder)
    tab, curve = panel.view.curve, panel.result.curve
    assert (tab.isVisible(), tab.slider.hasFocus(), tab.point is curve.suggested) == (True, True, True)
    user.press("Home")
    accuracy = np.mean([run["utility"] for run in records if run["topology"] == SMALL])
    assert (tab.budget.text(), tab.quality.text()) == ("0.1 USD", f"{100 * accuracy:.1f} %")
    assert (cells(tab.shares, 0), cells(tab.shares, 1)) == ([SMALL], ["100 %"])
    user.press("PgUp", "PgUp")
    point = tab.point
    assert cells(tab.shares, 1)[1] == f"{100 * (point.cost - 0.1) / 0.9:.1f} %"
    assert (cells(tab.shares, 0)[1], fits(tab.shares, LARGE)) == (LARGE, True)
    assert not any(word in words_on(panel.view).lower() for word in ("γ", "code", "soft target", "graph", "utility"))

    enter(user, tab.use_button)
    assert (panel.result.prior.router.budget, "r-prior" in panel.banner.text()) == (point.budget, True)
    selector = Selector(tmp_path / "r-prior")
    share = np.mean([selector.choose(run["query"]).name == LARGE for run in records[::2]])
    assert share == pytest.approx(point.shares[0], abs=0.05)

    type_into(user, panel.view.query, "What is the capital of Portugal?")
    enter(user)
    view, explained = panel.view, selector.explain("What is the capital of Portugal?")
    assert view.verdict.headline.text().startswith(f"Send this query to {explained['chosen']['name']}.")
    assert cells(view.choices.table, 1) == [f"{100 * one['utility']:.1f} %" for one in explained["expected"]]
    assert cells(view.choices.tasks, 0)[:5] == [f"Task {anchor['task_id']}" for anchor in explained["anchors"]]
    assert (view.heads, fits(view.choices.table, LARGE)) == (None, True)
    assert not any(word in words_on(view).lower() for word in ("γ", "code", "soft target", "graph", "anchor"))
    tab_to(user, view.choices.table)
    user.press("Down")
    other = explained["expected"][1]["name"]
    scores = {f"Task {run['task_id']}": str(run["utility"]) for run in records if run["topology"] == other}
    assert dict(zip(cells(view.choices.tasks, 0), cells(view.choices.tasks, 1), strict=True)) == scores

    enter(user, view.check_button)
    assert panel.result.curve.saving == curve.saving
    enter(user, panel.view.curve.use_button)
    assert panel.result.prior.router.budget == curve.suggested.budget


def test_the_chart_moves_the_slider_by_a_click_and_by_its_handle(user, tmp_path):
    tab = checked(user, tmp_path)[0].view.curve
    plot, targets = tab.chart.plot, tab.chart.plot.chart.targets
    user.qtbot.wait(50)  # pyqtgraph lays itself out when first painted
    place = plot.view.mapViewToScene(QPointF(targets.x[-1], targets.y[-1]))
    user.click(plot.canvas.viewport(), plot.canvas.mapFromScene(place))
    assert tab.slider.value() == tab.slider.maximum()
    plot.handle.setValue(targets.x[12] + 1e-4)
    plot.handle.sigDragged.emit(plot.handle)
    assert (tab.slider.value(), plot.handle.value()) == (12, targets.x[12])


def test_runs_that_changed_since_the_check_are_not_fitted_to_its_point(user, tmp_path):
    panel, records = checked(user, tmp_path)
    write_lines(tmp_path / "r.jsonl", records[:-2])
    user.click(panel.view.curve.use_button)
    user.wait()
    assert ("has changed since it was checked" in panel.banner.text(), list(tmp_path.glob("*prior"))) == (True, [])


def test_with_equal_costs_there_is_no_budget_to_move(user, tmp_path):
    panel, _ = checked(user, tmp_path, [[0.2, 0.9], [0.9, 0.2]], small_cost=1.0)
    assert (panel.view.curve.slider.isVisible(), "udget" in words_on(panel.view)) == (False, False)
    enter(user)
    assert panel.result.is_routed


def test_the_forms_fit_routes_at_the_suggested_point_or_at_its_budget(user, tmp_path):
    panel, _ = checked(user, tmp_path)
    for given, budget in (("", panel.result.curve.suggested.budget), ("0.3", 0.3)):
        user.form("Prior", budget=given)
        user.click(panel.fit_button)
        user.wait()
        assert panel.result.prior.router.budget == budget


def test_a_gain_that_only_a_head_shows_offers_to_fit_that_head(user, tmp_path):
    """The small model is worse on both kinds, so nothing is saved at the same accuracy, but on one it is worth it."""
    panel, _ = checked(user, tmp_path, [[1, 0.8], [1, 0]], cost_weight=0.4)
    assert (panel.result.curve.claim, panel.result.winner) == (None, "kernel")
    enter(user, panel.banner.accept_button)
    assert (panel.result.is_routed, panel.result.prior.settings.cost_weight) == (False, 0.4)


@pytest.mark.hub(DEFAULT_ENCODER, "encoder")
def test_a_saved_check_is_fitted_from_its_own_texts_once_its_table_is_gone(user, tmp_path):
    panel = user.open(resources.EXAMPLES / "prior-check.ascope")
    point = panel.view.curve.point
    user.click(panel.view.curve.use_button)
    user.save_as(panel, tmp_path / "mine")
    assert (panel.result.prior.router.mean_utility, (tmp_path / "mine/router.json").exists()) == (point.utility, True)
