"""The kernel head: a query's prior is a blend of the anchor tasks' soft targets, weighted by closeness."""

from dataclasses import dataclass

import numpy as np

from engine.prior.errors import prior_error
from engine.prior.vectors import as_float32, unit

DEFAULT_TEMPERATURE = 8.0


@dataclass(frozen=True, eq=False)
class Prediction:
    prior: np.ndarray  # float32 [K]
    weights: np.ndarray  # [T], each anchor task's share
    cosines: np.ndarray  # [T], 0 where either side has no direction

    def top_codes(self, count: int) -> list[int]:
        """By falling probability; an exact tie goes to the lower code."""
        return [int(code) for code in np.argsort(-self.prior, kind="stable")[:count]]


@dataclass(frozen=True, eq=False)
class Predictor:
    directions: np.ndarray  # float32 [T, d]
    has_direction: np.ndarray  # bool [T]
    soft_targets: np.ndarray  # float32 [T, K]
    temperature: float  # it multiplies the cosines, so larger is more local

    @classmethod
    def uniform(cls, code_count: int, width: int) -> "Predictor":
        """The predictor for a codebook with no records."""
        if code_count < 1:
            raise prior_error("EmptyCodebook", "A predictor needs at least one code")
        targets = np.full((1, code_count), 1 / code_count, np.float32)
        return cls(np.zeros((1, width), np.float32), np.zeros(1, bool), targets, DEFAULT_TEMPERATURE)

    @property
    def width(self) -> int:
        return int(self.directions.shape[1])

    @property
    def code_count(self) -> int:
        return int(self.soft_targets.shape[1])

    @property
    def has_evidence(self) -> bool:
        return bool(self.has_direction.any() or np.ptp(self.soft_targets) > 0)

    def check_width(self, query: np.ndarray, what: str = "The query") -> None:
        if len(query) != self.width:
            raise prior_error(
                "QueryDimMismatch",
                f"{what} is {len(query)} wide, and the predictor expects {self.width}",
                "Embed it with the encoder that the prior was fitted with.",
            )

    def predict(self, query: np.ndarray, temperature: float | None = None) -> Prediction:
        self.check_width(query)
        direction, _ = unit(as_float32(query, "The query"))
        cosines = np.where(self.has_direction, self.directions.astype(np.float64) @ direction, 0.0)
        logits = check_temperature(self.temperature if temperature is None else temperature) * cosines
        weights = np.exp(logits - logits.max())
        weights /= weights.sum()
        # Not a matrix product, which may round two equal columns differently and so break their tie.
        blend = (weights[:, None] * self.soft_targets).sum(axis=0)
        prior = blend / blend.sum() if blend.sum() > 0 else np.full(self.code_count, 1 / self.code_count)
        return Prediction(prior.astype(np.float32), weights, cosines)


def check_temperature(temperature: float) -> float:
    return float(as_float32([temperature], "The temperature")[0])
