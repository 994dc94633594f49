"""The log file holds commands, stages, notices, and errors with their tracebacks. It never leaves the machine."""

import logging
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from engine.core.folders import data_folder
from engine.core.progress import Event, Notice, Saved, Step
from engine.core.redaction import without_credentials

log = logging.getLogger("anchorscope")
log.addHandler(logging.NullHandler())  # a program that only imports us decides for itself what is logged

_MOST_BYTES = 2**20  # in the file, and as much again in the one before it


class RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return without_credentials(super().format(record))


def log_file() -> Path:
    return data_folder() / "anchorscope.log"


def start_logging() -> None:
    for old in [handler for handler in log.handlers if isinstance(handler, RotatingFileHandler)]:
        log.removeHandler(old)
        old.close()
    logging.raiseExceptions = False  # a full disk must not bury the real error under the log's own
    with suppress(OSError):  # nor must a read-only home stop a job
        data_folder().mkdir(parents=True, exist_ok=True)
        handler = RotatingFileHandler(log_file(), "a", _MOST_BYTES, 1, "utf-8", errors="backslashreplace")
        handler.setFormatter(RedactingFormatter("%(asctime)s [%(process)d] %(levelname)s %(message)s"))
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.propagate = False


def log_event(event: Event) -> None:
    """A stage is logged when it begins."""
    if isinstance(event, Notice):
        log.info("%s", event.text)
    elif isinstance(event, Saved):
        log.info("Saving progress in %s", event.folder)
    elif isinstance(event, Step) and not event.fraction:
        log.info("%s", event.stage)
