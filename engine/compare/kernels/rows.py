"""A source gives a batch of rows in one of these forms. The form decides what can be measured."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np

from engine.compare.inputs.layout import Batch, Layout

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class LogProbs:
    """These are whole distributions whose raw logits are lost, so there is no logit gap to measure."""

    values: np.ndarray  # [N, V]
    clipped: bool = False  # as in a llama.cpp base file: everything far below the top token reads as one floor
    probability_file: str = ""  # the dump that they are the logarithm of, where −inf may be a tiny number rounded to 0


@dataclass(frozen=True, eq=False)
class TopLogProbs:
    """These are only each row's likeliest tokens, which give a lower bound on KL."""

    rows: list[dict[int, float]]  # log-probability by token


# Logits [N, V]: an array in memory, or a tensor that stays on its GPU.
Dense: TypeAlias = "np.ndarray | torch.Tensor"
RowBatch: TypeAlias = "Dense | LogProbs | TopLogProbs"


class RowSource(Protocol):
    """This is all that the comparison loop needs of a side. Every `LogitSource` has it."""

    @property
    def batch_rows(self) -> int: ...

    def read(self, layout: Layout, batch: Batch) -> RowBatch: ...


def as_rows(logits: "torch.Tensor") -> Dense:
    """Logits stay on a CUDA device. Apple's GPUs have no float64, so theirs come to the CPU."""
    return logits if logits.is_cuda else in_memory(logits)


def in_memory(rows: "Dense | LogProbs") -> np.ndarray:
    if isinstance(rows, LogProbs):
        return rows.values
    return rows if isinstance(rows, np.ndarray) else rows.float().cpu().numpy()


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Normalise one row in float64. A row with NaN or +inf gives NaN."""
    with np.errstate(invalid="ignore"):
        shifted = logits.astype(np.float64) - logits.max()
    logprobs: np.ndarray = shifted - np.log(np.exp(shifted).sum())
    return logprobs
