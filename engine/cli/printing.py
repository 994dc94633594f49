"""Each kind of result as a short summary for a person, and the steps that end most commands."""

import argparse
from functools import singledispatch

from engine.audit.result import Audit
from engine.cli.terminal import Terminal
from engine.compare.columns import CANDIDATE, REFERENCE
from engine.compare.result import Comparison
from engine.core.findings import STATUS_WORDS
from engine.core.results import Result
from engine.core.wording import excerpt, number, percent, visible
from engine.prior.result import Ranking
from engine.reader.result import Answers
from engine.runs.run_file import save_run

_WORST_ROWS = 5
_MOST_LINES = 40


def finish(result: Result, arguments: argparse.Namespace, terminal: Terminal) -> int:
    """Save the run if asked, print the result, and give the exit status."""
    if arguments.out:
        save_run(result, arguments.out, force=arguments.force)
        terminal.wrote(arguments.out)
    return present(result, terminal)


def present(result: Result, terminal: Terminal, *, with_rows: bool = False) -> int:
    if terminal.as_json:
        terminal.json(result.to_json(with_rows=with_rows) if isinstance(result, Comparison) else result.to_json())
    else:
        _summarise(result, terminal, with_rows)
        for warning in () if isinstance(result, Audit) else result.warnings:  # an audit lists them as findings
            terminal.line(warning, "caution")
    return result.exit_status


@singledispatch
def _summarise(result: Result, terminal: Terminal, with_rows: bool) -> None:
    terminal.verdict(result.summary())


@_summarise.register
def _(audit: Audit, terminal: Terminal, with_rows: bool) -> None:
    terminal.verdict(audit.summary())
    notable = [finding for finding in audit.findings if finding.status != "ok"]
    for finding in notable[:_MOST_LINES]:
        tone, word = STATUS_WORDS[finding.status]
        terminal.line(f"{word}  {finding.subject}: {finding.message}", tone)
        if finding.status != "not_checked":
            for label, value in (("expected", finding.expected), ("found", finding.found), ("next", finding.next_step)):
                if value:
                    terminal.line(f"    {label:<9}{value}")
    if len(notable) > _MOST_LINES:
        terminal.line(f"… and {len(notable) - _MOST_LINES:,} more; --json lists them all.")


@_summarise.register
def _(comparison: Comparison, terminal: Terminal, with_rows: bool) -> None:
    terminal.line(f"Reference: {comparison.reference_description}")
    for index, candidate in enumerate(comparison.candidates):
        columns = candidate.columns
        terminal.line(f"Candidate: {candidate.description}")
        terminal.verdict(comparison.summary(index))
        for check in comparison.checks_of(candidate):
            terminal.line(check.outcome(), "good" if check.passed else "bad")
        for trajectory in candidate.trajectories[:_MOST_LINES]:
            terminal.line(f"  {trajectory.stable_id} {trajectory.outcome()}")
        terminal.line()
        terminal.table(
            ["row" if with_rows else "worst rows", "KL", "logit gap", "context", "reference", "candidate"],
            (
                (
                    comparison.layout.ordinal(row),
                    candidate.kl_text(columns.kl[row]),
                    number(columns.max_abs[row]),
                    visible(comparison.context(row, 6)),
                    *(comparison.top_token(candidate, row, side) for side in (REFERENCE, CANDIDATE)),
                )
                for row in (range(len(columns)) if with_rows else columns.worst_rows(_WORST_ROWS).tolist())
            ),
        )
        terminal.line()
        if printed := candidate.as_llama_cpp_prints():
            terminal.table(["as llama.cpp prints it", ""], printed)
    for pair in comparison.pairs:
        terminal.line(pair.sentence())


@_summarise.register
def _(answers: Answers, terminal: Terminal, with_rows: bool) -> None:
    for index, reading in enumerate(answers.readings):
        terminal.line(f"{reading.query.id}: {reading.query.question.strip()}")
        terminal.verdict(answers.summary(index))
        rows = zip(reading.query.documents, reading.relevance, reading.features, strict=True)
        terminal.table(
            ["document", "relevance", "rerank", "neighbor", "precedent"],
            (
                (
                    f"[{place}] {excerpt(document.title or document.id, 40)}",
                    percent(share),
                    *(f"{value:.3f}" for value in vars(row).values()),
                )
                for place, (document, share, row) in enumerate(rows, 1)
            ),
        )
        terminal.line()


@_summarise.register
def _(ranking: Ranking, terminal: Terminal, with_rows: bool) -> None:
    for index in range(max(1, len(ranking.queries))):
        if ranking.queries:
            terminal.line(excerpt(ranking.queries[index].label, 100))
        terminal.verdict(ranking.summary(index))
        prediction = ranking.prediction(index)
        codes = prediction.top_codes(ranking.top if ranking.queries else _MOST_LINES)
        rows = ((code, ranking.prior.code_name(code), percent(float(prediction.prior[code]))) for code in codes)
        terminal.table(["code", "graph", "prior"], rows)
        terminal.line()
