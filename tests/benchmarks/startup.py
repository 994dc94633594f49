"""From process start to the first paint, against an empty pyqtgraph window."""

import os
import subprocess
import sys
from functools import partial

from gui.system import has_display
from tests.benchmarks.measure import Figure, best_seconds

# Both programs end the moment a window they show has been painted.
_EXIT_ON_PAINT = """
import os
from PySide6.QtCore import QEvent, QObject, QTimer
from PySide6.QtWidgets import QApplication, QWidget

class Watch(QObject):
    def eventFilter(self, watched, event):
        if event.type() == QEvent.Type.Paint:
            QTimer.singleShot(0, lambda: os._exit(0))
        return False

def show(widget, show=QWidget.show):
    QApplication.instance().installEventFilter(Watch(widget))
    show(widget)
"""
_OURS = "from gui import launch; from gui.shell.window import MainWindow; MainWindow.show = show; launch.main([])"
_PEER = (
    "import pyqtgraph as pg; app = pg.mkQApp(); plot = pg.PlotWidget(); plot.resize(1280, 720); show(plot); app.exec()"
)


def run(scratch):
    environment = (
        os.environ | {"XDG_DATA_HOME": str(scratch)} | ({} if has_display() else {"QT_QPA_PLATFORM": "offscreen"})
    )

    def start(program):
        subprocess.run(
            [sys.executable, "-c", _EXIT_ON_PAINT + program],
            env=environment,
            check=True,
            capture_output=True,
            timeout=60,
        )

    ours, peer = best_seconds(partial(start, _OURS), partial(start, _PEER), rounds=7)
    yield Figure(
        "Start-up, times an empty pyqtgraph window", ours / peer, at_most=1.8, detail=f"{ours:.2f} against {peer:.2f} s"
    )
