"""Where things are drawn, in the window and in reports alike."""

from dataclasses import dataclass

import numpy as np

from engine.prior.method.kernel import Predictor, spread
from engine.prior.vectors import unit

_SEARCHED_AXES = 12
_ITERATIONS = 12


@dataclass(frozen=True, eq=False)
class TaskMap:
    """The anchor tasks on their first two principal axes."""

    centre: np.ndarray  # [d]
    axes: np.ndarray  # [d, 2]
    points: np.ndarray  # [T, 2]
    explained: float  # the share of the tasks' variance that the two axes hold

    @classmethod
    def of(cls, predictor: Predictor) -> "TaskMap":
        sample = predictor.directions[spread(len(predictor.directions))].astype(np.float64)
        sample -= (centre := sample.mean(axis=0))
        # Subspace iteration, because a whole decomposition takes seconds for a wide encoder.
        basis = np.random.default_rng(0).normal(size=(predictor.width, _SEARCHED_AXES))
        for _ in range(_ITERATIONS):
            basis = np.linalg.qr(sample.T @ (sample @ basis)).Q
        _, sizes, turns = np.linalg.svd(sample @ basis, full_matrices=False)
        axes = np.pad(basis @ turns.T, ((0, 0), (0, 2)))[:, :2]
        total = float((sample**2).sum())
        explained = min(1.0, float((sizes[:2] ** 2).sum()) / total) if total else 1.0
        return cls(centre, axes, np.einsum("td,da->ta", predictor.directions, axes) - centre @ axes, explained)

    def place(self, query: np.ndarray) -> np.ndarray:
        point: np.ndarray = (unit(query)[0] - self.centre) @ self.axes
        return point


def by_favourite(soft_targets: np.ndarray) -> np.ndarray:
    """The anchor tasks, grouped by the code that they favour and then by how strongly."""
    return np.lexsort((-soft_targets.max(axis=1), soft_targets.argmax(axis=1)))


def agent_places(n: int) -> np.ndarray:
    """Clockwise from the top of a unit circle, with y upwards: [n, 2]."""
    angles = 2 * np.pi * np.arange(n) / n
    return np.column_stack([np.sin(angles), np.cos(angles)])
