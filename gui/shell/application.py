"""This module starts and ends the Qt application."""

import gc
import signal
import sys
import tempfile
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType

from PySide6.QtCore import QBuffer, QEventLoop, QObject, QTimer
from PySide6.QtWidgets import QApplication

from engine import __version__
from engine.core.errors import AnchorscopeError, explain
from engine.core.log import log, start_logging
from engine.core.output import check_output, write_file
from engine.core.redaction import without_credentials
from engine.core.results import ExitStatus
from engine.models.devices import Compute
from gui.shell.user_data import UserData
from gui.shell.window import MainWindow

_TICK_MS = 250


_SETTLE_MS = 150
_SMALLEST_POINT_SIZE = 10


def collect_between_events(owner: QObject) -> None:
    """Collect garbage on a timer while `owner` lives. That also lets Python run signal handlers while Qt waits."""
    gc.disable()
    timer = QTimer(owner, interval=_TICK_MS)
    timer.timeout.connect(_collect_what_is_due)
    timer.start()


def _collect_what_is_due() -> None:
    due = [
        generation
        for generation, (seen, limit) in enumerate(zip(gc.get_count(), gc.get_threshold(), strict=True))
        if seen > limit
    ]
    if due:
        gc.collect(due[-1])


def run_window(
    paths: Sequence[Path], theme: str | None, device: str | None, screenshot: Path | None, *, force: bool
) -> int:
    start_logging()
    log.info("anchorscope %s: the window", __version__)
    try:
        compute = Compute(device or "auto")
        if screenshot:
            from engine.audit.protection import protect_inputs

            protect_inputs(screenshot, paths)
            check_output(screenshot, force=force)
        application = QApplication(["anchorscope"])
        font = application.font()
        font.setPointSizeF(max(font.pointSizeF(), _SMALLEST_POINT_SIZE))
        application.setFont(font)
        if screenshot is None:
            return _Session(MainWindow(UserData(), theme, compute.device)).run(paths)
        with tempfile.TemporaryDirectory() as scratch:  # a picture neither shows nor changes the user's recent items
            return _Session(MainWindow(UserData(Path(scratch)), theme, compute.device)).picture(
                paths, screenshot, force=force
            )
    except (AnchorscopeError, OSError) as error:
        _complain(explain(error))
        return ExitStatus.COULD_NOT_RUN


class _Session:
    def __init__(self, window: MainWindow) -> None:
        self._window = window
        self._status = ExitStatus.DONE
        sys.excepthook = self._on_uncaught
        for ending in (signal.SIGINT, signal.SIGTERM):
            signal.signal(ending, self._on_interrupt)
        collect_between_events(window)
        window.show()

    def run(self, paths: Sequence[Path]) -> int:
        self._window.open_all(paths)
        self._window.unfinished.refresh(announce=not paths)
        QApplication.exec()
        return self._status

    def picture(self, paths: Sequence[Path], out: Path, *, force: bool) -> int:
        window = self._window
        window.open_failed.connect(self._on_open_failed)
        window.open_all(paths)
        loop = QEventLoop()
        window.runner.idle.connect(lambda: QTimer.singleShot(_SETTLE_MS, loop.quit))
        loop.exec()
        buffer = QBuffer()
        window.grab().save(buffer, "PNG")
        window.close()
        if self._status is not ExitStatus.INTERRUPTED:
            write_file(out, bytes(buffer.data().data()), force=force)
        return self._status

    def _on_open_failed(self, error: AnchorscopeError) -> None:
        _complain(error)
        self._status = ExitStatus.COULD_NOT_RUN

    def _on_interrupt(self, *_: object) -> None:
        self._status = ExitStatus.INTERRUPTED
        self._window.close()

    def _on_uncaught(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        sys.stderr.write(without_credentials("".join(traceback.format_exception(kind, error, trace))))
        log.error("An error reached the window", exc_info=error)
        self._window.banner.show_error(explain(error))


def _complain(error: AnchorscopeError) -> None:
    sys.stderr.write(f"anchorscope: {error}\n")
