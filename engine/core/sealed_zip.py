"""Run files, captures and saved progress share this container.

It is an uncompressed zip of one JSON index and `.npy` arrays, with no pickle. The zip's comment ends the file with the
SHA-256 of every byte before those 64 digits.
"""

import hashlib
import json
import math
import os
import tokenize
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import IO, Annotated, Any, TypeVar

import msgspec
import numpy as np

from engine.core import jsonio
from engine.core.errors import AnchorscopeError, first_line, too_new
from engine.core.files import open_regular, read_head
from engine.core.findings import AuditLog
from engine.core.hashing import hash_file
from engine.core.migrations import EMPTY_ARRAY, Migration
from engine.core.output import atomic_file
from engine.core.progress import Progress

T = TypeVar("T")

_DIGITS = 64
_LONG_AND_PLAIN = tuple[int, ...], tuple[str, ...], dict[int, bytes], dict[int, str]  # an item for each row or token
_MAKE_AGAIN = "Use another copy, or make it again."
# What zipfile, numpy's header parser and the JSON decoders raise for bytes that are not what they should be.
_UNDECODABLE = (
    *(zipfile.BadZipFile, EOFError, LookupError, OverflowError, RuntimeError, TypeError, ValueError),
    *(SyntaxError, tokenize.TokenError, msgspec.MsgspecError),
)


class Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.arrays: dict[str, np.ndarray] = {}

    def flatten(self, value: object) -> Any:
        """Turn `value` into plain JSON values, in which each array is the name of the member that will hold it."""

        def set_aside(array: np.ndarray) -> str:
            self.arrays[name := f"arrays/{len(self.arrays)}.npy"] = array
            return name

        return msgspec.to_builtins(_with_every_field(value), enc_hook=set_aside, str_keys=True)

    def member(self, name: str) -> IO[bytes]:
        return self._archive.open(name, "w", force_zip64=True)


@dataclass(frozen=True)
class Reader:
    archive: zipfile.ZipFile
    index: dict[str, Any]

    def restore(self, value: Any, schema: type[T]) -> T:
        """Undo `Writer.flatten`. Every saved key must have its field, and every field its saved key."""

        def load_array(_: type, name: str) -> np.ndarray:
            if name == EMPTY_ARRAY:
                return np.empty(0)
            with self.archive.open(name) as member:
                # numpy would first allocate whatever the header claims.
                np.lib.format.read_magic(member)
                shape, _order, dtype = np.lib.format.read_array_header_1_0(member)
                if math.prod(shape) * dtype.itemsize > self.archive.getinfo(name).compress_size:
                    raise ValueError(f"{name} is shorter than its header says")
                member.seek(0)
                return np.lib.format.read_array(member, allow_pickle=False)

        restored = msgspec.convert(value, schema, dec_hook=load_array, str_keys=True)
        _require_same_fields(value, restored, "$")
        return restored


def _fields_to_search(value: Any) -> list[str]:
    """Name the fields that may hold dataclasses."""
    return [field.name for field in fields(value) if field.type not in _LONG_AND_PLAIN]


def _with_every_field(value: Any) -> Any:
    """msgspec would leave out each field that took its default when msgspec made the dataclass."""
    if is_dataclass(value):
        every = {field.name: getattr(value, field.name) for field in fields(value)}
        return every | {name: _with_every_field(every[name]) for name in _fields_to_search(value)}
    if isinstance(value, dict):
        return {key: _with_every_field(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_every_field(item) for item in value]
    return value


def _require_same_fields(saved: Any, restored: Any, path: str) -> None:
    """msgspec ignores a key that a dataclass lacks, and gives a default to a field that the file lacks."""
    if restored is saved:
        return
    if is_dataclass(restored):
        if odd := saved.keys() ^ {field.name for field in fields(restored)}:
            name = min(odd)
            raise ValueError(f"the field `{name}` is {'unknown' if name in saved else 'missing'} at `{path}`")
        for name in _fields_to_search(restored):
            _require_same_fields(saved[name], getattr(restored, name), f"{path}.{name}")
    elif isinstance(restored, dict):
        _require_same_fields(list(saved.values()), list(restored.values()), path)
    elif isinstance(restored, list | tuple):
        for saved_item, item in zip(saved, restored, strict=True):
            _require_same_fields(saved_item, item, f"{path}[...]")


@dataclass(frozen=True)
class SealedFormat:
    name: str
    version: int
    migrations: tuple[Migration, ...]

    @property
    def _index_name(self) -> str:
        return f"{self.name}.json"

    @property
    def _label(self) -> bytes:
        return f"{self.name} sha256:".encode()

    @contextmanager
    def write(self, path: Path, index: dict[str, object], *, force: bool) -> Iterator[Writer]:
        """Write `index` and its arrays. The block may add members of its own."""
        with atomic_file(path, force=force) as file:
            with zipfile.ZipFile(file, "w") as archive:
                writer = Writer(archive)
                archive.writestr(
                    self._index_name,
                    jsonio.dumps({"format": self.name, "version": self.version} | writer.flatten(index)),
                )
                for name, array in writer.arrays.items():
                    with writer.member(name) as member:
                        np.save(member, array, allow_pickle=False)
                yield writer
                archive.comment = self._label + b"0" * _DIGITS
            file.truncate(file.seek(-_DIGITS, os.SEEK_END))
            file.seek(0)
            file.write(hashlib.file_digest(file, "sha256").hexdigest().encode())  # type: ignore[call-overload]

    def recognises(self, path: Path) -> bool:
        """Either end is enough, so that a cut or damaged file is still known for what it is."""
        return path.is_file() and (
            self._index_name.encode() in read_head(path, 64) or self._recorded_checksum(path) is not None
        )

    def check(self, path: Path, audit_log: AuditLog, progress: Progress) -> bool:
        recorded = self._recorded_checksum(path)
        if recorded is None:
            raise AnchorscopeError(
                f"{path.name} is truncated or damaged: its closing checksum is missing.", _MAKE_AGAIN
            )
        byte_count = path.stat().st_size - _DIGITS
        progress.stage(f"Checking {path.name}", byte_count)
        found = hash_file(path, progress, byte_count)
        return audit_log.digest(
            path.name, "Its checksum", recorded, found, f"It was damaged after it was saved. {_MAKE_AGAIN}"
        )

    @contextmanager
    def read(self, path: Path, **known: str) -> Iterator[Reader]:
        """Open a file whose checksum has been checked, and migrate its index, with what else is `known` of it.

        What the block fails to decode is reported as damage.
        """
        try:
            with open_regular(path) as file, zipfile.ZipFile(file) as archive:
                for member in archive.infolist():
                    if member.compress_type != zipfile.ZIP_STORED:
                        raise ValueError("it has compressed members")
                    if not 0 <= member.header_offset <= path.stat().st_size - member.compress_size:
                        raise ValueError(f"{member.filename} lies outside it")
                index = msgspec.convert(json.loads(archive.read(self._index_name)), dict[str, Any]) | known
                version = msgspec.convert(index["version"], Annotated[int, msgspec.Meta(ge=1)])
                if version > self.version:
                    raise too_new(path.name, version)
                for migrate in self.migrations[version - 1 :]:
                    migrate(index)
                yield Reader(archive, index)
        except _UNDECODABLE as error:
            raise AnchorscopeError(f"{path.name} cannot be decoded: {first_line(error)}", _MAKE_AGAIN) from error

    def _recorded_checksum(self, path: Path) -> str | None:
        with open_regular(path) as file:
            file.seek(max(0, path.stat().st_size - len(self._label) - _DIGITS))
            tail = file.read()
        return tail[-_DIGITS:].decode("latin-1") if tail.startswith(self._label) else None
