"""Reading a large file once, from front to back, while another thread hashes it."""

import hashlib
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

import numpy as np

from engine.core.files import changed_while_read, open_regular, state_of
from engine.core.progress import Progress
from engine.core.results import Input
from engine.core.wording import short_path

_SKIPPED_BYTES = 2**22  # hashed at a time, of what is not read
_BATCHES_AHEAD = 2  # of the hash


def read_at(file: IO[bytes], name: str, offset: int, byte_count: int) -> np.ndarray:
    """Bytes that the file is known to have. They are copied, because a mapped file that shrinks ends the process."""
    data = np.empty(byte_count, np.uint8)
    file.seek(offset)
    if file.readinto(data.data) != byte_count:  # type: ignore[attr-defined]
        raise changed_while_read(name)
    return data


class HashedReader:
    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        self._path = path
        self._file = cleanup.enter_context(open_regular(path))
        self._hasher = cleanup.enter_context(ThreadPoolExecutor(1, "hashing"))
        self._digest = hashlib.sha256()
        self._hashing: deque[Future[None]] = deque()
        self._position = 0
        self._state = state_of(os.fstat(self._file.fileno()))

    def read(self, offset: int, byte_count: int) -> np.ndarray:
        """What is skipped is hashed too, and what is read again is not. The caller must not change the bytes."""
        while (gap := offset - self._position) > 0:
            self._take(min(gap, _SKIPPED_BYTES))
        return self._take(byte_count) if offset == self._position else self._copy(offset, byte_count)

    @property
    def fingerprint(self) -> str:
        """Not its hash, which would mean reading a large file twice."""
        byte_count, changed = self._state
        return f"{byte_count:,} bytes, written {datetime.fromtimestamp(changed / 1e9, UTC):%Y-%m-%d %H:%M:%S.%f} UTC"

    def identify(self, role: str, progress: Progress) -> Input:
        """Hash what was not read, and name the file."""
        end, _ = self._state
        progress.stage(f"Hashing {self._path.name}", end - self._position)
        while (left := end - self._position) > 0:
            progress.advance(len(self._take(min(left, _SKIPPED_BYTES))))
        digest = self._hasher.submit(self._digest.hexdigest).result()
        self._require_unchanged()
        return Input(role, short_path(self._path), digest)

    def _require_unchanged(self) -> None:
        if state_of(os.fstat(self._file.fileno())) != self._state:
            raise changed_while_read(self._path.name)

    def _take(self, byte_count: int) -> np.ndarray:
        if len(self._hashing) == _BATCHES_AHEAD:
            self._hashing.popleft().result()
        data = self._copy(self._position, byte_count)
        self._position += byte_count
        self._hashing.append(self._hasher.submit(self._digest.update, data.data))
        return data

    def _copy(self, offset: int, byte_count: int) -> np.ndarray:
        self._require_unchanged()
        return read_at(self._file, self._path.name, offset, byte_count)
