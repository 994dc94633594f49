"""An artifact's documents as a tree. Branches are filled when opened, since a receipt can hold thousands of rows."""

import json
from typing import Any

from PySide6.QtWidgets import QTreeWidget, QTreeWidgetItem

from engine.core.wording import count, excerpt, visible
from gui.widgets.basics import fixed_font, tooltip

_LONGEST_VALUE = 400
_OPEN_DOCUMENTS = 3  # the first is often a header with one field


class _Entry(QTreeWidgetItem):
    """Values stay Python objects: Qt's own JSON classes would round 64-bit integers."""

    def __init__(self, name: str, value: Any) -> None:
        super().__init__([visible(name), _describe(value)])
        self.unopened = value if isinstance(value, dict | list) else None
        if self.unopened:
            self.setChildIndicatorPolicy(QTreeWidgetItem.ChildIndicatorPolicy.ShowIndicator)
        else:
            self.setFont(1, fixed_font())
            self.setToolTip(1, tooltip(self.text(1)))


class ManifestTree(QTreeWidget):
    def __init__(self, documents: dict[str, Any]) -> None:
        super().__init__()
        self.setAccessibleName("Documents")
        self.setUniformRowHeights(True)
        self.setHeaderLabels(["Field", "Value"])
        self.setColumnWidth(0, 360)
        self.itemExpanded.connect(self._fill)
        entries = [_Entry(name, value) for name, value in documents.items()]
        self.addTopLevelItems(entries)
        for entry in entries[:_OPEN_DOCUMENTS]:
            entry.setExpanded(True)

    def _fill(self, entry: _Entry) -> None:
        value, entry.unopened = entry.unopened, None
        if value:
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            entry.addChildren([_Entry(str(name), item) for name, item in pairs])


def _describe(value: Any) -> str:
    if isinstance(value, dict | list):
        return count(len(value), "field" if isinstance(value, dict) else "item")
    return visible(excerpt(value, _LONGEST_VALUE)) if isinstance(value, str) else json.dumps(value)
