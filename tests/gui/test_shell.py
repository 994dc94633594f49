import gc
import shutil
import weakref

import numpy as np
import psutil
import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent, QImage
from PySide6.QtWidgets import QApplication, QLabel
from safetensors.numpy import save_file

import resources
from engine.core.palette import DARK, LIGHT
from gui.shell.catalogue import PANELS
from gui.shell.jobs import Job
from gui.shell.user_data import UserData
from tests import child_jobs
from tests.builders import PASSAGE
from tests.support import DATA, GOLDEN, run_program

COMPARISON = resources.EXAMPLES / "smollm2-q4_0.ascope"


@pytest.mark.parametrize("entry", PANELS, ids=lambda entry: entry.name)
def test_each_example_opens_in_its_panel_and_fits_the_smallest_window(user, entry):
    examples = user.window.sidebar.examples
    user.click(examples.viewport(), examples.visualItemRect(examples.item(PANELS.index(entry))).center())
    user.wait()
    panel = user.window.current_panel
    assert panel.entry is entry
    assert panel.view.verdict.headline.text() == panel.result.summary().headline
    assert user.window.size().toTuple() == (1280, 720)
    assert user.window.runner.process.pid is None
    assert {label.textFormat() for label in panel.findChildren(QLabel)} == {Qt.TextFormat.PlainText}


def test_a_dropped_path_opens_and_is_remembered_for_the_next_start(user, evidence):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(evidence))])
    user.window.dropEvent(
        QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier)
    )
    user.wait()
    assert user.window.current_panel.result.verdict == "verified"
    assert UserData(user.window.user_data.folder).recent == [evidence]
    assert user.window.sidebar.recent.item(0).text() == "evidence"


def test_files_with_no_result_go_into_the_right_form(user, queries, tmp_path):
    np.save(first := tmp_path / "logits.npy", logits := np.ones((2, 5), np.float32))
    save_file({"scores": logits}, second := tmp_path / "logits.safetensors")
    assert user.open(first).form.reference.path() == first
    assert user.open(second).form.candidate.path() == second
    assert user.open(queries).asking["corpus"].path() == queries
    assert user.open(resources.EXAMPLE_NOTES).asking["corpus"].path() == resources.EXAMPLE_NOTES
    (tmp_path / "runs.csv").write_text("task,method,correct\n1,chain,1\n")
    assert user.open(tmp_path / "runs.csv").importer.isVisible()
    assert user.open(GOLDEN / "records.jsonl").records.path() == GOLDEN / "records.jsonl"


def test_a_bad_file_is_explained_and_what_was_open_stays(user, tmp_path):
    panel = user.open(COMPARISON)
    shown = panel.result
    (tmp_path / "cut.ascope").write_bytes(COMPARISON.read_bytes()[:999])
    user.open(tmp_path / "cut.ascope")
    assert user.window.banner.isVisible()
    assert "cut.ascope is truncated" in user.window.banner.text()
    assert user.window.current_panel.shown_result is shown


def test_open_items_can_be_switched_reopened_and_closed(user, evidence, tmp_path):
    sidebar = user.window.sidebar
    first = user.open(COMPARISON).result
    second = user.open(shutil.copyfile(COMPARISON, tmp_path / "copy")).result
    user.open(evidence)
    user.open(evidence)
    assert len(sidebar.results) == 3
    sidebar.items.setCurrentRow(0)
    assert user.window.current_panel.result is first
    sidebar.close_current()
    assert user.window.current_panel.result is second
    sidebar.close_current()
    assert user.window.current_panel.form.isVisible()


def test_the_theme_reaches_the_plots_and_is_remembered(user):
    plot = user.open(COMPARISON).view.pages.page.plot
    for name, palette in (("dark", DARK), ("light", LIGHT)):
        next(
            action for action in user.window.menus.themes.actions() if action.text().lower().startswith(name)
        ).trigger()
        assert plot.grab().toImage().pixelColor(1, 1).name() == palette.surface
        assert UserData(user.window.user_data.folder).theme == name


def test_a_cached_model_is_listed_under_recent_by_its_name(user, tmp_path):
    (snapshot := tmp_path / "models--someone--tiny" / "snapshots" / ("a" * 40)).mkdir(parents=True)
    (snapshot.parents[1] / "blobs").mkdir()
    save_file({"weight": np.ones(4, np.float32)}, snapshot / "model.safetensors")
    user.open(snapshot)
    assert user.window.sidebar.recent.item(0).text() == "tiny"


def test_garbage_is_collected_after_a_change_of_theme_and_not_during_it(user, monkeypatch):
    class Cycle:
        def __init__(self):
            self.me = self

    plot, made, freed_early = user.open(COMPARISON).view.pages.page.plot, [], []

    def draw():
        made.extend(weakref.ref(Cycle()) for _ in range(10 * gc.get_threshold()[0]))
        freed_early.extend(cycle for cycle in made if cycle() is None)

    monkeypatch.setattr(plot, "_draw", draw)
    user.window.set_theme("dark")
    assert made
    assert not freed_early
    user.wait(lambda: all(cycle() is None for cycle in made))


def test_a_run_can_be_saved_exported_and_repeated(user, tmp_path):
    panel = user.open(COMPARISON)
    user.click(panel.save_button)
    user.save_as(panel, tmp_path / "saved")
    panel.export_button.menu().actions()[0].trigger()
    user.save_as(panel, tmp_path / "report")
    assert panel.result.summary().headline in (tmp_path / "report.html").read_text(encoding="utf-8")
    user.click(panel.copy_button)
    assert QApplication.clipboard().text().startswith("anchorscope compare HuggingFaceTB/")
    assert user.open(tmp_path / "saved.ascope").result.title == panel.result.title


def test_files_open_while_a_model_works_and_cancel_ends_the_work(user, evidence):
    job = Job("Working", child_jobs.work_for_ever, True, needs_model=True)
    user.window.runner.submit(job)
    user.window.open(evidence)
    user.wait(lambda: user.window.current_panel is not None)
    with user.qtbot.waitSignal(job.cancelled, timeout=60_000):
        user.click(user.window.status.rows[job].cancel_button)
    assert not user.window.status.rows


def test_closing_while_a_model_loads_leaves_no_process(user, tiny_model):
    panel = user.form("Compare", reference=tiny_model, candidate=tiny_model, text=PASSAGE)
    user.click(panel.form.start_button)
    user.wait(panel.banner.isVisible)
    child = user.window.runner.process.pid
    user.window.close()
    user.wait(lambda: not user.window.isVisible())
    assert not psutil.pid_exists(child)


def test_saved_settings_keep_opening(tmp_path):
    user_data = UserData(shutil.copytree(DATA / "saved" / "settings-v1", tmp_path / "settings"))
    assert (user_data.theme, [path.name for path in user_data.recent]) == ("dark", ["café, q4.ascope", "runs.jsonl"])


def test_a_screenshot_needs_no_display_and_no_torch(tmp_path):
    examples = [entry.examples[0].path for entry in PANELS]
    outcome = run_program(
        *examples, "--screenshot", tmp_path / "a.png", "--theme", "dark", env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert outcome.returncode == 0
    assert not {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()} & {"torch", "transformers"}
    image = QImage(str(tmp_path / "a.png"))
    assert (image.size().toTuple(), image.pixelColor(220, 400).name()) == ((1280, 720), DARK.window)
