"""This module reads the header of a GGUF file. The format has no checksum, so a changed weight passes every check.

The gguf library takes seconds over a vocabulary and trusts the counts that it reads, so only its tables are used.
"""

import math
import os
import struct
from bisect import bisect_right
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from engine.core.files import open_regular
from engine.core.findings import Violation
from engine.core.wording import size
from engine.models.tensors import DOWNLOAD_AGAIN, INTERRUPTED, Tensor, WeightFile, in_file_order

SUFFIX = ".gguf"
MAX_HEADER_BYTES = 2**28
MAX_TENSORS = 2**20
MAX_VALUES = 2**22  # of all the metadata, counting each item of an array

_MAGIC = b"GGUF"
_FLOAT32, _STRING, _ARRAY = 6, 8, 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}  # struct's codes
_MAX_RANK = 4
_MAX_NESTING = 4
_DEFAULT_ALIGNMENT = 32


def starts_like(head: bytes) -> bool:
    return head.startswith(_MAGIC)


class _Header:
    """It reads values in turn. Every length is held against the file's size and the limits before it is believed."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.file_size = os.fstat(file.fileno()).st_size
        self.position = 0
        self.order = "<"
        self._values_left = MAX_VALUES

    def need(self, byte_count: int) -> None:
        if (end := self.position + byte_count) > MAX_HEADER_BYTES:
            raise _damaged(f"it claims {end:,} bytes or more, and the limit is {size(MAX_HEADER_BYTES)}")
        if end > self.file_size:
            message = "It is truncated inside its header, or the header is damaged."
            raise Violation(message, INTERRUPTED, f"{end:,} bytes or more", f"{self.file_size:,} bytes")

    def take(self, byte_count: int) -> bytes:
        self.need(byte_count)
        self.position += byte_count
        return self._file.read(byte_count).ljust(byte_count, b"\0")  # a file that shrinks is reported afterwards

    def numbers(self, code: str, amount: int = 1) -> tuple[Any, ...]:
        data = self.take(amount * struct.calcsize(self.order + code))
        return struct.unpack(f"{self.order}{amount}{code}", data)

    def string(self) -> str:
        length = int.from_bytes(self.take(8), "little" if self.order == "<" else "big")
        return self.take(length).decode(errors="backslashreplace")

    def values(self, kind: int, amount: int = 1, depth: int = 0) -> list[Any]:
        self._values_left -= amount
        if self._values_left < 0:
            raise _damaged(f"it claims more than {MAX_VALUES:,} values")
        if kind == _FLOAT32 and not depth:  # 1e-05 as it was meant, and not as 9.999999747378752e-06
            return [float(str(np.float32(value))) for value in self.numbers("f", amount)]
        if kind in _NUMBERS:
            return list(self.numbers(_NUMBERS[kind], amount))
        self.need(8 * amount)
        if kind == _STRING:
            return [self.string() for _ in range(amount)]
        if kind != _ARRAY:
            raise _damaged(f"a value has the unknown type {kind}")
        if depth == _MAX_NESTING:
            raise _damaged(f"arrays are nested more than {_MAX_NESTING} deep")
        return [self.values(self.numbers("I")[0], self.numbers("Q")[0], depth + 1) for _ in range(amount)]


def read(path: Path, name: str) -> WeightFile:
    with open_regular(path) as file:
        header = _Header(file)
        _read_version(header)
        tensor_count, key_count = header.numbers("Q", 2)
        if tensor_count > MAX_TENSORS or key_count > MAX_VALUES:
            raise _damaged(f"it claims {tensor_count:,} tensors and {key_count:,} keys")
        header.need(24 * tensor_count + 13 * key_count)  # the least that each can take
        metadata: dict[str, Any] = {}
        for _ in range(key_count):
            if (key := header.string()) in metadata:
                raise _damaged(f"it repeats the key {key!r}")
            [metadata[key]] = header.values(header.numbers("I")[0])
        entries: dict[str, tuple[tuple[int, ...], int, int]] = {}
        for _ in range(tensor_count):
            if (key := header.string()) in entries:
                raise _damaged(f"it repeats the tensor {key!r}")
            if (rank := header.numbers("I")[0]) > _MAX_RANK:
                raise _damaged(f"the tensor {key} claims {rank:,} dimensions")
            entries[key] = header.numbers("Q", rank)[::-1], header.numbers("I")[0], header.numbers("Q")[0]
    alignment = metadata.get("general.alignment", _DEFAULT_ALIGNMENT)
    if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
        raise _damaged("general.alignment is not a power of two")
    tensors, unknown = _place(entries, name, _padded(header.position, alignment), alignment, header.file_size)
    spare = max(0, header.file_size - _padded(tensors[-1].end if tensors else header.position, alignment))
    return WeightFile(name, path, "GGUF", tensors, metadata, unknown, spare, header.order == ">")


def _read_version(header: _Header) -> None:
    if header.take(4) != _MAGIC:
        raise Violation("It does not start with GGUF.", DOWNLOAD_AGAIN)
    raw = header.take(4)
    header.order = "<" if any(raw[:2]) else ">"
    if (version := struct.unpack(f"{header.order}I", raw)[0]) not in (2, 3):
        raise Violation(
            f"It has GGUF version {version:,}, and versions 2 and 3 are known.",
            "It is damaged, or was written by a very old or a newer converter. Get or convert it again.",
        )


def _place(
    entries: dict[str, tuple[tuple[int, ...], int, int]], file: str, data_start: int, alignment: int, file_size: int
) -> tuple[list[Tensor], frozenset[str]]:
    """Make the tensors from their shapes, types and offsets, and list the types that are not known."""
    import gguf

    known = {int(kind): (kind.name, *block) for kind, block in gguf.GGML_QUANT_SIZES.items()}
    # The gguf package counts Q8_1's scale and sum as float32, for 40 bytes a block. In llama.cpp they are float16.
    known[gguf.GGMLQuantizationType.Q8_1] = "Q8_1", 32, 36
    bounds = sorted({offset for _, _, offset in entries.values()} | {file_size - data_start})
    tensors, unknown = [], set()
    for key, (shape, kind, offset) in entries.items():
        if offset % alignment:
            raise _damaged(f"the tensor {key} does not start at a multiple of {alignment}")
        if math.prod(shape) >= 2**63:
            raise _damaged(f"the tensor {key} claims the shape {list(shape)}")
        if kind in known:
            type_name, block_values, block_bytes = known[kind]
            if (shape[-1] if shape else 1) % block_values:
                raise _damaged(f"the rows of the tensor {key} are not whole {type_name} blocks")
            byte_count = math.prod(shape) // block_values * block_bytes
        else:
            unknown.add(type_name := f"type {kind}")
            byte_count = bounds[min(bisect_right(bounds, offset), len(bounds) - 1)] - offset
        tensors.append(Tensor(key, type_name, shape, file, data_start + offset, byte_count))
    return in_file_order(tensors, file_size), frozenset(unknown)


def _padded(position: int, alignment: int) -> int:
    return position + -position % alignment


def _damaged(reason: str) -> Violation:
    return Violation(f"Its header is damaged: {reason}.", DOWNLOAD_AGAIN)
