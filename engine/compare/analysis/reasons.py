"""Why a candidate should not be taken as it is, in plain words."""

from typing import TYPE_CHECKING

from engine.compare.analysis.candidate import Candidate
from engine.compare.analysis.gate_outcome import DOUBTS, Check
from engine.compare.conventions.mismatch import KINDS
from engine.core.wording import count, number, percent

if TYPE_CHECKING:
    from engine.compare.result import Comparison

_QUANTITIES = {
    "max_mean_kl": "a mean KL",
    "max_p99_kl": "a 99th percentile of KL",
    "max_row_kl": "a largest KL",
    "max_abs": "a logit gap",
}


def main_reason(comparison: "Comparison", candidate: Candidate) -> str:
    """A mismatch, or else what fails the gate, or else a mismatch that it accepts. Empty if there is none."""
    accept = () if comparison.gate is None else comparison.gate.accept
    failed = [check for check in comparison.failures_of(candidate) if check.name not in KINDS]
    failed.sort(key=lambda check: list(DOUBTS).index(check.name) if check.name in DOUBTS else len(DOUBTS))
    found = [(mismatch.kind in accept, mismatch.sentence(candidate.name)) for mismatch in candidate.mismatches]
    reasons = [
        *(sentence for is_accepted, sentence in found if not is_accepted),
        *(why_failed(check, candidate) for check in failed),
        *(f"{sentence} The gate accepts that." for is_accepted, sentence in found if is_accepted),
    ]
    return reasons[0] if reasons else ""


def why_failed(check: Check, candidate: Candidate) -> str:
    """Of any check but that of a mismatch, which has its own sentence."""
    subject, value, limit = candidate.subject, check.value, check.limit
    match check.name:
        case "unfinished_runs":
            return "The run is unfinished, so it passes no gate."
        case "misread_files":
            return "This run took probabilities for logits, so its KL is wrong until it is compared again."
        case "nonfinite_row_count" | "row_shift":
            return candidate.headline()
        case "lower_bound_rows":
            return f"{subject} has only a lower bound on its KL, which cannot show that it is close."
        case "max_left_out":
            return (
                f"{subject} was compared on the first ids only, which cut {number(value)} of a row's probability; "
                f"the gate allows {number(limit)}."
            )
        case "min_rows" if not value:
            return candidate.headline()
        case "min_rows":
            return f"{subject} was measured on only {count(int(value or 0), 'row')}; a gate needs {number(limit)}."
        case "row_count" | "trajectory_count":
            found = count(int(value or 0), check.name.removesuffix("_count"))
            return f"{subject} has {found}; the thresholds are for {number(limit)}."
    return _why_unmeasured(check, candidate) if value is None else _why_outside(check, value, subject)


def _why_unmeasured(check: Check, candidate: Candidate) -> str:
    if check.name == "min_first_divergence":
        return f"{candidate.subject} continued no prompts, and the gate bounds where continuations diverge."
    if check.name == "max_abs":
        return f"{candidate.subject} has no logit gap, since a side gives no raw logits, and the gate bounds it."
    if candidate.aggregate.mean_kl_reference_to_native is None:
        return candidate.headline()
    return f"{candidate.subject} was compared through a base file, which cannot resolve a KL of {number(check.limit)}."


def _why_outside(check: Check, value: float, subject: str) -> str:
    digits = next((digits for digits in range(3, 17) if number(value, digits) != number(check.limit, digits)), 17)
    found, limit = number(value, digits), number(check.limit, max(digits, 6))
    if check.name == "min_top1_rate":
        share, least = percent(value), percent(check.limit)
        if share == least:
            share, least = (f"{number(100 * rate, digits)} %" for rate in (value, check.limit))
        return f"{subject} picks the reference's top token at {share} of positions; the gate asks for {least}."
    if check.name == "min_first_divergence":
        return f"{subject} leaves the reference's text after {count(int(value), 'token')}; the gate asks for {limit}."
    if check.mean is not None and check.mean <= check.limit:
        return (
            f"{subject} has a mean KL of {number(check.mean)}, but its 95 % interval reaches {found}, "
            f"above the gate's {limit}."
        )
    if check.mean is not None:
        found = number(check.mean, digits)
    return f"{subject} has {_QUANTITIES[check.name]} of {found}, above the gate's {limit}."
