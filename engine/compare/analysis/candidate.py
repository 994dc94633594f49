"""What was measured of one candidate."""

from dataclasses import dataclass

import numpy as np

from engine.compare.analysis.statistics import Aggregate
from engine.compare.analysis.trajectories import Trajectory
from engine.compare.conventions.mismatch import Kind, Mismatch
from engine.compare.drift.profile import Profile
from engine.compare.kernels.columns import Columns
from engine.compare.kernels.metrics import Accuracy

NATIVE = "native"  # hf2q's name for the candidate


@dataclass(frozen=True)
class ModelName:
    """How to load a side again, if it is a model that transformers runs."""

    argument: str
    variant: str | None = None


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    description: str  # how its logits were made
    columns: Columns
    aggregate: Aggregate
    trajectories: tuple[Trajectory, ...]
    accuracy: Accuracy = "exact"
    covered_mass: np.ndarray | None = None  # [N]: for a lower bound, the reference's probability on the known tokens
    size_bytes: int | None = None  # of its weights as stored
    model: ModelName | None = None
    layers: Profile | None = None
    largest_left_out: float = 0.0  # the most probability that comparing only the first ids cut from any row
    mismatches: tuple[Mismatch, ...] = ()
    checked: tuple[Kind, ...] = ()  # the kinds of mismatch that both sides state enough to look for

    @property
    def mean_covered_mass(self) -> float | None:
        if self.covered_mass is None or np.isnan(self.covered_mass).all():
            return None
        return float(np.nanmean(self.covered_mass))
