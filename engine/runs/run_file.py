"""The run file: one result, which reopens without its models or inputs.

It is an uncompressed zip of `anchorscope-run.json` and one `.npy` per array, with no pickle. The zip's comment ends the
file with the SHA-256 of every byte before those 64 digits.
"""

import hashlib
import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from engine.core import jsonio
from engine.core.errors import AnchorscopeError, first_line
from engine.core.files import open_regular, read_head
from engine.core.hashing import hash_file
from engine.core.output import atomic_file
from engine.core.progress import Progress
from engine.core.results import Result

FORMAT_VERSION = 1
SUFFIX = ".ascope"

_INDEX = "anchorscope-run.json"
_CHECKSUM_LABEL = b"anchorscope-run sha256:"
_DIGITS = 64
_SAVE_AGAIN = "Use another copy, or run it again."


class _Index(msgspec.Struct):
    format: Literal["anchorscope-run"]
    version: int
    kind: str
    result: dict[str, Any]


def save_run(result: Result, path: Path, *, force: bool = False) -> None:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray) -> str:
        arrays[name := f"arrays/{len(arrays)}.npy"] = array
        return name

    index = _Index(
        "anchorscope-run", FORMAT_VERSION, result.kind, msgspec.to_builtins(result, enc_hook=set_aside, str_keys=True)
    )
    with atomic_file(path, force=force) as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_INDEX, jsonio.dumps(index))
            for name, array in arrays.items():
                with archive.open(name, "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
            archive.comment = _CHECKSUM_LABEL + b"0" * _DIGITS
        file.truncate(file.seek(-_DIGITS, os.SEEK_END))
        file.seek(0)
        file.write(hashlib.file_digest(file, "sha256").hexdigest().encode())  # type: ignore[call-overload]


def is_run_file(path: Path) -> bool:
    """Either end is enough, so that a cut or damaged run is still known for what it is."""
    return path.is_file() and (_INDEX.encode() in read_head(path, 64) or _recorded_checksum(path) is not None)


def checksums(path: Path, progress: Progress) -> tuple[str, str]:
    """The checksum that the file records, and the one that its bytes give."""
    recorded = _recorded_checksum(path)
    if recorded is None:
        raise AnchorscopeError(f"{path.name} is truncated or damaged: its closing checksum is missing.", _SAVE_AGAIN)
    byte_count = path.stat().st_size - _DIGITS
    progress.stage(f"Checking {path.name}", byte_count)
    return recorded, hash_file(path, progress, byte_count)


def read_run(path: Path, kinds: Mapping[str, type[Result]]) -> Result:
    """Decode a file whose checksum has been checked. `kinds` gives the result classes by their `kind`."""
    try:
        with open_regular(path) as file, zipfile.ZipFile(file) as archive:
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError("it has compressed members")
            index = msgspec.convert(json.loads(archive.read(_INDEX)), _Index)
            if index.version > FORMAT_VERSION or index.kind not in kinds:
                raise AnchorscopeError(
                    f"{path.name} is a run of kind {index.kind!r} in format version {index.version}, "
                    "which is newer than this program.",
                    "Upgrade Anchorscope.",
                )

            def load_array(_: type, name: str) -> np.ndarray:
                with archive.open(name) as member:
                    return np.lib.format.read_array(member, allow_pickle=False)

            return msgspec.convert(index.result, kinds[index.kind], dec_hook=load_array, str_keys=True)
    except (zipfile.BadZipFile, KeyError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise AnchorscopeError(f"{path.name} is not a sound run file: {first_line(error)}", _SAVE_AGAIN) from error


def _recorded_checksum(path: Path) -> str | None:
    with open_regular(path) as file:
        file.seek(max(0, path.stat().st_size - len(_CHECKSUM_LABEL) - _DIGITS))
        tail = file.read()
    return tail[-_DIGITS:].decode("latin-1") if tail.startswith(_CHECKSUM_LABEL) else None
