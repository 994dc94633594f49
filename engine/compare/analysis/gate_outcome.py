"""What a gate found."""

from dataclasses import asdict, dataclass
from typing import Any

from engine.compare.conventions.mismatch import KINDS, LABELS, Kind
from engine.core.results import Tone
from engine.core.wording import number

# The checks that any gate adds. They say that the figures cannot be trusted, and the gravest is first.
DOUBTS = {
    "unfinished_runs": "an unfinished run",
    "misread_files": "misread files",
    "nonfinite_row_count": "non-finite rows",
    "row_shift": "shifted rows",
    "lower_bound_rows": "rows with only a lower bound",
    "max_left_out": "probability left out",
    "min_rows": "the number of rows",
}
_WORDS = DOUBTS | {str(kind): label.lower() for kind, label in LABELS.items()}


@dataclass(frozen=True)
class Check:
    """One bound of a gate, applied to one candidate. `value` is None when there was nothing to measure."""

    candidate: str
    name: str
    limit: float
    value: float | None
    passed: bool
    mean: float | None = None  # set where `value` is the upper end of this mean's 95 % interval
    accepted: bool = False  # a kind of mismatch that was found, and that the gate lets pass

    @property
    def label(self) -> str:
        """In words, except that a bound keeps the key that the user wrote."""
        return _WORDS.get(self.name, self.name)

    @property
    def tone(self) -> Tone:
        if self.accepted:
            return "caution"
        return "good" if self.passed else "bad"

    @property
    def requirement(self) -> str:
        if self.name in KINDS:
            return "none, unless accepted"
        relation = {"max": "at most", "min": "at least"}.get(self.name[:3], "exactly")
        return f"{relation} {number(self.limit, 6)}"

    @property
    def found(self) -> str:
        if self.value is None:
            return "not measured"
        if self.name in KINDS:
            return "a mismatch" if self.value == 1 else f"{self.value:.0f} mismatches"
        if self.mean is not None:
            return f"{number(self.mean)}, up to {number(self.value, 6)} in its 95 % interval"
        return number(self.value, 6)

    @property
    def margin(self) -> float | None:
        """How far inside its bound the value is; negative if it is outside."""
        if self.value is None or self.accepted:
            return None
        return abs(self.value - self.limit) * (1 if self.passed else -1)

    @property
    def margin_text(self) -> str:
        if self.accepted:
            return "accepted"
        if self.margin is None or self.name in KINDS:
            return "failed"
        if self.margin == 0:
            return "passed, at the bound" if self.name.startswith(("max", "min")) else "passed"
        return f"passed, {number(self.margin)} to spare" if self.passed else f"failed by {number(-self.margin)}"

    def outcome(self) -> str:
        if self.accepted:
            return f"{self.name} accepted: the gate lets {self.found} of this kind pass"
        if self.name in KINDS:
            return f'{self.name} failed: it has {self.found}, and the gate does not say accept = ["{self.name}"]'
        if self.mean is not None:
            end = f"the upper end of its 95 % interval is {number(self.value, 6)}"
            return f"{self.name} {self.margin_text}: {end}, and must be {self.requirement}"
        return f"{self.name} {self.margin_text}: it is {self.found}, and must be {self.requirement}"

    def to_json(self) -> dict[str, Any]:
        basis = "value" if self.mean is None else "interval_upper_end"
        return asdict(self) | {"margin": self.margin, "basis": basis}


@dataclass(frozen=True)
class GateOutcome:
    passed: bool
    checks: tuple[Check, ...]
    accept: tuple[Kind, ...] = ()  # the kinds of mismatch that the gate lets pass, found or not

    def __bool__(self) -> bool:
        """So that `assert outcome` cannot pass a gate that failed."""
        return self.passed

    def __str__(self) -> str:
        return "\n".join(f"{check.candidate}: {check.outcome()}" for check in self.checks)

    def to_json(self) -> dict[str, Any]:
        return {"passed": self.passed, "checks": [check.to_json() for check in self.checks], "accept": self.accept}
