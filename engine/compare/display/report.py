"""What a comparison's reports say."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from engine.compare.analysis.candidate import Candidate
from engine.compare.analysis.intervals import MIN_SEQUENCES_FOR_INTERVAL
from engine.compare.display import mismatches, passages
from engine.compare.display.series import KlSeries, SizePoint
from engine.compare.drift import report as layers
from engine.compare.kernels.columns import CANDIDATE, REFERENCE
from engine.compare.result import Comparison
from engine.core.document import Block, Heading, Plot, Row, Section, Shaded, Table, Text
from engine.core.findings import STATUS_ORDER, STATUS_WORDS
from engine.core.wording import count, number, percent, visible

_WORST_ROWS = 12
_MOST_TRAJECTORIES = 20
_SHARED_TOKENS = 16
_SHADED_ROWS = 160
_READING = (
    "KL, in nats, is how far a candidate’s next-token probabilities are from the reference’s; 0 means the same. "
    "Brackets hold 95 % intervals."
)
_METHOD = (
    "A row is one position’s next-token distribution. KL is KL(reference ‖ candidate) over the whole vocabulary, in "
    "nats, computed in float64; “≥” marks a lower bound from top-k log-probs, and “≈” a value from a 16-bit clipped "
    "file. The logit gap is the largest absolute difference of raw logits; it also reacts to a constant shift and to "
    "tokens of no probability. Percentiles are nearest-rank. Intervals are 95 %: they leave out one sequence at a "
    f"time, allow for the long tail of KL, and need {MIN_SEQUENCES_FOR_INTERVAL} sequences. Padding is in no figure. "
    "Candidates are compared in pairs on the same rows. A flip "
    "is a near-tie if the reference gives the candidate’s token at least half the probability of its own. Δp is the "
    "candidate’s probability of the true next token minus the reference’s. A model’s hash is the tree hash of its "
    "files."
)


def sections(comparison: Comparison) -> Iterator[Section]:
    several = len(comparison.candidates) > 1
    if several:
        yield Section("", list(_ranking(comparison)))
    for standing in comparison.standings:
        name = comparison.candidates[standing.index].name
        yield Section(name * several, list(_candidate(comparison, standing.index)))
    if comparison.findings:
        findings = sorted(comparison.findings, key=lambda finding: STATUS_ORDER.index(finding.status))
        rows = [
            (Text(STATUS_WORDS[entry.status][1], STATUS_WORDS[entry.status][0]), entry.subject, entry.message)
            for entry in findings
        ]
        yield Section("Audit of the evidence", [Table([], rows)])
    has_layers = any(candidate.layers for candidate in comparison.candidates)
    yield Section("Method", [Text(_METHOD, muted=True), *[Text(layers.METHOD, muted=True)] * has_layers])


def ranking_table(comparison: Comparison) -> Table:
    standings = comparison.standings
    ranked = [comparison.candidates[standing.index] for standing in standings]
    columns: dict[str, Row] = {
        "Place": [str(standing.place or "–") for standing in standings],
        "Candidate": [candidate.name for candidate in ranked],
        "Size": [candidate.size_text for candidate in ranked],
        "Mean KL": [candidate.mean_text for candidate in ranked],
        "Same top token": [percent(candidate.aggregate.top1_match_rate) for candidate in ranked],
    }
    columns |= outcome_column(comparison, ranked)
    columns["Paired difference"] = [standing.against_previous for standing in standings]
    return Table(list(columns), list(zip(*columns.values(), strict=True)), (2, 3, 4))


def outcome_column(comparison: Comparison, candidates: Sequence[Candidate]) -> dict[str, list[Text]]:
    """By its heading: what the gate says of each, or else their mismatches. Empty if there is neither."""
    if comparison.gate is not None:
        passed = [not comparison.failures_of(candidate) for candidate in candidates]
        return {"Gate": [Text("passed", "good") if has_passed else Text("failed", "bad") for has_passed in passed]}
    if any(candidate.mismatches for candidate in candidates):
        return {"Mismatch": [mismatches.kinds_text(candidate) for candidate in candidates]}
    return {}


def _ranking(comparison: Comparison) -> Iterator[Block]:
    from engine.compare.display import report_plots

    yield comparison.summary()
    row_count = max(candidate.aggregate.row_count for candidate in comparison.candidates)
    extent = f"{count(row_count, 'row')} in {count(len(comparison.layout.sequence_ids), 'sequence')}"
    yield Text(f"Reference: {comparison.reference_text}. Measured on {extent}.", muted=True)
    yield ranking_table(comparison)
    yield Text(_READING, muted=True)
    if len(points := SizePoint.all_of(comparison.candidates)) > 1:
        yield Plot("Size against KL", partial(report_plots.size_against_kl, points), 2.4)


def _candidate(comparison: Comparison, index: int) -> Iterator[Block]:
    from engine.compare.display import report_plots

    candidate = comparison.candidates[index]
    series, breakdown = KlSeries.of(candidate), comparison.breakdown(candidate)
    yield comparison.summary(index)
    if candidate.mismatches:
        yield Heading("Mismatches")
        yield mismatches.table(comparison, candidate)
        yield Heading("Measurement")
    outside = ("Besides the weights", mismatches.coverage(candidate))
    yield Table([], [*comparison.sides(candidate), outside, *breakdown.facts()])
    if checks := comparison.checks_of(candidate):
        yield Heading("Gate")
        rows = [(check.label, check.found, check.requirement, Text(check.margin_text, check.tone)) for check in checks]
        yield Table(["Check", "Found", "Must be", "Outcome"], rows, (1, 2))
    yield Plot("KL per row", partial(report_plots.kl_per_row, series), 2.7)
    yield from _worst_rows(comparison, candidate)
    yield Plot("Distribution of KL", partial(report_plots.distribution, series), 1.9)
    for caption, groups, axis in (
        ("KL by position in the context", breakdown.by_position, "tokens before the row"),
        ("KL by the reference’s confidence", breakdown.by_confidence, "probability of the reference’s top token"),
    ):
        if len(groups) > 1:
            yield Plot(caption, partial(report_plots.bands, groups, axis), 1.9)
    if profile := candidate.layers:
        yield Heading("Layers")
        yield Text(f"{profile.headline()} Measured on the first {count(profile.row_count, 'row')}.")
        yield from layers.plots(profile)
    if candidate.trajectories:
        height = 0.9 + 0.26 * len(candidate.trajectories[: report_plots.MOST_PROMPTS])
        yield Plot("Greedy continuations", partial(report_plots.divergence, candidate), height)
        yield _continuations(comparison, candidate)


def _worst_rows(comparison: Comparison, candidate: Candidate) -> Iterator[Block]:
    layout, columns = comparison.layout, candidate.columns
    worst = columns.worst_rows(_WORST_ROWS).tolist()
    yield Heading("Rows with the largest KL")
    rows: list[Row] = [
        (
            f"{layout.ordinal(row):,}",
            candidate.row_kl_text(row),
            Text(visible(comparison.context(row, 8)), fixed=True),
            *(Text(comparison.top_token(candidate, row, side), fixed=True) for side in (REFERENCE, CANDIDATE)),
        )
        for row in worst
    ]
    yield Table(["Row", "KL", "Context", "Reference’s top token", "Candidate’s top token"], rows, (0, 1))
    if layout.has_tokens and comparison.token_text.pieces:
        start = int(np.clip(worst[0] - _SHADED_ROWS // 2, 0, max(0, len(layout) - _SHADED_ROWS)))
        deepest = passages.deepest_kl(columns)
        pieces = passages.passage(layout, comparison.token_text, range(len(layout))[start : start + _SHADED_ROWS])
        yield Shaded(
            f"The text round the worst row; the deepest shade is a KL of {number(deepest)} or more",
            [(piece.text, 0 if piece.row is None else passages.shade(columns, piece.row, deepest)) for piece in pieces],
        )


def _continuations(comparison: Comparison, candidate: Candidate) -> Table:
    text, rows = comparison.token_text, list[Row]()
    for item in [item for item in candidate.trajectories if not item.exact_match][:_MOST_TRAJECTORIES]:
        shared = item.prompt + item.reference_tokens[: item.matching_prefix]
        start = "…" * (len(shared) > _SHARED_TOKENS) + text.join(shared[-_SHARED_TOKENS:])
        texts = (Text(f"“{visible(part)}”", fixed=True) for part in (start, *item.parts(text)[1:]))
        rows.append((f"{item.stable_id} {item.outcome()}. {item.margin_text(text)}", *texts))
    return Table(["Outcome", "Both have", "Then the reference", "Then the candidate"], rows)
