"""These are a comparison's tables, and its rows for CSV."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np

from engine.compare.analysis.breakdown import flip_margins
from engine.compare.analysis.candidate import Candidate
from engine.compare.display import phrases
from engine.compare.kernels.columns import CANDIDATE, NONFINITE_CAUSES, PADDING, REFERENCE
from engine.compare.result import Comparison
from engine.core.document import Column, Sheet, Table, Text
from engine.core.wording import number, percent, visible

_CONTEXT_TOKENS = 12
_SHARED_TOKENS = 16
_ROWS_AT_ONCE = 2**14
_SHEET_HEADERS = (
    *("candidate", "row", "sequence", "prefix_token_count"),
    *("kl", "accuracy", "max_abs", "top1_match", "flip_margin"),
    *("reference_token_id", "candidate_token_id", "true_token_id"),
    *("reference_token", "candidate_token", "true_token"),
    *("reference_true_logprob", "candidate_true_logprob", "run_is_finished", "nonfinite_cause", "set"),
)


def rows(comparison: Comparison, candidate: Candidate) -> Table:
    """The window lists every row. Reports and the terminal list the worst."""
    layout, measured = comparison.layout, candidate.columns

    def context(row: int) -> Text:
        return Text(visible(phrases.context(comparison, row, _CONTEXT_TOKENS)), fixed=True)

    def reference_choice(row: int) -> Text:
        return Text(phrases.choice(comparison, candidate, row, REFERENCE), fixed=True)

    def candidate_choice(row: int) -> Text:
        choice = phrases.choice(comparison, candidate, row, CANDIDATE)
        if measured.argmax[row, REFERENCE] != measured.argmax[row, CANDIDATE]:
            return Text(choice, "caution", fixed=True, mark="◆")
        return Text("same" if np.isfinite(measured.kl[row]) else choice, fixed=True)

    def probability(title: str, side: int) -> Column:
        logprobs = measured.top_logprobs[:, side, 0, side]
        return Column(title, lambda row: percent(float(np.exp(logprobs[row]))), logprobs, numeric=True, secondary=True)

    columns = [
        Column("Row", lambda row: f"{layout.ordinal(row):,}", lambda: np.arange(len(measured)), numeric=True),
        Column(
            "KL",
            lambda row: phrases.row_kl_text(candidate, row),
            lambda: np.where(measured.is_padding, -np.inf, measured.kl),
            numeric=True,
            width=92,
        ),
        Column("Logit gap", lambda row: number(measured.max_abs[row]), measured.max_abs, numeric=True),
        Column("Context", context, stretch=True, elide_start=layout.has_tokens),
        Column("Reference", reference_choice, width=104),
        Column("Candidate", candidate_choice, lambda: measured.top1_match, width=116),
    ]
    if measured.top_tokens.shape[2]:  # a receipt records no probabilities
        columns += [probability("Ref. p", REFERENCE), probability("Cand. p", CANDIDATE)]
    return Table(
        columns,
        len(measured),
        "Rows with the largest KL",
        most_reported=12,
        most_printed=5,
        first=measured.worst_rows,
        rest_in="an export as CSV",
        falling_by="KL",
    )


def sets(comparison: Comparison, candidate: Candidate) -> Table:
    """List a candidate's figures in each set, if there are several."""
    totals = comparison.set_totals[candidate.name]
    cells = [
        (
            visible(name),
            f"{of.row_count:,}",
            phrases.kl_text(candidate, of.mean_kl_reference_to_native, of.mean_kl_interval),
            phrases.kl_text(candidate, of.p99_kl_reference_to_native),
            percent(of.top1_match_rate),
        )
        for name, of in totals.items()
        if len(totals) > 1
    ]
    return Table.of(["Set", "Rows", "Mean KL (95 % interval)", "p99", "Same top token"], cells, (1, 2, 3, 4), "By set")


def gate_checks(comparison: Comparison, candidate: Candidate) -> Table:
    cells: list[tuple[str | Text, ...]] = [
        (phrases.check_label(check), check.found, check.requirement, Text(check.margin_text, phrases.check_tone(check)))
        for check in comparison.checks_of(candidate)
    ]
    return Table.of(["Check", "Found", "Must be", "Outcome"], cells, (1, 2), "Gate")


def continuations(comparison: Comparison, candidate: Candidate) -> Table:
    text, items = comparison.token_text, candidate.trajectories

    def outcome(row: int) -> str:
        return f"{phrases.divergence_text(items[row])}. {phrases.margin_text(items[row], text)}".strip()

    def shared(row: int) -> Text:
        item = items[row]
        return _quoted(
            phrases.ending(item.prompt + item.reference_tokens[: item.matching_prefix], text, _SHARED_TOKENS)
        )

    def rest(row: int, side: int) -> Text:
        item = items[row]
        return _quoted(text.join((item.reference_tokens, item.candidate_tokens)[side][item.matching_prefix :]))

    columns = [
        Column("Prompt", lambda row: visible(items[row].stable_id)),
        Column("Outcome", outcome),
        Column("Both have", shared, detail=True),
        Column("Then the reference", lambda row: rest(row, REFERENCE), detail=True),
        Column("Then the candidate", lambda row: rest(row, CANDIDATE), detail=True),
    ]
    diverging_first = sorted(range(len(items)), key=lambda row: items[row].exact_match)
    return Table(columns, diverging_first, noun="prompt", most_reported=20, rest_in="an export as JSON")


def _quoted(text: str) -> Text:
    return Text(f"“{visible(text)}”" if text else "", fixed=True)


def sheet(comparison: Comparison) -> Sheet:
    return Sheet(
        _SHEET_HEADERS, (row for candidate in comparison.candidates for row in _sheet_rows(comparison, candidate))
    )


def _sheet_rows(comparison: Comparison, candidate: Candidate) -> Iterator[tuple[str | float | None, ...]]:
    layout, text = comparison.layout, comparison.token_text
    spelled: dict[int | None, str] = {token: text.join([token]) for token in text.pieces}
    causes = {code: name for code, (name, _) in NONFINITE_CAUSES.items()} | {PADDING: "padding"}
    for batch in layout.batches(_ROWS_AT_ONCE):
        part = candidate.columns[batch.rows]
        targets = [None if token < 0 else token for token in layout.targets(batch).tolist()]
        tokens = *part.argmax.T.tolist(), targets
        yield from zip(
            repeat(candidate.name),
            map(layout.ordinal, range(batch.rows.start, batch.rows.stop)),
            repeat(layout.sequence_ids[batch.sequence]),
            layout.prefix_length[batch.rows].tolist(),
            part.kl.tolist(),
            repeat(candidate.accuracy),
            part.max_abs.tolist(),
            part.top1_match.astype(int).tolist(),
            np.where(part.top1_match, np.nan, flip_margins(part)).tolist(),
            *tokens,
            *(map(spelled.get, column) for column in tokens),
            *part.target_logprobs.T.tolist(),
            repeat(int(not comparison.planned_row_count)),
            map(causes.get, part.nonfinite_cause.tolist()),
            repeat(next((one.name for one in layout.sets[::-1] if one.first_sequence <= batch.sequence), None)),
        )
