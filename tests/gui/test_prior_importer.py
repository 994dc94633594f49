from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QFileDialog, QLabel

from tests.engine.prior import tables
from tests.support import read_lines


def drop(widget, paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(path) for path in paths])
    buttons, keys = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    widget.dropEvent(QDropEvent(QPointF(5, 5), Qt.DropAction.CopyAction, data, buttons, keys))


def empty_importer(user):
    panel = user.form("Prior")
    user.click(panel.import_button)
    return panel.importer


def pick(user, chooser, name):
    chooser.setCurrentText(name)
    assert chooser.currentText() == name
    chooser.activated.emit(chooser.currentIndex())
    user.wait()


def test_an_opened_wide_table_is_previewed_as_one_and_imported(user, tmp_path):
    panel = user.open(tables.write_csv(tmp_path / "wide.csv", tables.wide_rows()))
    user.wait()
    importer = panel.importer
    assert (importer.arrangement.isVisible(), "wide table" in importer.arrangement.text()) == (True, True)
    assert all(model in importer.arrangement.text() for model in tables.SCORES)
    assert {"Score", "Model or team"} <= {label.text() for label in importer.findChildren(QLabel)}
    pick(user, importer.choosers["utility"], "(each model’s column)")  # choosing what was guessed changes nothing
    assert tables.runs_in(importer.previewed.history) == tables.expected()
    user.click(importer.import_button)
    user.wait()
    assert (panel.records.path().name, len(read_lines(panel.records.path()))) == ("wide-journal.jsonl", 6)


def test_files_dropped_together_on_the_window_are_one_table(user, tmp_path):
    drop(user.window, tables.file_for_each_model(tmp_path))
    user.wait()
    panel = user.window.current_panel
    assert panel.importer.previewed.history.team_names == ("large-70b", "small")
    user.click(panel.importer.import_button)
    user.wait()
    assert len(read_lines(panel.records.path())) == 6


def test_files_are_added_by_the_chooser_and_by_a_drop_on_the_field(user, tmp_path, monkeypatch):
    *first, last = tables.router_bench_files(tmp_path)
    importer = empty_importer(user)
    monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: ([str(path) for path in first], ""))
    user.click(importer.table.line.itemAt(1).widget())
    drop(importer.table, [last])
    user.wait()
    assert tables.runs_in(importer.previewed.history) == tables.expected()


def test_a_typed_folder_is_read_only_on_enter(user, tmp_path):
    tables.logged_samples(tmp_path / "out")
    importer = empty_importer(user)
    user.qtbot.keyClicks(importer.table.edit, str(tmp_path / "out"))
    assert (user.window.runner.is_busy, importer.previewed) == (False, None)
    user.qtbot.keyClick(importer.table.edit, Qt.Key.Key_Return)
    user.wait()
    assert (importer.previewed.history.team_names, importer.isVisible()) == (tuple(tables.SCORES), True)


def test_the_joined_column_that_a_warning_names_can_be_chosen(user, tmp_path):
    (table := tmp_path / "t.csv").write_text("question,model,heat,score,tokens\nQ,a,0,1,5\nQ,a,1,0,5\n")
    importer = user.open(table).importer
    user.wait()
    assert "'model+heat' (“Model or team”)" in " ".join(label.text() for label in importer.findChildren(QLabel))
    pick(user, importer.choosers["label"], "model+heat")
    assert importer.previewed.history.team_names == ("a / 0", "a / 1")
