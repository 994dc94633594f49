"""The window offers to show, resume or discard unfinished runs."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from PySide6.QtCore import QObject

from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.core.results import Result
from engine.core.unfinished import Unfinished, list_unfinished
from engine.core.wording import excerpt
from gui.shell.catalogue import PanelEntry, entry_for
from gui.shell.jobs import Job, JobRunner
from gui.shell.sidebar import Sidebar
from gui.shell.status_bar import StatusBar
from gui.shell.user_data import UserData
from gui.widgets.banner import Banner

if TYPE_CHECKING:
    from gui.shell.panel import Panel

_COMMAND_SHOWN = 240  # characters


class Window(Protocol):
    """This is what the lists of unfinished and of recent runs need of the main window."""

    user_data: UserData
    runner: JobRunner
    banner: Banner
    sidebar: Sidebar
    status: StatusBar
    unfinished: "UnfinishedRuns"
    is_closing: bool

    def open(self, path: Path) -> None: ...
    def panel(self, entry: PanelEntry) -> "Panel[Any]": ...
    def show_form(self, entry: PanelEntry) -> None: ...
    def show_opened(self, path: Path, outcome: Result) -> None: ...
    def close_opened(self, path: Path, kind: str) -> None: ...


class UnfinishedRuns(QObject):
    def __init__(self, window: Window) -> None:
        super().__init__(window.runner)
        self._window = window

    def refresh(self, *, announce: bool = False) -> None:
        """List them in the sidebar, and with `announce` point out the latest."""
        if not self._window.is_closing:
            job = Job("Looking for unfinished runs", list_stopped, None)
            job.succeeded.connect(self._window.sidebar.show_unfinished)
            if announce:
                job.succeeded.connect(self._announce)
            self._window.runner.submit(job)

    def show(self, run: Unfinished) -> None:
        job = Job(f"Opening {run.title}", _read_partial, run)
        job.succeeded.connect(self._on_read)
        self._window.banner.hide()
        self._window.runner.submit(job)

    def _announce(self, runs: Sequence[Unfinished]) -> None:
        if runs and (banner := self._window.banner).isHidden():
            others = {1: "", 2: " So is one other."}.get(len(runs), f" So are {len(runs) - 1} others.")
            banner.say(f"“{runs[0].title}” is unfinished, and its progress is saved.{others}", "caution")
            banner.offer("Show it", partial(self.show, runs[0]))

    def _on_read(self, read: tuple[Unfinished, Result | None]) -> None:
        run, result = read
        banner = self._window.panel(entry := entry_for(run.kind)).banner
        if result:
            self._window.show_opened(Path(run.folder), result)
        else:
            self._window.show_form(entry)
        banner.say(f"“{run.title}” is unfinished.", "caution", excerpt(run.command, _COMMAND_SHOWN))
        banner.offer("Resume", partial(self._resume, run))
        banner.offer_other("Discard", partial(self._discard, run))

    def _resume(self, run: Unfinished) -> None:
        if not (panel := self._window.panel(entry_for(run.kind))).refuses_for_now():
            self._window.close_opened(Path(run.folder), run.kind)
            panel.resume(run)

    def _discard(self, run: Unfinished) -> None:
        self._window.close_opened(Path(run.folder), run.kind)
        job = Job(f"Discarding {run.title}", discard_run, run, must_finish=True)
        job.failed.connect(self._window.banner.show_error)
        self._window.runner.submit(job)
        self.refresh()


def listed_at(path: Path) -> Unfinished | None:
    return next((run for run in list_unfinished() if Path(run.folder) == path.absolute()), None)


# These run as jobs, and import there what is not needed to open the window.


def list_stopped(_: None, progress: Progress) -> list[Unfinished]:
    """List the unfinished runs that no process is working on."""
    if not (runs := list_unfinished()):
        return []
    from engine.core.checkpoint import is_in_use

    return [run for run in runs if not is_in_use(Path(run.folder))]


def _read_partial(run: Unfinished, progress: Progress) -> tuple[Unfinished, Result | None]:
    """Only a comparison has something to show before it is finished."""
    from engine.compare.running.resuming import read_unfinished

    try:
        return run, read_unfinished(Path(run.folder), progress)
    except AnchorscopeError:
        return run, None


def discard_run(run: Unfinished, progress: Progress) -> None:
    from engine.core.checkpoint import discard, is_in_use

    if is_in_use(Path(run.folder)):
        raise AnchorscopeError(f"“{run.title}” is being worked on, and was kept.", "Stop that job first.")
    discard(run)
