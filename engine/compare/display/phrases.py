"""A comparison's verdicts, tables and pages share these words for its values, rows and mismatches."""

from collections.abc import Sequence

from engine.compare.analysis.breakdown import NEAR_TIE_NATS
from engine.compare.analysis.candidate import KINDS, LABELS, NATIVE, Candidate, Mismatch, Standing
from engine.compare.analysis.statistics import Interval, Pair
from engine.compare.analysis.trajectories import Trajectory
from engine.compare.inputs.vocabulary import TokenText
from engine.compare.kernels.columns import PADDING
from engine.compare.result import Check, Comparison
from engine.core.document import Text
from engine.core.results import Tone
from engine.core.wording import count, listed, number, visible, with_interval

# Every gate adds these checks, which fail when the figures cannot be trusted. The gravest is first.
VALIDITY_CHECKS = {
    "unfinished_runs": "an unfinished run",
    "misread_files": "misread files",
    "nonfinite_row_count": "non-finite rows",
    "row_shift": "shifted rows",
    "lower_bound_rows": "rows with only a lower bound",
    "max_left_out": "probability left out",
    "min_rows": "the number of rows",
}
_CHECK_LABELS = VALIDITY_CHECKS | {str(kind): label.lower() for kind, label in LABELS.items()}


def kl_text(candidate: Candidate, value: float | None, interval: Interval | None = None) -> str:
    """Format a KL, with a sign in front if it is a bound or an approximation."""
    text = with_interval(value, interval)
    return text if text == "n/a" else {"exact": "", "approximate": "≈ ", "lower_bound": "≥ "}[candidate.accuracy] + text


def subject_of(candidate: Candidate) -> str:
    """Give a candidate's name as the start of a sentence."""
    return "The native engine" if candidate.name == NATIVE else candidate.name


def row_kl_text(candidate: Candidate, row: int) -> str:
    if candidate.columns.nonfinite_cause[row] == PADDING:
        return "padding"
    return kl_text(candidate, candidate.columns.kl[row])


def context(comparison: Comparison, row: int, token_count: int) -> str:
    """Give the text that leads up to a row, or its place if the tokens are not known."""
    layout = comparison.layout
    prefix = layout.prefix(row)
    if not len(prefix):
        return f"{layout.stable_id(row)}, after {count(int(layout.prefix_length[row]), 'token')}"
    text = comparison.token_text.join(prefix[-token_count:])
    shown = text if text.strip(" ") else f"“{text}”"
    return f"…{shown}" if len(prefix) > token_count else shown


def ending(tokens: Sequence[int], text: TokenText, token_count: int) -> str:
    """Give the text of the last tokens."""
    shown = text.join(tokens[-token_count:])
    return f"…{shown}" if len(tokens) > token_count else shown


def choice(comparison: Comparison, candidate: Candidate, row: int, side: int) -> str:
    """Name one side's top token at a row."""
    columns = candidate.columns
    if (columns.top_tokens[row, side, :1] < 0).any():
        return "no finite logit"
    if columns.why_nonfinite(row)[0] in (("reference", "candidate")[side], "both"):
        return "not finite"
    return comparison.token_text.label(int(columns.argmax[row, side]))


def flip_kind(margin: float) -> str:
    return "A near-tie" if margin <= NEAR_TIE_NATS else "A confident flip"


def divergence_text(trajectory: Trajectory) -> str:
    if trajectory.exact_match:
        return f"identical for all {trajectory.length} tokens"
    if not trajectory.matching_prefix:
        return "diverges at the first token"
    return f"diverges after {trajectory.matching_prefix} of {trajectory.length} tokens"


def margin_text(trajectory: Trajectory, text: TokenText) -> str:
    """Say how close the choice was at the first divergence, if that is known."""
    if trajectory.reference_margin is None:
        return ""
    ours, theirs = (
        text.label(side[trajectory.matching_prefix])
        for side in (trajectory.reference_tokens, trajectory.candidate_tokens)
    )
    kind = flip_kind(trajectory.reference_margin)
    reverse = ""
    if trajectory.candidate_margin is not None:
        reverse = f", and the candidate {number(trajectory.candidate_margin)} behind"
    return f"{kind}: the reference puts {ours} {number(trajectory.reference_margin)} nats ahead of {theirs}{reverse}."


def pair_sentence(pair: Pair) -> str:
    difference = pair.mean_kl_difference
    if pair.is_of_bounds:
        return f"{pair.a} and {pair.b} cannot be ranked, because a lower bound is not a value."
    if difference is None:
        return f"{pair.a} and {pair.b} share no finite row."
    if pair.interval is None:
        return (
            f"{pair.a} and {pair.b} differ by {number(abs(difference))} in mean KL, "
            "on too few sequences to tell if that is real."
        )
    if not pair.is_measurable:
        return f"No measurable difference between {pair.a} and {pair.b}."
    closer, farther = (pair.a, pair.b) if difference < 0 else (pair.b, pair.a)
    return f"{closer} is closer to the reference than {farther}, by {with_interval(*pair.gap)} in mean KL."


def standing_text(standing: Standing, candidate: Candidate) -> str:
    """Say how a candidate differs from one ahead of it, or why it has no place in the ranking."""
    if standing.place is None:
        if not candidate.aggregate.row_count:
            return "not ranked: it has only padding"
        if candidate.aggregate.nonfinite_row_count:
            return "not ranked: it has non-finite rows"
        return "not ranked: a lower bound is not a value"
    if (pair := standing.pair) is None:
        return ""
    other = pair.b if pair.a == candidate.name else pair.a
    if pair.interval is None:
        return f"too few sequences to tell it from {other}"
    if not pair.is_measurable:
        return f"no measurable difference from {other}"
    return f"farther than {other} by {with_interval(*pair.gap)}"


def conditions(comparison: Comparison, candidates: Sequence[Candidate]) -> list[tuple[str, str]]:
    """State what another tool must match to get the same figures, as (label, words)."""
    is_ours = [bool(comparison.reference_model), *(bool(candidate.model) for candidate in candidates)]
    batch = threads = "not recorded"
    if execution := comparison.execution:
        elsewhere = "" if all(is_ours) else ", in the models that Anchorscope ran itself"
        most = "up to " if execution.batch_size > 1 else ""
        batch = f"{most}{count(execution.batch_size, 'sequence')} in a forward pass{elsewhere}"
        if execution.threads:
            threads = f"{execution.threads}{elsewhere if any(is_ours) else ', for measuring the rows'}"
        if not any(is_ours):
            batch = "set by the programs that made the logits"
        if any("llama.cpp" in one.name for one in candidates) or "llama.cpp" in comparison.reference_name:
            batch += "; llama.cpp ran one sequence at a time, in the steps that its -ub gives"
            threads += "; llama.cpp used its -t, or else its own default"
    longest = comparison.longest_context
    context = "unknown, as no side has tokens" if longest is None else f"{count(longest, 'token')} before a scored row"
    return [
        ("Start token", _start_token_text(comparison)),
        ("Longest context", context),
        ("Batch", batch),
        ("CPU threads", threads),
    ]


def _start_token_text(comparison: Comparison) -> str:
    start, layout = comparison.start_token, comparison.layout
    if not layout.has_tokens:
        return "unknown, as no side has tokens"
    if start is None:
        had_tokenizer = comparison.execution and comparison.token_text.pieces  # an older run did not look for one
        return "No side's tokenizer names one." if had_tokenizer else "not recorded"
    policy = "adds" if start.added else "does not add"
    share = f"{start.sequences:,} of {count(len(layout.sequence_ids), 'sequence')}"
    return f"The tokenizer {policy} “{visible(start.text)}” before a text. That token is first in {share}."


def check_label(check: Check) -> str:
    """Name a check in words, except that a bound keeps the key that the user wrote."""
    return _CHECK_LABELS.get(check.name, check.name)


def check_tone(check: Check) -> Tone:
    if check.accepted:
        return "caution"
    return "good" if check.passed else "bad"


def mismatch_heading(comparison: Comparison, mismatch: Mismatch) -> Text:
    label = LABELS[mismatch.kind]
    if comparison.gate is None:
        return Text(label, "caution")
    return Text(f"{label}, accepted", "caution") if mismatch.kind in comparison.gate.accept else Text(label, "bad")


def coverage(candidate: Candidate) -> str:
    """Say which kinds of mismatch were ruled out, and which could not be checked."""
    found = {mismatch.kind for mismatch in candidate.mismatches}
    others = [kind for kind in KINDS if kind not in found]
    sentences = []
    if sound := [LABELS[kind].lower() for kind in others if kind in candidate.checked]:
        sentences.append(f"Checked, with no mismatch: {listed(sound)}.")
    if unchecked := [LABELS[kind].lower() for kind in others if kind not in candidate.checked]:
        sentences.append(f"Not checked: {listed(unchecked)}.")
    return " ".join(sentences) or "Each kind has a mismatch."
