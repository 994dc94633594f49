"""The sentence and the badge that a comparison opens on."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from engine.compare.analysis import ranking, statistics
from engine.compare.analysis.candidate import Candidate
from engine.compare.analysis.reasons import main_reason
from engine.compare.conventions.mismatch import kinds_in
from engine.core.results import Summary, Tone
from engine.core.wording import count, listed, number

if TYPE_CHECKING:
    from engine.compare.result import Comparison

_Badge = tuple[Tone, str]

_MOST_REASONS = 2  # in the verdict on several candidates
_BY_ACCURACY = {"exact": "Compared", "approximate": "Compared, approximately", "lower_bound": "Lower bound only"}


def on_run(comparison: "Comparison") -> Summary:
    candidates = comparison.candidates
    badge = _trouble(comparison) or _sound(comparison, candidates, count(len(candidates), "candidate"))
    found = [(candidate, reason) for candidate in candidates if (reason := main_reason(comparison, candidate))]
    found.sort(key=lambda entry: (not comparison.failures_of(entry[0]), not entry[0].mismatches))
    sentences = list(dict.fromkeys(reason for _, reason in found))[:_MOST_REASONS]
    if untold := [candidate.name for candidate, reason in found if reason not in sentences]:
        sentences.append(f"See also {listed(untold)}.")
    sentences.append(ranking.verdict(candidates, comparison.standings, comparison.pairs))
    return Summary(*badge, " ".join(sentences))


def on_candidate(comparison: "Comparison", candidate: Candidate) -> Summary:
    floor = (("Noise floor", number(comparison.noise_floor.mean_kl)),) if comparison.noise_floor else ()
    reason, finding = main_reason(comparison, candidate), candidate.headline()
    if reason == finding:
        finding = ""
    elif reason.startswith(candidate.subject):
        finding = "It" + finding.removeprefix(candidate.subject)
    headline = " ".join(filter(None, [reason, finding, _against_noise(comparison, candidate)]))
    return Summary(*_badge(comparison, candidate), headline, candidate.figures() + floor)


def _against_noise(comparison: "Comparison", candidate: Candidate) -> str:
    """Whether a candidate is farther from the reference than the reference is from itself."""
    if comparison.noise_floor is None or candidate.accuracy != "exact":
        return ""
    pair = statistics.pair(candidate.name, candidate.columns.kl, "", comparison.noise_floor.kl, comparison.layout)
    if pair.mean_kl_difference is None:
        return ""
    if pair.mean_kl_difference <= 0:
        return "Its KL is within the noise floor."
    return "Its KL is above the noise floor" + ("." if pair.is_measurable else ", on too few sequences to be sure.")


def _badge(comparison: "Comparison", candidate: Candidate) -> _Badge:
    """A sound candidate must not make a failed run look sound."""
    trouble = _trouble(comparison)
    if trouble and comparison.planned_row_count:
        return trouble
    if candidate.aggregate.nonfinite_row_count:
        return "bad", "Non-finite rows"
    if failed := comparison.failures_of(candidate):
        return "bad", f"Gate failed on {', '.join(check.label for check in failed)}"
    if candidate.mismatches and comparison.gate is None:
        return "caution", f"Mismatch in {kinds_in(candidate.mismatches)}"
    if not candidate.aggregate.row_count:
        return "caution", "Only padding"
    if trouble:
        return "caution", f"{trouble[1]}, but not {'in' if comparison.gate is None else 'for'} {candidate.name}"
    return _sound(comparison, [candidate], _BY_ACCURACY[candidate.accuracy])


def _trouble(comparison: "Comparison") -> _Badge | None:
    """What is wrong with the run as a whole."""
    if comparison.planned_row_count:
        return "caution", f"Unfinished: {len(comparison.layout):,} of {count(comparison.planned_row_count, 'row')}"
    everyone, gate = count(len(comparison.candidates), "candidate"), comparison.gate
    if gate is not None and (failing := {check.candidate for check in gate.checks if not check.passed}):
        return "bad", f"Gate failed for {len(failing)} of {everyone}"
    if broken := sum(bool(candidate.aggregate.nonfinite_row_count) for candidate in comparison.candidates):
        return "bad", f"Non-finite rows in {broken} of {everyone}"
    if gate is None and (mismatched := sum(bool(candidate.mismatches) for candidate in comparison.candidates)):
        return "caution", f"Mismatch in {mismatched} of {everyone}"
    return None


def _sound(comparison: "Comparison", candidates: Sequence[Candidate], without_gate: str) -> _Badge:
    if not comparison.gate:
        return "neutral", without_gate
    accepted = kinds_in(mismatch for candidate in candidates for mismatch in candidate.mismatches)
    return "good", f"Gate passed, accepting a mismatch in {accepted}" if accepted else "Gate passed"
