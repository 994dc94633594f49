"""The words for a comparison's values, rows and mismatches, which its verdicts, tables and pages share."""

from collections.abc import Iterator, Sequence

from engine.compare.analysis.breakdown import NEAR_TIE_NATS
from engine.compare.analysis.candidate import NATIVE, Candidate
from engine.compare.analysis.intervals import Interval
from engine.compare.analysis.statistics import Pair
from engine.compare.analysis.token_text import TokenText
from engine.compare.analysis.trajectories import Trajectory
from engine.compare.conventions.mismatch import KINDS, LABELS, Mismatch
from engine.compare.kernels.columns import PADDING
from engine.compare.result import Comparison
from engine.core.document import Text
from engine.core.wording import count, listed, number, with_interval


def kl_text(candidate: Candidate, value: float | None, interval: Interval | None = None) -> str:
    """A bound or an approximation never reads as a value."""
    text = with_interval(value, interval)
    return text if text == "n/a" else {"exact": "", "approximate": "≈ ", "lower_bound": "≥ "}[candidate.accuracy] + text


def subject_of(candidate: Candidate) -> str:
    """Give its name as the start of a sentence."""
    return "The native engine" if candidate.name == NATIVE else candidate.name


def row_kl_text(candidate: Candidate, row: int) -> str:
    return (
        "padding"
        if candidate.columns.nonfinite_cause[row] == PADDING
        else kl_text(candidate, candidate.columns.kl[row])
    )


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
    """How close the call was at the first divergence, if that is known."""
    if trajectory.reference_margin is None:
        return ""
    ours, theirs = (
        text.label(side[trajectory.matching_prefix])
        for side in (trajectory.reference_tokens, trajectory.candidate_tokens)
    )
    kind = flip_kind(trajectory.reference_margin)
    reverse = (
        ""
        if trajectory.candidate_margin is None
        else f", and the candidate {number(trajectory.candidate_margin)} behind"
    )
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


def mismatch_heading(comparison: Comparison, mismatch: Mismatch) -> Text:
    label = LABELS[mismatch.kind]
    if comparison.gate is None:
        return Text(label, "caution")
    return Text(f"{label}, accepted", "caution") if mismatch.kind in comparison.gate.accept else Text(label, "bad")


def coverage(candidate: Candidate) -> str:
    """Say which kinds were found sound, and which could not be looked for."""
    return " ".join(_coverage(candidate)) or "Each kind has a mismatch."


def _coverage(candidate: Candidate) -> Iterator[str]:
    found = {mismatch.kind for mismatch in candidate.mismatches}
    others = [kind for kind in KINDS if kind not in found]
    if sound := [LABELS[kind].lower() for kind in others if kind in candidate.checked]:
        yield f"Checked, with no mismatch: {listed(sound)}."
    if unchecked := [LABELS[kind].lower() for kind in others if kind not in candidate.checked]:
        yield f"Not checked: {listed(unchecked)}."
