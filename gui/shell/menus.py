"""The menu bar, which is also where the keyboard shortcuts are learned."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QUrl
from PySide6.QtGui import QAction, QActionGroup, QDesktopServices, QKeySequence
from PySide6.QtWidgets import QMenu

from engine import __version__
from engine.core.log import log_file
from engine.core.wording import short_path
from gui.shell.catalogue import PANELS
from gui.shell.theme import THEMES

if TYPE_CHECKING:
    from gui.shell.window import MainWindow


def _add(menu: QMenu, text: str, on_trigger: Callable[[], object], keys: str = "") -> QAction:
    action = menu.addAction(text)
    action.setShortcut(QKeySequence(keys))
    action.triggered.connect(lambda: on_trigger())
    return action


class Menus:
    def __init__(self, window: "MainWindow") -> None:
        self._window = window
        file, view, about = (window.menuBar().addMenu(title) for title in ("&File", "&View", "&Help"))
        self.open_menu = QMenu(window)
        self.open_menu.addAction(_add(file, "&Open files…", window.choose_files, "Ctrl+O"))
        self.open_menu.addAction(_add(file, "Open a &folder…", window.choose_folder, "Ctrl+Shift+O"))
        self.recent = file.addMenu("Open &recent")
        self.recent.aboutToShow.connect(self._list_recent)
        file.addSeparator()
        self._saving = [
            _add(file, "&Save run…", self._save, "Ctrl+S"),
            _add(file, "&Export…", self._export, "Ctrl+E"),
            _add(file, "&Close item", lambda: window.sidebar.close_current(), "Ctrl+W"),
        ]
        self.enable_saving(False)
        file.addSeparator()
        _add(file, "&Unload models", window.unload_models)
        _add(file, "&Quit", window.close, "Ctrl+Q")

        for page, name in enumerate(["Start", *(entry.name for entry in PANELS)]):
            _add(view, name, partial(window.jump_to_page, page), f"Ctrl+{page}")
        view.addSeparator()
        self.themes = QActionGroup(window)
        for name in THEMES:
            action = self.themes.addAction(_add(view, f"{name.capitalize()} theme", partial(window.set_theme, name)))
            action.setCheckable(True)
            action.setChecked(name == window.theme)
        _add(about, "&Copy diagnostics", window.copy_diagnostics)
        _add(about, "Open the &log", lambda: QDesktopServices.openUrl(QUrl.fromLocalFile(log_file())))
        _add(about, "&About", self._about)

    def enable_saving(self, enabled: bool) -> None:
        for action in self._saving:
            action.setEnabled(enabled)

    def _list_recent(self) -> None:
        self.recent.clear()
        paths = self._window.memory.recent
        for path in paths:
            _add(self.recent, short_path(path).replace("&", "&&"), partial(self._window.open, path))
        self.recent.addSeparator()
        _add(self.recent, "Clear the list", self._window.forget_recent).setEnabled(bool(paths))

    def _save(self) -> None:
        if panel := self._window.current_panel:
            panel.save_run()

    def _export(self) -> None:
        if panel := self._window.current_panel:
            panel.choose_file(panel.exports[0])

    def _about(self) -> None:
        detail = f"Settings and copies of recent results are kept in {short_path(self._window.memory.folder)}."
        self._window.banner.say(f"Anchorscope {__version__}", detail=detail)
