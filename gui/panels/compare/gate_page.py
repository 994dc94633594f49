"""The gate, as fields that can be edited. Each change is checked against the run at once."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFileDialog, QGridLayout, QLineEdit, QWidget

from engine.compare.analysis.candidate import Candidate
from engine.compare.gates import BOUNDS, Gate, read_gate
from engine.compare.result import Comparison
from engine.core.errors import AnchorscopeError, explain
from engine.core.palette import MARKS
from engine.core.wording import number
from gui.widgets.basics import PAD, STRETCH, TIGHT, button, card, column, label, named, row, scrolling, set_style

_MEANINGS = {
    "max_mean_kl": "Mean KL, at most",
    "max_p99_kl": "99th percentile of KL, at most",
    "max_row_kl": "Largest KL, at most",
    "max_abs": "Largest logit gap, at most",
    "min_top1_rate": "Same top token (0–1), at least",
    "min_first_divergence": "Tokens before diverging, at least",
}


class GatePage(QWidget):
    edited = Signal(object)  # a Gate, or None for no gate
    save_requested = Signal(object)

    def __init__(self, comparison: Comparison) -> None:
        super().__init__()
        self._gate = Gate.applied_to(comparison)
        self.fields = {key: named(QLineEdit(placeholderText="No bound"), _MEANINGS[key]) for key in BOUNDS}
        self._found = {key: label(role="muted") for key in BOUNDS}
        self.outcomes = {key: label() for key in BOUNDS}
        self.note = label(wrap=True)
        grid = QGridLayout()
        grid.setHorizontalSpacing(PAD)
        grid.setVerticalSpacing(TIGHT)
        grid.setColumnStretch(3, 1)
        for line, (key, field) in enumerate(self.fields.items()):
            field.setFixedWidth(96)
            field.setToolTip(key)
            set_style(field, role="compact")
            field.editingFinished.connect(self._read_fields)
            for place, widget in enumerate((label(_MEANINGS[key]), field, self._found[key], self.outcomes[key])):
                grid.addWidget(widget, line, place)
        self.save_button = button("Save as TOML…", lambda: self.save_requested.emit(self._gate), "quiet")
        foot = row(self.note, button("Load…", self._choose_file, "quiet"), self.save_button, grow=self.note)
        self.setLayout(column(card(fields := scrolling(column(grid, STRETCH)), foot, grow=fields)))
        self.setFocusProxy(next(iter(self.fields.values())))
        self._fill_fields()

    def show_checks(self, comparison: Comparison, candidate: Candidate) -> None:
        checks = {check.name: check for check in comparison.checks_of(candidate)}
        for key, (measure, _) in BOUNDS.items():
            self._found[key].setText(
                "not measured" if (value := measure(candidate)) is None else f"is {number(value, 4)}"
            )
            check = checks.pop(key, None)
            self.outcomes[key].setText(f"{MARKS[check.tone]} {check.margin_text}" if check else "")
            set_style(self.outcomes[key], tone=check.tone if check else "")
        failed = [f"{MARKS['bad']} {check.outcome()}." for check in checks.values() if not check.passed]
        self._say(" ".join(failed) or ("" if self._gate else "Type a bound to pass or fail this run."), bool(failed))
        self.save_button.setEnabled(self._gate is not None)

    def load(self, path: Path) -> None:
        try:
            self._gate = read_gate(path)
        except (AnchorscopeError, OSError) as error:
            self._say(str(explain(error)), True)
        else:
            self._fill_fields()
            self.edited.emit(self._gate)

    def _choose_file(self) -> None:
        if chosen := QFileDialog.getOpenFileName(self, "Load a gate")[0]:
            self.load(Path(chosen))

    def _fill_fields(self) -> None:
        for key, field in self.fields.items():
            limit = self._gate.limits.get(key) if self._gate else None
            field.setText("" if limit is None else repr(limit).removesuffix(".0"))

    def _read_fields(self) -> None:
        bounds: dict[str, float] = {}
        for key, field in self.fields.items():
            try:
                bounds |= {key: float(field.text())} if field.text().strip() else {}
            except ValueError:
                self._say(f"“{field.text()}” is not a number. Write it like 0.02.", True)
                return
        try:
            gate = Gate.of(bounds).keeping_counts_of(self._gate) if bounds else None
        except AnchorscopeError as error:
            self._say(str(error), True)
            return
        if (gate and gate.limits) != (self._gate and self._gate.limits):
            self._gate = gate
        self.edited.emit(self._gate)

    def _say(self, text: str, is_bad: bool) -> None:
        self.note.setText(text)
        set_style(self.note, tone="bad" if is_bad else "", role="" if is_bad else "muted")
