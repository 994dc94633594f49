"""The menu bar, which is also where the keyboard shortcuts are learned."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QUrl
from PySide6.QtGui import QAction, QActionGroup, QDesktopServices, QGuiApplication, QKeySequence
from PySide6.QtWidgets import QMenu

from engine import __version__
from engine.core.log import log_file
from engine.core.wording import short_path
from engine.models.diagnostics import Diagnostics
from gui.shell.catalogue import PANELS
from gui.shell.jobs import Job
from gui.shell.memory import OPENED_COUNT
from gui.shell.theme import THEMES

if TYPE_CHECKING:
    from gui.shell.panel import Panel
    from gui.shell.window import MainWindow


def _add(menu: QMenu, text: str, on_trigger: Callable[[], object], keys: str = "") -> QAction:
    action = menu.addAction(text)
    action.setShortcut(QKeySequence(keys))
    action.triggered.connect(lambda: on_trigger())
    return action


class Menus:
    def __init__(self, window: "MainWindow") -> None:
        self._window = window
        self._fill_file(window.menuBar().addMenu("&File"))
        self._fill_view(window.menuBar().addMenu("&View"))
        self._fill_help(window.menuBar().addMenu("&Help"))
        self.offer_for(None)

    def offer_for(self, panel: "Panel[Any] | None") -> None:
        """Enable what can be done with the panel that is shown."""
        self._panel = panel
        self._switch.setEnabled(bool(panel and panel.result))
        for action in self._for_results:
            action.setEnabled(bool(panel and panel.shown_result))

    def _fill_file(self, menu: QMenu) -> None:
        window = self._window
        self.open_menu = QMenu(window)
        self.open_menu.addAction(_add(menu, "&Open files…", window.choose_files, "Ctrl+O"))
        self.open_menu.addAction(_add(menu, "Open a &folder…", window.choose_folder, "Ctrl+Shift+O"))
        self.recent = menu.addMenu("Open &recent")
        self.recent.aboutToShow.connect(self._list_recent)
        _add(menu, "Show &all recent", window.show_recent, "Ctrl+R")
        menu.addSeparator()
        self._for_results = [
            _add(menu, "&Save run…", self._in_panel(lambda panel: panel.save_run()), "Ctrl+S"),
            _add(menu, "&Export…", self._in_panel(lambda panel: panel.offer_exports()), "Ctrl+E"),
            _add(menu, "Copy the co&mmand", self._in_panel(lambda panel: panel.copy_command()), "Ctrl+Shift+C"),
            _add(menu, "&Close item", lambda: window.sidebar.close_current(), "Ctrl+W"),
        ]
        menu.addSeparator()
        _add(menu, "Ca&ncel running jobs", lambda: window.status.cancel_all(), "Ctrl+.")
        _add(menu, "&Unload models", self._unload_models)
        _add(menu, "&Quit", window.close, "Ctrl+Q")

    def _fill_view(self, menu: QMenu) -> None:
        window = self._window
        for page, name in enumerate(["Start", *(entry.name for entry in PANELS)]):
            _add(menu, name, partial(window.jump_to_page, page), f"Ctrl+{page}")
        menu.addSeparator()
        self._switch = _add(menu, "&Form or result", self._in_panel(lambda panel: panel.switch()), "Ctrl+N")
        _add(menu, "Side&bar or panel", window.cross_over, "F6")
        menu.addSeparator()
        self.themes = QActionGroup(window)
        for name in THEMES:
            action = self.themes.addAction(_add(menu, f"{name.capitalize()} theme", partial(window.set_theme, name)))
            action.setCheckable(True)
            action.setChecked(name == window.theme)

    def _fill_help(self, menu: QMenu) -> None:
        _add(menu, "&Copy diagnostics", self.copy_diagnostics)
        _add(menu, "Open the &log", lambda: QDesktopServices.openUrl(QUrl.fromLocalFile(log_file())))
        _add(menu, "&About", self._about)

    def copy_diagnostics(self) -> None:
        job = Job("Gathering diagnostics", lambda _, progress: str(Diagnostics.gather()), None)
        job.succeeded.connect(self._on_diagnosed)
        self._window.runner.submit(job)

    def _in_panel(self, act: Callable[["Panel[Any]"], object]) -> Callable[[], object]:
        return lambda: self._panel and act(self._panel)

    def _list_recent(self) -> None:
        self.recent.clear()
        window, memory = self._window, self._window.memory
        for path in memory.latest(OPENED_COUNT):
            name = path.stem if path in memory.kept else short_path(path)
            _add(self.recent, name.replace("&", "&&"), partial(window.open, path))
        self.recent.addSeparator()
        clear = _add(self.recent, "Clear the list, except for kept runs", window.recent.forget_own_files)
        clear.setEnabled(any(path not in memory.kept for path in memory.opened))

    def _unload_models(self) -> None:
        freed = self._window.runner.unload_models()
        self._window.banner.say("The models were unloaded." if freed else "A job is using the models. Cancel it first.")

    def _on_diagnosed(self, text: str) -> None:
        QGuiApplication.clipboard().setText(text)
        self._window.banner.say(
            "The diagnostics were copied.", "good", "They name your files, so read them before you share them."
        )

    def _about(self) -> None:
        detail = f"Settings and copies of results are kept in {short_path(self._window.memory.folder)}."
        self._window.banner.say(f"Anchorscope {__version__}", detail=detail)
