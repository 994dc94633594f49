"""Every source whose rows are fixed in a file has this base class, and a reader that hashes the file."""

import hashlib
import os
from abc import abstractmethod
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from engine.compare.inputs.layout import Layout
from engine.compare.sources.base import LogitSource, SourceContext, as_file
from engine.core.checkpoint import Prefix
from engine.core.files import changed_while_read, open_regular, state_of, user_path
from engine.core.progress import Progress
from engine.core.results import Input
from engine.core.wording import short_path

_SKIPPED_BYTES = 2**22  # hashed at a time, of what is not read
_BATCHES_AHEAD = 2  # of the hash


class FileSource(LogitSource):
    """A subclass sets `offered_as`, `description` and `width`, and gives `is_mine`, `own_layout` and `read`.

    The file is hashed for the record. What `read` takes through `reader` is hashed on the way, so it is read only once.
    A subclass reads all of its rows through `reader`, or nothing.
    """

    is_stored = True
    width: int

    def __init__(self, argument: str, context: SourceContext) -> None:
        super().__init__(argument, context)
        self.path = user_path(argument)
        self.name = self.path.name
        self.reader = HashedReader(self.path, context.cleanup)

    @staticmethod
    @abstractmethod
    def is_mine(path: Path) -> bool:
        """Tell whether a file is of this kind, by its first bytes or its name."""

    @abstractmethod
    def own_layout(self, bos: int | None) -> Layout: ...

    @classmethod
    def recognises(cls, argument: str) -> bool:
        return (path := as_file(argument)) is not None and cls.is_mine(path)

    def identify(self, role: str) -> Input:
        return self.reader.identify(role, self.progress)


def read_at(file: IO[bytes], name: str, offset: int, byte_count: int) -> np.ndarray:
    """Read bytes that the file is known to have. They are copied, since a mapped file that shrinks ends the process."""
    data = np.empty(byte_count, np.uint8)
    file.seek(offset)
    if file.readinto(data.data) != byte_count:  # type: ignore[attr-defined]
        raise changed_while_read(name)
    return data


class HashedReader:
    """It reads a large file once, from front to back, while another thread hashes it."""

    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        self._path = path
        self._file = cleanup.enter_context(open_regular(path))
        self._hasher = cleanup.enter_context(ThreadPoolExecutor(1, "hashing"))
        self._digest = hashlib.sha256()
        self._hashing: deque[Future[None]] = deque()
        self._position = 0
        self._hashed_bytes = 0  # counted beside the digest, so that Ctrl-C cannot set the two apart
        self._status = os.fstat(self._file.fileno())
        self.byte_count = self._status.st_size
        self.was_read = False

    def read(self, offset: int, byte_count: int) -> np.ndarray:
        """What is skipped is hashed too, and what is read again is not. The caller must not change the bytes."""
        self.was_read = True
        while (gap := offset - self._position) > 0:
            self._take(min(gap, _SKIPPED_BYTES))
        if offset == self._position:
            return self._take(byte_count)
        if (fresh := offset + byte_count - self._position) > 0:  # so that `hashed` covers all that was given out
            seen = self._copy(offset, byte_count - fresh)
            return np.concatenate([seen, self._take(fresh)])
        return self._copy(offset, byte_count)

    def hashed(self) -> Prefix:
        """Give the hash of all that has been read or skipped so far."""
        self._require_unchanged()
        return self._prefix()

    def starts_with(self, prefixes: Sequence[Prefix], progress: Progress) -> bool:
        """Check prefixes of rising length. Hashing goes on from the last, so a resumed run reads the file once too."""
        progress.stage(f"Checking {self._path.name}", max(0, prefixes[-1].byte_count - self._position))
        for prefix in prefixes:
            self._hash_up_to(prefix.byte_count, progress)
            is_passed = prefix.byte_count < self._position
            if (self._hash_again(prefix.byte_count) if is_passed else self._prefix().sha256) != prefix.sha256:
                return False
        return True

    def identify(self, role: str, progress: Progress) -> Input:
        """Hash what was not read, and name the file."""
        progress.stage(f"Hashing {self._path.name}", self.byte_count - self._position)
        self._hash_up_to(self.byte_count, progress)
        return Input(role, short_path(self._path), self.hashed().sha256)

    def _hash_up_to(self, end: int, progress: Progress) -> None:
        while (left := end - self._position) > 0:
            progress.advance(len(self._take(min(left, _SKIPPED_BYTES))))

    def _prefix(self) -> Prefix:
        return self._hasher.submit(lambda: Prefix(self._hashed_bytes, self._digest.hexdigest())).result()

    def _hash(self, data: np.ndarray) -> None:
        self._digest.update(data.data)
        self._hashed_bytes += len(data)

    def _hash_again(self, end: int) -> str:
        digest = hashlib.sha256()
        for start in range(0, end, _SKIPPED_BYTES):
            digest.update(read_at(self._file, self._path.name, start, min(_SKIPPED_BYTES, end - start)).data)
        return digest.hexdigest()

    def _require_unchanged(self) -> None:
        before, status = self._status, os.fstat(self._file.fileno())
        if state_of(status) != state_of(before) or self._is_replaced(status):
            raise changed_while_read(self._path.name)
        if status.st_ctime_ns == before.st_ctime_ns:
            return
        # A copy that keeps the time of the last change looks no different from a new mode, so the bytes decide.
        prefix = self._prefix()
        if self._hash_again(prefix.byte_count) != prefix.sha256:
            raise changed_while_read(self._path.name)
        self._status = status

    def _is_replaced(self, status: os.stat_result) -> bool:
        """A header or a zip's member is read by opening the path again, which must find this file."""
        try:
            return not os.path.samestat(self._path.stat(), status)
        except FileNotFoundError:
            return False

    def _take(self, byte_count: int) -> np.ndarray:
        if len(self._hashing) == _BATCHES_AHEAD:
            self._hashing.popleft().result()
        data = self._copy(self._position, byte_count)
        self._position += byte_count
        self._hashing.append(self._hasher.submit(self._hash, data))
        return data

    def _copy(self, offset: int, byte_count: int) -> np.ndarray:
        status = self._status
        data = read_at(self._file, self._path.name, offset, byte_count)
        self._require_unchanged()
        return data if self._status is status else self._copy(offset, byte_count)
