"""The main window has one Open, the open items, and the panel that shows the chosen one. Its menus teach the keys."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QEvent, QUrl, Signal
from PySide6.QtGui import (
    QAction,
    QActionGroup,
    QCloseEvent,
    QDesktopServices,
    QDragEnterEvent,
    QDropEvent,
    QGuiApplication,
    QIcon,
    QKeySequence,
    QShortcut,
)
from PySide6.QtWidgets import QFileDialog, QMainWindow, QMenu, QStackedWidget

import resources
from engine import __version__
from engine.compare.cache.job import CacheContents, CacheRequest, run_cache
from engine.core.errors import AnchorscopeError
from engine.core.log import log_file
from engine.core.progress import Progress
from engine.core.results import Result
from engine.core.wording import short_path
from engine.models.diagnostics import Diagnostics
from engine.selfcheck.job import SelfCheckRequest, run_selfcheck
from engine.selfcheck.result import SelfCheck
from gui.shell.cache import CacheDialog
from gui.shell.catalogue import PANELS, PanelEntry, entry_for
from gui.shell.home import Home
from gui.shell.jobs import Job, JobRunner
from gui.shell.recent import Recent
from gui.shell.resuming import UnfinishedRuns, listed_at
from gui.shell.selfcheck import SelfCheckDialog
from gui.shell.sidebar import Sidebar
from gui.shell.status_bar import StatusBar
from gui.shell.theme import THEMES, apply_theme
from gui.shell.user_data import OPENED_COUNT, UserData
from gui.widgets.banner import Banner
from gui.widgets.basics import GAP, PAD, column, holding, row

if TYPE_CHECKING:
    from engine.opening import FormInput
    from gui.shell.panel import Panel


def _open(path: Path, progress: Progress) -> "tuple[Path, Result | FormInput]":
    from engine.opening import open_path  # most of the engine; not needed to start

    return path, open_path(path, progress)


def _as_one_table(paths: Sequence[Path]) -> "FormInput | None":
    from engine.opening import as_one_table

    return as_one_table(paths)


def _compare(path: Path, progress: Progress) -> tuple[Path, Result]:
    from engine.hf2q.job import EvidenceRequest, compare_evidence

    return path, compare_evidence(EvidenceRequest(str(path)), progress)


class MainWindow(QMainWindow):
    open_failed = Signal(object)

    def __init__(self, user_data: UserData, theme: str | None = None, device: str = "auto") -> None:
        self.user_data, self.theme = user_data, theme or user_data.theme
        apply_theme(self.theme)
        super().__init__()
        self.setWindowTitle("Anchorscope")
        self.setAcceptDrops(True)
        self.setWindowIcon(QIcon(str(resources.ICONS / "anchorscope.svg")))
        self.resize(1280, 720)
        self._panels: dict[str, Panel[Any]] = {}
        self._opened: dict[tuple[Path, str], Result] = {}
        self._unkept: set[Result] = set()
        self.is_closing = False
        self.runner = JobRunner(self)
        self.runner.idle.connect(self._on_idle)
        self.banner = Banner()
        self.recent = Recent(self)
        self.menus = Menus(self)
        self.status = StatusBar(self.runner, device)
        self.setStatusBar(self.status)
        self.home, self._stack = Home(), QStackedWidget()
        self.home.panel_requested.connect(self.show_form)
        self.home.open_requested.connect(self.open)
        self._stack.addWidget(self.home)
        self.sidebar = Sidebar(self.menus.open_menu)
        self.sidebar.page_chosen.connect(self.show_page)
        self.sidebar.page_chosen.connect(self.banner.hide)
        self.sidebar.result_chosen.connect(self.show_result)
        self.sidebar.result_closed.connect(self._on_result_closed)
        self.sidebar.open_requested.connect(self.open)
        self.unfinished = UnfinishedRuns(self)
        self.sidebar.unfinished_chosen.connect(self.unfinished.show)
        self.sidebar.all_recent_requested.connect(self.show_recent)
        self.sidebar.removal_requested.connect(self.recent.remove_path)
        self.recent.refresh()
        self._banner_room = column(self.banner)
        self.banner.shown.connect(self._make_room_for_banner)
        centre = column(self._banner_room, self._stack, grow=self._stack, spacing=0)
        self.setCentralWidget(holding(row(self.sidebar, centre, spacing=0)))
        self.sidebar.pages.setFocus()
        QShortcut(QKeySequence("Esc"), self).activated.connect(self._dismiss_messages)
        QGuiApplication.styleHints().colorSchemeChanged.connect(self._on_system_theme_changed)

    @property
    def current_panel(self) -> "Panel[Any] | None":
        return next((panel for panel in self._panels.values() if panel is self._stack.currentWidget()), None)

    def panel(self, entry: PanelEntry) -> "Panel[Any]":
        if entry.name not in self._panels:
            self._panels[entry.name] = panel = pkgutil.resolve_name(entry.widget)(
                entry, self.runner, self.status.compute, self.user_data
            )
            panel.produced.connect(self._on_produced)
            panel.revised.connect(self._on_revised)
            panel.keep_requested.connect(self._keep)
            panel.worked_on.connect(self._on_worked_on)
            panel.job_ended.connect(self.unfinished.refresh)
            panel.compare_requested.connect(self._plot_evidence)
            panel.form_input_offered.connect(self._take)
            panel.saved.connect(self.recent.remember)
            panel.noted.connect(self.status.note.setText)
            panel.page_changed.connect(self._point_sidebar)
            self._stack.addWidget(panel)
        return self._panels[entry.name]

    def open(self, path: Path) -> None:
        if run := listed_at(path):
            self.unfinished.show(run)
        else:
            self._submit_opening(Job(f"Opening {path.name}", _open, path))

    def open_all(self, paths: Sequence[Path | str]) -> None:
        files = [Path(path) for path in paths]
        if len(files) > 1 and (tables := _as_one_table(files)):
            self._take(tables)
        else:
            for file in files:
                self.open(file)

    def choose_files(self) -> None:
        self.open_all(QFileDialog.getOpenFileNames(self, "Open files")[0])

    def choose_folder(self) -> None:
        if chosen := QFileDialog.getExistingDirectory(self, "Open a folder"):
            self.open(Path(chosen))

    def show_page(self, page: int) -> None:
        """Page 0 is the start page; the panels follow."""
        self._stack.setCurrentWidget(self.panel(PANELS[page - 1]) if page else self.home)
        self._point_sidebar()

    def jump_to_page(self, page: int) -> None:
        """Show a page, and give it the keyboard's focus."""
        self.banner.hide()
        self.show_page(page)
        (self.current_panel or self.home).take_focus()

    def show_recent(self) -> None:
        self.banner.hide()
        if self._stack.indexOf(self.recent.page) < 0:
            self._stack.addWidget(self.recent.page)
        self._stack.setCurrentWidget(self.recent.page)
        self._point_sidebar()
        self.recent.refresh()
        self.recent.page.take_focus()

    def cross_over(self) -> None:
        """Move the keyboard's focus from the sidebar to the page, or back."""
        if self.sidebar.isAncestorOf(self.focusWidget() or self):
            (self.recent.page if self.recent.is_shown else self.current_panel or self.home).take_focus()
        else:
            self.sidebar.pages.setFocus()

    def show_form(self, entry: PanelEntry) -> None:
        self.show_page(PANELS.index(entry) + 1)
        self.panel(entry).show_form()
        self.panel(entry).form.setFocus()

    def show_result(self, result: Result) -> None:
        entry = entry_for(result.kind)
        self.panel(entry).show_result(result)
        self.show_page(PANELS.index(entry) + 1)

    def close_opened(self, path: Path, kind: str) -> None:
        if shown := self._opened.get((path, kind)):
            self.sidebar.remove(shown)

    def show_opened(self, path: Path, outcome: Result) -> None:
        self.user_data.files[outcome] = (path.absolute(),)
        self.sidebar.add(outcome)
        self.show_result(outcome)
        # Opening a path again shows it as it is now, in place of what it was.
        if stale := self._opened.get(key := (path.absolute(), outcome.kind)):
            self.sidebar.remove(stale)
        self._opened[key] = outcome

    def set_theme(self, name: str) -> None:
        self.theme = self.user_data.theme = name
        apply_theme(name)

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.ActivationChange and self.isActiveWindow():
            self.recent.refresh()  # another window may have kept or deleted a run

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(any(url.isLocalFile() for url in event.mimeData().urls()))

    def dropEvent(self, event: QDropEvent) -> None:
        paths = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        if not (paths and (panel := self.current_panel) and panel.take_drop(paths)):
            self.open_all(paths)

    def closeEvent(self, event: QCloseEvent) -> None:
        """Exiting while a thread runs aborts the process, so jobs are cancelled first and the close is repeated."""
        self.is_closing = True
        for result in list(self._unkept):
            self._keep(result)
        if self.runner.is_busy:
            self.runner.cancel_all()
            event.ignore()
        else:
            self.runner.unload_models()

    def _dismiss_messages(self) -> None:
        self.banner.hide()
        if panel := self.current_panel:
            panel.banner.hide()

    def _plot_evidence(self, path: Path) -> None:
        self._submit_opening(Job(f"Comparing {path.name}", _compare, path))

    def _submit_opening(self, job: Job) -> None:
        job.succeeded.connect(self._on_opened)
        job.failed.connect(self.banner.show_error)
        job.failed.connect(self.open_failed)
        self.banner.hide()
        self.runner.submit(job)

    def _make_room_for_banner(self, shown: bool) -> None:
        self._banner_room.setContentsMargins(PAD, GAP if shown else 0, PAD, 0)

    def _point_sidebar(self) -> None:
        panel = self.current_panel
        if panel:
            self.sidebar.point_at(PANELS.index(panel.entry) + 1, panel.shown_result)
        else:
            self.sidebar.point_at(-1 if self.recent.is_shown else 0, None)
        self.menus.offer_for(panel)

    def _take(self, form_input: "FormInput") -> None:
        entry = next(entry for entry in PANELS if form_input.role in entry.input_roles)
        self.show_form(entry)
        self.panel(entry).take(form_input)

    def _on_opened(self, opened: "tuple[Path, Result | FormInput]") -> None:
        path, outcome = opened
        self.recent.remember(path)
        if isinstance(outcome, Result):
            self.show_opened(path, outcome)
        else:
            self._take(outcome)

    def _on_produced(self, result: Result) -> None:
        """The result goes to its panel, but the user is not pulled away from another."""
        panel = self.panel(entry_for(result.kind))
        self.sidebar.add(result)
        panel.show_result(result)
        self.status.note.setText(f"{panel.entry.name} finished on {result.provenance.device}: {result.title}")
        if panel.keeps_results:
            self._keep(result)

    def _on_revised(self, old: Result, new: Result) -> None:
        self.sidebar.replace(old, new)
        self.user_data.files[new] = self.user_data.files.get(old, ())
        if old in self._unkept:
            self._unkept ^= {old, new}
        # Opening its file again must not throw the revision away.
        self._opened = {key: other for key, other in self._opened.items() if other is not old}

    def _on_worked_on(self, result: Result) -> None:
        self._unkept.add(result)

    def _keep(self, result: Result) -> None:
        self._unkept.discard(result)
        job = Job("Keeping a copy", self.user_data.keep, result, must_finish=True)
        job.succeeded.connect(self.recent.remember)
        job.failed.connect(self._on_keep_failed)
        self.runner.submit(job)

    def _on_keep_failed(self, error: AnchorscopeError) -> None:
        self.banner.say(f"No copy of the result could be kept. {error.cause}", "caution", "Use Save run to keep it.")

    def _on_result_closed(self, result: Result) -> None:
        if result in self._unkept:
            self._keep(result)
        self._opened = {key: other for key, other in self._opened.items() if other is not result}
        panel = self.panel(entry_for(result.kind))
        if panel.result is result:
            panel.show_result(
                next((other for other in reversed(self.sidebar.results) if entry_for(other.kind) is panel.entry), None)
            )
        self._point_sidebar()

    def _on_system_theme_changed(self) -> None:
        apply_theme(self.theme)

    def _on_idle(self) -> None:
        if self.is_closing:
            self.close()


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
        _add(menu, "Cac&hed references…", lambda: self._look_at_cache(clear=False))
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
        self._check = _add(menu, "Check this &device", self._check_device)
        _add(menu, "&Copy diagnostics", self.copy_diagnostics)
        _add(menu, "Open the &log", lambda: QDesktopServices.openUrl(QUrl.fromLocalFile(log_file())))
        _add(menu, "&About", self._about)

    def copy_diagnostics(self) -> None:
        job = Job("Gathering diagnostics", lambda _, progress: str(Diagnostics.gather()), None)
        job.succeeded.connect(self._on_diagnosed)
        self._window.runner.submit(job)

    def _look_at_cache(self, *, clear: bool) -> None:
        job = Job(f"{'Clearing' if clear else 'Listing'} the cache", run_cache, CacheRequest(clear))
        job.succeeded.connect(self._on_cache_listed)
        job.failed.connect(self._window.banner.show_error)
        self._window.runner.submit(job)

    def _on_cache_listed(self, contents: CacheContents) -> None:
        if not self._window.is_closing:
            CacheDialog(contents, partial(self._look_at_cache, clear=True), self._window).show()

    def _check_device(self) -> None:
        window = self._window
        request = SelfCheckRequest(replace(window.status.compute(), ask_first=False))
        job = Job("Checking this device", run_selfcheck, request, needs_model=True)
        job.succeeded.connect(self._on_checked)
        job.failed.connect(window.banner.show_error)
        for ended in (job.succeeded, job.failed, job.cancelled):
            ended.connect(lambda *_: self._check.setEnabled(True))
        self._check.setEnabled(False)
        window.banner.hide()
        if not window.runner.submit(job):
            window.banner.say("The device will be checked when the jobs that use it have ended.")

    def _on_checked(self, result: SelfCheck) -> None:
        if not self._window.is_closing:
            SelfCheckDialog(result, self._window).show()

    def _in_panel(self, act: Callable[["Panel[Any]"], object]) -> Callable[[], object]:
        return lambda: self._panel and act(self._panel)

    def _list_recent(self) -> None:
        self.recent.clear()
        window, user_data = self._window, self._window.user_data
        for path in user_data.latest(OPENED_COUNT):
            name = path.stem if path in user_data.kept else short_path(path)
            _add(self.recent, name.replace("&", "&&"), partial(window.open, path))
        self.recent.addSeparator()
        clear = _add(self.recent, "Clear the list, except for kept runs", window.recent.forget_own_files)
        clear.setEnabled(any(path not in user_data.kept for path in user_data.opened))

    def _unload_models(self) -> None:
        freed = self._window.runner.unload_models()
        self._window.banner.say("The models were unloaded." if freed else "A job is using the models. Cancel it first.")

    def _on_diagnosed(self, text: str) -> None:
        QGuiApplication.clipboard().setText(text)
        self._window.banner.say(
            "The diagnostics were copied.", "good", "They name your files, so read them before you share them."
        )

    def _about(self) -> None:
        detail = f"Settings and copies of results are kept in {short_path(self._window.user_data.folder)}."
        self._window.banner.say(f"Anchorscope {__version__}", detail=detail)
