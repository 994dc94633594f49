"""On every page, each control has a name for a screen reader, and Tab reaches it. No page outgrows a small window."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QAccessible
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractSpinBox,
    QApplication,
    QHeaderView,
    QLineEdit,
    QTabBar,
    QTabWidget,
    QToolButton,
    QWidget,
)

import resources
from engine.core.results import Summary
from gui.shell.catalogue import PANELS
from gui.widgets.form import Form
from tests.support import DATA

RESULTS = [
    *(example.path for entry in PANELS for example in entry.examples),
    *(DATA / "saved/run-v1" / f"{kind}.ascope" for kind in ("training", "evaluation", "drift")),
    *(DATA / f"saved/run-{name}.ascope" for name in ("v5/scorecard", "v6/run_diff", "v7/comparison", "v7/tensors")),
]


def is_control(widget):
    """A table's header, a spin box's text and the small buttons inside a field or a tab bar have keys of their own."""
    is_part = isinstance(widget, QHeaderView | QToolButton) or isinstance(widget.parent(), QAbstractSpinBox)
    is_focusable = widget.focusPolicy() & Qt.FocusPolicy.TabFocus or isinstance(widget, QAbstractButton | QLineEdit)
    return is_focusable and not (is_part or widget.focusProxy()) and widget.isVisible() and widget.isEnabled()


def name_of(widget):
    return widget.accessibleName() or QAccessible.queryAccessibleInterface(widget).text(QAccessible.Text.Name)


def check(user, window=None):
    window = window or user.window
    window.activateWindow()
    user.wait(window.isActiveWindow)
    controls = list(filter(is_control, window.findChildren(QWidget)))
    assert not [control for control in controls if not name_of(control)]
    for key in ("Tab", "Shift+Tab"):
        stops = []
        while (focused := QApplication.focusWidget()) not in stops[1:]:
            stops.append(focused)
            user.press(key)
        assert not [name_of(control) for control in controls if control not in stops], key
    assert user.window.size().toTuple() == (1280, 720)


def every_tab(root):
    """Turn to each tab in turn, and to each tab within it."""
    yield
    if tabs := next((tabs for tabs in root.findChildren(QTabWidget) if tabs.isVisible()), None):
        for index in filter(tabs.isTabVisible, range(tabs.count())):
            tabs.setCurrentIndex(index)
            yield from every_tab(tabs.currentWidget().parentWidget())


@pytest.mark.parametrize("path", RESULTS, ids=lambda path: path.stem)
def test_each_page_of_a_result(user, path):
    for _ in every_tab(user.open(path).view):
        check(user)


def test_each_page_of_a_models_audit_and_of_a_diff(user, tiny_model, other_model):
    panel = user.form("Audit", a=tiny_model, b=other_model)
    user.click(panel.diff_form.start_button)
    user.wait()
    for _ in every_tab(panel.view):
        check(user)
    for _ in every_tab(user.open(tiny_model).view):
        check(user)


@pytest.mark.parametrize("entry", PANELS, ids=lambda entry: entry.name)
def test_each_form_with_all_its_settings(user, entry):
    panel = user.form(entry.name)
    for form in panel.findChildren(Form):
        form.more.setChecked(True)
    check(user)
    for modes in panel.findChildren(QTabBar):
        for index in range(1, modes.count()):
            modes.setCurrentIndex(index)
            check(user)


def test_the_pages_that_are_neither(user):
    check(user)
    user.open(resources.EXAMPLES / "invented-runs.csv")
    check(user)
    user.window.show_recent()
    user.wait()
    check(user)
    check(user, user.open(RESULTS[1]).add_typed())


def test_long_figures_do_not_widen_the_window(user):
    verdict = user.open(RESULTS[0]).view.verdict
    verdict.show_summary(Summary("good", "Fine", "Fine.", (("Best evidence", "a long name " * 40), ("Rows", "3"))))
    user.qtbot.wait(10)
    check(user)


def test_the_button_that_unfolds_a_long_form_stays_in_view(user):
    form = user.form("Reader").form
    form.more.setFocus()
    user.press("Space")
    user.wait(lambda: form.height() > form.visibleRegion().boundingRect().height())
    user.wait(lambda: not form.more.visibleRegion().isEmpty())
