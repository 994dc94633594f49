"""The relative error between two sides' activations."""

import numpy as np

from engine.compare.drift.profile import WorstRow


class MeanError:
    """Each row's ‖candidate − reference‖ / ‖reference‖, meaned. One norm over all rows would be ruled by the first
    token's activations, which in most models are hundreds of times the others'."""

    def __init__(self) -> None:
        self._total, self._count = 0.0, 0
        self.nonfinite = False
        self.worst = WorstRow(0, 0.0)

    def add(self, reference: np.ndarray, candidate: np.ndarray) -> None:
        """Both are [rows, H]."""
        if not (np.isfinite(reference).all() and np.isfinite(candidate).all()):
            self.nonfinite = True
            return
        exact = reference.astype(np.float64)
        distance, length = np.linalg.norm(candidate - exact, axis=1), np.linalg.norm(exact, axis=1)
        # A row of zeros, such as a padding token's embedding, is either matched or wholly wrong.
        errors = np.divide(distance, length, out=np.sign(distance), where=length > 0)
        if errors.max() > self.worst.relative_error:
            self.worst = WorstRow(self._count + int(errors.argmax()), float(errors.max()))
        self._total += float(errors.sum())
        self._count += len(exact)

    @property
    def value(self) -> float | None:
        return None if self.nonfinite or not self._count else self._total / self._count
