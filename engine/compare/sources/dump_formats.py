"""Finding the logits in a `.npy`, `.npz`, `.safetensors` or headerless file, without reading them."""

import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np
from safetensors import SafetensorError, safe_open

from engine.core import jsonio
from engine.core.errors import AnchorscopeError, first_line
from engine.core.files import open_regular, read_head
from engine.core.wording import size

BFLOAT16 = np.dtype("<u2")  # numpy has no such type, so its bits are read as integers

_SAFETENSORS_TYPES: dict[str, np.dtype] = {
    "F64": np.dtype("<f8"),
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "BF16": BFLOAT16,
}
# numpy parses a header as a Python literal, and zipfile raises RuntimeError for flags that it does not support.
_DAMAGE = (
    ValueError,
    SyntaxError,
    TypeError,
    tokenize.TokenError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    SafetensorError,
)
_SUFFIXES = (".npy", ".npz", ".safetensors", ".bin")
_SHAPES = "Save logits as floats shaped [rows, V] or [sequences, positions, V]."


@dataclass(frozen=True)
class Dump:
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int  # of the first logit, in the file or in `member`
    member: str | None = None  # the zip member that holds them
    is_transposed: bool = False  # stored in Fortran order

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def is_dump(path: Path) -> bool:
    head = read_head(path, 128)
    is_npz = head.startswith(b"PK") and b".npy" in head
    return head.startswith(b"\x93NUMPY") or is_npz or head[4:10] == b'\0\0\0\0{"' or path.suffix.lower() in _SUFFIXES


def find_dump(path: Path, array: str | None, vocab: int | None) -> Dump:
    """`array` names the logits in a file that holds several arrays. `vocab` is the width of a headerless file."""
    dump = find_array(path, array, vocab)
    if len(dump.shape) not in (2, 3) or min(dump.shape) < 1:
        raise AnchorscopeError(f"{path.name} holds an array shaped {list(dump.shape)}.", _SHAPES)
    return dump


def find_array(path: Path, array: str | None, vocab: int | None = None) -> Dump:
    """As `find_dump`, of any shape."""
    head, suffix = read_head(path, 10), path.suffix.lower()
    if not head:
        raise AnchorscopeError(f"{path.name} is empty.", "Save it again.")
    with _naming_damage(path):
        if head.startswith(b"\x93NUMPY") or suffix == ".npy":
            with open_regular(path) as file:
                dump = _npy(file, path.stat().st_size, path)
        elif head.startswith(b"PK\x03\x04") or suffix == ".npz":
            dump = _npz(path, array)
        elif head[4:] == b'\0\0\0\0{"' or suffix == ".safetensors":
            dump = _safetensors(path, array)
        else:
            dump = _headerless(path, vocab)
    return dump


def array_names(path: Path) -> list[str]:
    """Of a file that can hold several."""
    head = read_head(path, 10)
    with _naming_damage(path):
        if head.startswith(b"PK\x03\x04"):
            with open_regular(path) as file, zipfile.ZipFile(file) as archive:
                return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        if head[4:] == b'\0\0\0\0{"':
            with safe_open(path, framework="numpy") as tensors:
                return list(tensors.keys())
    return []


def widened(values: np.ndarray) -> np.ndarray:
    """bfloat16's bits as float32, and any other type as it is."""
    return (values.astype(np.uint32) << 16).view(np.float32) if values.dtype == BFLOAT16 else values


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise AnchorscopeError(f"{path.name} is truncated or damaged: {first_line(error)}", "Save it again.") from error


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the order is Fortran's, and the type."""
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0)(file)


def _npy(file: IO[bytes], byte_count: int, path: Path) -> Dump:
    shape, is_transposed, dtype = read_npy_header(file)
    if dtype.kind != "f" or dtype.itemsize > 8:
        raise AnchorscopeError(f"{path.name} holds values of type {dtype}.", _SHAPES)
    dump = Dump(shape, dtype, file.tell(), is_transposed=is_transposed)
    if (found := byte_count - dump.offset) != dump.byte_count:
        raise AnchorscopeError(
            f"{path.name} is truncated or was added to: "
            f"its shape needs {dump.byte_count:,} bytes, and it has {found:,}.",
            "Save it again, as one array.",
        )
    return dump


def _npz(path: Path, array: str | None) -> Dump:
    with open_regular(path) as file, zipfile.ZipFile(file) as archive:
        member = archive.getinfo(_choose(array_names(path), array, path) + ".npy")
        with archive.open(member) as stream:
            return replace(_npy(stream, member.file_size, path), member=member.filename)


def _safetensors(path: Path, array: str | None) -> Dump:
    with safe_open(path, framework="numpy") as tensors:  # this checks every offset against the file
        name = _choose(tensors.keys(), array, path)
    start = 8 + struct.unpack("<Q", read_head(path, 8))[0]
    entry = jsonio.parse(read_head(path, start)[8:], path.name)[name]
    if entry["dtype"] not in _SAFETENSORS_TYPES:
        raise AnchorscopeError(f"{path.name} holds values of type {entry['dtype']}.", _SHAPES)
    return Dump(tuple(entry["shape"]), _SAFETENSORS_TYPES[entry["dtype"]], start + entry["data_offsets"][0])


def _headerless(path: Path, vocab: int | None) -> Dump:
    if not vocab:
        raise AnchorscopeError(
            f"{path.name} has no header, so the width of its rows is unknown.", "Give the vocabulary size (--vocab)."
        )
    rows, surplus = divmod(path.stat().st_size, 4 * vocab)
    if surplus:
        raise AnchorscopeError(
            f"{path.name} is not a whole number of rows of {vocab:,} float32 logits: {size(surplus)} are left over.",
            "Check --vocab, and that the file is not truncated.",
        )
    return Dump((rows, vocab), np.dtype("<f4"), 0)


def _choose(names: Collection[str], array: str | None, path: Path) -> str:
    if (name := array or (next(iter(names)) if len(names) == 1 else "logits")) in names:
        return name
    if not names:
        raise AnchorscopeError(
            f"{path.name} holds no arrays. A pickle, such as torch.save writes, is never opened.", _SHAPES
        )
    listed = ", ".join(sorted(names)[:6]) + ", …" * (len(names) > 6)
    raise AnchorscopeError(
        f"{path.name} has no array called {name!r}; it holds {listed}.", f"Name one, as {path.name}::NAME."
    )
