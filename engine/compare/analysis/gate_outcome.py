"""What a gate found."""

from dataclasses import asdict, dataclass
from typing import Any

from engine.core.results import Tone
from engine.core.wording import number


@dataclass(frozen=True)
class Check:
    """One bound of a gate, applied to one candidate. `value` is None when there was nothing to measure."""

    candidate: str
    name: str
    limit: float
    value: float | None
    passed: bool

    @property
    def tone(self) -> Tone:
        return "good" if self.passed else "bad"

    @property
    def requirement(self) -> str:
        relation = {"max": "at most", "min": "at least"}.get(self.name[:3], "exactly")
        return f"{relation} {number(self.limit, 6)}"

    @property
    def found(self) -> str:
        return "not measured" if self.value is None else number(self.value, 6)

    @property
    def margin(self) -> float | None:
        """How far inside its bound the value is; negative if it is outside."""
        return None if self.value is None else abs(self.value - self.limit) * (1 if self.passed else -1)

    @property
    def margin_text(self) -> str:
        if self.margin is None:
            return "failed"
        if self.margin == 0:
            return "passed, at the bound" if self.name.startswith(("max", "min")) else "passed"
        return f"passed, {number(self.margin)} to spare" if self.passed else f"failed by {number(-self.margin)}"

    def outcome(self) -> str:
        return f"{self.name} {self.margin_text}: it is {self.found}, and must be {self.requirement}"


@dataclass(frozen=True)
class GateOutcome:
    passed: bool
    checks: tuple[Check, ...]

    def __bool__(self) -> bool:
        """So that `assert outcome` cannot pass a gate that failed."""
        return self.passed

    def __str__(self) -> str:
        return "\n".join(f"{check.candidate}: {check.outcome()}" for check in self.checks)

    def to_json(self) -> dict[str, Any]:
        return {"passed": self.passed, "checks": [asdict(check) | {"margin": check.margin} for check in self.checks]}
