"""A lower bound on KL from top-k log-probs.

The tokens known on both sides count one by one, and all others are pooled into one. Pooling can only lower KL. There is
no upper bound, because the candidate may give almost nothing to a token that it does not list.
"""

import math

import numpy as np

from engine.compare.kernels.columns import TOP_TOKENS, Columns
from engine.core.errors import AnchorscopeError

# Servers sum in float32, so a remainder below this may be rounding. Adding it to both sides only lowers the bound.
_SMALLEST_REST = 1e-3

Side = np.ndarray | dict[int, float]  # log-probs of the whole vocabulary, or of the likeliest tokens


def lower_bound(reference: np.ndarray, candidate: np.ndarray) -> tuple[float, float]:
    """The bound from both sides' log-probs of the same tokens, and the reference's mass on those tokens."""
    possible = reference != -np.inf
    covered = float(np.exp(reference).sum())
    rest_p, rest_q = max(1 - covered, 0.0), max(1 - float(np.exp(candidate).sum()), 0.0)
    if min(rest_p, rest_q) < _SMALLEST_REST:
        rest_p, rest_q = rest_p + _SMALLEST_REST, rest_q + _SMALLEST_REST
    known = float((np.exp(reference[possible]) * (reference[possible] - candidate[possible])).sum())
    bound = known + rest_p * math.log(rest_p / rest_q)
    return (max(bound, 0.0), min(covered, 1.0)) if math.isfinite(bound) else (math.nan, math.nan)


def record_row(reference: Side, candidate: Side, target: int, into: Columns, row: int) -> float:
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
    """NaN where a side does not say."""
    if isinstance(side, dict):
        return np.array([side.get(token, np.nan) for token in tokens], np.float64)
    return np.array([side[token] if 0 <= token < len(side) else np.nan for token in tokens], np.float64)


def _likeliest(side: Side) -> list[int]:
    if isinstance(side, dict):
        return sorted(side, key=lambda token: (-side[token], token))[:TOP_TOKENS]
    return [int(token) for token in np.argsort(-side, kind="stable")[:TOP_TOKENS]]
