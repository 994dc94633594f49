"""The files of a download, found without following a link out of it or opening anything that could block."""

import errno
import os
import posixpath
import stat
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

from engine.audit.hub_cache import linked_blob
from engine.core.errors import AnchorscopeError
from engine.core.files import is_litter, read_head, sniff, state_of, stays_inside
from engine.core.findings import GET_IT_AGAIN, Finding, Status
from engine.core.progress import Progress
from engine.core.wording import short_path

MAX_FILES = 1_000_000

_HEAD_BYTES = 400
_MAC_ATTRIBUTES = b"\0\5\x16\7"  # how the file starts that macOS puts beside each one on a foreign disk
_TOOL_FOLDERS = ("/.git", "/.cache/huggingface")  # what Git and the hub's client keep for themselves


@dataclass(frozen=True, slots=True)
class File:
    name: str  # from the inventory's root, with `/`
    path: Path  # with every link resolved
    state: tuple[int, int]
    head: bytes
    blob: Path | None  # what it links to in a Hugging Face cache
    folder: str
    base_name: str
    suffix: str  # in lower case

    @classmethod
    def at(cls, path: Path, name: str, blob: Path | None = None) -> "File":
        folder, _, base_name = name.rpartition("/")
        suffix = posixpath.splitext(base_name)[1].lower()
        return cls(name, path, state_of(path.stat()), read_head(path, _HEAD_BYTES), blob, folder, base_name, suffix)

    @property
    def size(self) -> int:
        return self.state[0]

    @property
    def opening(self) -> str:
        """The head as text to look for ASCII signs in."""
        return sniff(self.head)

    @property
    def is_mac_attributes(self) -> bool:
        return self.base_name.startswith("._") and self.head.startswith(_MAC_ATTRIBUTES)

    @property
    def is_litter(self) -> bool:
        """Anyone can start a name with `._`, and a loader may then take it by its suffix, so there content decides."""
        return self.is_mac_attributes if self.base_name.startswith("._") else is_litter(self.name)

    @property
    def has_changed(self) -> bool:
        try:
            return state_of(self.path.stat()) != self.state
        except OSError:
            return True


class Inventory:
    """Files under `root`, by name. What could not be read is in `obstacles` instead."""

    def __init__(self, root: Path, *, follows_links_out: bool = False) -> None:
        self.root = root.resolve()
        self.files: dict[str, File] = {}
        self.obstacles: dict[str, Finding] = {}
        self.bookkeeping: set[str] = set()  # files that describe the download, and need no digest of their own
        self._folder: str | None = None  # that it lists in full, where it is not only of chosen files
        self._follows_links_out = follows_links_out

    def __contains__(self, name: str) -> bool:
        return name in self.files or name in self.obstacles

    @property
    def is_whole(self) -> bool:
        return self._folder is not None

    def payload(self) -> list[File]:
        """The files that are not bookkeeping."""
        return [file for name, file in self.files.items() if name not in self.bookkeeping]

    def covers(self, name: str) -> bool:
        """Whether a file is among what is being audited, or would be if it existed."""
        return name in self or (self._folder is not None and lies_in(name, self._folder))

    def add_folder(self, folder: str, progress: Progress) -> None:
        progress.stage(f"Listing {self.root.name}")
        self._folder = folder
        pending = [folder]
        while pending:
            folder = pending.pop()
            try:
                with os.scandir(self.root / folder) as listing:
                    entries = sorted(listing, key=lambda entry: entry.name)
            except OSError as error:
                self._unreadable(folder or self.root.name, error)
                continue
            if len(self.files) + len(entries) > MAX_FILES:
                raise AnchorscopeError(f"{self.root} holds over {MAX_FILES:,} files.", "Give one model's folder.")
            inner = []
            for entry in entries:
                progress.check()
                name = join(folder, entry.name)
                if not entry.is_dir(follow_symlinks=False):
                    self._examine(name, Path(entry.path), is_direct=not entry.is_symlink())
                elif Path(entry.path).resolve() != Path(entry.path):  # a junction, which Windows calls no link
                    self._examine(name, Path(entry.path))
                elif not f"/{name}".endswith(_TOOL_FOLDERS):
                    inner.append(name)
            pending += reversed(inner)

    def add(self, name: str, *, was_chosen: bool = False) -> bool:
        """Take in one file, and say whether it exists. One that the user chose may be a link to anywhere."""
        if name not in self and stays_inside(name) and self.exists(name):
            self._examine(name, self.root / name, may_leave=was_chosen)
        return name in self

    def locate(self, folder: str, listed: str) -> str | None:
        """The name of a path that a manifest in `folder` lists, or None if it leaves that folder."""
        if (name := join(folder, listed)) in self:
            return name
        if not stays_inside(listed):
            return None
        # Lists made on Windows have backslashes, macOS spells accents in another way, and editors leave spaces.
        tidied = listed.replace("\\", "/").rstrip()
        spellings = [listed, *(unicodedata.normalize(form, tidied) for form in ("NFC", "NFD"))]
        spellings.append(os.fsdecode(tidied.encode(errors="replace")))  # where the locale is not UTF-8
        names = [posixpath.normpath(join(folder, spelling)) for spelling in spellings if stays_inside(spelling)]
        # Those systems also find a file under a spelling that is not its own, so the names already known come first.
        present = chain(filter(self.__contains__, names), filter(self.exists, names))
        return next(present, names[0])

    def exists(self, name: str) -> bool:
        """Whether a name is taken under the root, even by a file that is not being audited."""
        return name in self or os.path.lexists(self.root / name)

    def name_of(self, path: Path) -> str | None:
        """The name that an absolute path has here, or None if it is not among what is being audited."""
        name = path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else None
        return name if name and self.covers(name) else None

    def lists(self, folder: Path) -> bool:
        """Whether the files of the folder at an absolute path were taken in."""
        name = self.name_of(folder)
        return folder == self.root or (name is not None and any(lies_in(other, name) for other in self.files))

    def obstacle_to(self, name: str) -> Finding | None:
        """Why a file could not be read, or else a folder on the way to it."""
        return next((self.obstacles[place] for place in places_of(name) if place in self.obstacles), None)

    def by_folder(self) -> dict[str, list[File]]:
        folders = defaultdict(list)
        for file in self.files.values():
            folders[file.folder].append(file)
        return folders

    @cached_property
    def by_folded_name(self) -> dict[str, list[str]]:
        """The names that differ only in letter case, among the files known when this is first asked for."""
        names = defaultdict(list)
        for name in self.files:
            names[name.casefold()].append(name)
        return names

    def _examine(self, name: str, path: Path, *, is_direct: bool = False, may_leave: bool = False) -> None:
        blob = None
        try:
            if not is_direct:
                blob, path = linked_blob(path), Path(os.path.realpath(path))
                if not (blob or may_leave or self._follows_links_out or path.is_relative_to(self.root)):
                    message = f"It is a link that leaves the folder, to {short_path(path)}; it was not read."
                    self._obstruct(name, "warning", message, "Copy the real file in its place, or audit that file.")
                    return
            mode = path.stat().st_mode
            if stat.S_ISREG(mode):
                self.files[name] = file = File.at(path, name, blob)
                if file.is_mac_attributes:
                    self.bookkeeping.add(name)
            elif stat.S_ISDIR(mode):
                self._obstruct(name, "warning", "It is a folder or a link to one, and was not followed.", "")
            else:
                self._obstruct(name, "failed", "It is a pipe, socket or device; it was not read.", "Remove it.")
        except FileNotFoundError:
            cause = "The cache was pruned, or this folder was copied without its blobs. " if blob else ""
            self._obstruct(name, "failed", "It is a link to a file that is missing.", cause + GET_IT_AGAIN)
        except OSError as error:
            self._unreadable(name, error)

    def _unreadable(self, name: str, error: OSError) -> None:
        if error.errno == errno.ELOOP:
            self._obstruct(name, "failed", "It is a link that leads round in a loop.", "Remove or replace the link.")
        else:
            self._obstruct(name, "failed", f"It cannot be read: {error.strerror}.", "Check its permissions.")

    def _obstruct(self, name: str, status: Status, message: str, next_step: str) -> None:
        self.obstacles[name] = Finding(name, status, message, next_step=next_step)


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def lies_in(name: str, folder: str) -> bool:
    return not folder or name == folder or name.startswith(f"{folder}/")


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def places_of(name: str) -> Iterator[str]:
    """The name, then each folder that it lies in, out to the root's empty name."""
    yield name
    while name:
        yield (name := folder_of(name))
