"""What the window remembers between starts: the theme, recent items, and results that took a model to make."""

import re
import uuid
from datetime import datetime
from pathlib import Path

from PySide6.QtCore import QSettings

from engine.core.folders import data_folder
from engine.core.progress import Progress
from engine.core.results import Result

SETTINGS_VERSION = 1
RECENT_COUNT = 10
KEPT_RUN_COUNT = 30


class Memory:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or data_folder()
        self._settings = QSettings(str(self.folder / "window.ini"), QSettings.Format.IniFormat)
        self._settings.setValue("version", self._settings.value("version", SETTINGS_VERSION))

    @property
    def theme(self) -> str:
        return str(self._settings.value("theme", "system"))

    @theme.setter
    def theme(self, name: str) -> None:
        self._settings.setValue("theme", name)

    @property
    def recent(self) -> list[Path]:
        stored = self._settings.value("recent", [], list)
        return [Path(entry) for entry in stored] if isinstance(stored, list) else []

    def remember(self, path: Path) -> None:
        paths = dict.fromkeys([path.absolute(), *self.recent])
        self._settings.setValue("recent", [str(entry) for entry in paths][:RECENT_COUNT])

    def forget_recent(self) -> None:
        self._settings.remove("recent")

    def keep(self, result: Result, progress: Progress) -> Path:
        """Save a result where closing the window cannot lose it, and drop the oldest. It runs as a job."""
        from engine.runs.run_file import SUFFIX, save_run

        folder = self.folder / "runs" / f"{datetime.now():%Y%m%d-%H%M%S%f}-{uuid.uuid4().hex[:6]}"
        path = folder / (file_stem(result.title) + SUFFIX)
        save_run(result, path)
        for old in sorted(folder.parent.glob(f"[0-9]*-*-*/*{SUFFIX}"))[:-KEPT_RUN_COUNT]:
            old.unlink()
            if not any(old.parent.iterdir()):
                old.parent.rmdir()
        return path


def file_stem(title: str) -> str:
    """A title as a file name that every operating system accepts."""
    return re.sub(r"[^\w\-]+", " ", title)[:60].strip() or "run"
