"""Garbage is collected between Qt's events, never wherever an allocation happens to start it.

A collection frees widgets that have no parent, which pyqtgraph makes. Qt crashes if that happens in a worker thread, or
while it goes through all widgets to restyle them.
"""

import gc

from PySide6.QtCore import QObject, QTimer

_TICK_MS = 250


def collect_between_events(owner: QObject) -> None:
    """For as long as `owner` lives. The timer also lets Python run signal handlers while Qt waits for events."""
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
