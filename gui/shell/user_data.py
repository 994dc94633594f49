"""Between starts, the window remembers the theme, recent items, and results that took a model to make."""

import os
import re
import unicodedata
import uuid
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from weakref import WeakKeyDictionary

from PySide6.QtCore import QSettings

from engine.core.errors import AnchorscopeError
from engine.core.folders import data_folder
from engine.core.progress import Progress
from engine.core.results import Result
from engine.core.wording import short_path

SETTINGS_VERSION = 1
OPENED_COUNT = 10

_SUFFIX = ".ascope"  # run_file's, which is too slow to import while the window opens
_OWN_FOLDER = re.compile(r"\d{8}-\d{12}-[0-9a-f]{6}")  # of one run: its date, its time and a random part


class UserData:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or data_folder()
        self.kept = KeptRuns(self.folder / "runs")
        self.cases = self.folder / "cases.jsonl"
        # For each open result, the file that it was opened from and the copies of it since, the latest last.
        self.files: WeakKeyDictionary[Result, tuple[Path, ...]] = WeakKeyDictionary()
        self._settings = QSettings(str(self.folder / "window.ini"), QSettings.Format.IniFormat)
        self._settings.setValue("version", self._settings.value("version", SETTINGS_VERSION))

    @property
    def theme(self) -> str:
        return str(self._settings.value("theme", "system"))

    @theme.setter
    def theme(self, name: str) -> None:
        self._settings.setValue("theme", name)

    @property
    def opened(self) -> list[Path]:
        """Return the paths that were last opened or written, in any window."""
        self._settings.sync()
        stored = self._settings.value("recent", [], list)
        paths = [Path(entry) for entry in stored] if isinstance(stored, list) else []
        return [path for path in paths if path not in self.kept or path.exists()]

    @property
    def recent(self) -> list[Path]:
        """Return what was last opened, then every other kept run."""
        return list(self._recent())

    def latest(self, most: int) -> list[Path]:
        return list(islice(self._recent(), most))

    def remember(self, path: Path) -> None:
        self._store(list(dict.fromkeys([path.absolute(), *self.opened]))[:OPENED_COUNT])

    def forget(self, *paths: Path) -> None:
        """It deletes nothing, so a kept run stays among the recent items."""
        self._store([path for path in self.opened if path not in paths])

    def keep(self, result: Result, progress: Progress) -> Path:
        """Save a result where it stays until the user deletes it. It runs as a job."""
        self.files[result] = *self.files.get(result, ()), (path := self.kept.add(result))
        return path

    def _recent(self) -> Iterator[Path]:
        yield from (opened := self.opened)
        yield from (path for path in self.kept if path not in opened)

    def _store(self, paths: list[Path]) -> None:
        self._settings.setValue("recent", [str(path) for path in paths])
        self._settings.sync()  # at once, or this would later overwrite what another window has added


class KeptRuns:
    """These are copies of results. Their folder is the only record of them, so every window lists them all."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

    def add(self, result: Result) -> Path:
        from engine.runs.run_file import save_run

        own = self.folder / f"{datetime.now():%Y%m%d-%H%M%S%f}-{uuid.uuid4().hex[:6]}"
        save_run(result, path := own / (file_stem(result.title) + _SUFFIX))
        return path

    def __iter__(self) -> Iterator[Path]:
        """Yield the newest first. Each is looked for on demand, so the first few of thousands come quickly."""
        for folder in sorted(_names_in(self.folder), reverse=True):
            paths = (self.folder / folder / name for name in _names_in(self.folder / folder))
            yield from (path for path in paths if path in self)

    def __contains__(self, path: Path) -> bool:
        is_in_place = path.parent.parent == self.folder and bool(_OWN_FOLDER.fullmatch(path.parent.name))
        return is_in_place and path.suffix == _SUFFIX and not (path.is_symlink() or path.parent.is_symlink())

    def delete(self, path: Path) -> None:
        if path not in self or _was_named_by_the_user(path):
            raise AnchorscopeError(
                f"{short_path(path)} is a file of your own, and was not deleted.", "Delete it in your file manager."
            )
        path.unlink(missing_ok=True)  # another window may have been first
        with suppress(OSError):  # it holds something else
            path.parent.rmdir()


def file_stem(title: str) -> str:
    """Turn a title into a file name that every operating system accepts."""
    return re.sub(r"[^\w\-]+", " ", title)[:60].strip() or "run"


def _was_named_by_the_user(path: Path) -> bool:
    """A copy is named after its title. One that is too damaged to tell is of no use to anyone."""
    from engine.runs.run_file import RUN

    try:
        with RUN.read(path) as reader:
            stem = file_stem(reader.index["result"]["title"])
    except (AnchorscopeError, OSError):
        return False
    return unicodedata.normalize("NFC", stem) != unicodedata.normalize("NFC", path.stem)


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208, as thousands of Paths are slow to make and to sort
    except OSError:
        return []
