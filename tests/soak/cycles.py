"""The real window, driven through cycles of open, run, cancel and close while its resources are counted."""

import gc
import time
from dataclasses import dataclass

import numpy as np
import psutil
from PySide6.QtCore import QEvent
from PySide6.QtWidgets import QApplication

from gui.shell.catalogue import PANELS
from gui.shell.user_data import UserData
from gui.shell.window import MainWindow
from tests import builders
from tests.support import write_lines

# What may come and go: a pool's idle threads, and the allocator's own slack.
_SLACK = {"threads": 2, "processes": 0, "handles": 2, "widgets": 0, "megabytes": 40}
_PATIENCE_SECONDS = 180


@dataclass
class Usage:
    """Of the window and its children together."""

    threads: int
    processes: int
    handles: int
    widgets: int
    megabytes: int

    @classmethod
    def now(cls, window):
        child = window.runner.process.pid
        family = [psutil.Process(), *([(own := psutil.Process(child)), *own.children(recursive=True)] if child else [])]
        return cls(
            sum(process.num_threads() for process in family),
            len(psutil.Process().children(recursive=True)),
            sum(process.num_handles() if psutil.WINDOWS else process.num_fds() for process in family),
            len(QApplication.allWidgets()),
            round(sum(process.memory_info().rss for process in family) / 1e6),
        )

    def growth_since(self, earlier):
        growth = {name: getattr(self, name) - getattr(earlier, name) for name in _SLACK}
        return {name: amount for name, amount in growth.items() if amount > _SLACK[name]}


def soak(folder, seed, cycles, report=lambda text: None):
    """The usage once every path has been taken a few times, and at the end."""
    random = np.random.default_rng(seed)
    model = builders.language_model(folder / "model")
    tokens = write_lines(folder / "ids.jsonl", random.integers(384, size=(40, 24)).tolist())
    examples = [example.path for entry in PANELS for example in entry.examples]
    entry = next(entry for entry in PANELS if entry.name == "Compare")
    window = MainWindow(UserData(folder / "user_data"), "light")
    window.show()

    def wait(seconds=_PATIENCE_SECONDS):
        deadline = time.monotonic() + seconds
        while window.runner.is_busy and time.monotonic() < deadline:
            QApplication.processEvents()
            time.sleep(0.002)
        assert seconds < _PATIENCE_SECONDS or not window.runner.is_busy
        QApplication.processEvents()
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)

    def cycle(example, cancel_after):
        """How long the run took."""
        window.open(example)
        wait()
        assert window.current_panel.shown_result, window.banner.text()
        window.show_form(entry)
        panel = window.current_panel
        panel.form.reference.set(model)
        panel.form["tokens"].set(tokens)
        panel.form.variants["q4_0"].setChecked(True)
        started = time.monotonic()
        panel.form.start_button.click()
        if cancel_after is not None:
            wait(cancel_after)
            if panel.job in window.status.rows:
                window.status.rows[panel.job].cancel_button.click()
        wait()
        assert panel.shown_result or panel.banner.text().startswith("Cancelled"), panel.banner.text()
        while window.sidebar.results:
            window.show_result(window.sidebar.results[0])
            window.sidebar.close_current()
        wait()
        return time.monotonic() - started

    def settled():
        cycle(examples[0], None)  # so that the model process is there, and has been used, at every count
        gc.collect()
        time.sleep(0.5)  # the model process collects its garbage after it has answered
        return Usage.now(window)

    try:
        seconds = min(cycle(example, None) for example in examples * 2)
        before = settled()
        report(f"after warming up: {before}")
        for number in range(1, cycles + 1):
            cycle(examples[number % len(examples)], random.uniform(0, 1.2) * seconds)
            if number % 50 == 0 and number < cycles:
                report(f"after {number} cycles: {settled()}")
        return before, settled()
    finally:
        window.runner.cancel_all()
        wait()
        window.close()
        window.deleteLater()
