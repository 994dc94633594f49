"""Files, JSON values and folders are hashed with SHA-256, as lowercase hex."""

import hashlib
import json
import os
import re
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Protocol

import msgspec

from engine.core.errors import AnchorscopeError
from engine.core.files import changed_while_read, open_regular, read_head, state_of
from engine.core.parallel import Advance, in_parallel
from engine.core.progress import Event, Progress

Sha256 = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]

_CHUNK_BYTES = 2**19  # small enough to stay in a core's cache between being read and being hashed
_MOST_CONVERTED_BYTES = 2**24
_SECONDS_BETWEEN_LOOKS = 0.05

_remembered: dict[object, str] = {}  # by the file's state


class Sink(Protocol):
    """A sink, such as a hash, takes a file in pieces. A piece is overwritten once `update` returns."""

    def update(self, data: memoryview, /) -> object: ...


def stream(path: Path, sinks: Sequence[Sink], advance: Advance, byte_count: int | None = None) -> None:
    """Read a file, or its first `byte_count` bytes, once for all of `sinks`.

    It is not mapped into memory, because a mapped file that shrinks ends the process.
    """
    with open_regular(path) as file:
        before = os.fstat(file.fileno())
        left = before.st_size if byte_count is None else min(byte_count, before.st_size)
        buffer = memoryview(bytearray(max(0, min(left, _CHUNK_BYTES))))
        while left > 0 and (length := file.readinto(buffer[:left])):  # type: ignore[attr-defined]
            for sink in sinks:
                sink.update(buffer[:length])
            left -= length
            advance(length)
        if left > 0 or state_of(os.fstat(file.fileno())) != state_of(before):
            raise changed_while_read(path.name)


def hash_bytes(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def hash_file(path: Path, progress: Progress, byte_count: int | None = None) -> str:
    """Return the hash of a file, or of its first `byte_count` bytes. It advances `progress` by the bytes read."""
    return _sha256(path, progress.advance, byte_count)


def hash_files(files: Mapping[str, Path], stage: str, progress: Progress, threads: int | None = None) -> dict[str, str]:
    sizes = {name: path.stat().st_size for name, path in files.items()}
    return in_parallel(lambda name, advance: _sha256(files[name], advance), sizes, stage, progress, threads)


def remembered_hashes(files: Mapping[str, Path], stage: str, progress: Progress) -> dict[str, str]:
    """Hash only the files that this process has not seen in their present state."""
    states = {name: full_state_of(path) for name, path in files.items()}
    if unread := {name: path for name, path in files.items() if states[name] not in _remembered}:
        for name, digest in hash_files(unread, stage, progress).items():
            _remembered[states[name]] = digest
    return {name: _remembered[state] for name, state in states.items()}


def full_state_of(path: Path) -> object:
    """Give a value that changes when a file is written to or replaced, even if its time is then set back."""
    status = path.stat()
    return path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def hashing_meanwhile(paths: Collection[Path], progress: Progress) -> Iterator[None]:
    """Have `remembered_hashes` learn these files during the block. Whoever asks for one later meets its error."""
    latest: deque[Event] = deque(maxlen=1)
    quiet, files = Progress(latest.append), {str(path): path for path in paths}
    with ThreadPoolExecutor(1, "hashing") as pool:
        try:
            work = pool.submit(remembered_hashes, files, "Hashing the models", quiet)
            yield
            while not wait([work], _SECONDS_BETWEEN_LOOKS).done:
                progress.check()
                if latest:
                    progress.report(latest[-1])
        finally:
            quiet.cancel()


def _sha256(path: Path, advance: Advance, byte_count: int | None = None) -> str:
    stream(path, [digest := hashlib.sha256()], advance, byte_count)
    return digest.hexdigest()


def with_other_line_endings(path: Path) -> list[bytes]:
    """Find what a text file held if git or an editor has converted its line endings since."""
    if path.stat().st_size > _MOST_CONVERTED_BYTES or b"\0" in (data := read_head(path, _MOST_CONVERTED_BYTES)):
        return []
    with_lf = data.replace(b"\r\n", b"\n")
    return [form for form in (with_lf, with_lf.replace(b"\n", b"\r\n")) if form != data]


def hash_content(value: Any) -> str:
    """Return the hash of a JSON value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    return hash_bytes(text.encode())


def hash_tree(file_hashes: Mapping[str, str]) -> str:
    """Return the hash of a folder, from its files' hashes by relative `/` path. The order is by path component."""
    return hash_content(sorted(file_hashes.items(), key=lambda item: item[0].split("/")))


def parse_hex(text: str, what: str, digits: int = 64) -> str:
    """Read a digest as a user pasted it, perhaps in a whole line of a checksum list."""
    found: list[str] = re.findall(rf"(?<!\w)[0-9a-f]{{{digits}}}(?!\w)", text.lower())
    if len(found) != 1:
        raise AnchorscopeError(f"{what} must be {digits} hexadecimal digits; got {text!r}.", "Copy it again.")
    return found[0]
