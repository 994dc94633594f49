"""Every candidate's mismatches, each with its example and what to do."""

from collections.abc import Iterator

from PySide6.QtWidgets import QWidget

from engine.compare.analysis.candidate import Candidate
from engine.compare.display import mismatches
from engine.compare.result import Comparison
from engine.core.wording import visible
from gui.widgets.basics import card, column
from gui.widgets.text_view import Span, TextView


class MismatchesPage(QWidget):
    def __init__(self, comparison: Comparison, first: Candidate) -> None:
        """`first` is the candidate on show, which leads if it has any."""
        super().__init__()
        flawed = [candidate for candidate in comparison.candidates if candidate.mismatches]
        flawed.sort(key=lambda candidate: candidate.name != first.name)
        self.text = TextView("Mismatches", [span for candidate in flawed for span in _spans(comparison, candidate)])
        self.setLayout(column(card(self.text)))
        self.setFocusProxy(self.text)


def _spans(comparison: Comparison, candidate: Candidate) -> Iterator[Span]:
    subject = "It" if len(comparison.candidates) == 1 else candidate.name
    for mismatch in candidate.mismatches:
        heading = mismatches.heading(comparison, mismatch)
        yield Span(f"{heading.marked}  ", heading.tone or "text", bold=True)
        yield Span(f"{visible(mismatch.sentence(subject))}\n", bold=True)
        if mismatch.detail:
            yield Span(f"{visible(mismatch.detail)}\n")
        if example := mismatch.example:
            yield Span(f"{example.where}:\n")
            for side, text in (("reference", example.reference), ("candidate", example.candidate)):
                yield from (Span(f"{side.capitalize()}  ", side, fixed=True), Span(f"{text}\n", fixed=True))
        if mismatch.remedy:
            yield Span(f"{mismatch.remedy}\n", "muted")
        yield Span("\n")
    if len(comparison.candidates) == 1:
        yield Span(mismatches.coverage(candidate), "muted")
