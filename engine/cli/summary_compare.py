"""What the terminal prints of the results of `compare`."""

from engine.cli.printing import MOST_LINES, summarise
from engine.cli.terminal import Terminal
from engine.compare.conventions.mismatch import KINDS
from engine.compare.display import mismatches
from engine.compare.display.report import ranking_table
from engine.compare.kernels.columns import CANDIDATE, REFERENCE
from engine.compare.result import Comparison
from engine.core.wording import number, visible

_WORST_ROWS = 5


@summarise.register
def _(comparison: Comparison, terminal: Terminal, with_rows: bool) -> None:
    terminal.line(f"Reference: {comparison.reference_text}")
    for index, candidate in enumerate(comparison.candidates):
        columns = candidate.columns
        terminal.line(f"Candidate: {candidate.description}")
        terminal.verdict(comparison.summary(index))
        terminal.table([], comparison.breakdown(candidate).facts())
        for mismatch in candidate.mismatches:
            heading = mismatches.heading(comparison, mismatch)
            terminal.line(f"{heading.text}: {mismatch.message('It')}", heading.tone)
        for check in comparison.checks_of(candidate):
            if check.name not in KINDS:
                terminal.line(check.outcome(), check.tone)
        terminal.line(f"  {mismatches.coverage(candidate)}")
        if candidate.layers:
            terminal.line(f"  {candidate.layers.headline()}")
        for trajectory in candidate.trajectories[:MOST_LINES]:
            terminal.line(
                f"  {trajectory.stable_id} {trajectory.outcome()}. {trajectory.margin_text(comparison.token_text)}"
            )
        terminal.line()
        terminal.table(
            ["row" if with_rows else "worst rows", "KL", "logit gap", "context", "reference", "candidate"],
            (
                (
                    comparison.layout.ordinal(row),
                    candidate.row_kl_text(row),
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
    if comparison.pairs:
        terminal.show(ranking_table(comparison))
        terminal.verdict(comparison.summary())
