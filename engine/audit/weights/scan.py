"""This module looks for NaN and infinite weights, in the pass that hashes a file."""

from collections import deque

import numpy as np

from engine.core.findings import AuditLog
from engine.core.wording import count
from engine.models.tensors import Tensor, WeightFile
from engine.models.values import block_of, decode, is_integer

NOT_SCANNED = "It was not scanned: only safetensors and GGUF weights can be."

_MASKS = ("mask", "masked_bias", ".attn.bias")  # buffers that hold minus infinity by design


class NonFiniteScan:
    """It counts each tensor's NaNs and infinities as its file streams past."""

    def __init__(self, file: WeightFile) -> None:
        self._file = file
        floats = [tensor for tensor in file.tensors if tensor.byte_count and not is_integer(tensor.type)]
        self._undecodable = {tensor.type for tensor in floats if not block_of(tensor.type, file.is_big_endian)}
        self._scanned = [tensor for tensor in floats if tensor.type not in self._undecodable]
        self.nonfinite: dict[Tensor, tuple[int, int]] = {}  # NaNs, infinities
        self._ahead = deque(self._scanned)
        self._position = 0
        self._unfinished_block = b""

    def update(self, data: memoryview, /) -> None:
        start, self._position = self._position, self._position + len(data)
        while self._ahead and (tensor := self._ahead[0]).start < self._position:
            self._count(tensor, data[max(0, tensor.start - start) : tensor.end - start])
            if tensor.end > self._position:
                break
            self._ahead.popleft()

    def report(self, audit_log: AuditLog) -> None:
        name = self._file.name
        for tensor, (nans, infinities) in self.nonfinite.items():
            amounts = [
                count(amount, noun) for amount, noun in ((nans, "NaN"), (infinities, "infinite value")) if amount
            ]
            audit_log.add(
                tensor.name,
                "warning" if not nans and tensor.name.endswith(_MASKS) else "failed",
                f"It holds {' and '.join(amounts)} among {tensor.elements:,}, in {name}.",
                "If the file's digest matches, training or a conversion overflowed; otherwise get the file again.",
            )
        if self._scanned and not self.nonfinite:
            values = count(sum(tensor.elements for tensor in self._scanned), "value")
            audit_log.add(name, "ok", f"None of its {values} is NaN or infinite.")
        if self._undecodable:
            message = f"Its tensors of {', '.join(sorted(self._undecodable))} cannot be decoded, and were not scanned."
            audit_log.add(name, "not_checked", message)

    def _count(self, tensor: Tensor, piece: memoryview) -> None:
        if self._unfinished_block:
            piece = memoryview(self._unfinished_block + piece)
        block = block_of(tensor.type, self._file.is_big_endian)
        assert block is not None
        whole = len(piece) - len(piece) % block[1]
        self._unfinished_block = bytes(piece[whole:])
        if whole and not np.isfinite(values := decode(tensor.type, piece[:whole], self._file.is_big_endian)).all():
            nans, infinities = self.nonfinite.get(tensor, (0, 0))
            self.nonfinite[tensor] = nans + int(np.isnan(values).sum()), infinities + int(np.isinf(values).sum())
