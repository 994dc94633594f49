"""This module reads and writes the base file of `llama-perplexity --kl-divergence-base`.

After a header and the token ids of equal chunks, it holds the second half of each chunk's rows: a scale, a floor, and a
16-bit code per token. Everything more than 16 nats below the top token is clipped to the floor.
"""

import struct
from pathlib import Path

import numpy as np

from engine.compare.inputs.layout import Batch, Layout, check_row_count
from engine.compare.kernels.rows import LogProbs
from engine.compare.sources.base import BATCH_BYTES, SourceContext, rows_in
from engine.compare.sources.file_source import FileSource
from engine.core.errors import AnchorscopeError
from engine.core.files import read_head
from engine.core.wording import short_path

_MAGIC = b"_logits_"
_HEADER = struct.Struct("<8siii")  # magic, context, V, chunks
_RANGE_NATS = 16
_LOWEST_FLOOR, _HIGHEST_LOG_PROB = -100, 0.01  # a sound row lies between −16 − ln V and 0


def scored_prefixes(context: int) -> np.ndarray:
    return np.arange(context // 2 + 1, context)


def chunk_layout(chunks: list[np.ndarray]) -> Layout:
    """Give the rows that a base file holds for these equal chunks."""
    ids = [f"chunk-{index}" for index in range(len(chunks))]
    return Layout.of(ids, chunks, [scored_prefixes(len(chunks[0]))] * len(chunks))


def file_length(context: int, width: int, chunks: int) -> int:
    return _HEADER.size + chunks * (4 * context + (context - 1 - context // 2) * (8 + 2 * (width + width % 2)))


def header(chunks: np.ndarray, width: int) -> bytes:
    """Make the file's header from the token ids [K, C]."""
    return _HEADER.pack(_MAGIC, chunks.shape[1], width, len(chunks)) + chunks.astype("<i4").tobytes()


def encode(batch: np.ndarray) -> np.ndarray:
    """Encode each row of logits as its bytes in the file, rounded as llama.cpp does."""
    width = batch.shape[1]
    rows = np.zeros(len(batch), row_type(width))
    for row, logits in zip(rows, batch, strict=True):
        high = logits.max()
        if not np.isfinite(high):
            raise AnchorscopeError(
                "The model gave non-finite logits, which a base file cannot hold.", "Compare it directly."
            )
        low = max(logits.min(), high - np.float32(_RANGE_NATS))
        row["scale"] = scale = (high - low) / np.float32(65535)
        row["floor"] = low - high - np.float32(np.log(np.exp(logits - high).sum(dtype=np.float64)))
        if scale:
            row["codes"][:width] = np.rint(np.maximum(logits - low, 0) * (1 / scale))
    return rows.view(np.uint8).reshape(len(batch), -1)


def row_type(width: int) -> np.dtype:
    return np.dtype([("scale", "<f4"), ("floor", "<f4"), ("codes", "<u2", (width + width % 2,))])


class BaseFileSource(FileSource):
    offered_as = "a llama.cpp base file"

    def __init__(self, argument: str, context: SourceContext) -> None:
        super().__init__(argument, context)
        path = self.path
        self.description = f"{short_path(path)}, a llama.cpp base file: 16-bit and clipped, so approximate"
        header = read_head(path, _HEADER.size)
        if len(header) < _HEADER.size:
            raise AnchorscopeError(
                f"{path.name} ends inside its header.",
                "llama-perplexity leaves such a file when its text is too short. Write it again.",
            )
        _, length, self.width, chunks = _HEADER.unpack(header)
        if length < 3 or min(self.width, chunks) < 1:
            raise AnchorscopeError(f"The header of {path.name} is damaged.", "Write it again.")
        if (expected := file_length(length, self.width, chunks)) != (found := path.stat().st_size):
            raise AnchorscopeError(
                f"{path.name} is truncated or was added to: its header needs {expected:,} bytes, and it has {found:,}.",
                "An interrupted llama-perplexity leaves such a file. Write it again.",
            )
        check_row_count(chunks * (length - 1 - length // 2), path.name)
        self._chunks = self.reader.read(_HEADER.size, 4 * chunks * length).view("<i4").reshape(chunks, length)
        if self._chunks.min() < 0 or self._chunks.max() >= self.width:
            raise AnchorscopeError(
                f"{path.name} holds a token id outside its vocabulary of {self.width:,}.", "Write it again."
            )

    @staticmethod
    def is_mine(path: Path) -> bool:
        return read_head(path, len(_MAGIC)) == _MAGIC

    def own_layout(self, bos: int | None) -> Layout:
        """For a model that adds BOS, llama.cpp ran every chunk with BOS first but stored the token that it replaced."""
        chunks = self._chunks.copy()
        if chunks[0, 0] == bos:
            chunks[:, 0] = bos
        return chunk_layout(list(chunks))

    @property
    def batch_rows(self) -> int:
        return rows_in(BATCH_BYTES // 2, self.width)  # they are decoded to float64

    def read(self, layout: Layout, batch: Batch) -> LogProbs:
        record = row_type(self.width)
        offset = _HEADER.size + self._chunks.nbytes + batch.rows.start * record.itemsize
        rows = self.reader.read(offset, len(batch) * record.itemsize).view(record)
        codes = rows["codes"][:, : self.width]
        if (codes[np.arange(len(batch)), layout.targets(batch)] == 0).any():
            self.context.warn(f"{self.name} clips some true tokens to its floor, so its perplexity reads too low.")
        with np.errstate(invalid="ignore"):  # NaN is a finding, as in any source
            scale, floor = (rows[field].astype(np.float64)[:, None] for field in ("scale", "floor"))
            if ((scale < 0) | (floor < _LOWEST_FLOOR) | (floor + 65535 * scale > _HIGHEST_LOG_PROB)).any():
                raise AnchorscopeError(f"{self.name} is damaged: a row holds no log-probs.", "Write it again.")
            values = codes * scale
            values += floor
        return LogProbs(values, clipped=True)
