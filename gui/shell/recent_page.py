"""This page lists every kept run, every unfinished one, and the files that were last opened."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLineEdit, QWidget

from engine.core.document import Column, Table
from engine.core.unfinished import Unfinished
from engine.core.wording import count, short_path, size, visible
from gui.widgets.basics import GAP, PAD, ElidedLabel, button, card, column, empty_state, label, named, on_keys, row
from gui.widgets.table import TableView

_NOTHING = "Comparisons, answers and checks are kept here until you delete them. There are none yet."


@dataclass(frozen=True)
class RecentItem:
    path: Path
    name: str
    modified: float  # seconds since the epoch; 0 for a file that has gone
    byte_count: int  # 0 for a file or folder of the user's own
    is_kept: bool = False
    unfinished: Unfinished | None = None

    @property
    def is_users_own(self) -> bool:
        return not (self.is_kept or self.unfinished)

    @property
    def kind(self) -> str:
        if self.is_users_own:
            return "Your file" if self.modified else "Not found"
        return "Kept run" if self.is_kept else "Unfinished"

    @property
    def date(self) -> str:
        return f"{datetime.fromtimestamp(self.modified):%Y-%m-%d %H:%M}" if self.modified else ""


class RecentPage(QWidget):
    open_requested = Signal(object)
    removal_requested = Signal(object)  # a list of items

    def __init__(self) -> None:
        super().__init__()
        self._items: Sequence[RecentItem] = ()
        self._words: list[str] = []
        self._shown: list[int] = []
        self._columns: list[Column] = []
        self.totals, self.place = ElidedLabel(role="muted"), ElidedLabel(role="muted")
        self.place.setContentsMargins(GAP, 0, 0, 0)
        self.filter = named(QLineEdit(placeholderText="Filter by name or date", clearButtonEnabled=True), "Filter")
        self.table = TableView("Recent items")
        self.delete_matches_button = button("", self._remove_matches)
        self.remove_button, self.open_button = button("", self._remove), button("Open", self._open, "primary")
        actions = row(self.place, self.delete_matches_button, self.remove_button, self.open_button, grow=self.place)
        self._listing, self._nothing = card(self.filter, self.table, actions, grow=self.table), empty_state(_NOTHING)
        header = row(label("Recent", "title"), self.totals, grow=self.totals, spacing=GAP + GAP // 2)
        layout = column(header, self._listing, self._nothing, grow=self._listing)
        layout.setStretchFactor(self._nothing, 1)
        layout.setContentsMargins(PAD, GAP, PAD, GAP)
        self.setLayout(layout)
        self._nothing.hide()
        self.filter.textChanged.connect(lambda: self._narrow(0))
        self.table.picked.connect(self._describe_choice)
        self.table.doubleClicked.connect(self._open)
        on_keys(self.table, self._open, "Return", "Enter")
        on_keys(self.table, self._remove, "Del", "Backspace")
        on_keys(self.filter, self.table.setFocus, "Down", "Return", "Enter")
        on_keys(self, self.filter.setFocus, "Ctrl+F")
        self._describe_choice()

    def take_focus(self) -> None:
        self.table.setFocus()

    def show_items(self, items: Sequence[RecentItem]) -> None:
        """The same item stays selected, or else the one that takes its place."""
        chosen, place = self._chosen, max(self.table.currentIndex().row(), 0)
        self._items, self._words = items, [f"{item.name} {item.kind} {item.date}".casefold() for item in items]
        sizes = np.array([item.byte_count for item in items])
        self._columns = [
            Column("Name", lambda n: visible(items[n].name), [item.name for item in items], stretch=True),
            Column("Kind", lambda n: items[n].kind, [item.kind for item in items]),
            Column("Saved", lambda n: items[n].date, np.array([item.modified for item in items]), numeric=True),
            Column("Size", lambda n: size(sizes[n]) if sizes[n] else "", sizes, numeric=True),
        ]
        kept = [item.byte_count for item in items if item.is_kept]
        totals = f"{count(len(kept), 'run')} kept, in {size(sum(kept))}. Each stays until you delete it."
        self.totals.setText(totals if kept else "")
        self._listing.setVisible(bool(items))
        self._nothing.setHidden(bool(items))
        self._narrow(place)
        for number in self._shown:
            if chosen and items[number].path == chosen.path:
                self.table.select(number)

    @property
    def _chosen(self) -> RecentItem | None:
        number = self.table.selected
        return self._items[number] if number is not None and number in self._shown else None

    @property
    def _kept_matches(self) -> list[RecentItem]:
        return [self._items[number] for number in self._shown if self._items[number].is_kept]

    def _narrow(self, place: int) -> None:
        """Show the items that match the filter, and select the one that is `place` rows from the top."""
        wanted = self.filter.text().casefold().split()
        self._shown = [number for number, words in enumerate(self._words) if all(word in words for word in wanted)]
        self.table.show_table(Table(self._columns, self._shown))
        self.table.selectRow(min(place, len(self._shown) - 1))
        matches = len(self._kept_matches)
        self.delete_matches_button.setText(f"Delete these {matches:,} kept runs…")
        self.delete_matches_button.setVisible(bool(wanted) and matches > 1)
        self._describe_choice()

    def _describe_choice(self) -> None:
        item = self._chosen
        self.place.setText(short_path(item.path) if item else "Nothing matches the filter." if self._items else "")
        self.remove_button.setText("Remove from the list" if item and item.is_users_own else "Delete…")
        for action in (self.remove_button, self.open_button):
            action.setEnabled(item is not None)

    def _open(self) -> None:
        if item := self._chosen:
            self.open_requested.emit(item.path)

    def _remove(self) -> None:
        if item := self._chosen:
            self.removal_requested.emit([item])

    def _remove_matches(self) -> None:
        self.removal_requested.emit(self._kept_matches)
