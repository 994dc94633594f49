"""This module reads the header of a safetensors file. With no checksum there, a changed weight passes every check."""

import math
import re
from pathlib import Path
from typing import Annotated

import msgspec

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import read_head
from engine.core.findings import Violation
from engine.core.wording import size
from engine.models.tensors import DOWNLOAD_AGAIN, INTERRUPTED, Tensor, WeightFile, in_file_order

SUFFIX = ".safetensors"
MAX_HEADER_BYTES = 100_000_000  # the format's own limit

_METADATA = "__metadata__"
_TYPE_WITH_BITS = re.compile(r"(?:BF|[FIUC])(4|6|8|16|32|64)(?:_E\dM\d\w*)?")
_Length = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class _Entry(msgspec.Struct):
    dtype: str
    shape: Annotated[tuple[_Length, ...], msgspec.Meta(max_length=16)]
    data_offsets: tuple[_Length, _Length]


def starts_like(head: bytes) -> bool:
    return head[4:10] in (b'\0\0\0\0{"', b"\0\0\0\0{}") and any(head[:4])


def read(path: Path, name: str) -> WeightFile:
    file_size = path.stat().st_size
    length = int.from_bytes(read_head(path, 8), "little")
    if length > MAX_HEADER_BYTES:
        raise Violation(
            f"Its header claims {length:,} bytes, and the limit is {size(MAX_HEADER_BYTES)}.",
            "It is not a safetensors file, or its start is damaged. Get the file again.",
        )
    if (data_start := 8 + length) > file_size:
        message = "It is truncated inside its header."
        raise Violation(message, INTERRUPTED, f"over {data_start:,} bytes", f"{file_size:,} bytes")
    try:
        header = jsonio.parse_strict(read_head(path, data_start)[8:], "Its header")
        header = jsonio.convert(header, dict[str, object], "Its header")
        metadata = {} if (given := header.pop(_METADATA, None)) is None else given
        metadata = jsonio.convert(metadata, dict[str, str], "Its metadata")
        entries = {key: jsonio.convert(entry, _Entry, f"The tensor {key}") for key, entry in header.items()}
    except AnchorscopeError as error:
        raise Violation(error.cause, DOWNLOAD_AGAIN) from error
    tensors = in_file_order((_tensor(key, entry, name, data_start) for key, entry in entries.items()), file_size)
    position = data_start
    for tensor in tensors:
        if tensor.start != position:
            message = f"It has a gap of {size(tensor.start - position)} before the tensor {tensor.name}."
            raise Violation(message, DOWNLOAD_AGAIN)
        position = tensor.end
    if position != file_size:
        raise Violation(
            f"It has {size(file_size - position)} after its last tensor.",
            "A resumed download may have written a part twice. Get the file again.",
            f"{position:,} bytes",
            f"{file_size:,} bytes",
        )
    unknown = frozenset(tensor.type for tensor in tensors if _bits(tensor.type) is None)
    return WeightFile(name, path, "safetensors", tensors, metadata, unknown)


def _bits(type_name: str) -> int | None:
    match = _TYPE_WITH_BITS.fullmatch(type_name)
    return int(match[1]) if match else 8 if type_name == "BOOL" else None


def _tensor(key: str, entry: _Entry, file: str, data_start: int) -> Tensor:
    begin, end = entry.data_offsets
    bits, elements = _bits(entry.dtype), math.prod(entry.shape)
    if end < begin or elements >= 2**63 or (bits and elements * bits != 8 * (end - begin)):
        raise Violation(
            f"The tensor {key} does not have the bytes that its type and shape need.",
            DOWNLOAD_AGAIN,
            f"{entry.dtype} {list(entry.shape)}",
            f"{end - begin:,} bytes",
        )
    return Tensor(key, entry.dtype, entry.shape, file, data_start + begin, end - begin)
