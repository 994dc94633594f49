"""A comparison opens on a badge, a sentence and its figures."""

import re
from collections.abc import Iterator, Sequence

from engine.compare.analysis import statistics
from engine.compare.analysis.candidate import KINDS, Candidate, kinds_in
from engine.compare.analysis.statistics import MIN_SEQUENCES_FOR_INTERVAL, row_shift
from engine.compare.display.choosing import advice
from engine.compare.display.phrases import VALIDITY_CHECKS, check_label, kl_text, subject_of
from engine.compare.kernels.columns import NONFINITE_CAUSES
from engine.compare.result import Check, Comparison
from engine.core.results import Summary, Tone
from engine.core.wording import count, listed, number, percent

_Badge = tuple[Tone, str]

_MOST_REASONS = 2  # in the verdict on several candidates
_BY_ACCURACY = {"exact": "Compared", "approximate": "Compared, approximately", "lower_bound": "Lower bound only"}
_QUANTITIES = {
    "max_mean_kl": "a mean KL",
    "max_p99_kl": "a 99th percentile of KL",
    "max_row_kl": "a largest KL",
    "max_abs": "a logit gap",
}


def on_run(comparison: Comparison) -> Summary:
    candidates = comparison.candidates
    badge = _run_problem(comparison) or _passing_badge(comparison, candidates, count(len(candidates), "candidate"))
    found = [(candidate, reason) for candidate in candidates if (reason := _main_reason(comparison, candidate))]
    found.sort(key=lambda entry: (not comparison.failures_of(entry[0]), not entry[0].mismatches))
    sentences = list(dict.fromkeys(reason for _, reason in found))[: 1 if advice(comparison) else _MOST_REASONS]
    if unmentioned := [candidate.name for candidate, reason in found if reason not in sentences]:
        sentences.append(f"See also {listed(unmentioned)}.")
    # What is wrong comes first, since it decides the exit status.
    sentences.append(advice(comparison) or closest(comparison))
    return Summary(*badge, _shortened(comparison, " ".join(sentences)))


def on_candidate(comparison: Comparison, candidate: Candidate) -> Summary:
    reason, finding = _main_reason(comparison, candidate), _finding(candidate)
    if reason == finding:
        finding = ""
    elif reason.startswith(subject_of(candidate)):
        finding = "It" + finding.removeprefix(subject_of(candidate))
    headline = " ".join(filter(None, [reason, finding, _against_noise(comparison, candidate)]))
    return Summary(
        *_badge(comparison, candidate), _shortened(comparison, headline), tuple(_figures(comparison, candidate))
    )


def _shortened(comparison: Comparison, text: str) -> str:
    """Call each of several candidates by its label."""
    labels = comparison.labels
    names = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    return re.sub(names, lambda name: labels[name[0]], text) if len(labels) > 1 else text


def _against_noise(comparison: Comparison, candidate: Candidate) -> str:
    """Say whether a candidate is farther from the reference than the reference is from itself."""
    if comparison.noise_floor is None or candidate.accuracy != "exact":
        return ""
    pair = statistics.pair(candidate.name, candidate.columns.kl, "", comparison.noise_floor.kl, comparison.layout)
    if pair.mean_kl_difference is None:
        return ""
    if pair.mean_kl_difference <= 0:
        return "Its KL is within the noise floor."
    return "Its KL is above the noise floor" + ("." if pair.is_measurable else ", on too few sequences to be sure.")


def _badge(comparison: Comparison, candidate: Candidate) -> _Badge:
    """A sound candidate must not make a failed run look sound."""
    problem = _run_problem(comparison)
    if problem and comparison.planned_row_count:
        return problem
    if candidate.aggregate.nonfinite_row_count:
        return "bad", "Non-finite rows"
    if failed := comparison.failures_of(candidate):
        return "bad", f"Gate failed on {', '.join(map(check_label, failed))}"
    if candidate.mismatches and comparison.gate is None:
        return "caution", f"Mismatch in {kinds_in(candidate.mismatches)}"
    if not candidate.aggregate.row_count:
        return "caution", "Only padding"
    if problem:
        return (
            "caution",
            f"{problem[1]}, but not {'in' if comparison.gate is None else 'for'} {comparison.labels[candidate.name]}",
        )
    return _passing_badge(comparison, [candidate], _BY_ACCURACY[candidate.accuracy])


def _run_problem(comparison: Comparison) -> _Badge | None:
    """Say what is wrong with the run as a whole."""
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


def _passing_badge(comparison: Comparison, candidates: Sequence[Candidate], without_gate: str) -> _Badge:
    if not comparison.gate:
        return "neutral", without_gate
    accepted = kinds_in(mismatch for candidate in candidates for mismatch in candidate.mismatches)
    return "good", f"Gate passed, accepting a mismatch in {accepted}" if accepted else "Gate passed"


def closest(comparison: Comparison) -> str:
    """KL is blind to a mismatch, so a candidate that has one is not called closest without saying so."""
    candidates, standings, pairs = comparison.candidates, comparison.standings, comparison.pairs
    mismatched = {candidate.name for candidate in candidates if candidate.mismatches}
    ranked = [candidates[standing.index].name for standing in standings if standing.place]
    if len(ranked) < 2:
        return "These candidates cannot be ranked."
    apart = [{pair.a, pair.b} for pair in pairs if pair.is_measurable]
    first = [name for name in ranked if {ranked[0], name} not in apart]
    if all(pair.interval is None for pair in pairs):
        return "There are too few sequences to tell which candidate is closest to the reference."
    flawed = [comparison.labels[name] for name in first if name in mismatched]
    first = [comparison.labels[name] for name in first]
    if len(first) == 1:
        return f"{first[0]} is closest to the reference{' in KL, but has a mismatch' if flawed else ''}."
    if not flawed:
        return f"No measurable difference between {listed(first)}."
    if sound := [name for name in first if name not in flawed]:
        verb = "have" if sound[1:] else "has"
        return f"Of the {len(first)} that are closest in KL, only {listed(sound)} {verb} no mismatch."
    return f"The {len(first)} that are closest in KL each have a mismatch."


def _figures(comparison: Comparison, candidate: Candidate) -> Iterator[tuple[str, str]]:
    totals = candidate.aggregate
    mean = kl_text(candidate, totals.mean_kl_reference_to_native, totals.mean_kl_interval)
    if totals.mean_kl_interval or totals.mean_kl_reference_to_native is None:
        yield "Mean KL, nats (95 % interval)", mean
    else:
        yield f"Mean KL (interval needs {MIN_SEQUENCES_FOR_INTERVAL} sequences)", mean
    yield "Median KL", kl_text(candidate, totals.p50_kl_reference_to_native)
    yield "99th percentile", kl_text(candidate, totals.p99_kl_reference_to_native)
    yield "Largest KL", kl_text(candidate, totals.max_kl_reference_to_native)
    yield "Same top token", percent(totals.top1_match_rate)
    if candidate.accuracy == "lower_bound":
        yield "Mass covered", percent(candidate.mean_covered_mass)
    else:
        yield "Largest logit gap", number(totals.max_abs)
    yield "Rows", f"{totals.row_count:,}"
    if totals.padding_row_count:
        yield "Padding left out", count(totals.padding_row_count, "row")
    if comparison.noise_floor:
        yield "Noise floor", number(comparison.noise_floor.mean_kl)


def _finding(candidate: Candidate) -> str:
    totals, subject = candidate.aggregate, subject_of(candidate)
    rows = totals.row_count
    flips = rows - totals.top1_match_count
    if not rows:
        return f"{subject} and the reference hold only padding, so nothing was measured."
    if totals.nonfinite_row_count:
        where = f"{totals.nonfinite_row_count:,} of {count(rows, 'position')}"
        return f"{subject} has no finite KL at {where}{_nonfinite_causes(candidate)}."
    if shift := row_shift(candidate.columns):
        other = "next" if shift > 0 else "previous"
        return f"{subject} looks shifted by one row: its top tokens are those of the reference's {other} row."
    if flips:
        share = f" ({percent(flips / rows)})"
        return f"{subject} picks a different top token at {flips:,} of {count(rows, 'position')}{share}."
    everywhere = "the only position" if rows == 1 else f"all {rows:,} positions"
    if totals.max_abs == 0 and totals.max_kl_reference_to_native == 0:
        return f"{subject} gives the same logits as the reference at {everywhere}."
    return f"{subject} picks the same top token as the reference at {everywhere}."


def _nonfinite_causes(candidate: Candidate) -> str:
    rows = {
        words: int((candidate.columns.nonfinite_cause == code).sum()) for code, (_, words) in NONFINITE_CAUSES.items()
    }
    total = candidate.aggregate.nonfinite_row_count
    causes = [f"{words} at {n:,}" if n < total else words for words, n in rows.items() if n]
    return f": {'; '.join(causes)}" if causes else ""


def _main_reason(comparison: Comparison, candidate: Candidate) -> str:
    """Name a mismatch, or else what fails the gate, or else a mismatch that it accepts. There may be none."""
    accept = () if comparison.gate is None else comparison.gate.accept
    failed = [check for check in comparison.failures_of(candidate) if check.name not in KINDS]
    gravity = {name: place for place, name in enumerate(VALIDITY_CHECKS)}
    failed.sort(key=lambda check: gravity.get(check.name, len(gravity)))
    for mismatch in candidate.mismatches:
        if mismatch.kind not in accept:
            return mismatch.sentence(candidate.name)
    if failed:
        return why_failed(failed[0], candidate)
    if candidate.mismatches:
        return f"{candidate.mismatches[0].sentence(candidate.name)} The gate accepts that."
    return ""


def why_failed(check: Check, candidate: Candidate) -> str:
    """Explain any check but that of a mismatch, which has its own sentence."""
    subject, value, limit = subject_of(candidate), check.value, check.limit
    match check.name:
        case "unfinished_runs":
            return "The run is unfinished, so it passes no gate."
        case "misread_files":
            return "This run took probabilities for logits, so its KL is wrong until it is compared again."
        case "nonfinite_row_count" | "row_shift":
            return _finding(candidate)
        case "lower_bound_rows":
            return f"{subject} has only a lower bound on its KL, which cannot show that it is close."
        case "max_left_out":
            return (
                f"{subject} was compared on the first ids only, which cut {number(value)} of a row's probability; "
                f"the gate allows {number(limit)}."
            )
        case "min_rows" if not value:
            return _finding(candidate)
        case "min_rows":
            return f"{subject} was measured on only {count(int(value or 0), 'row')}; a gate needs {number(limit)}."
        case "row_count" | "trajectory_count":
            found = count(int(value or 0), check.name.removesuffix("_count"))
            return f"{subject} has {found}; the thresholds are for {number(limit)}."
    return _why_unmeasured(check, candidate) if value is None else _why_outside(check, value, subject)


def _why_unmeasured(check: Check, candidate: Candidate) -> str:
    if check.name == "min_first_divergence":
        return f"{subject_of(candidate)} continued no prompts, and the gate bounds where continuations diverge."
    if check.name == "max_abs":
        return f"{subject_of(candidate)} has no logit gap, since a side gives no raw logits, and the gate bounds it."
    if candidate.aggregate.mean_kl_reference_to_native is None:
        return _finding(candidate)
    return (
        f"{subject_of(candidate)} was compared through a base file, which cannot resolve a KL of {number(check.limit)}."
    )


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
