"""Whether weights are cut short, in the formats whose tensors are not read."""

import os
import zipfile
from typing import BinaryIO

from engine.audit.inventory import File
from engine.core.files import open_regular
from engine.core.findings import Violation
from engine.models.tensors import INTERRUPTED, cut_short

_VARINT, _DELIMITED = 0, 2  # protobuf's wire types, of which an ONNX model's own fields use no others
_MOST_FIELDS = 10_000


def require_whole(file: File) -> None:
    with open_regular(file.path) as opened:
        if file.head.startswith(b"PK\x03\x04") and not zipfile.is_zipfile(opened):  # its directory is at its end
            raise Violation("It is truncated or damaged: the end of its archive is missing.", INTERRUPTED)
        if file.suffix == ".onnx" and file.head.startswith(b"\x08") and (end := _end_of_message(opened)) > file.size:
            raise cut_short(end, file.size)


def _end_of_message(opened: BinaryIO) -> int:
    """Where a protobuf message ends, by the lengths that its outermost fields state."""
    for _ in range(_MOST_FIELDS):
        wire_type, value = _varint(opened) & 7, _varint(opened)
        if wire_type not in (_VARINT, _DELIMITED):
            break
        end = opened.tell() + (value if wire_type == _DELIMITED else 0)
        if end >= os.fstat(opened.fileno()).st_size:
            return end
        opened.seek(end)
    return opened.tell()


def _varint(opened: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = int.from_bytes(opened.read(1), "little")
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value
