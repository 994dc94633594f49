"""This module holds the settings of a fit, and says which of their values make sense."""

import math
from dataclasses import asdict, dataclass
from functools import partial
from typing import Annotated, Literal

from engine.core.options import Option
from engine.prior.errors import prior_error
from engine.prior.history import Repeats
from engine.prior.vectors import as_float32

Head = Literal["kernel", "mlp"]

_REPEATS = {
    "mean": "Average the runs of one task and team, so that each team counts once",
    "sum": "Sum them, so that a team that was run more often weighs more",
}
_setting = partial(Option, recorded="always")


@dataclass(frozen=True)
class Settings:
    gamma: Annotated[float, _setting("Sharpness γ", "how sharply a task’s soft target favours higher rewards", "G")] = (
        2.0
    )
    cost_weight: Annotated[float, _setting("Cost weight λ", "the utility that a task’s mean cost is worth", "L")] = 0.1
    temperature: Annotated[float, _setting("Temperature β", "a larger one is more local", "B")] = 8.0
    capacity: Annotated[int, _setting("Code limit", "the most codes", "K", at_least=1)] = 16
    head: Annotated[Head, _setting("Head", "the head that answers, and whose best codes the selector scores")] = (
        "kernel"
    )
    seed: Annotated[int, _setting("Seed", "for training the networks", at_least=0, at_most=2**63 - 1)] = 0
    repeats: Annotated[
        Repeats,
        _setting(
            "Repeated runs", "average the runs of one task and team, or sum them as the crate does", choices=_REPEATS
        ),
    ] = "mean"

    def check(self) -> None:
        """Refuse what the crate refuses, with its errors."""
        for field in ("gamma", "cost_weight"):
            if not math.isfinite(getattr(self, field)):
                raise prior_error("BadConfig", f"{field} is {getattr(self, field)}", "Give a finite number.")
        check_temperature(self.temperature)

    def cautions(self) -> list[str]:
        """Warn of values that are allowed, as in the crate, but that reverse the prior's meaning."""
        cautions = []
        if self.gamma < 0:
            cautions.append(f"Gamma is {self.gamma:g}, below 0, so the prior favours the graphs that did worst.")
        elif self.gamma == 0:
            cautions.append("Gamma is 0, so the prior ignores how the runs did, and favours what was run most.")
        if self.cost_weight < 0:
            cautions.append(f"The cost weight is {self.cost_weight:g}, below 0, so dearer runs earn more.")
        return cautions + temperature_cautions(self.temperature)


@dataclass(frozen=True)
class SavedSettings(Settings):
    """A folder holds its settings so. One that does not say how it counted repeats summed them."""

    repeats: Repeats = "sum"

    @classmethod
    def of(cls, settings: Settings) -> "SavedSettings":
        return cls(**asdict(settings))


def temperature_cautions(temperature: float) -> list[str]:
    caution = f"The temperature is {temperature:g}, below 0, so the tasks least like the query weigh most."
    return [caution] if temperature < 0 else []


def check_temperature(temperature: float) -> float:
    return float(as_float32([temperature], "The temperature")[0])
