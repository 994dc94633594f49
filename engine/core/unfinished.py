"""The user's unfinished runs are listed, so that the window can offer to go on with them.

How to repeat a job is kept here, in the user's own data folder, and never read from a checkpoint: a request can name a
program to run, and a checkpoint may have come from anyone.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from engine.core.errors import AnchorscopeError
from engine.core.folders import data_folder
from engine.core.hashing import hash_bytes
from engine.core.migrations import unfinished_1_to_2
from engine.core.output import write_file

VERSION = 2


@dataclass(frozen=True)
class Unfinished:
    folder: str  # of its checkpoint
    kind: str  # of the result that it will give
    title: str
    command: str
    working_folder: str
    request: Any  # as JSON values
    version: int = VERSION

    @classmethod
    def of(cls, folder: Path, kind: str, title: str, request: Any) -> "Unfinished":
        """`request` is a dataclass with a `resume` field and a `command()`."""
        fields = msgspec.to_builtins(request, enc_hook=os.fspath)
        return cls(str(folder.absolute()), kind, title, request.command(), str(Path.cwd()), fields)

    def add_to_list(self) -> None:
        with suppress(AnchorscopeError, OSError):  # --resume needs no list, so a read-only home must not stop a job
            write_file(self._note, msgspec.json.encode(self), force=True)

    def remove_from_list(self) -> None:
        with suppress(OSError):
            self._note.unlink()

    @property
    def _note(self) -> Path:
        return data_folder() / "unfinished" / f"{hash_bytes(os.fsencode(self.folder))[:16]}.json"


def list_unfinished() -> list[Unfinished]:
    """List the unfinished runs, newest first. What a newer program listed is left to that program."""
    runs = []
    for note in (data_folder() / "unfinished").glob("*.json"):
        with suppress(OSError, msgspec.MsgspecError):
            run = msgspec.json.decode(note.read_bytes(), type=Unfinished)
            if run.version <= VERSION and Path(run.folder).is_dir():
                if run.version == 1:
                    unfinished_1_to_2(run.request)
                    run = replace(run, version=2)
                runs.append((note.stat().st_mtime, run))
    return [run for _, run in sorted(runs, key=lambda dated: -dated[0])]
