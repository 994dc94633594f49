"""An array is found in a `.npy`, `.npz`, `.safetensors` or headerless file, and read a few rows at a time."""

import errno
import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import IO

import numpy as np

from engine.compare.sources.file_source import HashedReader, read_at
from engine.core.errors import AnchorscopeError, first_line
from engine.core.files import open_regular, read_head
from engine.core.findings import Violation
from engine.core.wording import size
from engine.models import safetensors_header
from engine.models.tensors import Tensor

BFLOAT16 = np.dtype("<u2")  # numpy has no such type, so its bits are read as integers
MAX_WIDTH = 2**22  # numbers in a row
MAX_TRANSPOSED_BYTES = 2**31

_SAFETENSORS_TYPES: dict[str, np.dtype] = {
    "F64": np.dtype("<f8"),
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "BF16": BFLOAT16,
}
_NPY_HEADER_BYTES = 2**14  # numpy refuses a longer one, but only after it has read all that the file claims
_HEADER_ERRORS = ValueError, SyntaxError, TypeError, tokenize.TokenError  # numpy parses a header as a Python literal
_ZIP_ERRORS = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError  # the last is for flags that zipfile lacks
_SAVE_AGAIN = "Save it again."
_SAVE_FLOATS = "Save an array of floats with numpy or safetensors."


@dataclass(frozen=True)
class StoredArray:
    """It says where an array lies in a file. Its rows are its vectors along the last axis."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int  # of the first number, in the file or in `member`
    member: str | None = None  # the zip member that holds it
    is_transposed: bool = False  # stored in Fortran order

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class RowReader:
    """With `hashed`, an array that lies in the file as it is goes through that reader."""

    def __init__(self, array: StoredArray, cleanup: ExitStack, hashed: HashedReader | None = None) -> None:
        self.array, self._cleanup, self._hashed = array, cleanup, hashed

    def read(self, rows: slice) -> np.ndarray:
        """Read [rows, width], with bfloat16 as float32."""
        array, width = self.array, self.array.shape[-1]
        if array.is_transposed:
            values = self._whole[np.unravel_index(np.arange(rows.start, rows.stop), array.shape[:-1])]
        else:
            values = self._numbers(rows.start * width, rows.stop * width).reshape(-1, width)
        return (values.astype(np.uint32) << 16).view(np.float32) if array.dtype == BFLOAT16 else values

    @cached_property
    def _whole(self) -> np.ndarray:
        """In Fortran order a row is not in one piece, so it cannot be streamed."""
        return self._numbers(0, math.prod(self.array.shape)).reshape(self.array.shape, order="F")

    @cached_property
    def _read_at(self) -> Callable[[int, int], np.ndarray]:
        path, member, hold = self.array.path, self.array.member, self._cleanup.enter_context
        if self._hashed and not member:
            return self._hashed.read
        file = hold(open_regular(path))
        return partial(read_at, hold(hold(zipfile.ZipFile(file)).open(member)) if member else file, path.name)

    def _numbers(self, start: int, stop: int) -> np.ndarray:
        array, each = self.array, self.array.dtype.itemsize
        with _naming_damage(array.path):
            return self._read_at(array.offset + start * each, (stop - start) * each).view(array.dtype)


def format_of(path: Path) -> str | None:
    """Give the suffix that a file of arrays should have. Its first bytes decide, and otherwise its name."""
    head, suffix = read_head(path, 128), path.suffix.lower()
    if head.startswith(b"\x93NUMPY"):
        return ".npy"
    if head.startswith(b"PK\x03\x04") and (b".npy" in head or suffix == ".bin"):  # torch.save writes a zip too
        return ".npz"
    if safetensors_header.starts_like(head):
        return ".safetensors"
    return suffix if suffix in (".npy", ".npz", ".safetensors", ".bin") else None


def array_names(path: Path) -> list[str]:
    """List the arrays in a `.npz` or `.safetensors` file."""
    if (kind := format_of(path)) == ".npz":
        with _naming_damage(path), open_regular(path) as file, zipfile.ZipFile(file) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    return list(_tensors(path)) if kind == ".safetensors" else []


def find_array(path: Path, name: str | None = None, width: int | None = None) -> StoredArray:
    """Find an array of floats. `name` picks one of several, and `width` is that of a headerless file."""
    if not path.stat().st_size:
        raise AnchorscopeError(f"{path.name} is empty.", _SAVE_AGAIN)
    match format_of(path):
        case ".npy":
            with _naming_damage(path), open_regular(path) as file:
                array = _npy(path, file, path.stat().st_size, "f")
        case ".npz":
            array = find_member(path, _choose(array_names(path), name, path) + ".npy", "f")
        case ".safetensors":
            array = _safetensors(path, name)
        case _:
            array = _headerless(path, width)
    if array.shape and array.shape[-1] > MAX_WIDTH:
        raise AnchorscopeError(
            f"{path.name} has rows of {array.shape[-1]:,} numbers; the limit is {MAX_WIDTH:,}.", "Check its shape."
        )
    if array.is_transposed and array.byte_count > MAX_TRANSPOSED_BYTES:
        raise AnchorscopeError(
            f"{path.name} holds {size(array.byte_count)} in Fortran order, which must be read whole; "
            f"the limit is {size(MAX_TRANSPOSED_BYTES)}.",
            "Save numpy.ascontiguousarray of it.",
        )
    return array


def find_member(path: Path, member: str, kinds: str) -> StoredArray:
    """Find a `.npy` inside a zip. `kinds` holds numpy's letters for the types that are accepted."""
    with _naming_damage(path), open_regular(path) as file, zipfile.ZipFile(file) as archive:
        if member not in archive.namelist():
            raise ValueError(f"it has no {member}")
        with archive.open(member) as stream:
            return replace(_npy(path, stream, archive.getinfo(member).file_size, kinds), member=member)


def some_of(names: Collection[str]) -> str:
    listed = ", ".join(sorted(names)[:6])
    return f"{listed}, …" if len(names) > 6 else listed


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_HEADER_ERRORS, *_ZIP_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # which is a zip's offset before its start
            raise
        raise AnchorscopeError(f"{path.name} is truncated or damaged: {first_line(error)}", _SAVE_AGAIN) from error


def _npy(path: Path, file: IO[bytes], byte_count: int, kinds: str) -> StoredArray:
    header, npy = io.BytesIO(file.read(_NPY_HEADER_BYTES)), np.lib.format
    parse = npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
    shape, is_transposed, dtype = parse(header)
    if dtype.kind not in kinds or dtype.itemsize > 8:
        raise AnchorscopeError(f"{path.name} holds values of type {dtype}.", _SAVE_FLOATS)
    array = StoredArray(path, shape, dtype, header.tell(), is_transposed=is_transposed)
    if (found := byte_count - array.offset) != array.byte_count:
        raise AnchorscopeError(
            f"{path.name} is truncated or was added to: "
            f"its shape needs {array.byte_count:,} bytes, and it has {found:,}.",
            "Save it again, as one array.",
        )
    return array


def _tensors(path: Path) -> dict[str, Tensor]:
    try:
        return {tensor.name: tensor for tensor in safetensors_header.read(path, path.name).tensors}
    except Violation as violation:
        raise AnchorscopeError(f"{path.name} is damaged. {violation.cause}", _SAVE_AGAIN) from violation


def _safetensors(path: Path, name: str | None) -> StoredArray:
    tensors = _tensors(path)
    tensor = tensors[_choose(tensors, name, path)]
    if tensor.type not in _SAFETENSORS_TYPES:
        raise AnchorscopeError(f"{path.name} holds values of type {tensor.type}.", _SAVE_FLOATS)
    return StoredArray(path, tensor.shape, _SAFETENSORS_TYPES[tensor.type], tensor.start)


def _headerless(path: Path, width: int | None) -> StoredArray:
    if not width:
        raise AnchorscopeError(
            f"{path.name} has no header, so the width of its rows is unknown.", "Give the vocabulary size (--vocab)."
        )
    rows, surplus = divmod(path.stat().st_size, 4 * width)
    if surplus:
        raise AnchorscopeError(
            f"{path.name} is not a whole number of rows of {width:,} float32 logits: {size(surplus)} are left over.",
            "Check the vocabulary size (--vocab), and that the file is not truncated.",
        )
    return StoredArray(path, (rows, width), np.dtype("<f4"), 0)


def _choose(names: Collection[str], wanted: str | None, path: Path) -> str:
    if not names:
        raise AnchorscopeError(
            f"{path.name} holds no arrays. A pickle, such as torch.save writes, is never opened.", _SAVE_FLOATS
        )
    wanted = wanted or (next(iter(names)) if len(names) == 1 else "logits")
    alike = [wanted] if wanted in names else [name for name in names if name.lower() == wanted.lower()]
    if not alike and any(name.endswith(".weight") for name in names):
        raise AnchorscopeError(f"{path.name} holds a model's weights, not logits.", "Give the folder that it is in.")
    if len(alike) != 1:
        raise AnchorscopeError(
            f"{path.name} has no array called {wanted!r}; it holds {some_of(names)}.",
            f"Name one, as {path.name}::NAME.",
        )
    return alike[0]
