"""What the terminal prints of the results of `drift`."""

from engine.cli.printing import summarise
from engine.cli.terminal import Terminal
from engine.compare.drift import report
from engine.compare.drift.result import Drift


@summarise.register
def _(drift: Drift, terminal: Terminal, with_rows: bool) -> None:
    terminal.line(f"Reference: {drift.reference_description}")
    terminal.line(f"Candidate: {drift.candidate_description}")
    terminal.verdict(drift.summary())
    terminal.line()
    terminal.show(report.table(drift.profile))
