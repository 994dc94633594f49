"""The saved progress of a long job is a folder of sealed pieces, which is removed when the job has ended well.

A piece is written whole or not at all, and one that is damaged counts as unsaved. Its name, up to any hyphen, tells
migrations its kind. A job saves its progress so:

    run = Unfinished.of(folder_for(request.out), "training", title, request)
    with keeping_progress(run, progress, resume=request.resume, force=request.force) as checkpoint:
        checkpoint.begin({"the data": its_hash, "the seed": request.seed})
        state = checkpoint.load("state", State) or State()
        ...  # work, call `checkpoint.save` whenever `checkpoint.is_due`, and write the output

A job that gives a run enters through `resuming.keeping_run`. Work that falls into units goes through `keeping_units`.
"""

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import GenericAlias
from typing import Generic, TypeVar, cast

import filelock

from engine.core.errors import AnchorscopeError
from engine.core.findings import AuditLog
from engine.core.migrations import PROGRESS_MIGRATIONS
from engine.core.output import remove_drafts
from engine.core.progress import Notice, Progress, Saved
from engine.core.sealed_zip import SealedFormat
from engine.core.unfinished import Unfinished
from engine.core.wording import count, excerpt, short_path

T = TypeVar("T")

PIECE = SealedFormat("anchorscope-progress", version=5, migrations=PROGRESS_MIGRATIONS)
SUFFIX = ".unfinished"
FILE_SUFFIX = ".built"

_PIECE_SUFFIX = ".piece"
_INPUTS = "inputs"
_SECONDS_BETWEEN_SAVES = 1, 30  # the least and the most
_SECONDS_FOR_A_LOOK = 0.5  # `is_in_use` holds the lock for a moment
_SHARE_AT_RISK = 0.05  # of the time worked so far
_START_AGAIN = "discard the saved progress (--force in place of --resume)."


@dataclass(frozen=True, order=True)
class Prefix:
    """A prefix identifies the first bytes of a file."""

    byte_count: int
    sha256: str


class LiveInput(ABC):
    """The job goes on reading this input from disk. Its name is for messages: only its content must match."""

    name: str
    fingerprint: str  # what is known of its content before the work starts
    is_hashed = True  # whether that is a hash of all of it

    @abstractmethod
    def vouch(self) -> Prefix | None:
        """Raise if it has changed under the job. Unless it `is_hashed`, give all that has been read."""

    def starts_with(self, prefixes: Sequence[Prefix]) -> bool:
        """Tell whether it holds what `vouch` gave in an earlier run."""
        return not prefixes


def folder_for(output: Path) -> Path:
    return output.with_name(output.name + SUFFIX)


def is_checkpoint(path: Path) -> bool:
    return (path / (_INPUTS + _PIECE_SUFFIX)).is_file()


class Pieces:
    """This class reads a checkpoint's folder, and writes nothing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def names(self, prefix: str = "") -> list[str]:
        return sorted(path.stem for path in _files(self.folder, f"{prefix}*{_PIECE_SUFFIX}") if path.stem != _INPUTS)

    def load(self, name: str, schema: type[T]) -> T | None:
        """Return the piece, or None if it was never saved or is damaged."""
        return self._load_part(name, "value", schema)

    def prefixes(self) -> dict[str, set[Prefix]]:
        """Return, by input, the bytes that the saved work came from, where `begin` was given no hash of them."""
        found: dict[str, set[Prefix]] = {}
        for name in self.names():
            for role, prefix in (self._load_part(name, "read", dict[str, Prefix]) or {}).items():
                found.setdefault(role, set()).add(prefix)
        return found

    def _load_part(self, name: str, part: str, schema: type[T]) -> T | None:
        path = self._path(name)
        try:
            if not (path.is_file() and PIECE.check(path, AuditLog(), Progress())):
                return None
        except AnchorscopeError:
            return None
        with PIECE.read(path, kind=name.partition("-")[0]) as reader:
            return reader.restore(reader.index[part], schema) if part in reader.index else None

    def _path(self, name: str) -> Path:
        return self.folder / (name + _PIECE_SUFFIX)


class Checkpoint(Pieces):
    """Get one from `keeping_progress`, and `begin` it before the first `load` or `save`."""

    def __init__(self, run: Unfinished, progress: Progress) -> None:
        super().__init__(Path(run.folder))
        self._run, self._progress = run, progress
        self._begun = self._saved = time.monotonic()
        self._is_listed = False
        self._given: dict[str, str] = {}
        self._live: dict[str, LiveInput] = {}

    def begin(self, inputs: Mapping[str, object]) -> None:
        """Record all that the result depends on, by names such as "the text". Saved work must match it.

        A refusal explains the first that changed, so causes should come before their effects.
        """
        self._live = {name: value for name, value in inputs.items() if isinstance(value, LiveInput)}
        self._given = {
            name: value.fingerprint if isinstance(value, LiveInput) else str(value) for name, value in inputs.items()
        }
        if self.names():
            self._require_same_inputs()
            self._require_same_bytes()
            self._tell()
        else:
            self._write(_INPUTS, self._given)
        self._begun = self._saved = time.monotonic()

    @property
    def is_due(self) -> bool:
        """Tell whether it is time to save. Saves grow rarer as a job goes on, so that a long one makes few pieces."""
        least, most = _SECONDS_BETWEEN_SAVES
        return time.monotonic() - self._saved >= min(max(least, (self._saved - self._begun) * _SHARE_AT_RISK), most)

    def save(self, name: str, value: object) -> None:
        """Store plain values, dataclasses and arrays, in place of any piece of that name."""
        self._write(name, value, read=self.vouch())
        self._saved = time.monotonic()
        self._tell()

    def vouch(self) -> dict[str, Prefix]:
        """Raise if an input has changed under the job. Give what has been read of those that have no hash yet."""
        return {role: prefix for role, live in self._live.items() if (prefix := live.vouch())}

    def file(self, name: str) -> Path:
        """Give the place of a finished file that is too large to be a piece. It goes when the pieces do."""
        return self.folder / (name + FILE_SUFFIX)

    def clear(self, keeping: tuple[str, ...] = ()) -> None:
        """Drop the saved work, but for the pieces whose names start so.

        The inputs stay until `begin` replaces them, as another rank may be doing.
        """
        pieces = [self._path(name) for name in self.names() if not name.startswith(keeping)]
        for path in (*pieces, *_files(self.folder, f"*{FILE_SUFFIX}")):
            path.unlink(missing_ok=True)

    def supersedes(self, other: Pieces) -> bool:
        """Tell whether the work saved in another folder is known to have had the same inputs as this job."""
        return other.load(_INPUTS, dict[str, str]) == self._given and not other.prefixes()

    def _require_same_inputs(self) -> None:
        if (recorded := self.load(_INPUTS, dict[str, str])) is None:
            raise AnchorscopeError(
                "The unfinished run cannot be resumed, because the record of its inputs is damaged.",
                f"To start again, {_START_AGAIN}",
            )
        given = self._given
        if changed := [name for name in given | recorded if recorded.get(name) != given.get(name)]:
            first, *others = changed
            before, now = (excerpt(side.get(first, "absent"), 80) for side in (recorded, given))
            subject = self._live[first].name if first in self._live else "it"
            also = f" So did {' and '.join(others)}." if others else ""
            raise _changed(first, f"{subject} was {before}, and is now {now}.{also}")

    def _require_same_bytes(self) -> None:
        if all(live.is_hashed for live in self._live.values()):
            return  # without reading every piece
        saved = self.prefixes()
        for role, live in self._live.items():
            if role in saved and not live.starts_with(sorted(saved[role])):
                raise _changed(role, f"{live.name} does not hold the bytes that the saved rows came from.")

    def _write(self, name: str, value: object, **parts: object) -> None:
        with PIECE.write(self._path(name), {"value": value, **parts}, force=True):
            pass

    def _tell(self) -> None:
        if not self._is_listed:
            self._is_listed = True
            self._run.add_to_list()
            self._progress.tell(Saved(self.folder))


class Units(Generic[T]):
    """It holds what each finished unit of a job's work gave, by the unit's number. Get one from `keeping_units`."""

    def __init__(self, checkpoint: Checkpoint | None, name: str, schema: type[T]) -> None:
        self._checkpoint, self._prefix = checkpoint, f"{name}-"
        self._unsaved: dict[int, T] = {}
        self.done: dict[int, T] = {}
        if checkpoint:
            piece_schema = cast(type[dict[int, T]], GenericAlias(dict, (int, schema)))
            for piece in checkpoint.names(self._prefix):
                self.done |= checkpoint.load(piece, piece_schema) or {}

    def add(self, number: int, value: T) -> None:
        self.done[number] = self._unsaved[number] = value
        if self._checkpoint and self._checkpoint.is_due:
            self.save()

    def save(self) -> None:
        if self._checkpoint and self._unsaved:
            self._checkpoint.save(self._prefix + uuid.uuid4().hex, self._unsaved)
            self._unsaved = {}

    def announce(self, total: int, noun: str, progress: Progress) -> None:
        if self.done:
            progress.report(Notice(f"Resuming: {len(self.done):,} of {count(total, noun)} are saved."))


@contextmanager
def keeping_units(checkpoint: Checkpoint | None, name: str, schema: type[T]) -> Iterator[Units[T]]:
    """Give the units that were saved under this name, and save the new ones however the block ends."""
    units = Units(checkpoint, name, schema)
    with saving_afterwards(units.save):
        yield units


@contextmanager
def keeping_progress(
    run: Unfinished, progress: Progress, *, resume: bool, force: bool, rank: int = 0
) -> Iterator[Checkpoint]:
    """Hold the run's folder for the block, which should also write the job's output.

    Saved work is used with `resume`, discarded with `force`, and otherwise protected. Where several processes share a
    job, rank 0 enters first and leaves last.
    """
    checkpoint = Checkpoint(run, progress)
    folder, has_ended_well = checkpoint.folder, False
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(folder / f"{rank}.lock", timeout=_SECONDS_FOR_A_LOOK))
        except filelock.Timeout:
            raise AnchorscopeError(
                f"Another run is already writing {short_path(folder).removesuffix(SUFFIX)}.",
                "Wait for it to end, or choose another name.",
            ) from None
        if not rank:
            remove_drafts(folder.with_name(folder.name.removesuffix(SUFFIX)))
        if not resume and checkpoint.names():
            if not force:
                raise AnchorscopeError(
                    f"{short_path(folder)} holds an unfinished run, and was kept.",
                    "Resume it (--resume), or discard it (--force).",
                )
            checkpoint.clear()
        elif resume and not checkpoint.names() and not rank:
            progress.report(Notice("No progress had been saved, so this starts from the beginning."))
        try:
            yield checkpoint
            has_ended_well = True
        finally:
            if has_ended_well or not (checkpoint.names() or rank):
                checkpoint.clear()
                held.close()  # Windows cannot remove a file that is open
                discard(run)


@contextmanager
def saving_afterwards(save: Callable[[], object]) -> Iterator[None]:
    """Save however the block ends. What stopped a job matters more than a failure to save, so it is what is raised."""
    try:
        yield
    except BaseException:
        with suppress(AnchorscopeError):
            save()
        raise
    save()


def discard(run: Unfinished) -> None:
    """Remove a run's saved progress, with any half-written files, and nothing else."""
    folder = Path(run.folder)
    for pattern in (f"*{_PIECE_SUFFIX}", f"*{FILE_SUFFIX}", "*.lock", ".*.part"):
        for path in _files(folder, pattern):
            with suppress(OSError):
                path.unlink()
    with suppress(OSError):
        folder.rmdir()
    run.remove_from_list()


def is_in_use(folder: Path) -> bool:
    if not (lock := folder / "0.lock").exists():
        return False
    try:
        with filelock.FileLock(lock, timeout=0):
            return False
    except OSError:  # filelock's Timeout is one
        return True


def _changed(what: str, how: str) -> AnchorscopeError:
    return AnchorscopeError(
        f"The unfinished run cannot be resumed, because {what} changed: {how}",
        f"Put it back as it was, or {_START_AGAIN}",
    )


def _files(folder: Path, pattern: str) -> list[Path]:
    """Ranks tidy up together, so another may remove the folder while it is being listed."""
    try:
        return list(folder.glob(pattern))
    except FileNotFoundError:
        return []
