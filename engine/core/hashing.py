"""SHA-256 of files, JSON values and folders, as lowercase hex."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from engine.core.errors import AnchorscopeError
from engine.core.files import open_regular
from engine.core.progress import Progress

Sha256 = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]

_CHUNK_BYTES = 2**22


def hash_bytes(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def hash_file(path: Path, progress: Progress, byte_count: int | None = None) -> str:
    """The hash of a file, or of its first `byte_count` bytes. It advances `progress` by the bytes read."""
    digest = hashlib.sha256()
    with open_regular(path) as file:
        end = path.stat().st_size if byte_count is None else byte_count
        while chunk := file.read(min(_CHUNK_BYTES, end - file.tell())):
            digest.update(chunk)
            progress.advance(len(chunk))
    return digest.hexdigest()


def hash_files(files: Mapping[str, Path], stage: str, progress: Progress) -> dict[str, str]:
    progress.stage(stage, sum(path.stat().st_size for path in files.values()))
    return {name: hash_file(path, progress) for name, path in files.items()}


def hash_content(value: Any) -> str:
    """The hash of a JSON value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    return hash_bytes(text.encode())


def hash_tree(file_hashes: Mapping[str, str]) -> str:
    """The hash of a folder, from its files' hashes by relative `/` path. The order is by path component."""
    return hash_content(sorted(file_hashes.items(), key=lambda item: item[0].split("/")))


def parse_hex(text: str, what: str, digits: int = 64) -> str:
    """A digest as a user pasted it, in the form used for comparing."""
    digest = text.strip().lower().removeprefix("sha256:")
    if not re.fullmatch(f"[0-9a-f]{{{digits}}}", digest):
        raise AnchorscopeError(f"{what} must be {digits} hexadecimal digits; got {text!r}.", "Copy it again.")
    return digest
