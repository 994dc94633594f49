"""This module lists the files that a path stands for. It follows no link out, and opens nothing that could block."""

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

from engine.core.errors import AnchorscopeError
from engine.core.files import is_litter, read_head, sniff, state_of, stays_inside
from engine.core.findings import GET_IT_AGAIN, Finding, Status
from engine.core.progress import Progress
from engine.core.wording import short_path
from engine.models import gguf_header, hub_cache
from engine.models.hub_cache import linked_blob
from engine.models.tensors import joined_name, parts_of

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
    def head_text(self) -> str:
        """Give the head as text, in which ASCII signs can be looked for."""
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
    """It lists the files under `root`, by name. `unreadable` holds a finding for each one that could not be read."""

    def __init__(self, root: Path, *, follows_links_out: bool = False) -> None:
        self.root = root.resolve()
        self.files: dict[str, File] = {}
        self.unreadable: dict[str, Finding] = {}
        self.bookkeeping: set[str] = set()  # files that describe the download, and need no digest of their own
        self.unjoined: set[str] = set()  # files that are here only as pieces, which are to be joined
        self._folder: str | None = None  # that it lists in full, where it is not only of chosen files
        self._follows_links_out = follows_links_out

    def __contains__(self, name: str) -> bool:
        return name in self.files or name in self.unreadable

    @property
    def is_whole(self) -> bool:
        return self._folder is not None

    def payload(self) -> list[File]:
        """List the files that are not bookkeeping."""
        return [file for name, file in self.files.items() if name not in self.bookkeeping]

    def covers(self, name: str) -> bool:
        """Say whether a file is among what is being audited, or would be if it existed."""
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
                self._mark_os_error(folder or self.root.name, error)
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
        """Give the name of a path that a manifest in `folder` lists, or None if it leaves that folder."""
        if (name := join(folder, listed)) in self:
            return name
        if not stays_inside(listed):
            return None
        # Lists made on Windows have backslashes, macOS spells accents in another way, editors leave spaces at the end,
        # and a name copied from a web page has spaces that do not break.
        tidied = listed.replace("\\", "/").replace("\xa0", " ").rstrip()
        spellings = [listed, *(unicodedata.normalize(form, tidied) for form in ("NFC", "NFD"))]
        spellings.append(os.fsdecode(tidied.encode(errors="replace")))  # where the locale is not UTF-8
        names = [posixpath.normpath(join(folder, spelling)) for spelling in spellings if stays_inside(spelling)]
        # Those systems also find a file under a spelling that is not its own, so the names already known come first.
        present = chain(filter(self.__contains__, names), filter(self.exists, names))
        return next(present, names[0])

    def finds(self, folder: str, listed: str) -> bool:
        """Say whether there is a file at a path that a manifest in `folder` lists."""
        name = self.locate(folder, listed)
        return name is not None and (name in self or os.path.isfile(self.root / name))  # noqa: PTH113 (it raises less)

    def exists(self, name: str) -> bool:
        """Say whether a name is taken under the root, even by a file that is not being audited."""
        return name in self or os.path.lexists(self.root / name)

    def name_of(self, path: Path) -> str | None:
        """Give the name that an absolute path has here, or None if it is not among what is being audited."""
        name = path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else None
        return name if name and self.covers(name) else None

    def lists(self, folder: Path) -> bool:
        """Say whether the files of the folder at an absolute path were taken in."""
        name = self.name_of(folder)
        return folder == self.root or (name is not None and any(lies_in(other, name) for other in self.files))

    def why_unreadable(self, name: str) -> Finding | None:
        """Give the reason why a file, or else a folder on the way to it, could not be read."""
        return next((self.unreadable[place] for place in places_of(name) if place in self.unreadable), None)

    def by_folder(self) -> dict[str, list[File]]:
        folders = defaultdict(list)
        for file in self.files.values():
            folders[file.folder].append(file)
        return folders

    @cached_property
    def by_folded_name(self) -> dict[str, list[str]]:
        """Group the names that differ only in letter case, among the files known when this is first asked for."""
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
                    self._mark_unreadable(
                        name, "warning", message, "Copy the real file in its place, or audit that file."
                    )
                    return
            mode = path.stat().st_mode
            if stat.S_ISREG(mode):
                self.files[name] = file = File.at(path, name, blob)
                if file.is_mac_attributes:
                    self.bookkeeping.add(name)
            elif stat.S_ISDIR(mode):
                self._mark_unreadable(name, "warning", "It is a folder or a link to one, and was not followed.", "")
            else:
                self._mark_unreadable(name, "failed", "It is a pipe, socket or device; it was not read.", "Remove it.")
        except FileNotFoundError:
            cause = "The cache was pruned, or this folder was copied without its blobs. " if blob else ""
            self._mark_unreadable(name, "failed", "It is a link to a file that is missing.", cause + GET_IT_AGAIN)
        except OSError as error:
            self._mark_os_error(name, error)

    def _mark_os_error(self, name: str, error: OSError) -> None:
        if error.errno == errno.ELOOP:
            self._mark_unreadable(
                name, "failed", "It is a link that leads round in a loop.", "Remove or replace the link."
            )
        else:
            self._mark_unreadable(name, "failed", f"It cannot be read: {error.strerror}.", "Check its permissions.")

    def _mark_unreadable(self, name: str, status: Status, message: str, next_step: str) -> None:
        self.unreadable[name] = Finding(name, status, message, next_step=next_step)


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def lies_in(name: str, folder: str) -> bool:
    return not folder or name == folder or name.startswith(f"{folder}/")


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def places_of(name: str) -> Iterator[str]:
    """Give the name, and then each folder that it lies in, out to the root's empty name."""
    yield name
    while name:
        yield (name := folder_of(name))


def title_of(path: Path) -> str:
    is_ollama_model = path.is_file() and ollama_store_of(path.resolve())
    return ollama_model_name(path.resolve()) if is_ollama_model else hub_cache.title_of(path)


def take_inventory(path: Path, progress: Progress, *, follows_links_out: bool = False) -> Inventory:
    """List a folder, or a file with the other parts that it cannot do without."""
    root, name = place_of(path)
    inventory = Inventory(root, follows_links_out=follows_links_out)
    if path.is_dir():
        inventory.add_folder(name, progress)
    else:
        parts = parts_of(name) if path.suffix.lower() == gguf_header.SUFFIX else []
        if whole := joined_name(name):
            parts += [other.name for other in sorted(root.iterdir()) if joined_name(other.name) == whole]
        for part in (name, *parts):
            inventory.add(part, was_chosen=True)
    return inventory


def place_of(path: Path) -> tuple[Path, str]:
    """Give the folder that names start from, and the name that `path` has there."""
    if store := ollama_store_of(path.resolve()):
        return store, path.resolve().relative_to(store).as_posix()
    return (path, "") if path.is_dir() else (path.parent, path.name)


def is_ollama_store(folder: Path) -> bool:
    return (folder / "blobs").is_dir() and (folder / "manifests").is_dir()


def ollama_store_of(path: Path) -> Path | None:
    """Find the Ollama store whose manifests include `path`."""
    places = (path, *path.parents)
    return next((place.parent for place in places if place.name == "manifests" and is_ollama_store(place.parent)), None)


def ollama_model_name(manifest: Path) -> str:
    return f"{manifest.parent.name}:{manifest.name}"
