"""Columns hold what is recorded about each row of one candidate."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields

import numpy as np

TOP_TOKENS = 10
ROUNDING_KL = 1e-12  # nats; float64 sums over a vocabulary resolve no less
REFERENCE, CANDIDATE = 0, 1  # the order of every axis of length 2
# Why a row has no finite KL, by the code that is saved: its name in JSON, and in words.
BROKEN_REFERENCE, BROKEN_CANDIDATE, INFINITE_KL = 1, 2, 4
NONFINITE_CAUSES = {
    BROKEN_REFERENCE: ("reference", "the reference gives NaN, +inf or only −inf"),
    BROKEN_CANDIDATE: ("candidate", "the candidate gives NaN, +inf or only −inf"),
    BROKEN_REFERENCE | BROKEN_CANDIDATE: ("both", "both sides give NaN, +inf or only −inf"),
    INFINITE_KL: ("infinite_kl", "the candidate gives −inf to a token that the reference allows"),
}
PADDING = 8  # saved like those causes, but no fault: the row is left out

_ROWS_SCANNED = 4096  # at a time, for the tokens that they mention


@dataclass(frozen=True, eq=False)
class Columns:
    kl: np.ndarray  # float64 [N], nats; NaN where a side has NaN or +inf, the KL is infinite, or it is padding
    max_abs: np.ndarray  # float64 [N], over the tokens that are finite on both sides; NaN if there is none to measure
    max_abs_token: np.ndarray  # uint32 [N]
    argmax: np.ndarray  # uint32 [N, 2]
    top_tokens: np.ndarray  # int32 [N, 2, K]: each side's likeliest tokens, then -1
    top_logprobs: np.ndarray  # float32 [N, 2, K, 2]: what both sides give each of those
    target_logprobs: np.ndarray  # float32 [N, 2]: what both sides give the true next token, or NaN
    nonfinite_cause: np.ndarray = field(default_factory=lambda: np.empty(0))  # uint8 [N]; 0 if finite or not recorded

    def __post_init__(self) -> None:
        if not len(self.nonfinite_cause):
            object.__setattr__(self, "nonfinite_cause", np.zeros(len(self), np.uint8))

    @classmethod
    def allocate(cls, row_count: int, top: int = TOP_TOKENS) -> "Columns":
        return cls(
            kl=np.zeros(row_count),
            max_abs=np.zeros(row_count),
            max_abs_token=np.zeros(row_count, np.uint32),
            argmax=np.zeros((row_count, 2), np.uint32),
            top_tokens=np.full((row_count, 2, top), -1, np.int32),
            top_logprobs=np.full((row_count, 2, top, 2), np.nan, np.float32),
            target_logprobs=np.full((row_count, 2), np.nan, np.float32),
        )

    def __len__(self) -> int:
        return len(self.kl)

    def __getitem__(self, rows: slice | np.ndarray) -> "Columns":
        """Select rows. A slice gives a view, so writing to it writes to these columns."""
        return Columns(*(array[rows] for array in self.arrays()))

    def arrays(self) -> tuple[np.ndarray, ...]:
        return tuple(getattr(self, column.name) for column in fields(self))

    def mentioned_tokens(self) -> set[int]:
        return tokens_in([self.top_tokens, self.max_abs_token])

    @property
    def top1_match(self) -> np.ndarray:
        match: np.ndarray = self.argmax[:, REFERENCE] == self.argmax[:, CANDIDATE]
        return match

    @property
    def is_padding(self) -> np.ndarray:
        padding: np.ndarray = self.nonfinite_cause == PADDING
        return padding

    @property
    def is_nonfinite(self) -> np.ndarray:
        nonfinite: np.ndarray = np.isnan(self.kl) & ~self.is_padding
        return nonfinite

    def mark_padding(self, rows: np.ndarray) -> None:
        self.kl[rows] = self.max_abs[rows] = np.nan
        self.nonfinite_cause[rows] = PADDING

    def uniform_rows(self) -> np.ndarray:
        """Find the rows [N] that are one finite constant on each side: the first ids tie for the top, and KL is 0.

        It needs no logits, so it holds for every kernel and for a saved run.
        """
        uniform = np.zeros(len(self), bool)
        if (top := self.top_tokens.shape[2]) > 3:  # two or three logits may really tie
            rows = np.flatnonzero((self.top_tokens[:, REFERENCE, 3] == 3) & (np.abs(self.kl) <= ROUNDING_KL))
            tokens, logprobs = self.top_tokens[rows], self.top_logprobs[rows, :, :, REFERENCE]
            ties = (tokens == np.arange(top)) & (logprobs == logprobs[:, :, :1])
            uniform[rows] = (ties | (tokens < 0)).all(axis=(1, 2))
        return uniform

    def why_nonfinite(self, row: int) -> tuple[str | None, str]:
        """Give the cause's name in JSON, and its description."""
        return NONFINITE_CAUSES.get(int(self.nonfinite_cause[row]), (None, ""))

    def worst_rows(self, limit: int) -> np.ndarray:
        """Give row numbers by falling KL, with non-finite rows first and padding last."""
        keys = self._sort_keys()
        rows = np.flatnonzero(keys <= np.partition(keys, limit)[limit]) if limit < len(keys) else np.arange(len(keys))
        worst: np.ndarray = rows[np.argsort(keys[rows], kind="stable")][:limit]
        return worst

    def place_among_worst(self, row: int) -> int:
        """Give a row's place in `worst_rows`, from 0."""
        keys = self._sort_keys()
        return int(np.count_nonzero(keys[:row] <= keys[row]) + np.count_nonzero(keys[row:] < keys[row]))

    def stepped_among_worst(self, row: int, places: int) -> int:
        """Give the row that many places further down the rows in order of falling KL, or up."""
        place = int(np.clip(self.place_among_worst(row) + places, 0, len(self) - 1))
        return int(self.worst_rows(place + 1)[-1])

    def _sort_keys(self) -> np.ndarray:
        keys = -self.kl
        missing = np.flatnonzero(np.isnan(keys))
        keys[missing] = np.where(self.nonfinite_cause[missing] == PADDING, np.inf, -np.inf)
        return keys


def tokens_in(arrays: Iterable[np.ndarray]) -> set[int]:
    found: set[int] = set()
    for array in arrays:
        for start in range(0, len(array), _ROWS_SCANNED):
            found.update(np.unique(array[start : start + _ROWS_SCANNED]).tolist())
    return found - {-1}
