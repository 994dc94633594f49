"""Reading and clicking real widgets."""

from PySide6.QtCore import QPointF


def cell(table, row, column):
    return table.model().index(row, column).data()


def click_plot(user, plot, x, y):
    user.qtbot.wait(20)  # pyqtgraph lays itself out when first painted
    user.click(plot.canvas.viewport(), plot.canvas.mapFromScene(plot.view.mapViewToScene(QPointF(x, y))))
