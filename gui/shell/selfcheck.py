"""This dialog shows what Help › Check this device found."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QGridLayout, QLabel, QWidget

from engine.core.document import Text
from engine.core.palette import MARKS
from engine.core.wording import excerpt, visible
from engine.selfcheck.presenter import SelfCheckPresenter, figure, remark
from engine.selfcheck.result import Outcome, SelfCheck
from gui.shell.result_dialog import ResultDialog
from gui.widgets.basics import GAP, PAD, STRETCH, TIGHT, WIDE, button, card, label, row

_LONGEST_REMARK = 300  # characters; the copy has all of it


class SelfCheckDialog(ResultDialog):
    def __init__(self, result: SelfCheck, parent: QWidget) -> None:
        self._presenter = presenter = SelfCheckPresenter(result)
        super().__init__("Check this device", presenter.verdict(), parent)
        warnings = [_toned(Text(warning, "caution"), wrap=True) for warning in result.warnings]
        checks = card(_table(result.checks), margin=PAD)
        self.copy_button = button("Copy for a bug report", self._copy, "" if result.passed else "primary")
        self.close_button = button("Close", self.close, "primary" if result.passed else "")
        self.copied = label(role="muted")
        buttons = row(self.copied, STRETCH, self.copy_button, self.close_button)
        self.fill([*warnings, checks, label(presenter.advice(), "muted", wrap=True)], buttons)
        (self.close_button if result.passed else self.copy_button).setFocus()

    def _copy(self) -> None:
        QGuiApplication.clipboard().setText(self._presenter.as_text())
        self.copied.setText(f"{MARKS['good']} Copied, with the versions and the system")


def _table(checks: tuple[Outcome, ...]) -> QGridLayout:
    grid, right = QGridLayout(), Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignTop
    grid.setHorizontalSpacing(WIDE)
    grid.setVerticalSpacing(0)
    grid.setColumnStretch(0, 1)
    grid.addWidget(label("Check", "section"), 0, 0)
    grid.addWidget(label("Measure", "section"), 0, 1)
    grid.addWidget(label("Found", "section"), 0, 2, right)
    grid.addWidget(label("Limit", "section"), 0, 3, right)
    for check in checks:
        line = grid.rowCount() + 1
        grid.setRowMinimumHeight(line - 1, GAP)  # so that a remark is closer to its own check than to the next
        mark = _toned(Text("", "good" if check.passed else "bad"))
        mark.setFixedWidth(PAD)
        mark.setAccessibleName("Passed" if check.passed else "Failed")
        grid.addLayout(row(mark, label(check.name, "" if check.passed else "strong"), STRETCH, spacing=TIGHT), line, 0)
        grid.addWidget(label(check.measure, "muted"), line, 1)
        found = Text(figure(check.difference), None if check.passed else "bad", mark="")
        grid.addWidget(_toned(found), line, 2, right)
        grid.addWidget(label(figure(check.limit), "muted"), line, 3, right)
        if words := remark(check):
            under = label(visible(excerpt(words, _LONGEST_REMARK)), "caption", wrap=True)
            under.setIndent(PAD + TIGHT)
            grid.addWidget(under, line + 1, 0, 1, 4)
    return grid


def _toned(text: Text, *, wrap: bool = False) -> QLabel:
    widget = label(visible(text.marked.strip()), wrap=wrap)
    widget.setProperty("tone", text.tone or "")
    return widget
