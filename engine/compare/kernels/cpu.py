"""The row kernel computes all that is recorded about a pair of float32 rows, in two vectorised float64 passes.

The first pass finds each side's likeliest tokens and the largest difference. With x and y the rows minus their maxima,
the second sums A = Σ exp(x), B = Σ exp(y) and T = Σ exp(x)·(x − y); then KL = T/A + ln(B/A).

Importing this module loads numba, so it is imported only where rows are about to be compared.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numba
import numpy as np

from engine.compare.kernels.columns import Columns
from engine.core.compiling import compiled

# Few blocks hold a new maximum, so the first pass only reduces each block, and rescans it when it must.
_BLOCK = 256
# exp(-700) is still a normal double, and even times the widest float32 difference it is below 1e-260.
_EXP_FLOOR = -700.0
_LOWEST_FLOAT32 = np.finfo(np.float32).min
_LOG2_E = 1 / math.log(2)
# Adding this leaves the nearest integer in a double's low bits.
_ROUNDER = 1.5 * 2**52
# A polynomial within 2e-15 of 2**f for |f| <= 1/2, by rising power. Its constant is 1, so that exp(0) is exact.
_C = (
    1.0,
    *np.polynomial.Chebyshev.interpolate(np.exp2, 10, (-0.5, 0.5)).convert(kind=np.polynomial.Polynomial).coef[1:],
)
# A row's condition: plain; -inf in the reference; -inf in the candidate alone; NaN, +inf or nothing but -inf.
_FINITE, _MASKED, _INFINITE_KL, _INVALID = range(4)
# Below this many logits, handing rows to other threads costs more than it saves.
_MIN_THREADED_LOGITS = 2**17


@compiled("contract")
def _exp(x: float) -> float:
    """Compute exp(x) for x <= 0 without a library call, which would stop the loop around it from vectorising."""
    x = x if x > _EXP_FLOOR else _EXP_FLOOR
    rounded = x * _LOG2_E + _ROUNDER
    f = x * _LOG2_E - (rounded - _ROUNDER)
    g = f * f  # two short chains of products overlap in the processor; one long chain would not
    even = _C[0] + g * (_C[2] + g * (_C[4] + g * (_C[6] + g * (_C[8] + g * _C[10]))))
    odd = _C[1] + g * (_C[3] + g * (_C[5] + g * (_C[7] + g * _C[9])))
    exponent = np.float64(rounded).view(np.int64) << 52
    return float(np.int64(np.float64(even + f * odd).view(np.int64) + exponent).view(np.float64))


@compiled()
def _below_peak(logit: np.float32, peak: float) -> float:
    """This is a function of its own, so that the freedom to reorder the sums does not extend to this subtraction."""
    return float(np.float64(logit) - peak)


@compiled("contract", "reassoc")
def _sums(reference: np.ndarray, candidate: np.ndarray, peak_r: float, peak_c: float) -> tuple[float, float, float]:
    a = b = t = 0.0
    for token in range(len(reference)):
        x = _below_peak(reference[token], peak_r)
        y = _below_peak(candidate[token], peak_c)
        exp_x = _exp(x)
        a += exp_x
        b += _exp(y)
        t += exp_x * (x - y)
    return a, b, t


@compiled()
def _rank(logit: np.float32) -> np.int32:
    """Give an integer that orders as the float does. Integer maxima vectorise without assuming that NaN is absent."""
    bits = np.float32(logit).view(np.int32)
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@compiled()
def _block_extremes(reference: np.ndarray, candidate: np.ndarray) -> tuple[np.int32, np.int32, np.int32]:
    """Give the ranks of each side's largest logit and of the largest float32 difference. NaN ranks above infinity."""
    top_r = top_c = widest = np.int32(-(2**31))
    for token in range(len(reference)):
        top_r = max(top_r, _rank(reference[token]))
        top_c = max(top_c, _rank(candidate[token]))
        widest = max(widest, np.int32(np.float32(reference[token] - candidate[token]).view(np.int32) & 0x7FFFFFFF))
    return top_r, top_c, widest


@compiled()
def _keep_likeliest(block: np.ndarray, first_token: int, tokens: np.ndarray, logits: np.ndarray) -> None:
    """Merge a block into `tokens` and `logits`, which stay sorted by falling logit and then rising id."""
    for offset in range(len(block)):
        place = len(tokens) - 1
        if block[offset] > logits[place]:
            while place and block[offset] > logits[place - 1]:
                tokens[place], logits[place] = tokens[place - 1], logits[place - 1]
                place -= 1
            tokens[place], logits[place] = first_token + offset, block[offset]


@compiled()
def _first_pass(
    reference: np.ndarray, candidate: np.ndarray, top_tokens: np.ndarray, top_logits: np.ndarray
) -> tuple[float, int, int]:
    """Fill both sides' top tokens. Return the largest difference, its token, and the row's gravest condition."""
    top_tokens[:] = -1
    top_logits[:] = -np.inf
    widest, widest_token, condition = 0.0, 0, _FINITE
    for start in range(0, len(reference), _BLOCK):
        block_r, block_c = reference[start : start + _BLOCK], candidate[start : start + _BLOCK]
        top_r, top_c, block_widest = _block_extremes(block_r, block_c)
        if top_r > _rank(top_logits[0, -1]):
            _keep_likeliest(block_r, start, top_tokens[0], top_logits[0])
        if top_c > _rank(top_logits[1, -1]):
            _keep_likeliest(block_c, start, top_tokens[1], top_logits[1])
        # Rounding to float32 keeps order but can make a tie, so equal ranks are settled in float64 too.
        if block_widest > 0 and block_widest >= _rank(np.float32(widest)):
            for offset in range(len(block_r)):
                r, c = np.float64(block_r[offset]), np.float64(block_c[offset])
                if not (r < np.inf and c < np.inf):
                    condition = _INVALID
                elif r == -np.inf:
                    condition = max(condition, _MASKED)
                elif c == -np.inf:
                    condition = max(condition, _INFINITE_KL)
                elif abs(r - c) > widest:
                    widest, widest_token = float(abs(r - c)), start + offset
    all_masked = top_tokens[0, 0] < 0 or top_tokens[1, 0] < 0
    return widest, widest_token, _INVALID if all_masked else condition


@compiled()
def _compare_rows(
    references: np.ndarray,
    candidates: np.ndarray,
    targets: np.ndarray,
    kl: np.ndarray,
    max_abs: np.ndarray,
    max_abs_token: np.ndarray,
    argmax: np.ndarray,
    top_tokens: np.ndarray,
    top_logprobs: np.ndarray,
    target_logprobs: np.ndarray,
) -> None:
    top_logits = np.empty((2, top_tokens.shape[2]), np.float32)
    for row in range(len(references)):
        reference, candidate = references[row], candidates[row]
        max_abs[row], max_abs_token[row], condition = _first_pass(reference, candidate, top_tokens[row], top_logits)
        for side in range(2):
            argmax[row, side] = max(top_tokens[row, side, 0], 0)
        if condition == _INVALID:
            kl[row] = max_abs[row] = np.nan
            continue
        peak_r, peak_c = np.float64(top_logits[0, 0]), np.float64(top_logits[1, 0])
        if condition == _FINITE:
            a, b, t = _sums(reference, candidate, peak_r, peak_c)
        else:  # a masked token must add nothing, where -inf would add NaN
            a, b, t = _sums(
                np.maximum(reference, _LOWEST_FLOAT32), np.maximum(candidate, _LOWEST_FLOAT32), peak_r, peak_c
            )
        kl[row] = np.nan if condition == _INFINITE_KL else max(t / a + math.log(b / a), 0.0)
        log_a, log_b = math.log(a), math.log(b)
        for side in range(2):
            for place in range(top_tokens.shape[2]):
                token = top_tokens[row, side, place]
                if token >= 0:
                    top_logprobs[row, side, place, 0] = reference[token] - peak_r - log_a
                    top_logprobs[row, side, place, 1] = candidate[token] - peak_c - log_b
        if 0 <= targets[row] < len(reference):
            target_logprobs[row, 0] = reference[targets[row]] - peak_r - log_a
            target_logprobs[row, 1] = candidate[targets[row]] - peak_c - log_b


class RowKernel:
    """It runs the kernel on `threads` threads, or on all cores. Use it as a context manager."""

    def __init__(self, threads: int | None = None) -> None:
        self._threads: int = threads or numba.config.NUMBA_DEFAULT_NUM_THREADS
        # Our own threads, because numba's default pool aborts when two jobs use it at once.
        self._pool = ThreadPoolExecutor(self._threads, "row kernel")

    def __enter__(self) -> "RowKernel":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def compare(self, reference: np.ndarray, candidate: np.ndarray, targets: np.ndarray, into: Columns) -> None:
        """Compare two batches of logits [N, V]. `targets` [N] holds each row's true next token, or -1."""
        if reference.shape != candidate.shape or not len(reference) == len(targets) == len(into):
            raise ValueError("the batches, targets and columns must agree in shape")  # compiled code checks no bounds
        reference, candidate = _readable(reference, np.float32), _readable(candidate, np.float32)
        targets = _readable(targets, np.int64)

        def run(rows: slice) -> None:
            _compare_rows(reference[rows], candidate[rows], targets[rows], *into[rows].arrays()[:-1])  # no causes

        shares = min(self._threads, len(reference)) if reference.size >= _MIN_THREADED_LOGITS else 1
        first, *others = (slice(*ends) for ends in pairwise(len(reference) * n // shares for n in range(shares + 1)))
        pending = [self._pool.submit(run, rows) for rows in others]
        run(first)
        for future in pending:
            future.result()


def _readable(array: np.ndarray, dtype: type) -> np.ndarray:
    """Convert an array to the one form that the kernel is compiled for."""
    with np.errstate(over="ignore", invalid="ignore"):  # a float64 beyond float32's range is as good as infinite
        view = np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"]).view()
    view.flags.writeable = False
    return view
