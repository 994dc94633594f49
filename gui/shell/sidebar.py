"""The sidebar lists the panels, open items, recent items and examples."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QFrame, QListWidget, QListWidgetItem, QMenu

from engine.core.palette import MARKS
from engine.core.results import Result
from engine.core.unfinished import Unfinished
from engine.core.wording import excerpt, short_path
from engine.models.hub_cache import title_of
from gui.shell.catalogue import PANELS
from gui.widgets.basics import (
    GAP,
    STRETCH,
    TIGHT,
    button,
    column,
    holding,
    label,
    named,
    on_keys,
    row,
    scrolling,
    tooltip,
)

RECENT_SHOWN = 4  # the page of recent items has them all, and all the unfinished runs

_WIDTH = 216
_PATH = Qt.ItemDataRole.UserRole
_UNFINISHED_SHOWN = 3


def _list(name: str) -> QListWidget:
    widget = named(QListWidget(), name)
    widget.setUniformItemSizes(True)
    widget.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    return widget


def _fit_height(widget: QListWidget) -> None:
    widget.ensurePolished()
    widget.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    widget.setFixedHeight(max(widget.sizeHintForRow(0), 0) * widget.count() + 2)


def _describe(item: QListWidgetItem, result: Result) -> None:
    summary = result.summary()
    item.setText(f"{MARKS[summary.tone]}  {excerpt(result.title, 80)}")
    item.setToolTip(tooltip(f"{result.title}\n{summary.badge}: {excerpt(summary.headline, 300)}"))


class Sidebar(QFrame):
    page_chosen = Signal(int)  # 0 is the start page, then the panels
    result_chosen = Signal(object)
    result_closed = Signal(object)
    open_requested = Signal(object)
    unfinished_chosen = Signal(object)
    all_recent_requested = Signal()
    removal_requested = Signal(object)  # of a recent path

    def __init__(self, open_menu: QMenu) -> None:
        super().__init__()
        self.setProperty("role", "sidebar")
        self.setFixedWidth(_WIDTH)
        self.results: list[Result] = []
        open_button = button("Open", role="menu")
        open_button.setMenu(open_menu)
        self.pages, self.items = _list("Panels"), _list("Open items")
        self.recent, self.examples = _list("Recent items"), _list("Examples")
        self.unfinished, self._unfinished_heading = _list("Unfinished runs"), self._heading("Unfinished")
        self._unfinished_runs: dict[Path, Unfinished] = {}
        self._recent_paths: list[Path] = []
        self.all_button = named(button("Show all", self.all_recent_requested.emit, "quiet"), "Show all recent items")
        self._recent_heading = holding(row(label("Recent", "section"), STRETCH, self.all_button))
        self._recent_heading.setContentsMargins(GAP, GAP, 0, 0)
        self.pages.addItems(["Start", *(entry.name for entry in PANELS)])
        self.pages.setCurrentRow(0)
        # Not the current row, which also moves when Tab passes through.
        self.pages.itemSelectionChanged.connect(self._on_page_chosen)
        self.items.itemSelectionChanged.connect(self._on_item_chosen)
        on_keys(self.items, self.close_current, "Del", "Backspace")
        self.items.addAction("Close").triggered.connect(self.close_current)
        self.items.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        self._show_paths(
            self.examples, [(example.title, example.path) for entry in PANELS for example in entry.examples]
        )
        for shortcuts in (self.unfinished, self.recent, self.examples):
            shortcuts.setSelectionMode(QListWidget.SelectionMode.NoSelection)
            shortcuts.itemClicked.connect(self._on_path_chosen)
            on_keys(shortcuts, partial(self._on_enter, shortcuts), "Return", "Enter", "Space")
        on_keys(self.recent, self._remove_recent, "Del", "Backspace")
        self.recent.addAction("Remove…").triggered.connect(self._remove_recent)
        self.recent.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        self._nothing_open = label("  Nothing yet", "muted")
        lists = (
            *(self.pages, self._heading("Open items"), self._nothing_open, self.items, STRETCH),
            *(self._unfinished_heading, self.unfinished, self._recent_heading, self.recent),
            *(self._heading("Examples"), self.examples),
        )
        scrolled = scrolling(column(*lists, spacing=TIGHT))
        scrolled.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setLayout(column(open_button, scrolled, spacing=TIGHT, margin=GAP))
        _fit_height(self.items)
        _fit_height(self.pages)
        self._show_headings()

    def add(self, result: Result) -> None:
        self.results.append(result)
        self.items.addItem(item := QListWidgetItem())
        _describe(item, result)
        self._nothing_open.hide()
        _fit_height(self.items)

    def replace(self, old: Result, new: Result) -> None:
        self.results[place := self.results.index(old)] = new
        _describe(self.items.item(place), new)

    def point_at(self, page: int, result: Result | None) -> None:
        """Mark what the window shows, without asking for it again. Page -1 is none of those listed."""
        for widget, place in ((self.pages, page), (self.items, self.results.index(result) if result else -1)):
            widget.blockSignals(True)
            widget.setCurrentRow(place)
            widget.blockSignals(False)

    def close_current(self) -> None:
        for item in self.items.selectedItems():
            self.remove(self.results[self.items.row(item)])

    def remove(self, result: Result) -> None:
        self.point_at(self.pages.currentRow(), None)
        self.items.takeItem(self.results.index(result))
        self.results.remove(result)
        self._nothing_open.setVisible(not self.results)
        _fit_height(self.items)
        self.result_closed.emit(result)

    def show_recent(self, paths: Sequence[Path]) -> None:
        if list(paths) != self._recent_paths:  # or the click that activates the window would lose its item
            place, self._recent_paths = self.recent.currentRow(), list(paths)
            self._show_paths(self.recent, [(title_of(path), path) for path in paths])
            self.recent.setCurrentRow(min(place, len(paths) - 1))
        self._show_headings()

    def show_unfinished(self, runs: Sequence[Unfinished]) -> None:
        self._unfinished_runs = {Path(run.folder): run for run in runs[:_UNFINISHED_SHOWN]}
        self._show_paths(self.unfinished, [(run.title, path) for path, run in self._unfinished_runs.items()])
        self._show_headings()

    def _show_headings(self) -> None:
        for widget in (self._unfinished_heading, self.unfinished):
            widget.setHidden(not self._unfinished_runs)
        self.recent.setHidden(not self._recent_paths)
        self._recent_heading.setHidden(not self._recent_paths and len(self._unfinished_runs) < _UNFINISHED_SHOWN)

    @staticmethod
    def _heading(text: str) -> QFrame:
        heading = label(text, "section")
        heading.setContentsMargins(GAP, GAP, 0, 0)
        return heading

    @staticmethod
    def _show_paths(widget: QListWidget, entries: Sequence[tuple[str, Path]]) -> None:
        widget.clear()
        for title, path in entries:
            item = QListWidgetItem(title, widget)
            item.setData(_PATH, str(path))
            item.setToolTip(tooltip(short_path(path)))
        _fit_height(widget)

    def _on_page_chosen(self) -> None:
        for item in self.pages.selectedItems():
            self.page_chosen.emit(self.pages.row(item))

    def _remove_recent(self) -> None:
        if item := self.recent.currentItem():
            self.removal_requested.emit(Path(item.data(_PATH)))

    def _on_item_chosen(self) -> None:
        for item in self.items.selectedItems():
            self.result_chosen.emit(self.results[self.items.row(item)])

    def _on_enter(self, shortcuts: QListWidget) -> None:
        self._on_path_chosen(shortcuts.currentItem())

    def _on_path_chosen(self, item: QListWidgetItem | None) -> None:
        if item and item.listWidget() is self.unfinished:
            self.unfinished_chosen.emit(self._unfinished_runs[Path(item.data(_PATH))])
        elif item:
            self.open_requested.emit(Path(item.data(_PATH)))
