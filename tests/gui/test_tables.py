import numpy as np
from PySide6.QtGui import QImage

from engine.core.document import Column, Table
from engine.core.findings import Finding
from gui.shell.theme import apply_theme
from gui.widgets.evidence import FindingsView
from gui.widgets.filtered_table import FilteredTable
from gui.widgets.table import TableView
from tests.gui.support import cell

TEXT = "It agrees with the tensors: vocabulary size 49,152; width 576; feed-forward width 1,536; and 30 layers of them."


def ink(table):
    image = table.viewport().grab().toImage().convertToFormat(QImage.Format.Format_Grayscale8)
    return int((np.frombuffer(image.constBits(), np.uint8).reshape(image.height(), -1)[:, : image.width()] < 128).sum())


def test_a_wrapped_row_shows_no_more_of_its_text_when_it_is_made_taller(qtbot):
    apply_theme("light")
    listing = FilteredTable(Table([Column("Finding", lambda _: TEXT, stretch=True)], 1), most_lines=8)
    qtbot.addWidget(listing)
    listing.show()
    for width in range(250, 450, 4):
        listing.resize(width, 300)
        qtbot.wait(5)
        shown = ink(listing.table)
        listing.table.setRowHeight(0, listing.table.rowHeight(0) + 40)
        assert ink(listing.table) == shown, width


def test_a_shards_name_stands_whole_on_one_line(qtbot):
    apply_theme("light")
    name = "model-00002-of-00003.safetensors"
    qtbot.addWidget(view := FindingsView([Finding(name, "failed", "It differs.")]))
    view.resize(1030, 400)
    view.show()
    qtbot.wait(10)
    assert view.table.columnWidth(1) >= view.table.fontMetrics().horizontalAdvance(name) + 16
    assert view.table.rowHeight(0) < 2 * view.table.fontMetrics().height()


def test_rows_far_down_a_long_table_grow_too_and_the_selected_one_stays_in_view(qtbot):
    apply_theme("light")
    qtbot.addWidget(view := TableView("Tasks", most_lines=2))
    view.show_table(Table([Column("Task", lambda _: TEXT, stretch=True)], 100_000))
    view.resize(300, 300)
    view.show()
    for row in (50_000, 99_999):
        view.select(row)
        qtbot.wait(50)
        assert view.rowHeight(row) == view.verticalHeader().defaultSectionSize() + view.fontMetrics().lineSpacing()
        assert view.viewport().rect().contains(view.visualRect(view.currentIndex()))


def test_the_sorting_follows_its_column_when_the_columns_change(qtbot):
    name, line = Column("Name", "bca".__getitem__, "bca"), Column("Line", str, range(3), numeric=True)
    qtbot.addWidget(view := TableView("Runs"))
    view.show_table(Table([name, line], 3))
    view.sort_by(1, falling=True)
    view.show_table(Table([line], 3))
    assert [cell(view, row, 0) for row in range(3)] == ["2", "1", "0"]
    view.show_table(Table([name], 3))
    assert [cell(view, row, 0) for row in range(3)] == ["b", "c", "a"]
