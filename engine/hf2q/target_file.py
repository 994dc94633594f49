"""hf2q's target file is a magic string, then one framed row of float32 logits per prediction point."""

import hashlib
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from engine.compare.inputs.layout import Batch, Layout
from engine.compare.sources.base import BATCH_BYTES, rows_in
from engine.core.files import changed_while_read, open_regular, read_head
from engine.core.findings import Violation, require, require_equal
from engine.core.hashing import hash_bytes
from engine.core.progress import Progress
from engine.hf2q import schema
from engine.models.tensors import INTERRUPTED

MAGIC = b"hf2q-exact-teacher-targets-v1\0"
FRAME = struct.Struct("<4sQQ32sQ")  # tag, ordinal, V, prefix hash, payload length

_TAG = b"ROW1"
_MAX_WIDTH = 1_000_000
_MAX_ROWS = 16_384
_MAX_BYTES = 2**34
_LOG_SUM_EXP_TOLERANCE = 1e-9


def length(row_count: int, width: int) -> int:
    return len(MAGIC) + row_count * (FRAME.size + 4 * width)


def payload_offset(row: int, width: int) -> int:
    return length(row, width) + FRAME.size


def is_target_file(path: Path) -> bool:
    """Either half of the magic is enough, so that a file with a damaged start is still known for what it is."""
    head = read_head(path, len(MAGIC))
    return head[:15] == MAGIC[:15] or head[15:] == MAGIC[15:]


@dataclass(frozen=True, eq=False)
class TargetFile:
    """It is a target file whose frames have been checked. The comparison loop reads its rows."""

    path: Path
    sha256: str
    width: int
    prefix_hashes: list[str]
    payload_hashes: list[str]
    argmax: list[int]

    @property
    def byte_len(self) -> int:
        return length(len(self.prefix_hashes), self.width)

    @property
    def batch_rows(self) -> int:
        return rows_in(BATCH_BYTES, self.width)

    def read(self, layout: Layout, batch: Batch) -> np.ndarray:
        return self._read_rows(range(batch.rows.start, batch.rows.stop))

    def check_follows(self, document: schema.ReferenceInput) -> None:
        points = document.prediction_plan.prediction_points
        require_equal("The vocabulary size", document.vocabulary_size, self.width)
        self._check_prefixes([point.prefix_token_ids_sha256 for point in points])

    def check_records(self, receipt: schema.TargetReceipt, progress: Progress) -> int:
        """Recompute a target receipt's rows. Return how many log-sum-exps agree only within the tolerance."""
        from engine.hf2q.token_order import log_sum_exp

        require_equal("The vocabulary size", receipt.vocabulary_size, self.width)
        self._check_prefixes([record.prefix_token_ids_sha256 for record in receipt.rows])
        progress.stage(f"Recomputing the rows of {self.path.name}", len(receipt.rows))
        inexact = 0
        for row, record in enumerate(receipt.rows):
            require_equal(f"Row {row}'s payload_sha256", record.payload_sha256, self.payload_hashes[row])
            require_equal(f"Row {row}'s argmax_token_id", self.argmax[row], record.argmax_token_id)
            logits = self._read_rows(range(row, row + 1))[0]
            require_equal(f"Row {row}'s top_k", _top_logits(logits, len(record.top_k)), record.top_k)
            recorded, found = struct.unpack("<d", struct.pack("<Q", record.logsumexp_f64_bits))[0], log_sum_exp(logits)
            if not abs(recorded - found) <= _LOG_SUM_EXP_TOLERANCE:
                raise Violation(f"Row {row}'s log-sum-exp does not reproduce.", expected=recorded, found=found)
            inexact += recorded != found
            progress.advance()
        return inexact

    def _check_prefixes(self, expected: list[str]) -> None:
        require_equal("The number of rows", len(expected), len(self.prefix_hashes))
        for row, (wanted, found) in enumerate(zip(expected, self.prefix_hashes, strict=True)):
            require_equal(f"Row {row}'s prefix hash", wanted, found)

    def _read_rows(self, rows: range) -> np.ndarray:
        logits = np.empty((len(rows), self.width), "<f4")
        with open_regular(self.path) as file:
            for row, values in zip(rows, logits, strict=True):
                file.seek(payload_offset(row, self.width))
                payload = file.read(values.nbytes)
                if hash_bytes(payload) != self.payload_hashes[row]:
                    raise changed_while_read(self.path.name)
                values[:] = np.frombuffer(payload, "<f4")
        return logits


def scan(path: Path, progress: Progress) -> TargetFile:
    """Check every frame of a file and hash it, one row in memory at a time."""
    byte_count = path.stat().st_size
    progress.stage(f"Reading {path.name}", byte_count)
    with open_regular(path) as file:
        require(file.read(len(MAGIC)) == MAGIC, "Its first bytes are not hf2q's magic string.")
        if byte_count < length(1, 1):
            raise Violation("It is truncated before the end of its first row.", INTERRUPTED)
        width = FRAME.unpack(file.read(FRAME.size))[2]
        require(1 <= width <= _MAX_WIDTH, f"It claims a vocabulary of {width:,}; the limit is {_MAX_WIDTH:,}.")
        row_count, surplus = divmod(byte_count - len(MAGIC), FRAME.size + 4 * width)
        if surplus:
            message = f"It ends inside row {row_count}: it is truncated, or bytes were added."
            raise Violation(
                message,
                INTERRUPTED,
                f"a whole number of {FRAME.size + 4 * width:,}-byte rows",
                f"{surplus:,} bytes over",
            )
        require(row_count <= _MAX_ROWS and byte_count <= _MAX_BYTES, f"It exceeds {_MAX_ROWS:,} rows or 16 GiB.")
        file.seek(len(MAGIC))
        digest = hashlib.sha256(MAGIC)
        prefix_hashes, payload_hashes, argmax = [], [], []
        for row in range(row_count):
            header, payload = file.read(FRAME.size), file.read(4 * width)
            if len(payload) != 4 * width:
                raise changed_while_read(path.name)
            tag, ordinal, row_width, prefix, payload_length = FRAME.unpack(header)
            require_equal(
                f"Row {row}'s frame", (_TAG, row, width, 4 * width), (tag, ordinal, row_width, payload_length)
            )
            logits = np.frombuffer(payload, "<f4")
            require(np.isfinite(logits).all(), f"Row {row} holds NaN or an infinity, which the format forbids.")
            digest.update(header)
            digest.update(payload)
            prefix_hashes.append(prefix.hex())
            payload_hashes.append(hash_bytes(payload))
            argmax.append(int(logits.argmax()))
            progress.advance(len(header) + len(payload))
    return TargetFile(path, digest.hexdigest(), width, prefix_hashes, payload_hashes, argmax)


def _top_logits(logits: np.ndarray, count: int) -> list[schema.TopLogit]:
    """Give the top logits by falling value, and then by rising id."""
    contenders = np.flatnonzero(logits >= np.partition(logits, -count)[-count])
    tokens = contenders[np.argsort(-logits[contenders], kind="stable")][:count]
    return [schema.TopLogit(int(token), int(logits[token].view(np.uint32))) for token in tokens]
