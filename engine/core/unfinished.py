"""The user's list of unfinished runs, from which the window offers to go on with them.

How to repeat a job is kept here, in the user's own data folder, and never read from a checkpoint: a request can name a
program to run, and a checkpoint may have come from anyone.
"""

import os
import pkgutil
from collections.abc import Callable
from contextlib import chdir, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import platformdirs

from engine.core.errors import AnchorscopeError
from engine.core.hashing import hash_bytes
from engine.core.output import write_file
from engine.core.progress import Progress

HOME_VARIABLE = "ANCHORSCOPE_HOME"


def data_folder() -> Path:
    """Where settings, logs and copies of recent results are kept."""
    return Path(os.environ.get(HOME_VARIABLE) or platformdirs.user_data_path("anchorscope", appauthor=False))


@dataclass(frozen=True)
class Unfinished:
    folder: str  # of its checkpoint
    kind: str  # of the result that it will give
    title: str
    command: str
    working_folder: str
    job: str  # module:function
    request_type: str  # module:class
    request: Any  # as JSON values
    version: int = 1

    @classmethod
    def of(cls, folder: Path, kind: str, title: str, job: Callable[[Any, Progress], Any], request: Any) -> "Unfinished":
        """`request` is a dataclass with a `resume` field and a `command()`; `job` is a function of a module."""
        return cls(
            str(folder.absolute()),
            kind,
            title,
            request.command(),
            str(Path.cwd()),
            f"{job.__module__}:{job.__qualname__}",
            f"{type(request).__module__}:{type(request).__qualname__}",
            msgspec.to_builtins(request, enc_hook=os.fspath),
        )

    def enlist(self) -> None:
        with suppress(AnchorscopeError, OSError):  # --resume needs no list, so a read-only home must not stop a job
            write_file(self._note, msgspec.json.encode(self), force=True)

    def delist(self) -> None:
        with suppress(OSError):
            self._note.unlink()

    @property
    def _note(self) -> Path:
        return data_folder() / "unfinished" / f"{hash_bytes(os.fsencode(self.folder))[:16]}.json"


def list_unfinished() -> list[Unfinished]:
    """Newest first."""
    runs = []
    for note in (data_folder() / "unfinished").glob("*.json"):
        with suppress(OSError, msgspec.MsgspecError):
            run = msgspec.json.decode(note.read_bytes(), type=Unfinished)
            if Path(run.folder).is_dir():
                runs.append((note.stat().st_mtime, run))
    return [run for _, run in sorted(runs, key=lambda dated: -dated[0])]


def resume(run: Unfinished, progress: Progress) -> Any:
    """A job that goes on with a listed run. It changes the working folder, so it needs a process to itself."""
    request = msgspec.convert(run.request, pkgutil.resolve_name(run.request_type), dec_hook=lambda _, text: Path(text))
    request = replace(request, resume=True, compute=replace(request.compute, ask_first=False))
    with chdir(run.working_folder):
        return pkgutil.resolve_name(run.job)(request, progress)
