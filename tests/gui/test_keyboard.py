"""The shell's keys. Each panel's own are tested with the panel."""

from itertools import pairwise

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QLineEdit

import resources
from engine.core.document import Column
from gui.shell.catalogue import PANELS
from gui.shell.jobs import Job
from gui.widgets.table import TableView
from tests import child_jobs
from tests.gui.support import cell

COMPARISON = resources.EXAMPLES / "smollm2-q4_0.ascope"


def test_an_example_is_opened_and_exported_with_no_mouse(user, tmp_path):
    user.press("F6", "Tab", "Tab", "Tab", "Return")
    user.wait()
    panel = user.window.current_panel
    assert panel.entry.name == "Compare"
    user.press("Ctrl+E", "Down", "Return")
    user.save_as(panel, tmp_path / "report")
    assert (tmp_path / "report.pdf").exists()


def test_the_keys_cross_between_form_result_and_sidebar(user):
    panel = user.open(COMPARISON)
    user.press("Ctrl+Shift+C")
    assert QApplication.clipboard().text() == panel.result.provenance.command
    user.press("Ctrl+N")
    assert panel.form.isAncestorOf(QApplication.focusWidget())
    user.press("Ctrl+N", "F6")
    assert panel.shown_result
    assert user.window.sidebar.pages.hasFocus()
    user.press("Tab", "Del")
    assert not user.window.sidebar.results


def test_escape_dismisses_a_message(user, tmp_path):
    user.open(tmp_path / "missing")
    assert user.window.banner.isVisible()
    user.press("Esc")
    assert not user.window.banner.isVisible()


def test_a_key_cancels_the_running_job(user):
    user.window.runner.submit(job := Job("Working", child_jobs.work_for_ever, True))
    with user.qtbot.waitSignal(job.cancelled, timeout=60_000):
        user.press("Ctrl+.")


def test_a_table_sorts_by_keys_and_a_letter_reads_no_rows(user):
    values, asked = np.array([2, 3, 1] + [0] * 100_000), set()
    table = TableView("Numbers")
    table.setParent(user.window)
    columns = [
        Column("Note", lambda row: asked.add(row) or "-"),
        Column("N", lambda row: str(values[row]), values, numeric=True),
    ]
    table.show_rows(columns, len(values))
    table.show()
    table.setFocus()
    user.press("S")
    assert cell(table, 0, 1) == "3"
    user.press("R", "X")
    assert cell(table, 0, 1) == "0"
    assert len(asked) < 1000


def test_tab_passes_through_the_open_items_without_opening_one(user):
    user.open(COMPARISON)
    panel = user.form("Reader")
    user.window.activateWindow()
    user.window.sidebar.pages.setFocus()
    user.wait(user.window.sidebar.pages.hasFocus)
    user.qtbot.keyClick(user.window.sidebar.pages, Qt.Key.Key_Tab)
    assert user.window.sidebar.items.hasFocus()
    assert user.window.current_panel is panel


def test_the_focus_stays_in_the_panel_when_a_job_starts(user, evidence):
    panel = user.form("Audit", path=evidence)
    user.window.activateWindow()
    panel.form.start_button.setFocus()
    user.wait(panel.form.start_button.hasFocus)
    user.start(panel)
    assert panel.hasFocus()


@pytest.mark.parametrize("entry", PANELS, ids=lambda entry: entry.name)
def test_tab_walks_a_form_from_top_to_bottom_and_ends_on_its_start_button(user, entry):
    user.window.activateWindow()
    form = user.form(entry.name).form
    user.wait(lambda: form.isAncestorOf(QApplication.focusWidget() or user.window))
    visited = []
    while form.isAncestorOf(focused := QApplication.focusWidget()):
        visited.append(focused)
        user.qtbot.keyClick(focused, Qt.Key.Key_Tab)
    heights = [widget.mapTo(form, widget.rect().center()).y() for widget in visited]
    assert all(later > earlier - 5 for earlier, later in pairwise(heights))
    assert {edit for edit in form.findChildren(QLineEdit) if edit.isVisible()} <= set(visited)
    assert visited[-1] is form.start_button


def test_a_failure_gives_the_keyboard_back_to_the_form(user, tmp_path):
    panel = user.form("Audit")
    user.press("X", "Return")
    user.wait()
    assert "does not exist" in panel.banner.text()
    assert panel.form.isAncestorOf(QApplication.focusWidget())
