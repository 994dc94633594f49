"""One candidate is measured, batch by batch, by the most exact method that the two sides' rows allow."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from engine.compare.kernels.columns import (
    BROKEN_CANDIDATE,
    BROKEN_REFERENCE,
    CANDIDATE,
    INFINITE_KL,
    REFERENCE,
    ROUNDING_KL,
    TOP_TOKENS,
    Columns,
)
from engine.compare.kernels.rows import Dense, LogProbs, RowBatch, TopLogProbs, in_memory, log_softmax
from engine.core.errors import AnchorscopeError
from engine.core.wording import number

if TYPE_CHECKING:
    from engine.compare.kernels.cpu import RowKernel
    from engine.compare.kernels.device import DeviceKernel

BASE_FILE_RESOLUTION = 5e-5  # a model against its own base file gives rows this far from 0

# llama.cpp leaves tokens at or below this log-prob out of its KL, since a base file's floor overstates them.
_LLAMA_CPP_CUT_OFF = -16
# Servers sum in float32, so a remainder below this may be rounding. Adding it to both sides only lowers the bound.
_SMALLEST_REST = 1e-3

Accuracy = Literal["exact", "approximate", "lower_bound"]
Side = np.ndarray | dict[int, float]  # log-probs of the whole vocabulary, or of the likeliest tokens


@dataclass(frozen=True, eq=False)
class MeasuredRows:
    """It holds some rows of a `RowMetrics`, to be saved or sent to another rank."""

    rows: np.ndarray
    columns: Columns
    accuracy: Accuracy
    covered_mass: np.ndarray | None
    largest_left_out: float


class RowMetrics:
    """It collects one candidate's columns. With `width`, only the first ids of each row are compared."""

    def __init__(
        self, row_count: int, width: int | None = None, warn: Callable[[str], None] = lambda text: None
    ) -> None:
        self.columns = Columns.allocate(row_count)
        self.measured = np.zeros(row_count, bool)
        self.accuracy: Accuracy = "exact"
        self.covered_mass: np.ndarray | None = None  # [N], for a lower bound
        self.largest_left_out = 0.0  # the most probability that `width` cut from any row
        self.width, self._warn = width, warn

    def add(
        self, rows: slice, reference: RowBatch, candidate: RowBatch, targets: np.ndarray, kernel: "RowKernel"
    ) -> None:
        into = self.columns[rows]
        if isinstance(reference, TopLogProbs) or isinstance(candidate, TopLogProbs):
            self._add_bounds(rows, reference, candidate, targets)
        elif isinstance(reference, np.ndarray | LogProbs) or isinstance(candidate, np.ndarray | LogProbs):
            self._add_in_memory(reference, candidate, targets, into, kernel)
        else:
            self._device_kernel.compare(reference[:, : self.width], candidate[:, : self.width], targets, into)
        if len(nonfinite := np.flatnonzero(np.isnan(into.kl))):
            broken = np.where(self._is_broken(reference, nonfinite), BROKEN_REFERENCE, 0)
            broken |= np.where(self._is_broken(candidate, nonfinite), BROKEN_CANDIDATE, 0)
            into.nonfinite_cause[nonfinite] = np.where(broken, broken, INFINITE_KL)
            into.mark_padding(nonfinite[_is_blank(reference, nonfinite) & _is_blank(candidate, nonfinite)])
        if self.width and not isinstance(reference, TopLogProbs) and not isinstance(candidate, TopLogProbs):
            self._note_left_out((_dense(reference), _dense(candidate)), into)
        self.measured[rows] = True

    def extract(self, rows: np.ndarray) -> MeasuredRows:
        covered = None if self.covered_mass is None else self.covered_mass[rows]
        return MeasuredRows(rows, self.columns[rows], self.accuracy, covered, self.largest_left_out)

    def merge(self, measured: MeasuredRows) -> None:
        for own, given in zip(self.columns.arrays(), measured.columns.arrays(), strict=True):
            own[measured.rows] = given
        if measured.covered_mass is not None:
            self._covered_mass()[measured.rows] = measured.covered_mass
        self.measured[measured.rows] = True
        self.accuracy = measured.accuracy
        self.largest_left_out = max(self.largest_left_out, measured.largest_left_out)

    def _is_broken(self, side: RowBatch, rows: np.ndarray) -> np.ndarray:
        """Tell whether each of those rows has NaN, +inf or only −inf, any of which shows in its maximum."""
        if isinstance(side, TopLogProbs):
            return np.zeros(len(rows), bool)
        peaks = in_memory(_dense(side)[rows, : self.width]).max(axis=1)
        with np.errstate(over="ignore", invalid="ignore"):  # as the kernel sees them
            is_sound: np.ndarray = np.isfinite(peaks.astype(np.float32))
        return ~is_sound

    def _covered_mass(self) -> np.ndarray:
        if self.covered_mass is None:
            self.covered_mass = np.full(len(self.columns), np.nan, np.float32)
        return self.covered_mass

    @cached_property
    def _device_kernel(self) -> "DeviceKernel":
        from engine.compare.kernels.device import DeviceKernel

        return DeviceKernel(self._warn)

    def _add_in_memory(
        self,
        reference: "Dense | LogProbs",
        candidate: "Dense | LogProbs",
        targets: np.ndarray,
        into: Columns,
        kernel: "RowKernel",
    ) -> None:
        expected, found = (in_memory(side)[:, : self.width] for side in (reference, candidate))
        if isinstance(candidate, LogProbs) and candidate.probability_file:
            expected = _without_underflow(expected, found, candidate.probability_file)
        kernel.compare(expected, found, targets, into)
        clipped = [isinstance(side, LogProbs) and side.clipped for side in (reference, candidate)]
        if any(clipped):
            self.accuracy = "approximate"
            _in_llama_cpp_arithmetic(expected, found, clipped, targets, into)
        elif np.float64 in (expected.dtype, found.dtype):
            _in_float64(expected, found, into)
        if isinstance(reference, LogProbs) or isinstance(candidate, LogProbs):
            into.max_abs[:] = np.nan

    def _add_bounds(self, rows: slice, reference: RowBatch, candidate: RowBatch, targets: np.ndarray) -> None:
        self.accuracy = "lower_bound"
        expected, found = _log_probs(reference), _log_probs(candidate)
        for row, a, b, target in zip(range(rows.start, rows.stop), expected, found, targets.tolist(), strict=True):
            self._covered_mass()[row] = _record_bound(a, b, target, self.columns, row)

    def _note_left_out(self, sides: tuple[Dense, Dense], into: Columns) -> None:
        uniform = into.uniform_rows()
        for index, side in enumerate(sides):
            if self.width and side.shape[1] > self.width:
                # The kernel has the kept part's log-sum-exp: it is a logit minus that token's log-prob.
                top = in_memory(side[np.arange(len(into)), into.top_tokens[:, index, 0].clip(0).astype(np.int64)])
                kept = top.astype(np.float64) - into.top_logprobs[:, index, 0, index]
                rest = in_memory(side[:, self.width :])
                with np.errstate(invalid="ignore"):
                    cut = np.logaddexp.reduce(rest, axis=1, dtype=np.float64)
                    shares = np.exp(cut - np.logaddexp(cut, kept))
                shares[~(cut < np.inf)] = 1  # NaN or +inf would spoil the whole row
                is_padding = into.is_padding | (uniform & (rest.max(axis=1) <= top))
                self.largest_left_out = float(np.nanmax([self.largest_left_out, *shares[~is_padding]]))


def _dense(rows: "Dense | LogProbs") -> Dense:
    return rows.values if isinstance(rows, LogProbs) else rows


def _is_blank(side: RowBatch, rows: np.ndarray) -> np.ndarray:
    """Tell whether each of those rows is one constant, or only −inf. NaN and +inf may be overflows, so they are not."""
    if isinstance(side, TopLogProbs):
        return np.zeros(len(rows), bool)
    values = in_memory(_dense(side)[rows])
    peaks = values.max(axis=1)
    blank: np.ndarray = (values.min(axis=1) == peaks) & (peaks < np.inf)
    return blank


def _without_underflow(reference: np.ndarray, candidate: np.ndarray, name: str) -> np.ndarray:
    """Mask in the reference the tokens whose probability is 0 in the candidate's file, if they add nothing to KL."""
    zeros = candidate == -np.inf
    rows = np.flatnonzero(zeros.any(axis=1) & ~zeros.all(axis=1) & np.isfinite(reference.max(axis=1)))
    kept = reference.copy()
    for row in rows[~_is_blank(reference, rows)]:  # beside padding, the infinite KL is the finding
        if (share := np.exp(log_softmax(reference[row])[zeros[row]]).sum()) > ROUNDING_KL:
            raise AnchorscopeError(
                f"{name} holds probabilities, and has 0 for tokens to which the reference gives {number(share)}. "
                "They may have been cut off or rounded away, so the KL is unknown.",
                "Save the whole vocabulary's logits or log-probs.",
            )
        kept[row, zeros[row]] = -np.inf
    return kept


def _log_probs(rows: RowBatch) -> Iterable[Side]:
    return rows.rows if isinstance(rows, TopLogProbs) else map(log_softmax, in_memory(rows))


def _in_llama_cpp_arithmetic(
    reference: np.ndarray, candidate: np.ndarray, clipped: list[bool], targets: np.ndarray, into: Columns
) -> None:
    """A base file's rows are used as decoded, not renormalised, so a row's KL may be slightly negative."""
    for row in np.flatnonzero(np.isfinite(into.kl)):
        a = reference[row] if clipped[REFERENCE] else log_softmax(reference[row])
        b = candidate[row] if clipped[CANDIDATE] else log_softmax(candidate[row])
        counted = a > _LLAMA_CPP_CUT_OFF
        into.kl[row] = (np.exp(a[counted]) * (a[counted] - b[counted])).sum()
        if 0 <= targets[row] < len(a):
            into.target_logprobs[row] = a[targets[row]], b[targets[row]]


def _in_float64(reference: np.ndarray, candidate: np.ndarray, into: Columns) -> None:
    """The kernel reads float32, which would round away what float64 logits add."""
    for row in np.flatnonzero(np.isfinite(into.kl)):
        a, b = log_softmax(reference[row]), log_softmax(candidate[row])
        possible = np.flatnonzero(a > -np.inf)
        gaps = np.abs(reference[row, possible].astype(np.float64) - candidate[row, possible])
        into.kl[row] = max((np.exp(a[possible]) * (a[possible] - b[possible])).sum(), 0.0)
        into.max_abs[row], into.max_abs_token[row] = gaps.max(), possible[gaps.argmax()]
        into.argmax[row] = reference[row].argmax(), candidate[row].argmax()


def lower_bound(reference: np.ndarray, candidate: np.ndarray) -> tuple[float, float]:
    """Give a lower bound on KL from both sides' log-probs of the same tokens, and the reference's mass on those.

    All other tokens are pooled into one, which can only lower KL. There is no upper bound, because the candidate may
    give almost nothing to a token that it does not list.
    """
    possible = reference != -np.inf
    covered = float(np.exp(reference).sum())
    rest_p, rest_q = max(1 - covered, 0.0), max(1 - float(np.exp(candidate).sum()), 0.0)
    if min(rest_p, rest_q) < _SMALLEST_REST:
        rest_p, rest_q = rest_p + _SMALLEST_REST, rest_q + _SMALLEST_REST
    known = float((np.exp(reference[possible]) * (reference[possible] - candidate[possible])).sum())
    bound = known + rest_p * math.log(rest_p / rest_q)
    return (max(bound, 0.0), min(covered, 1.0)) if math.isfinite(bound) else (math.nan, math.nan)


def _record_bound(reference: Side, candidate: Side, target: int, into: Columns, row: int) -> float:
    """Record one row of which at least one side is top-k. Return the reference's mass that the bound covers."""
    sides = reference, candidate
    listed = [set(side) for side in sides if isinstance(side, dict)]
    width = min((len(side) for side in sides if isinstance(side, np.ndarray)), default=math.inf)
    for side in sides:
        if isinstance(side, dict) and (top := _likeliest(side)[0]) >= width:
            raise AnchorscopeError(
                f"The server's top token is id {top:,}, and the other side has only {width:,} tokens.",
                "Check that it serves the same model.",
            )
    shared = sorted(token for token in set.intersection(*listed) if token < width)
    into.kl[row], covered = lower_bound(_look_up(reference, shared), _look_up(candidate, shared))
    into.max_abs[row] = np.nan
    for index, side in enumerate(sides):
        tokens = _likeliest(side)
        into.argmax[row, index] = tokens[0]
        into.top_tokens[row, index, : len(tokens)] = tokens
        into.top_logprobs[row, index, : len(tokens)] = np.column_stack([_look_up(other, tokens) for other in sides])
        into.target_logprobs[row, index] = _look_up(side, [target])[0]
    return covered


def _look_up(side: Side, tokens: list[int]) -> np.ndarray:
    """Give the tokens' log-probs, with NaN for those that the side does not list."""
    if isinstance(side, dict):
        return np.array([side.get(token, np.nan) for token in tokens], np.float64)
    return np.array([side[token] if 0 <= token < len(side) else np.nan for token in tokens], np.float64)


def _likeliest(side: Side) -> list[int]:
    if isinstance(side, dict):
        return sorted(side, key=lambda token: (-side[token], token))[:TOP_TOKENS]
    return [int(token) for token in np.argsort(-side, kind="stable")[:TOP_TOKENS]]
