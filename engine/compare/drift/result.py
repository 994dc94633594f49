"""A finished drift."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from engine.compare.drift.profile import Profile
from engine.core.results import ExitStatus, Result, Summary

if TYPE_CHECKING:
    from engine.core.document import Section, Sheet


@dataclass(frozen=True, eq=False)
class Drift(Result):
    kind: ClassVar[str] = "drift"

    reference_description: str
    candidate_description: str
    profile: Profile

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus.FOUND_FAILURE if any(part.nonfinite for part in self.profile.parts) else ExitStatus.DONE

    def summary(self) -> Summary:
        profile = self.profile
        if self.exit_status is ExitStatus.FOUND_FAILURE:
            return Summary("bad", "Non-finite values", profile.headline(), profile.figures())
        badge = "Layers isolated" if profile.tolerance is None else "Activations compared"
        return Summary(
            "caution" if profile.first_departure else "neutral", badge, profile.headline(), profile.figures()
        )

    def sides(self) -> list[tuple[str, str]]:
        return [("Reference", self.reference_description), ("Candidate", self.candidate_description)]

    def to_json(self) -> dict[str, Any]:
        sides = {"reference": self.reference_description, "candidate": self.candidate_description}
        return sides | self.profile.to_json() | super().to_json()

    def sections(self) -> Iterator["Section"]:
        from engine.compare.drift.report import sections

        return sections(self)

    def sheet(self) -> "Sheet":
        from engine.core.document import Sheet

        headers = "index", "name", "relative_error", "isolated_error", "isolated_kl"
        return Sheet(headers, [astuple(part)[: len(headers)] for part in self.profile.parts])
