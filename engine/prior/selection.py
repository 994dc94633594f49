"""The selector: of the codes that a head ranks highest, the one that the proxy expects to pay best."""

import numpy as np

DEFAULT_TOP = 5


def ranked(priors: np.ndarray) -> np.ndarray:
    """Codes by falling probability, along the last axis. An exact tie goes to the lower code."""
    return np.argsort(-priors, axis=-1, kind="stable")


def scores(estimates: np.ndarray, cost_weight: float) -> np.ndarray:
    """The reward that the proxy expects, from its [..., 2] estimates."""
    with np.errstate(over="ignore"):
        expected: np.ndarray = np.nan_to_num(estimates[..., 0] - cost_weight * estimates[..., 1])
    return expected


def candidates(prior: np.ndarray, top: int = DEFAULT_TOP) -> np.ndarray:
    """A prior that prefers nothing puts every code forward, or only the lowest could ever win."""
    return ranked(prior)[: max(top, 1) if np.ptp(prior) else None]


def select(prior: np.ndarray, code_scores: np.ndarray, top: int = DEFAULT_TOP) -> int:
    """A tie goes to the candidate that the prior ranks higher."""
    codes = candidates(prior, top)
    return int(codes[code_scores[codes].argmax()])
