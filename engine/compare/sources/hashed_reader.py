"""Reading a large file once, from front to back, while another thread hashes it."""

import hashlib
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.files import open_regular
from engine.core.progress import Progress
from engine.core.results import Input
from engine.core.wording import short_path

# Small enough that a batch is still in the processor's cache when the hash and the kernel reach it.
STORED_BATCH_BYTES = 2**22

_BUFFERS = 3


class HashedReader:
    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        self._path = path
        self._file = cleanup.enter_context(open_regular(path))
        self._hasher = cleanup.enter_context(ThreadPoolExecutor(1, "hashing"))
        self._digest = hashlib.sha256()
        self._in_use: deque[tuple[np.ndarray, Future[None]]] = deque()

    def read(self, offset: int, byte_count: int) -> np.ndarray:
        """Bytes from `offset`, which is not before the end of the last read. They are valid until the next one."""
        while (gap := offset - self._file.tell()) > 0:
            self._take(min(gap, STORED_BATCH_BYTES))
        return self._take(byte_count)

    def identify(self, role: str, progress: Progress) -> Input:
        """Hash what was not read, and name the file."""
        end = self._path.stat().st_size
        progress.stage(f"Hashing {self._path.name}", end - self._file.tell())
        while (left := end - self._file.tell()) > 0:
            progress.advance(len(self._take(min(left, STORED_BATCH_BYTES))))
        return Input(role, short_path(self._path), self._hasher.submit(self._digest.hexdigest).result())

    def _take(self, byte_count: int) -> np.ndarray:
        buffer = None
        if len(self._in_use) == _BUFFERS:  # reusing a buffer saves the kernel from zeroing fresh pages
            buffer, hashing = self._in_use.popleft()
            hashing.result()
        if buffer is None or len(buffer) < byte_count:
            buffer = np.empty(byte_count, np.uint8)
        data = buffer[:byte_count]
        if self._file.readinto(data) != byte_count:  # type: ignore[attr-defined]
            raise AnchorscopeError(
                f"{self._path.name} shrank while it was being read.", "Wait until it is written, then try again."
            )
        self._in_use.append((buffer, self._hasher.submit(self._digest.update, data.data)))
        return data
