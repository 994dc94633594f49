"""The status bar shows the running jobs with their progress, and the device and limits for the next ones."""

from PySide6.QtWidgets import QAbstractSpinBox, QComboBox, QDoubleSpinBox, QProgressBar, QStatusBar, QWidget

from engine.core.progress import Event, Step
from engine.core.wording import duration
from engine.models.devices import Compute, Survey, survey_devices
from gui.shell.jobs import Job, JobRunner
from gui.widgets.basics import GAP, PAD, TIGHT, ElidedLabel, button, column, holding, label, named, row

_BAR_STEPS = 1000
_BYTES_PER_GB = 10**9


def _limit(name: str, hint: str, unset: str, *, decimals: int, suffix: str = "") -> QDoubleSpinBox:
    """Make a box for a limit, in which 0 is none. It cannot hold a bad value, so any job can read it at any time."""
    box = QDoubleSpinBox(decimals=decimals, maximum=9999, suffix=suffix)
    box.setSpecialValueText(unset)
    box.setToolTip(hint)
    box.setButtonSymbols(QAbstractSpinBox.ButtonSymbols.NoButtons)
    box.setFixedWidth(box.fontMetrics().horizontalAdvance(box.textFromValue(999) + suffix) + PAD + GAP)
    return named(box, name)


class JobRow(QWidget):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job
        self.stage = ElidedLabel(job.title)
        self.bar = named(QProgressBar(maximum=0, textVisible=False), "Progress")
        self.bar.setFixedWidth(160)
        self.remaining = label(role="muted")
        self.remaining.setMinimumWidth(self.fontMetrics().horizontalAdvance("100 % · 89 min left"))
        self.cancel_button = button("Cancel", self._cancel)
        self.setLayout(row(self.stage, self.bar, self.remaining, self.cancel_button, grow=self.stage))
        job.reported.connect(self._on_reported)

    def _on_reported(self, event: Event) -> None:
        if not isinstance(event, Step) or not self.cancel_button.isEnabled():
            return
        self.stage.setText(event.stage)
        self.bar.setMaximum(0 if event.fraction is None else _BAR_STEPS)
        self.bar.setValue(round((event.fraction or 0) * _BAR_STEPS))
        done = "" if event.fraction is None else f"{event.fraction * 100:.0f} %"
        self.remaining.setText(done if event.seconds_left is None else f"{done} · {duration(event.seconds_left)} left")

    def _cancel(self) -> None:
        self._job.progress.cancel()
        self.stage.setText("Cancelling…")
        self.cancel_button.setEnabled(False)


class StatusBar(QStatusBar):
    def __init__(self, runner: JobRunner, device: str) -> None:
        super().__init__(sizeGripEnabled=False)
        self.rows: dict[Job, JobRow] = {}
        self.note = ElidedLabel(role="muted")
        self.gpu_note = ElidedLabel()
        self.gpu_note.setProperty("tone", "caution")
        self.gpu_note.hide()
        self.device = named(QComboBox(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToContents), "Device")
        self.device.addItem("Automatic" if device == "auto" else device, device)
        self._jobs = column(self.note, spacing=TIGHT)
        self.threads = _limit("Threads", "The CPU threads to use. Type 0 for all cores.", "All", decimals=0)
        hint = "The main memory to plan within. Type 0 for all that is free."
        self.memory = _limit("Memory", hint, "All free", decimals=1, suffix=" GB")
        layout = row(self._jobs, self.gpu_note, grow=self._jobs)
        for setting in (self.threads, self.memory, self.device):
            layout.addSpacing(GAP)
            layout.addWidget(label(setting.accessibleName(), "muted"))
            layout.addWidget(setting)
        layout.setStretchFactor(self.gpu_note, 1)
        layout.setContentsMargins(PAD, 2, GAP, 2)
        self.addPermanentWidget(holding(layout), 1)
        runner.started.connect(self._on_started)
        runner.ended.connect(self._on_ended)
        survey = Job("Looking for devices", lambda request, progress: survey_devices(), None)
        survey.succeeded.connect(self._on_surveyed)
        runner.submit(survey)

    def compute(self) -> Compute:
        threads, memory = round(self.threads.value()), round(self.memory.value() * _BYTES_PER_GB)
        return Compute(self.device.currentData(), threads or None, ask_first=True, max_memory=memory or None)

    def cancel_all(self) -> None:
        for job, shown in self.rows.items():
            if not job.must_finish:
                shown.cancel_button.click()

    def _on_surveyed(self, survey: Survey) -> None:
        chosen = self.device.currentData()
        choices = dict(survey.choices)
        choices.setdefault(chosen, chosen)  # a job will say why it is not available
        self.device.clear()
        for name, text in choices.items():
            self.device.addItem(text, name)
        self.device.setCurrentIndex(self.device.findData(chosen))
        self.gpu_note.setText(f"! {survey.obstacle}")
        self.gpu_note.setVisible(bool(survey.obstacle))

    def _on_started(self, job: Job) -> None:
        self.rows[job] = JobRow(job)
        self._jobs.addWidget(self.rows[job])
        self.note.hide()

    def _on_ended(self, job: Job) -> None:
        finished = self.rows.pop(job)
        finished.hide()
        finished.deleteLater()
        self.note.setVisible(not self.rows)
