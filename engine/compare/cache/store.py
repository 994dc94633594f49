"""The store is a folder for each reference, with a file for each array. It is kept within a size limit.

It takes no lock. A file appears whole or not at all, and ends with a digest of its own name and content, so whatever
another process or a crash has done to it, it is right or it is missing. A failure to write is never an error.
"""

import math
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import blake3
import msgspec
import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.folders import cache_folder

T = TypeVar("T")

LIMIT_VARIABLE = "ANCHORSCOPE_CACHE_GB"
DEFAULT_LIMIT_GB = 10
ABOUT, ROWS = "about", "rows"  # the first words of the names of an entry's files

_SUFFIX = ".cached"
_SHARE_OF_FREE_DISK = 0.25  # the most that one comparison adds


def store_folder() -> Path:
    return cache_folder() / "references"


def limit_bytes() -> int:
    given = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if 0 <= (byte_count := float(given) * 1e9) < math.inf:
            return round(byte_count)
    raise AnchorscopeError(f"{LIMIT_VARIABLE} is {given!r}.", "Set it to a number of gigabytes, or to 0 for no cache.")


@dataclass(frozen=True)
class About:
    name: str
    computed: str  # in words, for the listing
    head_bytes: int  # 0 where the rows are logits


@dataclass(frozen=True)
class Entry:
    key: str

    def has(self, name: str) -> bool:
        """Tell whether a file is there, and count that as a use of it."""
        try:
            os.utime(self._path(name))
        except OSError:
            return False
        return True

    def load(self, name: str) -> np.ndarray | None:
        try:
            with self._path(name).open("rb") as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
                if file.read() == self._digest(name, array):
                    return array
        except FileNotFoundError:
            return None
        except Exception:
            pass
        _remove(self._path(name))
        return None

    def save(self, name: str, array: np.ndarray) -> None:
        path, array = self._path(name), np.ascontiguousarray(array)
        with suppress(OSError):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(_SUFFIX, "draft-", path.parent)  # a leftover is trimmed like the rest
            try:
                with os.fdopen(descriptor, "wb") as file:
                    np.lib.format.write_array(file, array, allow_pickle=False)
                    file.write(self._digest(name, array))
                Path(draft).replace(path)
            finally:
                Path(draft).unlink(missing_ok=True)

    def load_value(self, name: str, schema: type[T]) -> T | None:
        """Undo `save_value`."""
        encoded = self.load(name)
        with suppress(msgspec.ValidationError):  # one of its arrays is missing
            if encoded is not None:
                return msgspec.msgpack.decode(encoded.data, type=schema, dec_hook=lambda _, part: self.load(part))
        return None

    def save_value(self, name: str, value: object) -> None:
        """Save plain values and dataclasses, with each of their arrays in a file of its own."""
        parts: list[str] = []

        def set_aside(array: np.ndarray) -> str:
            parts.append(f"{name}-{len(parts)}")
            self.save(parts[-1], array)
            return parts[-1]

        self.save(name, np.frombuffer(msgspec.msgpack.encode(value, enc_hook=set_aside), np.uint8))

    def touch(self, prefix: str) -> None:
        """Count the files whose names start so as just used."""
        with suppress(OSError):
            for path in self._path(prefix).parent.glob(f"{prefix}*"):
                self.has(path.stem)

    def _path(self, name: str) -> Path:
        return store_folder() / self.key / (name + _SUFFIX)

    def _digest(self, name: str, array: np.ndarray) -> bytes:
        """BLAKE3 is several times as quick as SHA-256, which matters for gigabytes of logits."""
        digest = blake3.blake3(repr((self.key, name, array.dtype.str, array.shape, array.flags.c_contiguous)).encode())
        return digest.update(array.reshape(-1).view(np.uint8).data).digest()


def stored_files() -> dict[Path, os.stat_result]:
    """List the files, the least recently used first."""
    found = {}
    with suppress(OSError):
        for path in store_folder().glob(f"*/*{_SUFFIX}"):
            with suppress(OSError):
                found[path] = path.stat()
    return dict(sorted(found.items(), key=lambda item: item[1].st_mtime_ns))


def make_room(byte_count: int) -> bool:
    """Tell whether that much more may be stored, and if so remove what it must replace."""
    try:
        store_folder().mkdir(parents=True, exist_ok=True)
        if byte_count > min(limit_bytes(), _SHARE_OF_FREE_DISK * shutil.disk_usage(store_folder()).free):
            return False
    except OSError:
        return False
    trim(limit_bytes() - byte_count)
    return True


def trim(byte_count: int) -> None:
    """Remove the least recently used files, until no more than that much is left."""
    files = stored_files()
    excess = sum(status.st_size for status in files.values()) - byte_count
    for path, status in files.items():
        if excess > 0 or not byte_count:
            _remove(path)
            excess -= status.st_size


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
        path.parent.rmdir()  # if it is now empty
