"""Recent lists every run that the window keeps, and deletes one only when the user confirms it."""

import os
import shutil
from dataclasses import replace

import pytest
from PySide6.QtCore import Qt

import resources
from engine.core.checkpoint import folder_for, keeping_progress
from engine.core.errors import Cancelled
from engine.core.progress import Progress
from engine.core.unfinished import Unfinished, list_unfinished
from engine.runs.run_file import load_run, save_run
from gui.shell.user_data import UserData
from gui.shell.window import MainWindow
from tests.engine.core.test_checkpoint import Request
from tests.gui.conftest import User
from tests.gui.support import cell

COMPARISON = load_run(resources.EXAMPLES / "smollm2-q4_0.ascope")
ANSWER = load_run(resources.EXAMPLES / "reader-answer.ascope")


def keep(user, *titles):
    """As when the Reader has answered. It gives the copies, oldest first."""
    panel = user.form("Reader")
    for title in titles:
        panel.keep_requested.emit(replace(ANSWER, title=title))
    user.wait()
    return list(user.window.user_data.kept)[: len(titles)][::-1]


def show_all(user):
    user.press("Ctrl+R")
    user.wait()
    return user.window.recent.page


def names(page):
    return [cell(page.table, row, 0) for row in range(page.table.model().rowCount())]


def choose(user, page, words):
    user.press("Ctrl+F", "Ctrl+A")
    user.qtbot.keyClicks(page.filter, words)
    user.press("Down")


def test_a_comparison_outlasts_many_answers_and_opens_from_the_list(user):
    first = user.window.user_data.keep(COMPARISON, Progress())
    keep(user, *(f"Question {number}" for number in range(35)))
    assert first in user.window.user_data.recent
    assert user.window.sidebar.recent.count() == 4
    user.click(user.window.sidebar.all_button)
    user.wait()
    page = user.window.recent.page
    assert (len(names(page)), names(page)[-1]) == (36, first.stem)
    assert "36 runs kept" in page.totals.text()
    choose(user, page, "q4_0")
    user.press("Return")
    user.wait()
    assert user.window.current_panel.shown_result.title == COMPARISON.title


def test_runs_that_the_first_release_kept_but_did_not_list_are_listed(qtbot, tmp_path):
    (folder := tmp_path / "runs/20260102-030405060708-0a1b2c").mkdir(parents=True)
    save_run(ANSWER, folder / "Old.ascope")
    (folder / ".Old.ascope.1a2b.part").touch()
    qtbot.addWidget(window := MainWindow(UserData(tmp_path), "light"))
    assert window.user_data.recent == [folder / "Old.ascope"]
    assert window.sidebar.recent.item(0).text() == "Old.ascope"


def test_a_kept_run_is_deleted_from_the_keyboard_only_once_that_is_confirmed(user):
    paths, page = keep(user, "a", "b", "c"), show_all(user)
    user.press("Down", "Del")
    assert "Delete “b”" in user.window.banner.text()
    user.press("Esc")
    user.wait()
    assert all(path.exists() for path in paths)
    assert page.table.hasFocus()
    user.press("Del", "Return")
    user.wait()
    assert [path.parent.exists() for path in paths] == [True, False, True]
    assert (names(page), user.window.sidebar.recent.count()) == (["c", "a"], 2)
    user.press("Del")
    assert "Delete “a”" in user.window.banner.text()


def test_a_kept_run_is_deleted_from_the_sidebar_and_stays_open(user):
    [path] = keep(user, "a")
    panel = user.open(path)
    user.window.sidebar.recent.setFocus(Qt.FocusReason.TabFocusReason)
    user.press("Del")
    assert path.exists()
    user.click(user.window.banner.accept_button)
    user.wait()
    assert (path.exists(), user.window.user_data.recent, panel.shown_result.title) == (False, [], "a")


def test_the_runs_that_match_a_filter_are_deleted_together_but_no_file_of_the_users(user, tmp_path):
    save_run(ANSWER, own := tmp_path / "mill.ascope")
    user.open(own)
    paths, page = keep(user, "mill 1", "creek", "mill 2"), show_all(user)
    assert page.delete_matches_button.isHidden()
    choose(user, page, "MILL")
    user.click(page.delete_matches_button)
    assert "Delete 2 runs" in user.window.banner.text()
    user.press("Return")
    user.wait()
    assert ([path.exists() for path in paths], names(page)) == ([False, True, False], ["mill.ascope"])
    assert page.remove_button.text() == "Remove from the list"
    user.press("Del")
    user.wait()
    assert (own.exists(), names(page), user.window.user_data.recent) == (True, [], [paths[1]])


def test_the_users_files_are_spared_even_among_the_kept_runs(user, tmp_path):
    [path] = keep(user, "copy")
    save_run(ANSWER, own := path.with_name("mine.ascope"))
    page = show_all(user)
    for name in ("copy", "mine"):
        choose(user, page, name)
        user.press("Del", "Return")
        user.wait()
    assert (path.exists(), own.exists()) == (False, True)
    assert "a file of your own" in user.window.banner.text()


def test_a_damaged_copy_can_be_deleted(user):
    [path] = keep(user, "a")
    path.write_bytes(path.read_bytes()[:100])
    page = show_all(user)
    user.press("Del", "Return")
    user.wait()
    assert not path.exists()
    assert page.table.isVisible() is False


def test_clearing_the_list_forgets_only_the_users_files(user, evidence):
    user.open(evidence)
    paths = keep(user, "a")
    (menu := user.window.menus.recent).aboutToShow.emit()
    menu.actions()[-1].trigger()
    assert (user.window.user_data.recent, evidence.exists()) == (paths, True)


def test_two_windows_list_each_others_runs_and_files(user, qtbot, evidence):
    other = User(qtbot, MainWindow(UserData(user.window.user_data.folder), "light"))
    qtbot.addWidget(other.window)
    other.window.show()
    [first], [second] = keep(user, "first"), keep(other, "second")
    other.open(evidence)
    assert user.window.user_data.recent == other.window.user_data.recent == [evidence, second, first]
    other.window.user_data.kept.delete(first)
    user.window.activateWindow()
    user.wait(lambda: user.window.sidebar.recent.count() == 2)
    assert sorted(names(show_all(user))) == ["evidence", "second"]


def test_every_unfinished_run_is_listed_and_can_be_deleted(user, tmp_path):
    for number in range(5):
        run = Unfinished.of(folder_for(tmp_path / f"out{number}"), "training", f"Job {number}", Request(tmp_path))
        with pytest.raises(Cancelled), keeping_progress(run, Progress(), resume=False, force=False) as checkpoint:
            checkpoint.begin({})
            checkpoint.save("state", 1)
            raise Cancelled
    page = show_all(user)
    assert sorted(names(page)) == [f"Job {number}" for number in range(5)]

    page.table.selectRow(names(page).index("Job 0"))
    user.press("Del")
    assert "Delete the saved progress of “Job 0”" in user.window.banner.text()
    user.press("Return")
    user.wait()
    assert sorted(run.title for run in list_unfinished()) == [f"Job {number}" for number in range(1, 5)]


def test_the_sidebar_looks_into_only_the_few_folders_that_it_shows(user, monkeypatch):
    [path] = keep(user, "a")
    for number in range(300):
        shutil.copytree(path.parent, path.parents[1] / f"20200101-{number:012}-abcdef", copy_function=os.link)
    listed, listdir = [], os.listdir
    with monkeypatch.context() as patch:
        patch.setattr(os, "listdir", lambda folder: listed.append(folder) or listdir(folder))
        user.window.recent.refresh()
    assert len(listed) < 10
    assert len(names(show_all(user))) == 301


def test_tab_passes_through_the_sidebar_without_leaving_the_list(user):
    keep(user, "a")
    page = show_all(user)
    user.press("F6")
    assert (user.window.sidebar.pages.hasFocus(), page.isVisible()) == (True, True)
    user.press("F6")
    assert page.table.hasFocus()
