"""Outputs are written whole or not at all."""

import os
import shutil
import uuid
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from engine.core.errors import AnchorscopeError, ConsentNeeded
from engine.core.files import is_litter
from engine.core.progress import Notice, Progress
from engine.core.wording import size


def check_output(path: Path, *, force: bool) -> None:
    """Refuse an output file that cannot be written. Call it before long work, so that none is wasted."""
    if path.is_dir():
        raise AnchorscopeError(f"{path} is a folder.", "Name a file to write.")
    if (path.exists() and not (force and path.is_file())) or (path.is_symlink() and not force):
        raise _already_exists(path)
    _check_parent(path)


def check_output_folder(path: Path, own_names: Collection[str], *, force: bool) -> None:
    """Refuse an output folder. Even with `force`, only one that holds nothing but `own_names` is replaced."""
    if path.exists() and not path.is_dir():
        raise AnchorscopeError(f"{path} is a file.", "Name a folder to write.")
    present = {entry.name for entry in path.iterdir() if not is_litter(entry.name)} if path.exists() else set()
    if foreign := sorted(present.difference(name.partition("/")[0] for name in own_names)):
        raise AnchorscopeError(f"{path} holds other files, such as {foreign[0]}.", "Name a new or empty folder.")
    if present and not force:
        raise _already_exists(path)
    _check_parent(path)


def announce_disk_use(
    path: Path, byte_count: int, what: str, progress: Progress, *, ask_first: bool = False, scratch: int = 0
) -> None:
    """Say how much a large output will take, with `scratch` more while it is made. Refuse if there is no room."""
    free = shutil.disk_usage(_existing_parent(path)).free
    meanwhile = f", and {size(scratch)} more while it is made" if scratch else ""
    text = f"{what} will take {size(byte_count)} on disk{meanwhile}; {size(free)} is free."
    if byte_count + scratch > free:
        raise AnchorscopeError(text, "Free some space, or write something smaller.")
    if ask_first:
        raise ConsentNeeded(text)
    progress.report(Notice(text))


@contextmanager
def atomic_file(path: Path, *, force: bool) -> Iterator[BinaryIO]:
    """Open a file that takes the name `path` only if the block ends without an error."""
    check_output(path, force=force)
    with draft_of(path) as draft:
        with draft.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        check_output(path, force=force)  # another program may have written it meanwhile
        draft.replace(path)


def write_file(path: Path, data: bytes, *, force: bool) -> None:
    with atomic_file(path, force=force) as file:
        file.write(data)


def write_files(files: Mapping[Path, bytes], *, force: bool) -> None:
    """Write files among whatever else is there, or none if one of them may not be written."""
    for path in files:
        check_output(path, force=force)
    for path, data in files.items():
        write_file(path, data, force=force)


def write_folder(path: Path, files: Mapping[str, bytes], *, force: bool, other_names: Collection[str] = ()) -> None:
    """Write a folder that holds exactly `files`. One that it replaces may also hold `other_names`."""
    check_output_folder(path, [*files, *other_names], force=force)
    path = path.resolve()
    with draft_of(path) as draft, draft_of(path) as replaced:
        draft.mkdir()
        for name, data in files.items():
            write_file(draft / name, data, force=False)
        if path.exists():
            path.rename(replaced)
        try:
            draft.rename(path)
        except BaseException:
            if replaced.exists():
                replaced.rename(path)
            raise


def remove_drafts(path: Path) -> None:
    """Remove what a killed process left of its attempts to write `path`. No other process may be writing it."""
    for draft in path.parent.glob(f"{_draft_prefix(path)}*.part"):
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        else:
            draft.unlink(missing_ok=True)


def _draft_prefix(path: Path) -> str:
    """A draft is named by a hash of the file's name, because that name may already be as long as a name can be."""
    return f".{zlib.crc32(os.fsencode(path.name)):08x}-"


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """Give an unused name beside `path`, and clear it afterwards."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{_draft_prefix(path)}{uuid.uuid4().hex}.part")
    try:
        yield draft
    except OSError as error:
        raise AnchorscopeError(
            f"{path} could not be written: {error.strerror}.", "Check the free space and permissions."
        ) from error
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        else:
            draft.unlink(missing_ok=True)


def _existing_parent(path: Path) -> Path:
    return next(folder for folder in path.absolute().parents if folder.exists())


def _check_parent(path: Path) -> None:
    parent = _existing_parent(path)
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise AnchorscopeError(f"{path} cannot be written: {parent} is not a writable folder.", "Choose another place.")


def _already_exists(path: Path) -> AnchorscopeError:
    return AnchorscopeError(f"{path} already exists and was kept.", "Choose another name, or replace it (--force).")
