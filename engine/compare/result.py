"""A finished comparison."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar

import numpy as np

from engine.compare import statistics
from engine.compare.columns import CANDIDATE, REFERENCE, Columns
from engine.compare.layout import Layout
from engine.compare.statistics import Aggregate, Pair
from engine.compare.token_text import TokenText
from engine.compare.trajectories import Trajectory
from engine.core.findings import Finding
from engine.core.results import ExitStatus, Result, Summary, Tone
from engine.core.wording import count, number, percent


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    description: str  # how its logits were made
    columns: Columns
    aggregate: Aggregate
    trajectories: tuple[Trajectory, ...]

    def figures(self) -> tuple[tuple[str, str], ...]:
        totals = self.aggregate
        mean = number(totals.mean_kl_reference_to_native)
        if interval := totals.mean_kl_interval:
            mean += f" ({number(interval[0])}–{number(interval[1])})"
        return (
            ("Mean KL, nats (95 % interval)" if interval else "Mean KL, nats", mean),
            ("Median KL", number(totals.p50_kl_reference_to_native)),
            ("99th percentile", number(totals.p99_kl_reference_to_native)),
            ("Largest KL", number(totals.max_kl_reference_to_native)),
            ("Same top token", percent(totals.top1_match_rate)),
            ("Largest logit gap", number(totals.max_abs)),
            ("Rows", f"{totals.row_count:,}"),
        )

    def headline(self) -> str:
        totals = self.aggregate
        rows = totals.row_count
        flips = rows - totals.top1_match_count
        if totals.nonfinite_row_count:
            return f"{self.name} has no finite KL at {totals.nonfinite_row_count:,} of {count(rows, 'position')}."
        if flips:
            share = f" ({percent(flips / rows)})"
            return f"{self.name} picks a different top token at {flips:,} of {count(rows, 'position')}{share}."
        everywhere = "the one position" if rows == 1 else f"all {rows:,} positions"
        if totals.max_abs == 0 and totals.max_kl_reference_to_native == 0:
            return f"{self.name} gives the same logits as the reference at {everywhere}."
        return f"{self.name} picks the same top token as the reference at {everywhere}."


@dataclass(frozen=True)
class Check:
    """One bound of a gate, applied to one candidate. `value` is None when there was nothing to measure."""

    candidate: str
    name: str
    limit: float
    value: float | None
    passed: bool

    def outcome(self) -> str:
        found = "not measured" if self.value is None else number(self.value, 6)
        return f"{self.name}: {found}, limit {number(self.limit, 6)}"


@dataclass(frozen=True)
class GateOutcome:
    passed: bool
    checks: tuple[Check, ...]


@dataclass(frozen=True)
class TokenShare:
    """One token of one row, with the probability that each side gives it."""

    token: int
    reference: float
    candidate: float


@dataclass(frozen=True, eq=False)
class Comparison(Result):
    kind: ClassVar[str] = "comparison"

    reference_name: str
    reference_description: str
    layout: Layout
    candidates: tuple[Candidate, ...]
    token_text: TokenText = field(default_factory=TokenText)
    findings: tuple[Finding, ...] = ()  # the audit of the evidence, where there was one
    gate: GateOutcome | None = None

    @cached_property
    def pairs(self) -> tuple[Pair, ...]:
        return tuple(
            statistics.pair(a.name, a.columns.kl, b.name, b.columns.kl, self.layout)
            for a, b in combinations(self.candidates, 2)
        )

    @property
    def exit_status(self) -> ExitStatus:
        nonfinite = any(candidate.aggregate.nonfinite_row_count for candidate in self.candidates)
        return ExitStatus.FOUND_FAILURE if nonfinite or (self.gate and not self.gate.passed) else ExitStatus.DONE

    def summary(self, index: int = 0) -> Summary:
        """The verdict on one candidate."""
        candidate = self.candidates[index]
        tone: Tone = "neutral"
        badge = "Compared"
        if candidate.aggregate.nonfinite_row_count:
            tone, badge = "bad", "Non-finite rows"
        elif self.gate:
            passed = all(check.passed for check in self.checks_of(candidate))
            tone, badge = ("good", "Gate passed") if passed else ("bad", "Gate failed")
        return Summary(tone, badge, candidate.headline(), candidate.figures())

    def checks_of(self, candidate: Candidate) -> list[Check]:
        return [check for check in self.gate.checks if check.candidate == candidate.name] if self.gate else []

    def context(self, row: int, token_count: int) -> str:
        """The text that leads up to a row, or its place if the tokens are not known."""
        prefix = self.layout.prefix(row)
        if not len(prefix):
            return f"{self.layout.stable_id(row)}, after {count(int(self.layout.prefix_length[row]), 'token')}"
        return ("…" if len(prefix) > token_count else "") + self.token_text.join(prefix[-token_count:])

    def top_token(self, candidate: Candidate, row: int, side: int) -> str:
        """One side's choice at a row, with its probability if that was recorded."""
        label = self.token_text.label(int(candidate.columns.argmax[row, side]))
        logprobs = candidate.columns.top_logprobs[row, side, :1, side]
        return "  ".join([label, *(percent(float(np.exp(value))) for value in logprobs if not np.isnan(value))])

    def likeliest(self, candidate: Candidate, row: int) -> list[TokenShare]:
        """Both sides' top tokens at a row, by falling probability on whichever side gives more."""
        tokens = candidate.columns.top_tokens[row].ravel().tolist()
        shares = np.exp(candidate.columns.top_logprobs[row].astype(np.float64)).reshape(-1, 2)
        unique = {
            token: TokenShare(token, float(share[REFERENCE]), float(share[CANDIDATE]))
            for token, share in zip(tokens, shares, strict=True)
            if token >= 0 and not np.isnan(share).any()
        }
        return sorted(unique.values(), key=lambda share: -max(share.reference, share.candidate))

    def rows(self, candidate: Candidate) -> Iterator[dict[str, Any]]:
        """Each row as hf2q records it."""
        layout, columns = self.layout, candidate.columns
        for row in range(len(layout)):
            reference_top, candidate_top = columns.argmax[row].tolist()
            yield {
                "point_ordinal": layout.ordinal(row),
                "stable_id": layout.stable_id(row),
                "prefix_token_count": int(layout.prefix_length[row]),
                "prefix_token_ids_sha256": layout.prefix_hash(row),
                "max_abs": float(columns.max_abs[row]),
                "max_abs_token_id": int(columns.max_abs_token[row]),
                "kl_reference_to_native": None if np.isnan(columns.kl[row]) else float(columns.kl[row]),
                "native_argmax_token_id": candidate_top,
                "reference_argmax_token_id": reference_top,
                "top1_match": reference_top == candidate_top,
            }

    def to_json(self, *, with_rows: bool = False) -> dict[str, Any]:
        candidates = [
            {
                "name": candidate.name,
                "description": candidate.description,
                "aggregate": candidate.aggregate,
                "trajectories": [trajectory.to_json() for trajectory in candidate.trajectories],
            }
            | ({"rows": list(self.rows(candidate))} if with_rows else {})
            for candidate in self.candidates
        ]
        reference = {"name": self.reference_name, "description": self.reference_description}
        return {
            "reference": reference,
            "candidates": candidates,
            "pairs": self.pairs,
            "gate": self.gate,
        } | super().to_json()
