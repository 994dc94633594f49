"""Reading and clicking real widgets."""

from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent


def cell(table, row, column):
    return table.model().index(row, column).data()


def click_plot(user, plot, x, y):
    user.qtbot.wait(20)  # pyqtgraph lays itself out when first painted
    user.click(plot.canvas.viewport(), plot.canvas.mapFromScene(plot.view.mapViewToScene(QPointF(x, y))))


def page(view, title):
    """Turn to a page of a comparison, or to a tab of its Tokens page."""
    tabs = view.pages if title in view.pages.titles else page(view, "Tokens").tabs
    tabs.turn_to(title)
    return tabs.page


def every_page(view):
    for title in (*view.pages.titles, *page(view, "Tokens").tabs.titles):
        yield page(view, title)


def drag_onto(widget, *urls):
    """Tell whether the widget took them."""
    data = QMimeData()
    data.setUrls([QUrl(url) for url in urls])
    rest = Qt.DropAction.CopyAction, data, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    widget.dragEnterEvent(entering := QDragEnterEvent(QPointF(), *rest))
    if entering.isAccepted():
        widget.dropEvent(QDropEvent(QPointF(), *rest))
    return entering.isAccepted()


def drop(user, *paths):
    assert drag_onto(user.window, *(QUrl.fromLocalFile(str(path)) for path in paths))
    user.wait()
