"""This view shows one row of a comparison, with its context, and what each side would say next."""

import math

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QFrame, QWidget

from engine.compare.analysis.breakdown import flip_margins
from engine.compare.analysis.candidate import Candidate
from engine.compare.display import phrases
from engine.compare.kernels.columns import CANDIDATE, PADDING, REFERENCE
from engine.compare.result import Comparison
from engine.core.document import CellBar, Column
from engine.core.palette import MARKS, Colour
from engine.core.wording import number, percent, unbroken, visible
from gui.widgets.basics import GAP, TIGHT, button, column, label, on_keys, row, set_style
from gui.widgets.table import TableView
from gui.widgets.text_view import Span, TextView

_UNRECORDED = "A receipt records each side’s top token id, but no probabilities."
_ROUNDING_NATS = 1e-6  # the listed log-probs are float32
_CONTEXT_TOKENS = 40
_CONTEXT_CHARACTERS = 88  # three lines of a narrow pane


class RowDetail(QFrame):
    stepped = Signal(int)  # places down the rows in order of falling KL
    forced = Signal(int)  # a token, in Live

    def __init__(self, action: QWidget | None = None, *, is_live: bool = False) -> None:
        """`action` stands beside the heading."""
        super().__init__()
        self.setProperty("role", "card")
        self._is_live, self._listed = is_live, list[int]()
        self.heading, self.outcome = label(role="figure"), label(wrap=True)
        self.facts = label(role="caption", wrap=True)
        self.context = TextView("Context")
        self.context.setFixedHeight(3 * self.fontMetrics().height() + GAP)
        self.context.document().setDocumentMargin(0)
        self.tokens = TableView("Likeliest tokens")
        if is_live:
            self.tokens.viewport().setCursor(Qt.CursorShape.PointingHandCursor)
            self.tokens.clicked.connect(self._force)
            on_keys(self.tokens, self._force, "Return", "Enter")
        else:
            self.tokens.setSelectionMode(TableView.SelectionMode.NoSelection)
        self._no_tokens = label(role="muted", wrap=True)
        self._no_tokens.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.place = label(role="caption")
        self.worse = button("‹ Worse", lambda: self.stepped.emit(-1), "quiet")
        self.next_worst = button("Next worst ›", lambda: self.stepped.emit(1), "quiet")
        self.worse.setToolTip("P, or W for the very worst")
        self.next_worst.setToolTip("N")
        layout = column(
            row(self.heading, *([action] if action else []), grow=self.heading),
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
        self.context.setVisible(not is_live)  # where it is in full view

    def show_row(self, comparison: Comparison, candidate: Candidate, row: int) -> None:
        self._comparison, columns = comparison, candidate.columns
        where = f"Token {row + 1}" if self._is_live else f"Row {comparison.layout.ordinal(row):,}"
        kl, place = columns.kl[row], columns.place_among_worst(row)
        amount = f"KL {phrases.kl_text(candidate, kl)} nats" if math.isfinite(kl) else "no finite KL"
        if columns.nonfinite_cause[row] == PADDING:
            amount = "padding"
        self.heading.setText(f"{where} · {amount}")
        self.place.setText(f"No. {place + 1:,} by KL")
        self.worse.setEnabled(place > 0)
        self.next_worst.setEnabled(place + 1 < len(columns))
        outcome, tone = self._outcome(candidate, row)
        self.outcome.setText(outcome)
        set_style(self.outcome, tone=tone)
        context = visible(phrases.context(self._comparison, row, _CONTEXT_TOKENS))
        context = context if len(context) <= _CONTEXT_CHARACTERS else "…" + context[-_CONTEXT_CHARACTERS:]
        self.context.show_spans([Span(context, fixed=True), Span("▮", "accent", fixed=True)])
        self.context.moveCursor(QTextCursor.MoveOperation.End)
        self._show_tokens(candidate, row)

    def show_nothing(self) -> None:
        for words in (self.heading, self.place, self.outcome, self.facts):
            words.clear()
        self.tokens.show_rows([], 0)

    def _force(self) -> None:
        if (place := self.tokens.selected) is not None and place < len(self._listed):
            self.forced.emit(self._listed[place])

    def _outcome(self, candidate: Candidate, row: int) -> tuple[str, str]:
        """Give a sentence about the row's top tokens, and its tone."""
        columns = candidate.columns[row : row + 1]
        if columns.is_padding[0]:
            return "This row is padding, so it is in no figure.", ""
        if why := columns.why_nonfinite(0)[1]:
            return f"{MARKS['bad']} {why[0].upper()}{why[1:]}.", "bad"
        ours, theirs = (
            unbroken(phrases.choice(self._comparison, candidate, row, side)) for side in (REFERENCE, CANDIDATE)
        )
        if columns.top1_match[0]:
            return f"Both pick {ours}.", ""
        kind = "" if math.isnan(margin := flip_margins(columns)[0]) else f" {phrases.flip_kind(margin)}."
        return f"◆ The reference picks {ours}, the candidate {theirs}.{kind}", "caution"

    def _show_tokens(self, candidate: Candidate, row: int) -> None:
        comparison, columns, text = self._comparison, candidate.columns, self._comparison.token_text
        kl = columns.kl[row]
        shares, target = comparison.likeliest(candidate, row), comparison.layout.target(row)
        terms = np.array([share.kl_term for share in shares])
        names = [f"{text.label(one.token)} ✓" if one.token == target else text.label(one.token) for one in shares]
        self.tokens.show_rows(
            [
                Column("Token", names.__getitem__, stretch=True),
                _share_column("Ref.", "reference", np.array([share.reference for share in shares])),
                _share_column("Cand.", "candidate", np.array([share.candidate for share in shares])),
                Column("Adds to KL", lambda n: _signed(terms[n]), terms, numeric=True, width=88),
            ],
            len(shares),
        )
        self.tokens.setVisible(bool(shares))
        self._no_tokens.setVisible(not shares)
        self._no_tokens.setText("This row has no probabilities." if columns.top_tokens.size else _UNRECORDED)
        self._listed = [share.token for share in shares]
        if self._is_live:
            self.tokens.clear_selection()
            self.facts.setText("Click another token to force it, and continue both sides from there.")
            return
        facts = [] if target is None else [f"✓ The input goes on with {unbroken(text.label(target))}."]
        if candidate.accuracy == "exact" and len(shares) and math.isfinite(kl) and kl > 0:
            most = unbroken(text.label(shares[terms.argmax()].token))
            rest = kl - terms.sum()
            others = f"; the rest add {_signed(rest)}" if abs(rest) > _ROUNDING_NATS else ""
            facts.append(f"Of those listed, {most} adds most to the KL{others}.")
        if candidate.covered_mass is not None:
            facts.append(
                f"The bound covers {percent(float(candidate.covered_mass[row]))} of the reference’s probability."
            )
        elif math.isfinite(columns.max_abs[row]):
            facts.append(
                f"Largest logit gap {number(columns.max_abs[row])}, "
                f"at {unbroken(text.label(int(columns.max_abs_token[row])))}."
            )
        self.facts.setText(" ".join(facts))


def _share_column(title: str, side: Colour, shares: np.ndarray) -> Column:
    return Column(
        title, lambda n: percent(shares[n]), shares, numeric=True, width=66, drawing=CellBar(shares.item, side)
    )


def _signed(nats: float) -> str:
    if nats == math.inf:
        return "∞"
    return f"+{number(nats, 2)}" if nats > 0 else number(nats, 2)
