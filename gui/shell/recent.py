"""The sidebar's recent items and their page are kept up to date here, and runs are deleted once the user confirms."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QWidget

import resources
from engine.core.progress import Progress
from engine.core.wording import count, excerpt, size
from engine.models.hub_cache import title_of
from gui.shell.jobs import Job
from gui.shell.resuming import Window, discard_run, list_stopped
from gui.shell.sidebar import RECENT_SHOWN
from gui.shell.user_data import KeptRuns

if TYPE_CHECKING:
    from gui.shell.recent_page import RecentItem, RecentPage


class Recent(QObject):
    def __init__(self, window: Window) -> None:
        super().__init__(window.runner)
        self._window, self._user_data = window, window.user_data
        self._asked_from: QWidget | None = None  # the list that gets the keyboard back after a question
        window.banner.shown.connect(self._on_banner_shown)

    @cached_property
    def page(self) -> "RecentPage":
        from gui.shell.recent_page import RecentPage  # its table imports numpy, which is not needed to start

        page = RecentPage()
        page.open_requested.connect(self._window.open)
        page.removal_requested.connect(partial(self._remove, page.table))
        return page

    @property
    def is_shown(self) -> bool:
        return "page" in vars(self) and self.page.isVisible()

    def refresh(self) -> None:
        self._window.sidebar.show_recent(self._user_data.latest(RECENT_SHOWN))
        if self.is_shown and not self._window.is_closing:
            job = Job("Listing the kept runs", partial(_list_items, self._user_data.kept), self._user_data.opened)
            job.succeeded.connect(self.page.show_items)
            self._window.runner.submit(job)

    def remember(self, path: Path) -> None:
        if not path.is_relative_to(resources.EXAMPLES):
            self._user_data.remember(path)
            self.refresh()

    def forget_own_files(self) -> None:
        self._user_data.forget(*(path for path in self._user_data.opened if path not in self._user_data.kept))
        self.refresh()

    def remove_path(self, path: Path) -> None:
        self._remove(self._window.sidebar.recent, [_describe(path, self._user_data.kept)])

    def _remove(self, asked_from: QWidget, items: "Sequence[RecentItem]") -> None:
        """Remove one item, or several kept runs."""
        if items[0].is_users_own:
            self._user_data.forget(items[0].path)
            self._window.status.note.setText(f"{items[0].name} was taken off the list. The file itself is untouched.")
            self.refresh()
            return
        what = f"“{excerpt(items[0].name, 80)}” of {items[0].date}" if len(items) == 1 else count(len(items), "run")
        if items[0].unfinished:
            what = f"the saved progress of {what}"
        question = f"Delete {what} ({size(sum(item.byte_count for item in items))})? This cannot be undone."
        self._window.banner.ask(question, "Delete", partial(self._delete, items))
        self._asked_from = asked_from

    def _on_banner_shown(self, shown: bool) -> None:
        if not shown and self._asked_from:
            if self._asked_from.isVisible():
                self._asked_from.setFocus()
            self._asked_from = None

    def _delete(self, items: "Sequence[RecentItem]") -> None:
        job = Job(f"Deleting {count(len(items), 'run')}", partial(_delete_items, self._user_data.kept), items)
        job.failed.connect(self._window.banner.show_error)
        for ending in (job.succeeded, job.failed, job.cancelled):
            ending.connect(self.refresh)
        self._window.runner.submit(job)
        self._window.unfinished.refresh()


def _describe(path: Path, kept: KeptRuns) -> "RecentItem":
    from gui.shell.recent_page import RecentItem

    modified, byte_count = _date_and_size([path])
    if path in kept:
        return RecentItem(path, path.stem, modified, byte_count, is_kept=True)
    return RecentItem(path, title_of(path), modified, 0)


def _date_and_size(paths: Sequence[Path]) -> tuple[float, int]:
    modified, byte_count = 0.0, 0
    for path in paths:
        with suppress(OSError):  # another window may be deleting it
            status = path.stat()
            modified, byte_count = max(modified, status.st_mtime), byte_count + status.st_size
    return modified, byte_count


# These run as jobs.


def _list_items(kept: KeptRuns, opened: Sequence[Path], progress: Progress) -> "list[RecentItem]":
    """List what is unfinished, what was last opened, then the other kept runs, as the sidebar does."""
    from gui.shell.recent_page import RecentItem

    items = {}
    for run in list_stopped(None, progress):
        folder = Path(run.folder)
        items[folder] = RecentItem(folder, run.title, *_date_and_size(list(folder.glob("*"))), unfinished=run)
    items |= {path: _describe(path, kept) for path in (*opened, *kept) if path not in items}
    return list(items.values())


def _delete_items(kept: KeptRuns, items: "Sequence[RecentItem]", progress: Progress) -> None:
    progress.stage("Deleting", len(items))
    for item in items:
        if item.unfinished:
            discard_run(item.unfinished, progress)
        else:
            kept.delete(item.path)
        progress.advance()
