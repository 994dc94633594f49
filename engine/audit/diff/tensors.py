"""This module finds which tensors differ and by how much, reading them from their files a piece at a time."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from engine.audit.diff.result import Change, Distance
from engine.core.files import changed_while_read, open_regular
from engine.core.parallel import Advance, in_parallel
from engine.core.progress import Progress
from engine.core.wording import count
from engine.models.tensors import Tensor, WeightFile, natural_order
from engine.models.values import block_of, decode

_PIECE_BYTES = 2**19
_PIECE_VALUES = 2**16  # a multiple of every block, and few enough for their float64 copies to stay in the cache


@dataclass(frozen=True, eq=False)
class StoredTensor:
    """It pairs a tensor with the file from which its values can be read."""

    tensor: Tensor
    file: WeightFile
    rotary_rows: int = 0  # if set, llama.cpp has interleaved the two halves of every so many rows

    @property
    def form(self) -> str:
        return f"{self.tensor.type} {self.tensor.shape_text}"

    @property
    def is_decodable(self) -> bool:
        return block_of(self.tensor.type, self.file.is_big_endian) is not None

    def pieces(self, byte_count: int) -> Iterator[bytes]:
        with open_regular(self.file.path) as file:
            file.seek(self.tensor.start)
            for start in range(0, self.tensor.byte_count, byte_count):
                wanted = min(byte_count, self.tensor.byte_count - start)
                if len(piece := file.read(wanted)) != wanted:
                    raise changed_while_read(self.file.name)
                yield piece

    def values(self, amount: int) -> Iterator[np.ndarray]:
        """Decode the values in pieces of `amount`, in the order in which transformers keeps them."""
        block = block_of(self.tensor.type, self.file.is_big_endian)
        assert block is not None
        for piece in self.pieces(amount // block[0] * block[1]):
            values = decode(self.tensor.type, piece, self.file.is_big_endian)
            if self.rotary_rows:
                values = values.reshape(-1, self.rotary_rows // 2, 2, math.prod(self.tensor.shape[1:])).swapaxes(1, 2)
            yield values.ravel()


def compare(
    a: dict[str, StoredTensor], b: dict[str, StoredTensor], progress: Progress, threads: int | None
) -> list[Change]:
    sizes = {name: a[name].tensor.byte_count + b[name].tensor.byte_count for name in a if name in b}

    def compare_one(name: str, advance: Advance) -> Change | None:
        ours, theirs = a[name], b[name]
        change = Change(name, "tensor", "changed", ours.form, theirs.form)
        if ours.tensor.shape != theirs.tensor.shape:
            outcome = replace(change, note="Its shape differs, so its values were not compared.")
        elif _are_identical(ours, theirs, advance):
            outcome = None
        elif not (ours.is_decodable and theirs.is_decodable):
            outcome = replace(change, note="Its type cannot be decoded, so the change was not measured.")
        else:
            distance = _measure(ours, theirs, advance)
            if not distance.changed_share and ours.form == theirs.form and ours.file.format != theirs.file.format:
                return None  # only the order of its rows differs
            note = "" if distance.changed_share else "Its values are equal."
            if distance.nonfinite_changes:
                note = f"NaN or infinity is involved in {count(distance.nonfinite_changes, 'changed value')}."
            return replace(change, distance=distance, note=note)
        advance(sizes[name])
        return outcome

    changes = list(filter(None, in_parallel(compare_one, sizes, "Comparing tensors", progress, threads).values()))
    changes += [Change(name, "tensor", "removed", stored.form, "") for name, stored in a.items() if name not in b]
    changes += [Change(name, "tensor", "added", "", stored.form) for name, stored in b.items() if name not in a]
    return sorted(changes, key=lambda change: natural_order(change.name))


def _are_identical(a: StoredTensor, b: StoredTensor, advance: Advance) -> bool:
    """Say whether two tensors are equal bit for bit."""
    a_layout, b_layout = (
        (side.tensor.type, side.tensor.shape, side.tensor.byte_count, side.file.is_big_endian, side.rotary_rows)
        for side in (a, b)
    )
    if a_layout != b_layout:
        return False
    for ours, theirs in zip(a.pieces(_PIECE_BYTES), b.pieces(_PIECE_BYTES), strict=True):
        advance(0)
        if ours != theirs:
            return False
    return True


def _measure(a: StoredTensor, b: StoredTensor, advance: Advance) -> Distance:
    """Measure two decodable tensors of one shape, advancing by the bytes of both."""
    amount = _PIECE_VALUES
    if rows := max(a.rotary_rows, b.rotary_rows):
        head = rows * math.prod(a.tensor.shape[1:])
        amount = math.lcm(head, 256) * max(1, _PIECE_VALUES // math.lcm(head, 256))
    bytes_per_value = (a.tensor.byte_count + b.tensor.byte_count) / max(1, a.tensor.elements)
    squares = difference_squares = max_abs = 0.0
    changed = nonfinite = 0
    for ours, theirs in zip(a.values(amount), b.values(amount), strict=True):
        advance(round(len(ours) * bytes_per_value))
        with np.errstate(all="ignore"):
            differs = ours != theirs
            base = ours.astype(np.float64)
            difference = np.subtract(theirs, base, dtype=np.float64)
            if not math.isfinite(piece_squares := _sum_of_squares(difference)):
                differs &= ~(np.isnan(ours) & np.isnan(theirs))
                finite = np.isfinite(difference)
                nonfinite += int(np.count_nonzero(differs & ~finite))
                base, difference = base[finite], difference[finite]
                piece_squares = _sum_of_squares(difference)
            squares += _sum_of_squares(base)
        difference_squares += piece_squares
        changed += int(np.count_nonzero(differs))
        max_abs = max(max_abs, float(difference.max(initial=0)), -float(difference.min(initial=0)))
    difference_norm, norm = (math.sqrt(min(total, sys.float_info.max)) for total in (difference_squares, squares))
    return Distance(difference_norm, norm, max_abs, changed / max(1, a.tensor.elements), nonfinite)


def _sum_of_squares(values: np.ndarray) -> float:
    return float(np.einsum("i,i", values, values))  # `dot` would start threads of its own
