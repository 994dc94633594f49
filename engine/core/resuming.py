"""This module says where a job that gives a run keeps its progress, and what a resumed one must match."""

import os
import tempfile
import uuid
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from engine import __version__
from engine.core.checkpoint import (
    SUFFIX,
    Checkpoint,
    LiveInput,
    Pieces,
    discard,
    folder_for,
    is_checkpoint,
    is_in_use,
    keeping_progress,
)
from engine.core.files import changed_while_read
from engine.core.folders import data_folder
from engine.core.hashing import full_state_of, hash_content
from engine.core.options import Request
from engine.core.progress import Progress
from engine.core.results import Provenance
from engine.core.unfinished import Unfinished, list_unfinished

# These read rows and add them up. Like the number of threads, they can change only the last digits.
_HARMLESS_PACKAGES = ("python", "numpy", "numba")


class Resumable(Protocol):
    """This is the request of a job that may be given a run file."""

    @property
    def out(self) -> Path | None: ...
    @property
    def resume(self) -> bool: ...
    @property
    def force(self) -> bool: ...
    def command(self) -> str: ...


@contextmanager
def keeping_run(
    request: Resumable, kind: str, title: str, progress: Progress, folder: Path | None = None, rank: int = 0
) -> Iterator[Checkpoint]:
    """Keep a job's progress until the block, which should also write the run file, has ended well.

    Earlier attempts at the same command are then discarded too, unless they read other bytes. Ranks give the `folder`
    that they agreed on.
    """
    listed_as = f"{request.out.name}: {title}" if request.out else title
    run = Unfinished.of(folder or progress_folder(request), kind, listed_as, request)
    with keeping_progress(run, progress, resume=request.resume, force=request.force, rank=rank) as checkpoint:
        yield checkpoint
    for attempt in _earlier_attempts(run.command):
        if checkpoint.supersedes(Pieces(Path(attempt.folder))):
            discard(attempt)


@contextmanager
def keeping_unlisted(inputs: Mapping[str, object], progress: Progress) -> Iterator[Checkpoint]:
    """Keep the progress of work that no command repeats. It is resumed whenever the same inputs are given again."""
    inputs = {"the version of anchorscope": __version__, **inputs}
    folder = data_folder() / "unfinished" / (hash_content(list(map(str, inputs.items())))[:32] + SUFFIX)
    run = _Unlisted(str(folder), "", "", "", "", None)
    with keeping_progress(run, progress, resume=is_checkpoint(folder), force=True) as checkpoint:
        checkpoint.begin(inputs)
        yield checkpoint


class _Unlisted(Unfinished):
    def add_to_list(self) -> None:
        """The list offers a run by its command, and this has none."""


def progress_folder(request: Resumable) -> Path:
    """Progress is saved beside the run file. A job without one gets a folder among the user's data."""
    if request.out:
        return folder_for(request.out)
    if request.resume and (attempts := _earlier_attempts(request.command())):
        return Path(attempts[0].folder)
    home = data_folder()
    is_writable = os.access(next(folder for folder in (home, *home.parents) if folder.exists()), os.W_OK)
    return (home / "unfinished" if is_writable else Path(tempfile.gettempdir())) / (uuid.uuid4().hex + SUFFIX)


def what_must_match(
    provenance: Provenance, inputs: Mapping[str, object], request: Request, device_label: str
) -> dict[str, object]:
    """Add the versions, the settings and the kind of device to a job's inputs, for `Checkpoint.begin`."""
    versions = {
        f"the version of {package}": version
        for package, version in provenance.versions.items()
        if package not in _HARMLESS_PACKAGES
    }
    return {**versions, **inputs, **request.settings_to_resume(), "the device": device_label.partition(":")[0]}


def fingerprint_of(sha256: str) -> str:
    return f"sha256:{sha256[:16]}"


class WatchedInput(LiveInput):
    """Its files are hashed once it has been made, and read later. They are hashed again if they have been touched."""

    def __init__(self, name: str, paths: Sequence[Path]) -> None:
        self.name, self._paths, self._file_state = name, paths, _file_state(paths)

    @abstractmethod
    def has_changed(self) -> bool:
        """Hash it again, and tell whether that gives another hash."""

    def vouch(self) -> None:
        """Files that have been deleted can no longer be read, so the run may go on with what it has of them."""
        if (state := _file_state(self._paths)) not in (self._file_state, None):
            if self.has_changed():
                raise changed_while_read(self.name)
            self._file_state = state


def _earlier_attempts(command: str) -> list[Unfinished]:
    return [
        run
        for run in list_unfinished()
        if (run.command, run.working_folder) == (command, str(Path.cwd()))
        and not run.request["out"]
        and not is_in_use(Path(run.folder))
    ]


def _file_state(paths: Sequence[Path]) -> object:
    """Give a value that changes when one of the files may have, or None if one has gone."""
    try:
        return list(map(full_state_of, paths))
    except FileNotFoundError:
        return None
