"""A capture holds each row's last hidden state, and the head that turns it into the model's logits again."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from engine.compare.inputs.layout import Layout
from engine.compare.sources.conventions import Conventions
from engine.core.migrations import CAPTURE_MIGRATIONS
from engine.core.results import Provenance
from engine.core.sealed_zip import SealedFormat

CAPTURE = SealedFormat("anchorscope-capture", version=4, migrations=CAPTURE_MIGRATIONS)
HIDDEN_MEMBER = "hidden.npy"  # [N, H], float32 or the bits of a 16-bit float


@dataclass(frozen=True, eq=False)
class PackedTensor:
    bits: np.ndarray
    dtype: str


@dataclass(frozen=True, eq=False)
class Head:
    """The logits are soft_cap · tanh((weight · hidden + bias) · multiplier / divisor / soft_cap). 0 is no cap."""

    weight: PackedTensor  # [V, H]
    bias: PackedTensor | None
    dtype: str  # the model ran in this type, and so does the replay
    multiplier: float
    divisor: float
    soft_cap: float


@dataclass(frozen=True, eq=False)
class Capture:
    description: str
    provenance: Provenance
    layout: Layout
    head: Head
    spellings: dict[int, str]  # of the layout's tokens
    pieces: dict[int, bytes]
    conventions: Conventions | None  # a capture of version 1 has none


def read_capture(path: Path) -> Capture:
    """Decode a file whose checksum has been checked."""
    with CAPTURE.read(path) as reader:
        return reader.restore(reader.index["capture"], Capture)
