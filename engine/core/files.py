"""Reading users' files within limits, and walking folders without leaving them."""

import math
import os
import stat
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import BinaryIO

import charset_normalizer

from engine.core.errors import AnchorscopeError
from engine.core.wording import size

MAX_TEXT_BYTES = 2**30

_SNIFF_BYTES = 2**18
_LITTER = ".ds_store", ".localized", "icon\r", "thumbs.db", "ehthumbs.db", "desktop.ini", ".directory"
# Nearly any bytes are valid Windows-1252. Another code page read as it is messier than this, by the library's measure.
_MOST_CHAOS = {"utf_8": math.inf, "utf_16": math.inf, "cp1252": 1.0}


def user_path(text: str) -> Path:
    """With `~` as the home folder. Path's own method raises for a name such as ~notes.txt."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def open_regular(path: Path) -> BinaryIO:
    """Open a file for reading. Opening a pipe would block for ever, so anything else is refused."""
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        found = "a folder" if stat.S_ISDIR(mode) else "a pipe, socket or device"
        raise AnchorscopeError(f"{path} is {found}.", "Give one file, by its name.")
    return path.open("rb")


def state_of(status: os.stat_result) -> tuple[int, int]:
    """A value that changes when a file is written to."""
    return status.st_size, status.st_mtime_ns


def changed_while_read(name: str) -> AnchorscopeError:
    return AnchorscopeError(
        f"{name} changed while it was being read.", "Wait for the download or copy to end, then try again."
    )


def read_head(path: Path, byte_count: int) -> bytes:
    with open_regular(path) as file:
        return file.read(byte_count)


def sniff(head: bytes) -> str:
    """The ASCII in the start of a file, however it is encoded, cut or damaged. It tells kinds apart, and no more."""
    return head.replace(b"\0", b"").decode("ascii", "ignore")


def sniff_text(path: Path, byte_count: int = _SNIFF_BYTES) -> str:
    return sniff(read_head(path, byte_count))


def mentions_keys(path: Path, *keys: str) -> int:
    """How many of these keys stand near the start of a JSON file."""
    head = sniff_text(path) if path.is_file() else ""
    return sum(f'"{key}"' in head for key in keys) if head.lstrip().startswith(("{", "[")) else 0


def read_bytes(path: Path, limit: int) -> bytes:
    """The whole of a file that holds between 1 and `limit` bytes."""
    with open_regular(path) as file:
        found = os.fstat(file.fileno()).st_size
        if found > limit:
            raise AnchorscopeError(
                f"{path.name} holds {size(found)}; the limit is {size(limit)}.", "Check that it is the right file."
            )
        data = file.read()
    if not data:
        raise AnchorscopeError(f"{path.name} is empty.", "Save or download it again.")
    return data


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    return decode_text(read_bytes(path, limit), path.name)


def decode_text(data: bytes, name: str) -> str:
    """A user's text, whatever encoding and line endings it was saved with."""
    # Without cp_isolation, accented Windows-1252 is silently read as some other code page. The library's own ranking
    # is not used, because it prefers Windows-1252 to valid UTF-8 that holds a few symbols such as € or ₂.
    readings = charset_normalizer.from_bytes(
        data, cp_isolation=list(_MOST_CHAOS), threshold=math.inf, preemptive_behaviour=False
    )
    match = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    if match is None or match.chaos >= _MOST_CHAOS[match.encoding] or "\0" in (text := str(match)):
        raise AnchorscopeError(
            f"{name} is not text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark.",
            "Check the file, or save it as UTF-8.",
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def walk(folder: Path) -> dict[str, Path]:
    """Everything under `folder` but real sub-folders, by relative `/` path, ordered by path component.

    Links are listed and never followed.
    """
    found: dict[str, Path] = {}
    pending = [folder]
    while pending:
        for path in pending.pop().iterdir():
            if stat.S_ISDIR(path.lstat().st_mode):
                pending.append(path)
            else:
                found[path.relative_to(folder).as_posix()] = path
    return dict(sorted(found.items(), key=lambda item: item[0].split("/")))


def stays_inside(name: str) -> bool:
    """Whether a path named by an artifact stays inside its folder on every operating system."""
    readings = (PurePosixPath(name), PureWindowsPath(name))
    return bool(name) and "\0" not in name and not any(path.anchor or ".." in path.parts for path in readings)


def is_litter(name: str) -> bool:
    """Whether a file is one that a file manager leaves in a folder that it has shown."""
    base = PurePosixPath(name).name
    return base.lower() in _LITTER or base.startswith("._")
