"""The header of a weight file, in any format, lists these tensors."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from engine.core.findings import Violation
from engine.core.wording import count, excerpt, size

DOWNLOAD_AGAIN = "The download or the copy is damaged. Get the file again."
INTERRUPTED = "The download or the copy was probably interrupted, or the disk was full. Get the file again."
JOIN_PIECES = "Pieces of a file must be joined before they are loaded. An audit of their folder gives the command."
NUMBERED = re.compile(
    r"(?P<stem>.+)-(?P<part>\d{5,6})-of-(?P<total>0{1,2}\d{4})(?P<suffix>\.\w+)", re.ASCII | re.DOTALL
)
# A file that `split` cut into raw pieces, for a host's limit on size: model.gguf.part1of2, or model.gguf-split-a.
PIECE = re.compile(
    r"(?P<whole>.+\.(?:gguf|safetensors|bin|pth?|ckpt|onnx))[._-](?:(?:part|split|chunk)[._-]?|(?=a?[a-z]$|\d{3}$))"
    r"(?P<part>\d{1,5}|[a-z]{1,2})(?:-?of-?(?P<total>\d{1,5}))?",
    re.ASCII | re.DOTALL | re.IGNORECASE,
)

_LAYER = re.compile(r"(?:^|\.)(?:layers?|h|blocks?|blk)\.(\d{1,4})\.", re.ASCII)


@dataclass(frozen=True, slots=True)
class Tensor:
    name: str
    type: str
    shape: tuple[int, ...]  # outermost first, also for a GGUF file, which stores it the other way round
    file: str
    start: int  # in the file
    byte_count: int  # for a type that is not known, the room that it has

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        return self.start + self.byte_count

    @property
    def shape_text(self) -> str:
        return " × ".join(f"{length:,}" for length in self.shape) or "scalar"


@dataclass(frozen=True, eq=False)
class WeightFile:
    name: str
    path: Path
    format: Literal["safetensors", "GGUF"]
    tensors: list[Tensor]  # in the file's order
    metadata: dict[str, Any]
    unknown_types: frozenset[str] = frozenset()
    spare_bytes: int = 0  # after the last tensor and its padding
    is_big_endian: bool = False


class CutShort(Violation):
    """A file ends before its header says that it does."""

    needed_bytes: int


def layer_of(name: str) -> tuple[str, int] | None:
    """Return the stack of layers that a tensor belongs to, and its place there."""
    match = _LAYER.search(name)
    return (name[: match.start(1)], int(match[1])) if match else None


def layer_count(names: Iterable[str]) -> int:
    """Count the layers of the longest stack."""
    return 1 + max((place[1] for place in map(layer_of, names) if place), default=-1)


def parts_of(name: str) -> list[str]:
    """List the names of all the parts that a numbered file belongs with."""
    if not (match := NUMBERED.fullmatch(name)):
        return []
    digits, total = len(match["part"]), match["total"]
    return [f"{match['stem']}-{part:0{digits}}-of-{total}{match['suffix']}" for part in range(1, int(total) + 1)]


def joined_name(name: str) -> str:
    """Give the name of the file that this is named as a piece of, if it is."""
    return match["whole"] if (match := PIECE.fullmatch(name)) else ""


def natural_order(name: str) -> str:
    """Return a key that puts layer 2 before layer 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(8), name)


def in_file_order(tensors: Iterable[Tensor], file_size: int) -> list[Tensor]:
    """Sort the tensors by offset, and refuse any that overlaps another or reaches past the end of the file."""
    ordered = sorted(tensors, key=lambda tensor: (tensor.start, tensor.end))
    for earlier, later in pairwise(ordered):
        if later.start < earlier.end:
            raise Violation(f"The tensors {earlier.name} and {later.name} overlap.", DOWNLOAD_AGAIN)
    if lost := [tensor for tensor in ordered if tensor.end > file_size]:
        place = f"{'inside' if lost[0].start < file_size else 'before'} the tensor {excerpt(lost[0].name, 200)}"
        rest = f", with {count(len(lost) - 1, 'more tensor')} to come" if lost[1:] else ""
        raise cut_short(lost[-1].end, file_size, f", and ends {place}{rest}")
    return ordered


def cut_short(expected: int, found: int, where: str = "") -> CutShort:
    message = f"It is truncated: it lacks {size(expected - found)} of {size(expected)}{where}."
    error = CutShort(message, INTERRUPTED, f"{expected:,} bytes", f"{found:,} bytes")
    error.needed_bytes = expected
    return error
