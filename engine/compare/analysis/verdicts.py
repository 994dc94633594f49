"""The sentence and the badge that a comparison opens on."""

from typing import TYPE_CHECKING

from engine.compare.analysis import ranking, statistics
from engine.compare.analysis.candidate import Candidate
from engine.core.results import Summary, Tone
from engine.core.wording import count, number

if TYPE_CHECKING:
    from engine.compare.result import Comparison

_Badge = tuple[Tone, str]

_BY_ACCURACY = {"exact": "Compared", "approximate": "Compared, approximately", "lower_bound": "Lower bound only"}


def on_run(comparison: "Comparison") -> Summary:
    badge = _trouble(comparison) or _sound(comparison, count(len(comparison.candidates), "candidate"))
    return Summary(*badge, ranking.verdict(comparison.candidates, comparison.standings, comparison.pairs))


def on_candidate(comparison: "Comparison", candidate: Candidate) -> Summary:
    floor = (("Noise floor", number(comparison.noise_floor.mean_kl)),) if comparison.noise_floor else ()
    headline = f"{candidate.headline()} {_against_noise(comparison, candidate)}".strip()
    return Summary(*_badge(comparison, candidate), headline, candidate.figures() + floor)


def _against_noise(comparison: "Comparison", candidate: Candidate) -> str:
    """Whether a candidate is farther from the reference than the reference is from itself."""
    if comparison.noise_floor is None or candidate.accuracy != "exact":
        return ""
    pair = statistics.pair(candidate.name, candidate.columns.kl, "", comparison.noise_floor.kl, comparison.layout)
    if pair.mean_kl_difference is None:
        return ""
    if pair.mean_kl_difference <= 0 or (pair.interval and not pair.is_measurable):
        return "Its KL is within the noise floor."
    return "Its KL is above the noise floor" + ("." if pair.interval else ", on too few sequences to be sure.")


def _badge(comparison: "Comparison", candidate: Candidate) -> _Badge:
    """A sound candidate must not make a failed run look sound."""
    trouble = _trouble(comparison)
    if trouble and comparison.planned_row_count:
        return trouble
    if candidate.aggregate.nonfinite_row_count:
        return "bad", "Non-finite rows"
    if failed := [check.name for check in comparison.checks_of(candidate) if not check.passed]:
        return "bad", f"Gate failed on {', '.join(failed)}"
    if trouble:
        return "caution", f"{trouble[1]}, but not {'in' if comparison.gate is None else 'for'} {candidate.name}"
    return _sound(comparison, _BY_ACCURACY[candidate.accuracy])


def _trouble(comparison: "Comparison") -> _Badge | None:
    """What is wrong with the run as a whole."""
    if comparison.planned_row_count:
        return "caution", f"Unfinished: {len(comparison.layout):,} of {count(comparison.planned_row_count, 'row')}"
    everyone, gate = count(len(comparison.candidates), "candidate"), comparison.gate
    if gate is not None and (failing := {check.candidate for check in gate.checks if not check.passed}):
        return "bad", f"Gate failed for {len(failing)} of {everyone}"
    if broken := sum(bool(candidate.aggregate.nonfinite_row_count) for candidate in comparison.candidates):
        return "bad", f"Non-finite rows in {broken} of {everyone}"
    return None


def _sound(comparison: "Comparison", without_gate: str) -> _Badge:
    return ("good", "Gate passed") if comparison.gate else ("neutral", without_gate)
