"""Query vectors are stored as float32, as in the crate, and computed with in float64."""

from collections.abc import Sequence

import numpy as np

from engine.prior.errors import prior_error

SHORTEST_DIRECTION = 2.0**-23

_SPARE_AXES = 10
_ITERATIONS = 12


def as_float32(values: Sequence[float] | np.ndarray, what: str) -> np.ndarray:
    with np.errstate(over="ignore"):
        rounded = np.asarray(values, np.float64).astype(np.float32)
    if not np.isfinite(rounded).all():
        raise prior_error("BadConfig", f"{what} is not finite as a 32-bit float", "Give finite numbers below 3e38.")
    return rounded


def unit(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scale each vector to length 1, and tell whether it had a direction. One that had none becomes zeros."""
    vectors = np.asarray(vectors, np.float64)
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    has_direction = norms > SHORTEST_DIRECTION
    return np.divide(vectors, norms, out=np.zeros_like(vectors), where=has_direction), has_direction[..., 0]


def principal_axes(centred: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the first principal axes of [N, d] as [d, A], with the sum of squares along each.

    It uses subspace iteration, because a whole decomposition takes seconds for a wide encoder.
    """
    basis = np.random.default_rng(0).normal(size=(centred.shape[1], most + _SPARE_AXES))
    for _ in range(_ITERATIONS):
        basis = np.linalg.qr(centred.T @ (centred @ basis)).Q
    _, sizes, rotation = np.linalg.svd(centred @ basis, full_matrices=False)
    return (basis @ rotation.T)[:, :most], sizes[:most] ** 2


def softmax(logits: np.ndarray) -> np.ndarray:
    shifted = np.asarray(logits, np.float64) - logits.max(axis=-1, keepdims=True)
    weights: np.ndarray = np.exp(shifted, out=shifted)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights
