"""These tabs make their pages when they are first shown, so that a large result opens at once."""

from collections.abc import Callable, Mapping

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QTabWidget, QWidget

from gui.widgets.basics import column, holding


class LazyTabs(QTabWidget):
    page_shown = Signal(object)

    def __init__(self, makers: Mapping[str, Callable[[], QWidget]]) -> None:
        super().__init__()
        self.titles, self._makers = list(makers), makers
        self._pages: dict[str, QWidget] = {}
        self._rooms = {title: column() for title in makers}
        for title, room in self._rooms.items():
            self.addTab(holding(room), title)
        self.currentChanged.connect(self._announce)

    @property
    def page(self) -> QWidget:
        """Return the page that is shown."""
        if (title := self.title) not in self._pages:
            self._pages[title] = self._makers[title]()
            self._rooms[title].addWidget(self._pages[title], 1)
            self._pages[title].show()
        return self._pages[title]

    @property
    def title(self) -> str:
        return self.titles[self.currentIndex()]

    def made(self, title: str) -> QWidget | None:
        return self._pages.get(title)

    def put_above_page(self, heading: QWidget) -> None:
        """Move a widget that several pages share to the top of the one that is shown."""
        self._rooms[self.title].insertWidget(0, heading)

    def turn_to(self, title: str) -> None:
        self.setCurrentIndex(self.titles.index(title))

    def drop(self, *titles: str) -> None:
        """These pages are out of date, and will be made again."""
        for title in titles:
            if page := self._pages.pop(title, None):
                page.hide()
                page.deleteLater()
        self._announce()

    def _announce(self) -> None:
        self.page_shown.emit(self.page)
