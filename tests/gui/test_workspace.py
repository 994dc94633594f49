"""The whole job of choosing a quantisation is done through the real widgets."""

import gc
import shutil
import weakref

import numpy as np
import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QWidget

from engine import api
from engine.runs.run_file import load_run
from tests import builders
from tests.builders import PASSAGE
from tests.gui.support import cell, drop, page
from tests.support import DATA


def column(table, place):
    return [cell(table, row, place) for row in range(table.model().rowCount())]


def send(user, live, text):
    live.prompt.setFocus()
    user.qtbot.keyClicks(live.prompt, text)
    user.qtbot.keyClick(live.prompt, Qt.Key.Key_Return)


def force_second_choice(user, live):
    table = live.detail.tokens
    row = next(row for row in range(3) if "✓" not in cell(table, row, 0))
    user.qtbot.wait(20)
    user.click(table.viewport(), table.visualRect(table.model().index(row, 0)).center())
    user.wait()


@pytest.fixture
def panel(user, tiny_model, quants, tmp_path):
    api.save_run(api.compare(tiny_model, quants, text=PASSAGE, context=32, max_rows=200), tmp_path / "run.ascope")
    return user.open(tmp_path / "run.ascope")


def test_drop_choose_add_probe_and_export(user, tiny_model, quants, tmp_path):
    panel = user.form("Compare", max_rows=150)
    drop(user, quants)
    user.start(panel)
    assert "no unquantised file" in panel.banner.text()
    panel.form.reference.set(tiny_model)
    user.start(panel)
    choose = panel.view.pages.page
    assert (panel.view.pages.title, column(choose.table, 0)) == ("Choose", ["Q8_0", "Q5_0", "Q4_0"])
    assert panel.view.verdict.headline.text().startswith("Under ")

    first = panel.result
    drop(user, builders.write_gguf(tiny_model, tmp_path / "tiny-Q4_1.gguf", matrices="Q4_1"))
    view = panel.view
    assert sorted(column(view.pages.page.table, 0)) == ["Q4_0", "Q4_1", "Q5_0", "Q8_0"]
    assert panel.result.candidates[0].aggregate == first.candidates[0].aggregate
    assert user.window.sidebar.results == [panel.result]

    user.click(page(view, "Tokens").live_button)
    user.wait()
    live, worst = view.pages.page, np.nanmax(view.candidate.columns.kl)
    assert live.detail.heading.text().startswith("Token 1 ")
    assert live.branch.readings[view.candidate.name].columns.kl[0] == pytest.approx(worst, rel=1e-3)

    next(action for action in panel.export_button.menu().actions() if "card" in action.text()).trigger()
    user.save_as(panel, tmp_path / "card.md")
    assert "| Q4_1 |" in (tmp_path / "card.md").read_text(encoding="utf-8")
    assert (tmp_path / "card-kl.png").exists()


def test_a_folder_that_was_audited_goes_on_to_the_form(user, quants):
    drop(user, quants)
    user.click(user.window.current_panel.view.next_step)
    form = user.window.current_panel.form
    assert (form.reference.text(), form.candidate.path()) == (None, quants)


def test_dragging_the_limit_changes_the_choice_and_every_label_is_at_its_own_dot(user, panel):
    plot, canvas = panel.view.pages.page.plot, panel.view.pages.page.plot.canvas
    user.qtbot.wait(50)
    x, y = plot.chart.targets.x, plot.chart.targets.y

    def on_screen(x, y):
        return canvas.mapFromScene(plot.view.mapViewToScene(QPointF(x, y)))

    for own, text in enumerate(plot.dot_labels[0].texts):
        middle = on_screen(*text.pos().toTuple())
        assert np.argmin([(on_screen(*dot) - middle).manhattanLength() for dot in zip(x, y, strict=True)]) == own
        assert text.toPlainText() == ["Q4_0", "Q5_0", "Q8_0"][own]
    for goal, taken in ((x[2] + 3, "Q8_0"), (x[0] + 3, "Q4_0")):
        start, end = (on_screen(place, y.mean()) for place in (plot.handle.value(), goal))
        QTest.mouseMove(canvas.viewport(), start)
        user.qtbot.wait(30)
        QTest.mousePress(canvas.viewport(), Qt.MouseButton.LeftButton, pos=start)
        for point in (start + QPoint(8, 0), end - QPoint(2, 0), end):
            user.qtbot.wait(30)  # pyqtgraph drops moves that come too quickly
            QTest.mouseMove(canvas.viewport(), point)
        QTest.mouseRelease(canvas.viewport(), Qt.MouseButton.LeftButton, pos=end)
        assert f", take {taken}." in panel.view.verdict.headline.text()
    assert "--size-limit" in panel.result.provenance.command
    panel.view.pages.page.table.horizontalHeader().sectionClicked.emit(3)
    assert column(panel.view.pages.page.table, 0) == ["Q4_0", "Q5_0", "Q8_0"]


def test_typing_forcing_walking_switching_and_undoing(user, panel):
    view, live = panel.view, page(panel.view, "Live")
    assert user.window.runner.process.pid is None
    send(user, live, "When <b>new</b> plans - 0")  # with the keys of the Tokens page in it
    user.wait()
    root = live.branch
    assert live.text.toPlainText().startswith("When <b>new</b> plans - 0")
    assert len(root.readings[view.candidate.name].columns) == len(root.tokens) > 3
    user.click(live.text.viewport(), live.text.cursorRect(live.text.cursor_at(2)).center() + QPoint(2, 0))
    assert live.detail.heading.text().startswith("Token 3 ")
    force_second_choice(user, live)
    assert (live.branch.parent, live.branch.tokens[:2]) == (0, root.tokens[:2])
    assert live.branch.tokens[2] != root.tokens[2]
    assert live.tree.items[1].parent() is live.tree.items[0]

    user.qtbot.keyClick(live.tree, Qt.Key.Key_Up)
    text = live.text.toPlainText()
    view.chooser.setCurrentText("Q4_0" if view.chooser.currentText() != "Q4_0" else "Q8_0")
    user.wait()
    assert (live.text.toPlainText(), len(live.branch.readings)) == (text, 2)
    live.side.setCurrentWidget(live.lens)
    user.wait()
    assert column(live.lens.table, 0) == ["1", "0"]
    assert len(panel.result.branches) == 2
    user.click(live.undo_button)
    user.click(live.undo_button)
    user.wait()
    assert (panel.result.branches, live.prompt.toPlainText()) == ((), root.typed.text)


def test_a_second_prompt_while_the_models_load_leaves_both_in_the_tree(user, panel):
    live = page(panel.view, "Live")
    send(user, live, "First")
    send(user, live, "Second")
    user.wait()
    live.walk_to(0)
    user.wait()
    assert [(branch.typed.text, bool(branch.tokens)) for branch in live.branches] == [("First", True), ("Second", True)]


def test_branches_are_kept_when_the_window_closes_and_open_with_no_model(user, panel):
    send(user, live := page(panel.view, "Live"), "The tide")
    user.wait()
    force_second_choice(user, live)
    text = live.text.toPlainText()
    user.window.close()
    user.wait()
    [kept] = user.window.user_data.kept
    assert [branch.tokens for branch in load_run(kept).branches] == [branch.tokens for branch in live.branches]
    user.window.is_closing = False
    user.window.show()
    view = user.open(kept).view
    assert (page(view, "Live").text.toPlainText(), user.window.runner.is_busy) == (text, False)


def test_a_prompt_on_the_form_opens_on_live_and_is_kept_as_a_case(user, tiny_model):
    panel = user.form("Compare", reference=tiny_model, prompt="Well, the tide; it turned")
    panel.form.variants["q4_0"].setChecked(True)
    user.start(panel)
    live = panel.view.pages.page
    assert live.text.toPlainText().startswith("Well, the tide; it turned")
    user.click(live.keep_button)
    user.start(user.form("Compare", prompt=""))
    assert [one.name for one in panel.result.layout.sets] == ["prose", "code", "multilingual", "chat", "prompts"]
    assert panel.result.scored_prompts[0].tokens == live.branch.tokens


def test_a_model_that_has_gone_is_named_and_the_prompt_stays(user, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    api.save_run(api.compare(model, variants=["q8_0"], text=PASSAGE, max_rows=9), tmp_path / "run")
    shutil.rmtree(model)
    panel = user.open(tmp_path / "run")
    send(user, live := page(panel.view, "Live"), "The tide")
    user.wait()
    assert "does not exist" in panel.banner.text()
    assert live.prompt.toPlainText() == "The tide"


def test_several_texts_go_in_one_field(user, tiny_model, tmp_path):
    paths = [shutil.copy(PASSAGE, tmp_path / name) for name in ("a, b.txt", "c.txt")]
    panel = user.form("Compare", reference=tiny_model, candidate=tiny_model, text=f"{paths[0]}; {paths[1]}", max_rows=5)
    user.start(panel)
    assert column(page(panel.view, "Sets").findChild(type(page(panel.view, "Rows").table)), 0) == ["a, b", "c"]


def test_two_runs_side_by_side(user, panel, tiny_model, tmp_path):
    api.save_run(
        api.compare(tiny_model, variants=["mxfp4"], text=PASSAGE, context=32, max_rows=200), tmp_path / "b.ascope"
    )
    user.open(tmp_path / "b.ascope")
    (menu := panel.diff_button.menu()).aboutToShow.emit()
    menu.actions()[0].trigger()
    user.wait()
    assert "is farther from the reference than in run" in panel.view.verdict.headline.text()
    assert user.open(DATA / "saved/run-v6/run_diff.ascope").view.tabs.titles[0] == "Overview"


def test_a_prompt_that_has_not_finished_outlasts_a_new_candidate_and_another_run(user, panel):
    live = page(panel.view, "Live")
    panel.extend([], ["q4_1"])
    user.wait(lambda: panel.job is not None and panel.job.needs_model)
    send(user, live, "First")
    user.wait()
    live = panel.view.pages.page
    assert (len(panel.result.candidates), live.branch.typed.text, len(live.branch.tokens) > 3) == (4, "First", True)
    send(user, live, "Second")
    shown = panel.result
    user.open(DATA / "saved/run-v6/comparison.ascope")
    [kept] = [run for run in user.window.sidebar.results if run.title == shown.title]
    assert [branch.typed.text for branch in kept.branches] == ["First", "Second"]


def test_another_candidate_takes_over_a_reply_that_is_still_coming_in(user, panel):
    send(user, live := page(panel.view, "Live"), "The tide")
    user.wait()
    whole = live.branch.tokens
    user.click(live.undo_button)
    user.qtbot.keyClick(live.prompt, Qt.Key.Key_Return)
    with user.qtbot.waitSignal(live.changed, timeout=60_000):
        pass
    panel.view.chooser.setCurrentIndex((panel.view.chooser.currentIndex() + 1) % 3)
    user.wait()
    assert (live.branch.tokens, live.branch.is_read_by(panel.view.candidate.name)) == (whole, True)


def test_a_closed_run_leaves_none_of_its_pages_in_memory(user, panel):
    for title in ("Choose", "Tokens", "Layers", "Gate", "Method"):
        page(panel.view, title)
    send(user, live := page(panel.view, "Live"), "The tide")
    user.wait()
    live.side.setCurrentWidget(live.lens)
    user.wait()
    own = [panel.result, *(one for one in panel.view.findChildren(QWidget) if type(one).__module__.startswith("gui."))]
    watched = [weakref.ref(one) for one in own]
    del live, own
    user.window.sidebar.close_current()
    user.wait()
    user.qtbot.wait(50)
    gc.collect()
    assert [type(one()).__name__ for one in watched if one() is not None] == []
