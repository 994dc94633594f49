"""One row of a comparison: its context, and what each side would say next."""

import math

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QFrame

from engine.compare.breakdown import NEAR_TIE_NATS, flip_margins
from engine.compare.candidate import Candidate
from engine.compare.columns import CANDIDATE, REFERENCE
from engine.compare.result import Comparison
from engine.core.wording import number, percent, visible
from gui.widgets.basics import GAP, TIGHT, button, column, label, row, set_style
from gui.widgets.table import Column, Table, bar
from gui.widgets.text_view import Span, TextView

_ROUNDING_NATS = 1e-6  # the listed log-probs are float32
_CONTEXT_TOKENS = 40
_CONTEXT_CHARACTERS = 88  # three lines of a narrow pane


class RowDetail(QFrame):
    stepped = Signal(int)  # places down the rows in order of falling KL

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
        self.context.setFixedHeight(3 * self.fontMetrics().height() + GAP)
        self.context.document().setDocumentMargin(0)
        self.tokens = Table("Likeliest tokens")
        self.tokens.setSelectionMode(Table.SelectionMode.NoSelection)
        self._no_tokens = label("A receipt records each side’s top token id, but no probabilities.", "muted", wrap=True)
        self._no_tokens.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.place = label(role="caption")
        self.worse = button("‹ Worse", lambda: self.stepped.emit(-1), "quiet")
        self.next_worst = button("Next worst ›", lambda: self.stepped.emit(1), "quiet")
        self.worse.setToolTip("P, or W for the very worst")
        self.next_worst.setToolTip("N")
        layout = column(
            self.heading,
            row(self.place, self.worse, self.next_worst, grow=self.place, spacing=TIGHT),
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
        margin = flip_margins(columns[row : row + 1])[0]
        kind = "" if math.isnan(margin) else " A near-tie." if margin <= NEAR_TIE_NATS else " A confident flip."
        self.outcome.setText(
            f"◆ The reference picks {reference}, the candidate {other}.{kind}" if flipped else f"Both pick {reference}."
        )
        place = columns.place_among_worst(row)
        self.place.setText(f"No. {place + 1:,} by KL")
        self.worse.setEnabled(place > 0)
        self.next_worst.setEnabled(place + 1 < len(columns))
        set_style(self.outcome, tone="caution" if flipped else "")
        context = visible(comparison.context(row, _CONTEXT_TOKENS))
        context = context if len(context) <= _CONTEXT_CHARACTERS else "…" + context[-_CONTEXT_CHARACTERS:]
        self.context.show_spans([Span(context, fixed=True), Span("▮", "accent", fixed=True)])
        self.context.moveCursor(QTextCursor.MoveOperation.End)

        shares, target = comparison.likeliest(candidate, row), comparison.layout.target(row)
        terms = np.array([share.kl_term for share in shares])
        self.tokens.show_rows(
            [
                Column(
                    "Token",
                    lambda n: text.label(shares[n].token) + " ✓" * (shares[n].token == target),
                    stretch=True,
                ),
                _share_column("Ref.", "reference", np.array([share.reference for share in shares])),
                _share_column("Cand.", "candidate", np.array([share.candidate for share in shares])),
                Column("Adds to KL", lambda n: _signed(terms[n]), terms, numeric=True, width=88),
            ],
            len(shares),
        )
        is_recorded = columns.top_tokens.size > 0
        self.tokens.setVisible(is_recorded)
        self._no_tokens.setVisible(not is_recorded)
        facts = [] if target is None else [f"✓ The input goes on with {_unbroken(text.label(target))}."]
        if candidate.accuracy == "exact" and len(shares) and math.isfinite(kl) and kl > 0:
            most = _unbroken(text.label(shares[terms.argmax()].token))
            rest = kl - terms.sum()
            others = f"; all tokens not listed add {_signed(rest)}" * bool(abs(rest) > _ROUNDING_NATS)
            facts.append(f"Of these, {most} adds most to the KL{others}.")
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


def _share_column(title: str, side: str, shares: np.ndarray) -> Column:
    return Column(title, lambda n: percent(shares[n]), shares, numeric=True, width=66, paint=bar(shares.item, side))


def _signed(nats: float) -> str:
    return "∞" if nats == math.inf else "+" * bool(nats > 0) + number(nats, 2)
