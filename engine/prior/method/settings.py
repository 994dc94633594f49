"""What a fit can be told, and which values make sense."""

import math
from dataclasses import asdict, dataclass
from typing import Literal, get_args

from engine.core.errors import AnchorscopeError
from engine.prior.errors import prior_error
from engine.prior.journal.history import REPEATS, Repeats
from engine.prior.vectors import as_float32

Head = Literal["kernel", "mlp"]
HEADS: tuple[Head, ...] = get_args(Head)


@dataclass(frozen=True)
class Settings:
    gamma: float = 2.0  # how sharply a task's soft target favours its higher rewards
    cost_weight: float = 0.1  # λ: the utility that a task's mean cost is worth
    temperature: float = 8.0  # β: larger is more local
    capacity: int = 16  # the most codes
    head: Head = "kernel"  # the one that answers, and whose best codes the selector scores
    seed: int = 0
    repeats: Repeats = "mean"  # the crate sums, and so favours whichever team was run most often

    def check(self) -> None:
        for field in ("gamma", "cost_weight"):
            if not math.isfinite(getattr(self, field)):
                raise prior_error("BadConfig", f"{field} is {getattr(self, field)}", "Give a finite number.")
        check_temperature(self.temperature)
        if self.head not in HEADS:
            raise AnchorscopeError(f"There is no head called {self.head!r}.", "Use kernel or mlp.")
        if self.repeats not in REPEATS:
            raise AnchorscopeError(f"Repeated runs cannot be counted as {self.repeats!r}.", "Use mean or sum.")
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


@dataclass(frozen=True)
class SavedSettings(Settings):
    """As a folder or a run file holds them. One that does not say how it counted repeats summed them."""

    repeats: Repeats = "sum"

    @classmethod
    def of(cls, settings: Settings) -> "SavedSettings":
        return cls(**asdict(settings))


def temperature_cautions(temperature: float) -> list[str]:
    caution = f"The temperature is {temperature:g}, below 0, so the tasks least like the query weigh most."
    return [caution] if temperature < 0 else []


def check_temperature(temperature: float) -> float:
    return float(as_float32([temperature], "The temperature")[0])
