import gc

import pytest
import shiboken6
from PySide6.QtCore import QObject, Qt
from PySide6.QtGui import QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QFileDialog

from gui.shell.application import collect_between_events
from gui.shell.catalogue import PANELS
from gui.shell.user_data import UserData
from gui.shell.window import MainWindow
from gui.widgets.form import Form

PATIENCE_MS = 120_000


class User:
    """Drives the real window."""

    def __init__(self, qtbot, window):
        self.qtbot, self.window = qtbot, window

    def wait(self, condition=None):
        self.qtbot.waitUntil(condition or (lambda: not self.window.runner.is_busy), timeout=PATIENCE_MS)

    def open(self, path):
        self.window.open(path)
        self.wait()
        return self.window.current_panel

    def form(self, name, **fields):
        self.window.show_form(next(entry for entry in PANELS if entry.name == name))
        panel = self.window.current_panel
        for field, value in fields.items():
            forms = [panel.form, *panel.findChildren(Form)]
            field = "candidates" if field == "candidate" else field
            next(form.controls[field] for form in forms if field in form.controls).set(value)
        return panel

    def click(self, widget, position=None):
        assert widget.isVisible()
        self.qtbot.mouseClick(widget, Qt.MouseButton.LeftButton, pos=position or widget.rect().center())

    def press(self, *keys):
        """Type each key, such as "Tab" or "Ctrl+S", at whatever has the focus."""
        if QApplication.activeWindow() is None:
            self.window.activateWindow()
            self.wait(self.window.isActiveWindow)
        for key in keys:
            target = QApplication.activePopupWidget() or QApplication.focusWidget() or self.window
            QTest.keySequence(target, QKeySequence(key))

    def start(self, panel):
        self.click(panel.form.start_button)
        self.wait()

    def save_as(self, panel, path):
        """Answer the file dialog that is open."""
        [dialog] = [dialog for dialog in panel.findChildren(QFileDialog) if dialog.isVisible()]
        dialog.hide()  # a visible dialog keeps what its own field holds
        dialog.selectFile(str(path))
        dialog.accept()
        self.wait()


@pytest.fixture(autouse=True)
def garbage_as_in_the_application(qapp):
    collect_between_events(owner := QObject())
    yield
    shiboken6.delete(owner)
    gc.enable()


@pytest.fixture
def user(qtbot, tmp_path):
    window = MainWindow(UserData(tmp_path / "user_data"), "light")
    # Closing may start a job that keeps a copy, and deleting the window under a running job aborts the process.
    qtbot.addWidget(window, before_close_func=lambda _: (window.close(), driver.wait()))
    window.show()
    driver = User(qtbot, window)
    driver.wait()
    return driver
