"""What a comparison's reports say."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from engine.compare import passages
from engine.compare.breakdown import flip_margins
from engine.compare.candidate import Candidate
from engine.compare.columns import CANDIDATE, REFERENCE
from engine.compare.drift import report as layers
from engine.compare.result import Comparison
from engine.compare.series import KlSeries, SizePoint
from engine.compare.statistics import MIN_SEQUENCES_FOR_INTERVAL
from engine.core.document import Block, Heading, Plot, Row, Section, Shaded, Sheet, Table, Text
from engine.core.findings import STATUS_ORDER, STATUS_WORDS
from engine.core.wording import count, number, percent, size, visible

_WORST_ROWS = 12
_MOST_TRAJECTORIES = 20
_SHARED_TOKENS = 16
_SHADED_ROWS = 160
_ROWS_AT_ONCE = 2**14
_METHOD = (
    "A row is one position’s next-token distribution. KL is KL(reference ‖ candidate) over the whole vocabulary, in "
    "nats, computed in float64; “≥” marks a lower bound from top-k log-probs, and “≈” a value from a 16-bit clipped "
    "file. The logit gap is the largest absolute difference of raw logits; it also reacts to a constant shift and to "
    "tokens of no probability. Percentiles are nearest-rank. Intervals are 95 %: they leave out one sequence at a "
    f"time, and need {MIN_SEQUENCES_FOR_INTERVAL} sequences. Candidates are compared in pairs on the same rows. A flip "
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
    has_gate = comparison.gate is not None
    rows: list[Row] = []
    for standing in comparison.standings:
        candidate = comparison.candidates[standing.index]
        passed = all(check.passed for check in comparison.checks_of(candidate))
        rows.append(
            (
                str(standing.place or "–"),
                candidate.name,
                size(candidate.size_bytes) if candidate.size_bytes else "n/a",
                candidate.mean_text,
                percent(candidate.aggregate.top1_match_rate),
                *[Text("passed", "good") if passed else Text("failed", "bad")] * has_gate,
                standing.against_previous,
            )
        )
    headers = ["Place", "Candidate", "Size", "Mean KL", "Same top token", *["Gate"] * has_gate, "Paired difference"]
    return Table(headers, rows, (2, 3, 4))


def sheet(comparison: Comparison) -> Sheet:
    headers = (
        *("candidate", "row", "sequence", "prefix_token_count", "kl", "accuracy", "max_abs", "top1_match"),
        *("flip_margin", "reference_token_id", "candidate_token_id", "true_token_id"),
        *("reference_token", "candidate_token", "true_token", "reference_true_logprob", "candidate_true_logprob"),
        "run_is_finished",
    )
    return Sheet(headers, (row for candidate in comparison.candidates for row in _sheet_rows(comparison, candidate)))


def _sheet_rows(comparison: Comparison, candidate: Candidate) -> Iterator[tuple[str | float | None, ...]]:
    layout, text = comparison.layout, comparison.token_text
    finished = int(not comparison.planned_row_count)
    spelled = {token: text.join([token]) for token in text.pieces}
    for batch in layout.batches(_ROWS_AT_ONCE):
        part = candidate.columns[batch.rows]
        targets = [None if token < 0 else token for token in layout.targets(batch).tolist()]
        arrays = layout.prefix_length[batch.rows], part.kl, part.max_abs, flip_margins(part), part.argmax
        lists = zip(*(array.tolist() for array in (*arrays, part.target_logprobs)), targets, strict=True)
        for row, (length, kl, gap, margin, (ours, theirs), logprobs, target) in enumerate(lists, batch.rows.start):
            place = candidate.name, layout.ordinal(row), layout.sequence_ids[batch.sequence], length
            measures = kl, candidate.accuracy, gap, int(ours == theirs), None if ours == theirs else margin
            yield (
                *place,
                *measures,
                ours,
                theirs,
                target,
                *map(spelled.get, (ours, theirs, target)),
                *logprobs,
                finished,
            )


def _ranking(comparison: Comparison) -> Iterator[Block]:
    from engine.compare import report_plots

    yield comparison.summary()
    yield Text(f"Reference: {comparison.reference_description}", muted=True)
    yield ranking_table(comparison)
    if len(points := SizePoint.all_of(comparison.candidates)) > 1:
        yield Plot("Size against KL", partial(report_plots.size_against_kl, points), 2.4)


def _candidate(comparison: Comparison, index: int) -> Iterator[Block]:
    from engine.compare import report_plots

    candidate = comparison.candidates[index]
    series, breakdown = KlSeries.of(candidate), comparison.breakdown(candidate)
    yield comparison.summary(index)
    floor = comparison.noise_floor
    sides = [("Reference", comparison.reference_description), ("Candidate", candidate.description)]
    yield Table([], [*sides, *([("Noise floor", floor.description)] if floor else []), *breakdown.facts()])
    if checks := comparison.checks_of(candidate):
        yield Heading("Gate")
        rows = [(check.name, check.found, check.requirement, Text(check.margin_text, check.tone)) for check in checks]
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
            candidate.kl_text(columns.kl[row]),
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
            [
                (piece.text, 0 if piece.row is None else passages.shade(columns.kl[piece.row], deepest))
                for piece in pieces
            ],
        )


def _continuations(comparison: Comparison, candidate: Candidate) -> Table:
    text, rows = comparison.token_text, list[Row]()
    for item in [item for item in candidate.trajectories if not item.exact_match][:_MOST_TRAJECTORIES]:
        shared = item.prompt + item.reference_tokens[: item.matching_prefix]
        start = "…" * (len(shared) > _SHARED_TOKENS) + text.join(shared[-_SHARED_TOKENS:])
        texts = (Text(f"“{visible(part)}”", fixed=True) for part in (start, *item.parts(text)[1:]))
        rows.append((f"{item.stable_id} {item.outcome()}. {item.margin_text(text)}", *texts))
    return Table(["Outcome", "Both have", "Then the reference", "Then the candidate"], rows)
