"""The gate is shown as fields that can be edited. Each change is checked against the run at once."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QFileDialog, QGridLayout, QLabel, QLineEdit, QWidget

from engine.compare.analysis.candidate import KINDS, LABELS, Candidate, Kind
from engine.compare.display.phrases import check_tone
from engine.compare.display.verdicts import why_failed
from engine.compare.gates import BOUNDS, Gate
from engine.compare.result import Check, Comparison
from engine.core.errors import AnchorscopeError, explain
from engine.core.palette import MARKS
from engine.core.wording import number
from engine.hf2q import documents, schema
from engine.hf2q.gate_file import read_gate
from gui.widgets.basics import GAP, PAD, STRETCH, TIGHT, button, card, column, label, named, row, scrolling, set_style

_OUTCOME_WIDTH = 140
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
    quality_gate_requested = Signal(object, object)  # the paths of a receipt and of its thresholds

    def __init__(self, comparison: Comparison, origin: Path | None) -> None:
        super().__init__()
        self._origin = origin
        self._thresholds: Path | None = None  # hf2q's, while the gate is theirs and the run is one of its receipts
        self._gate = Gate.applied_to(comparison)
        self.fields = {key: named(QLineEdit(placeholderText="No bound"), _MEANINGS[key]) for key in BOUNDS}
        self.accepts = {kind: QCheckBox(LABELS[kind]) for kind in KINDS}
        self._found = {key: label(role="muted") for key in BOUNDS}
        self.outcomes = {key: label() for key in (*BOUNDS, *KINDS)}
        self._found["max_mean_kl"].setToolTip("Where the mean has a 95 % interval, its upper end must meet the bound.")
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
        grid.addWidget(label("Accept a mismatch in"), len(BOUNDS), 0)
        grid.addLayout(self._tick_boxes(), len(BOUNDS), 1, 1, 3)
        self.save_button = button("Save as TOML…", lambda: self.save_requested.emit(self._gate), "quiet")
        self.quality_button = button("Save hf2q’s quality gate…", self._ask_for_quality_gate, "quiet")
        actions = button("Load…", self._choose_file, "quiet"), self.save_button, self.quality_button
        foot = row(self.note, *actions, grow=self.note)
        self.setLayout(column(card(fields := scrolling(column(grid, STRETCH)), foot, grow=fields)))
        self.setFocusProxy(next(iter(self.fields.values())))
        self._fill_fields()

    def show_checks(self, comparison: Comparison, candidate: Candidate) -> None:
        checks = {check.name: check for check in comparison.checks_of(candidate)}
        for key in BOUNDS:
            self._found[key].setText(_measured_text(key, candidate))
            _show_outcome(self.outcomes[key], checks.pop(key, None))
        for kind in KINDS:
            _show_outcome(self.outcomes[kind], checks.pop(kind, None), _mismatch_text(kind, candidate))
        failed = [f"{MARKS['bad']} {why_failed(check, candidate)}" for check in checks.values() if not check.passed]
        self._say(" ".join(failed) or ("" if self._gate else "Type a bound to pass or fail this run."), bool(failed))
        self.save_button.setEnabled(self._gate is not None)
        self.quality_button.setVisible(bool(self._thresholds and comparison.gate and comparison.gate.passed))

    def load(self, path: Path) -> None:
        try:
            self._gate = read_gate(path)
            kinds = [documents.identify(file) for file in (path, self._origin) if file and file.is_file()]
            self._thresholds = path if kinds == [schema.Thresholds, schema.ComparisonReceipt] else None
        except (AnchorscopeError, OSError) as error:
            self._say(str(explain(error)), True)
        else:
            self._fill_fields()
            self.edited.emit(self._gate)

    def _tick_boxes(self) -> QGridLayout:
        """Put two boxes on a line, so that the whole gate is in sight in a small window."""
        grid = QGridLayout()
        grid.setSpacing(GAP)
        grid.setContentsMargins(0, TIGHT, 0, 0)
        grid.setColumnMinimumWidth(1, _OUTCOME_WIDTH)
        grid.setColumnStretch(3, 1)
        for index, (kind, box) in enumerate(self.accepts.items()):
            named(box, f"Accept a mismatch in {LABELS[kind].lower()}").setToolTip(f'accept = ["{kind}"]')
            box.clicked.connect(self._read_fields)
            line, place = divmod(2 * index, 4)
            grid.addWidget(box, line, place)
            grid.addWidget(self.outcomes[kind], line, place + 1)
        return grid

    def _ask_for_quality_gate(self) -> None:
        self.quality_gate_requested.emit(self._origin, self._thresholds)

    def _choose_file(self) -> None:
        if chosen := QFileDialog.getOpenFileName(self, "Load a gate")[0]:
            self.load(Path(chosen))

    def _fill_fields(self) -> None:
        for key, field in self.fields.items():
            limit = self._gate.limits.get(key) if self._gate else None
            field.setText("" if limit is None else repr(limit).removesuffix(".0"))
        for kind, box in self.accepts.items():
            box.setChecked(self._gate is not None and kind in self._gate.accept)

    def _read_fields(self) -> None:
        bounds: dict[str, float] = {}
        for key, field in self.fields.items():
            try:
                if field.text().strip():
                    bounds[key] = float(field.text())
            except ValueError:
                self._say(f"“{field.text()}” is not a number. Write it like 0.02.", True)
                return
        try:
            accept = [kind for kind, box in self.accepts.items() if box.isChecked()]
            gate = Gate.of({**bounds, "accept": accept}).keeping_counts_of(self._gate) if bounds else None
        except AnchorscopeError as error:
            self._say(str(error), True)
            return
        if (gate and (gate.limits, gate.accept)) != (self._gate and (self._gate.limits, self._gate.accept)):
            self._gate, self._thresholds = gate, None
        self.edited.emit(self._gate)

    def _say(self, text: str, is_bad: bool) -> None:
        self.note.setText(text)
        set_style(self.note, tone="bad" if is_bad else "", role="" if is_bad else "muted")


def _measured_text(key: str, candidate: Candidate) -> str:
    measure, _ = BOUNDS[key]
    if (value := measure(candidate)) is None:
        return "not measured"
    if key == "max_mean_kl" and candidate.aggregate.mean_kl_interval:
        return f"up to {number(value, 3)}"
    return f"is {number(value, 4)}"


def _mismatch_text(kind: Kind, candidate: Candidate) -> str:
    if any(mismatch.kind == kind for mismatch in candidate.mismatches):
        return "found"
    return "none found" if kind in candidate.checked else "not checked"


def _show_outcome(outcome: QLabel, check: Check | None, otherwise: str = "") -> None:
    outcome.setText(f"{MARKS[check_tone(check)]} {check.margin_text}" if check else otherwise)
    set_style(outcome, tone=check_tone(check) if check else "", role="" if check else "muted")
