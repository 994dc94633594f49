"""Scores and costs are spelled in the user's own units."""

import math
from dataclasses import dataclass

import numpy as np

from engine.core.wording import number, percent, visible
from engine.prior.graphs import Graph
from engine.prior.history import TOKENS, UNKNOWN_UNIT, History
from engine.prior.method.evidence import Difference


@dataclass(frozen=True)
class Units:
    """These are the words for a history's scores, costs and configurations."""

    is_accuracy: bool  # every run is right or wrong
    cost_unit: str
    choice: str  # what one of the configurations is called

    @classmethod
    def of(cls, history: History) -> "Units":
        choice = "team" if any(isinstance(team, Graph) for team in history.teams) else "choice"
        return cls(bool(np.isin(history.runs.utility, (0, 1)).all()), history.cost_unit, choice)

    @property
    def noun(self) -> str:
        return "accuracy" if self.is_accuracy else "score"

    @property
    def title(self) -> str:
        return self.noun.capitalize()

    @property
    def scale(self) -> int:
        return 100 if self.is_accuracy else 1

    @property
    def quality_axis(self) -> str:
        return "accuracy (%)" if self.is_accuracy else "mean score"

    @property
    def cost_title(self) -> str:
        return {TOKENS: "Tokens", UNKNOWN_UNIT: "Cost"}.get(self.cost_unit) or f"Cost ({visible(self.cost_unit)})"

    @property
    def cost_axis(self) -> str:
        return "mean cost of a query" + ("" if self.cost_unit == UNKNOWN_UNIT else f" ({self.cost_unit})")

    def quality(self, utility: float) -> str:
        return percent(round(utility, 9)) if self.is_accuracy or math.isnan(utility) else f"{utility:.3f}"

    def span(self, interval: tuple[float, float]) -> str:
        return "–".join(self.quality(end).removesuffix(" %") for end in interval)

    def lead(self, difference: float) -> str:
        return f"{100 * difference:z.1f} points" if self.is_accuracy else f"{difference:z.3f}"

    def gap(self, gap: Difference) -> str:
        return f"{100 * gap.difference:+z.1f} ± {100 * gap.margin:.1f} points" if self.is_accuracy else str(gap)

    def cost(self, cost: float) -> str:
        return number(cost) + ("" if self.cost_unit == UNKNOWN_UNIT else f" {visible(self.cost_unit)}")

    def price(self, cost: float) -> str:
        return f"{'at a cost of' if self.cost_unit == UNKNOWN_UNIT else 'for'} {self.cost(cost)}"
