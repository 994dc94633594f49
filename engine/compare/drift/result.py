"""A finished drift."""

from dataclasses import dataclass
from typing import Any, ClassVar

from engine.compare.drift.profile import Profile
from engine.core.results import ExitStatus, Result


@dataclass(frozen=True, eq=False)
class Drift(Result):
    kind: ClassVar[str] = "drift"

    reference_description: str
    candidate_description: str
    profile: Profile

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus.FOUND_FAILURE if any(part.nonfinite for part in self.profile.parts) else ExitStatus.DONE

    def to_json(self) -> dict[str, Any]:
        sides = {"reference": self.reference_description, "candidate": self.candidate_description}
        return sides | self.profile.to_json() | super().to_json()
