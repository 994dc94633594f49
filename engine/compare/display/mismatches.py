"""What was found outside a candidate's weights, for the terminal, the window and reports."""

from collections.abc import Iterator

from engine.compare.analysis.candidate import Candidate
from engine.compare.conventions.mismatch import KINDS, LABELS, Mismatch, kinds_in
from engine.compare.result import Comparison
from engine.core.document import Table, Text
from engine.core.wording import listed


def heading(comparison: Comparison, mismatch: Mismatch) -> Text:
    label = LABELS[mismatch.kind]
    if comparison.gate is None:
        return Text(label, "caution")
    return Text(f"{label}, accepted", "caution") if mismatch.kind in comparison.gate.accept else Text(label, "bad")


def table(comparison: Comparison, candidate: Candidate) -> Table:
    rows = [(heading(comparison, one), one.message("It")) for one in candidate.mismatches]
    return Table([], rows)


def kinds_text(candidate: Candidate) -> Text:
    """For a table's cell."""
    if candidate.mismatches:
        return Text(kinds_in(candidate.mismatches), "caution")
    return Text("none" if candidate.checked else "not checked")


def coverage(candidate: Candidate) -> str:
    """Which kinds were found sound, and which could not be looked for."""
    return " ".join(_coverage(candidate)) or "Each kind has a mismatch."


def _coverage(candidate: Candidate) -> Iterator[str]:
    found = {mismatch.kind for mismatch in candidate.mismatches}
    others = [kind for kind in KINDS if kind not in found]
    if sound := [LABELS[kind].lower() for kind in others if kind in candidate.checked]:
        yield f"Checked, with no mismatch: {listed(sound)}."
    if unchecked := [LABELS[kind].lower() for kind in others if kind not in candidate.checked]:
        yield f"Not checked: {listed(unchecked)}."
