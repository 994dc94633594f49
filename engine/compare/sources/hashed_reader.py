"""Reading a large file once, from front to back, while another thread hashes it."""

import hashlib
import mmap
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.files import open_regular
from engine.core.progress import Progress
from engine.core.results import Input
from engine.core.wording import short_path

_SKIPPED_BYTES = 2**22  # hashed at a time, of what is not read
_BATCHES_AHEAD = 2  # of the hash


class HashedReader:
    """Each batch is mapped rather than copied, and unmapped when it is dropped, so memory does not grow."""

    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        self._path = path
        self._file = cleanup.enter_context(open_regular(path))
        self._hasher = cleanup.enter_context(ThreadPoolExecutor(1, "hashing"))
        self._digest = hashlib.sha256()
        self._hashing: deque[Future[None]] = deque()
        self._position = 0
        self._state = self._current_state()

    def read(self, offset: int, byte_count: int) -> np.ndarray:
        """What is skipped is hashed too, and what is read again is not."""
        while (gap := offset - self._position) > 0:
            self._take(min(gap, _SKIPPED_BYTES))
        return self._take(byte_count) if offset == self._position else self._map(offset, byte_count)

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

    def _current_state(self) -> tuple[int, int]:
        stat = os.fstat(self._file.fileno())
        return stat.st_size, stat.st_mtime_ns

    def _require_unchanged(self) -> None:
        if self._current_state() != self._state or self._position > self._state[0]:
            raise AnchorscopeError(
                f"{self._path.name} changed while it was being read.", "Wait until it is written, then try again."
            )

    def _take(self, byte_count: int) -> np.ndarray:
        if len(self._hashing) == _BATCHES_AHEAD:
            self._hashing.popleft().result()
        start, self._position = self._position, self._position + byte_count
        data = self._map(start, byte_count)
        self._hashing.append(self._hasher.submit(self._digest.update, data.data))
        return data

    def _map(self, start: int, byte_count: int) -> np.ndarray:
        self._require_unchanged()
        lead = start % mmap.ALLOCATIONGRANULARITY
        window = mmap.mmap(self._file.fileno(), lead + byte_count, access=mmap.ACCESS_READ, offset=start - lead)
        return np.frombuffer(window, np.uint8, offset=lead)
