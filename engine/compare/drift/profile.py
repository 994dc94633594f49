"""How far each part of a candidate is from the reference's."""

from dataclasses import dataclass
from typing import Any

from engine.compare.analysis.intervals import Interval
from engine.core.wording import count, number, percent, with_interval

# Below this share of the whole KL, the parts do not account for it.
_EXPLAINED_SHARE = 0.25
_NOISE_KL = 1e-9
# One part is the cause, rather than the largest of many, if it does this many times the damage of all the others.
_DOMINANCE = 3
# One bad row among thousands hardly moves the mean, so a row this many tolerances away is a departure too.
_ROW_TOLERANCES = 10


@dataclass(frozen=True)
class WorstRow:
    row: int
    relative_error: float


@dataclass(frozen=True)
class Part:
    """A decoder block, the embeddings or the head. Its errors are as `MeanError` gives them."""

    index: int | None  # of a decoder block
    name: str
    relative_error: float | None  # of its output with each model run whole, so it includes what came before
    isolated_error: float | None = None  # of its output when it is given the reference's input
    isolated_kl: float | None = None  # the mean KL when this part alone is the candidate's
    isolated_kl_interval: Interval | None = None
    nonfinite: bool = False  # it gives NaN or infinity
    worst_row: WorstRow | None = None  # of a dump

    @property
    def label(self) -> str:
        return self.name if self.index is None else f"block {self.index}"

    @property
    def kl_text(self) -> str:
        interval = self.isolated_kl_interval if self.isolated_kl else None
        return "not finite" if self.nonfinite else with_interval(self.isolated_kl, interval)


@dataclass(frozen=True)
class Profile:
    layers: tuple[Part, ...]
    embeddings: Part | None
    head: Part | None  # with the final norm
    row_count: int
    whole_kl: float | None = None  # of the whole candidate, on the same rows
    tolerance: float | None = None  # set for dumps of activations, which give errors but no KL

    @property
    def parts(self) -> list[Part]:
        return [part for part in (self.embeddings, *self.layers, self.head) if part]

    @property
    def worst_layer(self) -> int | None:
        """None if no block does any damage, or if there is no KL to tell by."""
        worst = max(self.layers, key=_damage)
        return worst.index if self.tolerance is None and _damage(worst) > 0 else None

    @property
    def first_departure(self) -> Part | None:
        if self.tolerance is None:
            return None
        for part in self.parts:
            row_error = part.worst_row.relative_error if part.worst_row else 0
            if part.nonfinite or max(part.relative_error or 0, row_error / _ROW_TOLERANCES) > self.tolerance:
                return part
        return None

    @property
    def suspect(self) -> Part:
        """The part to look at first."""
        if self.tolerance is None:
            return max(self.parts, key=_damage)
        return self.first_departure or max(self.parts, key=lambda part: part.relative_error or 0)

    def headline(self) -> str:
        suspect = self.suspect
        subject = suspect.label.capitalize() if suspect.index is not None else f"The {suspect.label}"
        if suspect.nonfinite:
            return f"{subject} {'give' if suspect is self.embeddings else 'gives'} NaN or infinite values."
        if self.tolerance is not None:
            error = number(suspect.relative_error)
            if self.first_departure:
                named = f" ({suspect.name})" * (suspect.index is not None)
                worst = suspect.worst_row
                row = f", and {number(worst.relative_error)} at row {worst.row:,}" if worst else ""
                return f"The first to depart is {_the(suspect)}{named}: a mean relative error of {error}{row}."
            return (
                f"No layer departs by more than {number(self.tolerance)}. The farthest is {_the(suspect)}, at {error}."
            )
        if self._is_unexplained:
            return (
                f"The parts on their own do not account for the KL of {number(self.whole_kl)}. "
                "Look at what they share: position encoding, attention masks, the config."
            )
        if not _damage(suspect):
            return "No part of the candidate differs from the reference's."
        kl, others = number(suspect.isolated_kl), [_damage(part) for part in self.parts if part is not suspect]
        if _damage(suspect) >= _DOMINANCE * sum(others):
            return f"The damage is in {_the(suspect)}: on its own it gives a KL of {kl}."
        share = percent(_damage(suspect) / (_damage(suspect) + sum(others)))
        return f"The damage is spread out. The most is in {_the(suspect)}: a KL of {kl}, {share} of all parts' sum."

    def figures(self) -> tuple[tuple[str, str], ...]:
        extent = (("Depth", count(len(self.layers), "block")), ("Rows", f"{self.row_count:,}"))
        if self.tolerance is not None:
            return (("Tolerance", number(self.tolerance)), *extent)
        worst = max(self.layers, key=_damage)
        return (
            (
                "Worst block alone, nats" if self.worst_layer is None else f"Worst block ({worst.index}) alone, nats",
                number(worst.isolated_kl),
            ),
            *(
                (f"{part.name.capitalize()} alone", number(part.isolated_kl))
                for part in (self.embeddings, self.head)
                if part
            ),
            ("Whole candidate", number(self.whole_kl)),
            *extent,
        )

    def to_json(self) -> dict[str, Any]:
        departure = self.first_departure
        return {
            "layers": self.layers,
            "worst_layer": self.worst_layer,
            "embeddings": self.embeddings,
            "head": self.head,
            "first_departure": departure and {"index": departure.index, "name": departure.name},
            "tolerance": self.tolerance,
            "whole_kl": self.whole_kl,
            "row_count": self.row_count,
        }

    @property
    def _is_unexplained(self) -> bool:
        whole = self.whole_kl or 0
        return whole > _NOISE_KL and sum(map(_damage, self.parts)) < _EXPLAINED_SHARE * whole


def _damage(part: Part) -> float:
    return float("inf") if part.nonfinite else part.isolated_kl or 0.0


def _the(part: Part) -> str:
    return part.label if part.index is not None else f"the {part.label}"
