import numpy as np
from PySide6.QtGui import QImage

from engine.core.document import Column, Table
from gui.shell.theme import apply_theme
from gui.widgets.filtered_table import FilteredTable
from gui.widgets.table import TableView
from tests.gui.support import cell

TEXT = "It agrees with the tensors: vocabulary size 49,152; width 576; feed-forward width 1,536; and 30 layers of them."


def ink(table):
    image = table.viewport().grab().toImage().convertToFormat(QImage.Format.Format_Grayscale8)
    return int((np.frombuffer(image.constBits(), np.uint8).reshape(image.height(), -1)[:, : image.width()] < 128).sum())


def test_a_wrapped_row_shows_no_more_of_its_text_when_it_is_made_taller(qtbot):
    apply_theme("light")
    listing = FilteredTable(Table([Column("Finding", lambda _: TEXT, stretch=True)], 1), wraps=True)
    qtbot.addWidget(listing)
    listing.show()
    for width in range(250, 450, 4):
        listing.resize(width, 300)
        qtbot.wait(5)
        shown = ink(listing.table)
        listing.table.setRowHeight(0, listing.table.rowHeight(0) + 40)
        assert ink(listing.table) == shown, width


def test_the_sorting_follows_its_column_when_the_columns_change(qtbot):
    name, line = Column("Name", "bca".__getitem__, "bca"), Column("Line", str, range(3), numeric=True)
    qtbot.addWidget(view := TableView("Runs"))
    view.show_table(Table([name, line], 3))
    view.sort_by(1, falling=True)
    view.show_table(Table([line], 3))
    assert [cell(view, row, 0) for row in range(3)] == ["2", "1", "0"]
    view.show_table(Table([name], 3))
    assert [cell(view, row, 0) for row in range(3)] == ["b", "c", "a"]
