"""From past runs to a kernel head: soft targets, and one anchor per task."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.prior.codebook import DEFAULT_CAPACITY, NO_CODE, Codebook
from engine.prior.errors import prior_error
from engine.prior.history import History
from engine.prior.predictor import DEFAULT_TEMPERATURE, Predictor, check_temperature

Head = Literal["kernel", "mlp"]
HEADS: tuple[Head, ...] = get_args(Head)


@dataclass(frozen=True)
class Settings:
    gamma: float = 2.0  # how sharply a task's soft target favours its higher rewards
    cost_weight: float = 0.1  # λ: the utility that a task's mean cost is worth
    temperature: float = DEFAULT_TEMPERATURE
    capacity: int = DEFAULT_CAPACITY
    head: Head = "kernel"  # the one that answers, and whose best codes the selector scores
    seed: int = 0

    def check(self) -> None:
        for field in ("gamma", "cost_weight"):
            if not math.isfinite(getattr(self, field)):
                raise prior_error("BadConfig", f"{field} is {getattr(self, field)}", "Give a finite number.")
        check_temperature(self.temperature)
        if self.head not in HEADS:
            raise AnchorscopeError(f"There is no head called {self.head!r}.", "Use kernel or mlp.")
        if not 0 <= self.seed < 2**63:
            raise AnchorscopeError(f"The seed is {self.seed}.", "Give a whole number from 0 to 2⁶³ − 1.")

    def cautions(self) -> list[str]:
        """Values that are allowed, as in the crate, but turn the prior's meaning round."""
        meanings = (
            (self.gamma < 0, f"Gamma is {self.gamma:g}, below 0, so the prior favours the graphs that did worst."),
            (self.gamma == 0, "Gamma is 0, so the prior ignores how the runs did, and favours what was run most."),
            (self.cost_weight < 0, f"The cost weight is {self.cost_weight:g}, below 0, so dearer runs earn more."),
        )
        return [meaning for applies, meaning in meanings if applies] + temperature_cautions(self.temperature)


def temperature_cautions(temperature: float) -> list[str]:
    caution = f"The temperature is {temperature:g}, below 0, so the tasks least like the query weigh most."
    return [caution] * (temperature < 0)


def fit_predictor(history: History, directions: np.ndarray, codebook: Codebook, settings: Settings) -> Predictor:
    settings.check()
    codes = codebook.run_codes(history)
    counted = codes != NO_CODE
    targets = np.zeros((history.task_count, len(codebook.codes)))
    np.add.at(targets, (history.runs.task[counted], codes[counted]), _weights(history, counted, settings))
    targets[~targets.any(axis=1)] = 1  # a task that ran no code prefers none
    targets /= targets.sum(axis=1, keepdims=True)
    return Predictor(
        directions,
        np.asarray(directions.any(axis=1)),
        targets.astype(np.float32),
        check_temperature(settings.temperature),
    )


def _weights(history: History, counted: np.ndarray, settings: Settings) -> np.ndarray:
    """exp(γ·R) over the task's largest, so that no finite γ or λ can overflow it or make all of a task's vanish."""
    scale, task = max(1.0, abs(settings.cost_weight)), history.runs.task[counted]
    signed = math.copysign(1, settings.gamma) * history.rewards(settings.cost_weight, scale)[counted]
    best = np.full(history.task_count, -np.inf)
    np.maximum.at(best, task, signed)
    with np.errstate(over="ignore"):  # -inf is the right limit
        weights: np.ndarray = np.exp((signed - best[task]) * abs(settings.gamma) * scale)
    return weights
