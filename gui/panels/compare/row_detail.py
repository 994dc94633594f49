"""One row of a comparison: its context, and what each side would say next."""

import math

from PySide6.QtCore import Qt
from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QFrame

from engine.compare.columns import CANDIDATE, REFERENCE
from engine.compare.result import Candidate, Comparison
from engine.core.wording import number, percent, visible
from gui.widgets.basics import GAP, TIGHT, column, label, set_style
from gui.widgets.table import Column, Table, bar
from gui.widgets.text_view import Span, TextView

_CONTEXT_TOKENS = 28


class RowDetail(QFrame):
    def __init__(self, comparison: Comparison) -> None:
        super().__init__()
        self.setProperty("role", "card")
        self._comparison = comparison
        self.heading, self.outcome, self.facts = (
            label(role="figure"),
            label(wrap=True),
            label(role="caption", wrap=True),
        )
        self.context = TextView("Context")
        self.context.setFixedHeight(4 * self.fontMetrics().height() + GAP)
        self.context.document().setDocumentMargin(0)
        self.tokens = Table("Likeliest tokens")
        self.tokens.setSelectionMode(Table.SelectionMode.NoSelection)
        self._no_tokens = label("A receipt records each side’s top token id, but no probabilities.", "muted", wrap=True)
        self._no_tokens.setAlignment(Qt.AlignmentFlag.AlignTop)
        layout = column(
            self.heading,
            self.outcome,
            self.context,
            self.tokens,
            self._no_tokens,
            self.facts,
            grow=self.tokens,
            margin=GAP + TIGHT,
        )
        layout.setStretchFactor(self._no_tokens, 1)
        self.setLayout(layout)

    def show_row(self, candidate: Candidate, row: int) -> None:
        comparison, columns, text = self._comparison, candidate.columns, self._comparison.token_text
        kl = columns.kl[row]
        self.heading.setText(
            f"Row {comparison.layout.ordinal(row):,} · "
            + (f"KL {candidate.kl_text(kl)} nats" if math.isfinite(kl) else "no finite KL")
        )
        reference, other = (_unbroken(comparison.choice(candidate, row, side)) for side in (REFERENCE, CANDIDATE))
        flipped = columns.argmax[row, REFERENCE] != columns.argmax[row, CANDIDATE]
        self.outcome.setText(
            f"◆ The reference picks {reference}, the candidate {other}." if flipped else f"Both pick {reference}."
        )
        set_style(self.outcome, tone="caution" if flipped else "")
        self.context.show_spans(
            [Span(visible(comparison.context(row, _CONTEXT_TOKENS)), fixed=True), Span(" ▮", "accent")]
        )
        self.context.moveCursor(QTextCursor.MoveOperation.End)

        shares, target = comparison.likeliest(candidate, row), comparison.layout.target(row)
        self.tokens.show_rows(
            [
                Column(
                    "Next token", lambda n: text.label(shares[n].token) + " ✓" * (shares[n].token == target), width=116
                ),
                Column(
                    "Reference",
                    lambda n: percent(shares[n].reference),
                    numeric=True,
                    stretch=True,
                    paint=bar(lambda n: shares[n].reference, "reference"),
                ),
                Column(
                    "Candidate",
                    lambda n: percent(shares[n].candidate),
                    numeric=True,
                    stretch=True,
                    paint=bar(lambda n: shares[n].candidate, "candidate"),
                ),
            ],
            len(shares),
        )
        is_recorded = columns.top_tokens.size > 0
        self.tokens.setVisible(is_recorded)
        self._no_tokens.setVisible(not is_recorded)
        facts = [] if target is None else [f"✓ The input goes on with {_unbroken(text.label(target))}."]
        if candidate.covered_mass is not None:
            facts.append(
                f"The bound covers {percent(float(candidate.covered_mass[row]))} of the reference’s probability."
            )
        elif math.isfinite(columns.max_abs[row]):
            facts.append(
                f"Largest logit gap {number(columns.max_abs[row])}, "
                f"at {_unbroken(text.label(int(columns.max_abs_token[row])))}."
            )
        self.facts.setText(" ".join(facts))


def _unbroken(label: str) -> str:
    """A line must not wrap at a token's own space."""
    return label.replace(" ", "\N{NO-BREAK SPACE}")
