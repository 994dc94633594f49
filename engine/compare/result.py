"""A finished comparison."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar

import numpy as np

from engine.compare import statistics
from engine.compare.columns import CANDIDATE, REFERENCE, Columns
from engine.compare.layout import Layout
from engine.compare.llama_statistics import MAIN_LINES, llama_cpp_summary
from engine.compare.meter import Accuracy
from engine.compare.statistics import Aggregate, Pair
from engine.compare.token_text import TokenText
from engine.compare.trajectories import Trajectory
from engine.core.findings import Finding
from engine.core.results import ExitStatus, Result, Summary, Tone
from engine.core.wording import count, number, percent

NATIVE = "native"  # hf2q's name for the candidate


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    description: str  # how its logits were made
    columns: Columns
    aggregate: Aggregate
    trajectories: tuple[Trajectory, ...]
    accuracy: Accuracy = "exact"
    covered_mass: np.ndarray | None = None  # [N]: for a lower bound, the reference's probability on the known tokens

    def kl_text(self, value: float | None) -> str:
        """A bound or an approximation never reads as a value."""
        text = number(value)
        return text if text == "n/a" else {"exact": "", "approximate": "≈ ", "lower_bound": "≥ "}[self.accuracy] + text

    @property
    def mean_covered_mass(self) -> float | None:
        if self.covered_mass is None or np.isnan(self.covered_mass).all():
            return None
        return float(np.nanmean(self.covered_mass))

    def figures(self) -> tuple[tuple[str, str], ...]:
        totals = self.aggregate
        mean = self.kl_text(totals.mean_kl_reference_to_native)
        if interval := totals.mean_kl_interval:
            mean += f" ({number(interval[0])}–{number(interval[1])})"
        is_bound = self.accuracy == "lower_bound"
        return (
            (
                "Mean KL, nats (95 % interval)"
                if interval
                else f"Mean KL (interval needs {statistics.MIN_SEQUENCES_FOR_INTERVAL} sequences)",
                mean,
            ),
            ("Median KL", self.kl_text(totals.p50_kl_reference_to_native)),
            ("99th percentile", self.kl_text(totals.p99_kl_reference_to_native)),
            ("Largest KL", self.kl_text(totals.max_kl_reference_to_native)),
            ("Same top token", percent(totals.top1_match_rate)),
            ("Mass covered", percent(self.mean_covered_mass))
            if is_bound
            else ("Largest logit gap", number(totals.max_abs)),
            ("Rows", f"{totals.row_count:,}"),
        )

    def as_llama_cpp_prints(self) -> list[tuple[str, str]]:
        """For a comparison with a base file, the main lines of `llama-perplexity`, as (label, value ± error)."""
        theirs = llama_cpp_summary(self.columns) if self.accuracy == "approximate" else None
        return (
            [(label, " ± ".join(number(value, 5) for value in theirs[key])) for key, label in MAIN_LINES.items()]
            if theirs
            else []
        )

    def headline(self) -> str:
        totals = self.aggregate
        subject = "The native engine" if self.name == NATIVE else self.name
        rows = totals.row_count
        flips = rows - totals.top1_match_count
        if totals.nonfinite_row_count:
            return f"{subject} has no finite KL at {totals.nonfinite_row_count:,} of {count(rows, 'position')}."
        if flips:
            share = f" ({percent(flips / rows)})"
            return f"{subject} picks a different top token at {flips:,} of {count(rows, 'position')}{share}."
        everywhere = "the only position" if rows == 1 else f"all {rows:,} positions"
        if totals.max_abs == 0 and totals.max_kl_reference_to_native == 0:
            return f"{subject} gives the same logits as the reference at {everywhere}."
        return f"{subject} picks the same top token as the reference at {everywhere}."


@dataclass(frozen=True)
class Check:
    """One bound of a gate, applied to one candidate. `value` is None when there was nothing to measure."""

    candidate: str
    name: str
    limit: float
    value: float | None
    passed: bool

    @property
    def requirement(self) -> str:
        relation = {"max": "at most", "min": "at least"}.get(self.name[:3], "exactly")
        return f"{relation} {number(self.limit, 6)}"

    def outcome(self) -> str:
        found = "not measured" if self.value is None else number(self.value, 6)
        return f"{self.name}: {found}, and it must be {self.requirement}"


@dataclass(frozen=True)
class GateOutcome:
    passed: bool
    checks: tuple[Check, ...]


@dataclass(frozen=True)
class TokenShare:
    """One token of one row, with the probability that each side gives it: NaN if a server did not list it."""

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
            replace(
                statistics.pair(a.name, a.columns.kl, b.name, b.columns.kl, self.layout),
                is_of_bounds="lower_bound" in (a.accuracy, b.accuracy),
            )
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
        badge = {"exact": "Compared", "approximate": "Compared, approximately", "lower_bound": "Lower bound only"}[
            candidate.accuracy
        ]
        if candidate.aggregate.nonfinite_row_count:
            tone, badge = "bad", "Non-finite rows"
        elif self.gate:
            failed = [check.name for check in self.checks_of(candidate) if not check.passed]
            tone, badge = ("bad", f"Gate failed on {', '.join(failed)}") if failed else ("good", "Gate passed")
        return Summary(tone, badge, candidate.headline(), candidate.figures())

    def checks_of(self, candidate: Candidate) -> list[Check]:
        return [check for check in self.gate.checks if check.candidate == candidate.name] if self.gate else []

    def context(self, row: int, token_count: int) -> str:
        """The text that leads up to a row, or its place if the tokens are not known."""
        prefix = self.layout.prefix(row)
        if not len(prefix):
            return f"{self.layout.stable_id(row)}, after {count(int(self.layout.prefix_length[row]), 'token')}"
        return ("…" if len(prefix) > token_count else "") + self.token_text.join(prefix[-token_count:])

    def choice(self, candidate: Candidate, row: int, side: int) -> str:
        """One side's top token at a row."""
        columns = candidate.columns
        has_none = (columns.top_tokens[row, side, :1] < 0).any()
        return "no finite logit" if has_none else self.token_text.label(int(columns.argmax[row, side]))

    def top_token(self, candidate: Candidate, row: int, side: int) -> str:
        """One side's choice at a row, with its probability if that was recorded."""
        label = self.choice(candidate, row, side)
        logprobs = candidate.columns.top_logprobs[row, side, :1, side]
        return "  ".join([label, *(percent(float(np.exp(value))) for value in logprobs if not np.isnan(value))])

    def likeliest(self, candidate: Candidate, row: int) -> list[TokenShare]:
        """Both sides' top tokens at a row, by falling probability on whichever side gives more."""
        tokens = candidate.columns.top_tokens[row].ravel().tolist()
        shares = np.exp(candidate.columns.top_logprobs[row].astype(np.float64)).reshape(-1, 2)
        unique = {
            token: TokenShare(token, float(share[REFERENCE]), float(share[CANDIDATE]))
            for token, share in zip(tokens, shares, strict=True)
            if token >= 0 and not np.isnan(share).all()
        }
        return sorted(unique.values(), key=lambda share: -np.nanmax([share.reference, share.candidate]))

    def rows(self, candidate: Candidate) -> Iterator[dict[str, Any]]:
        """Each row as hf2q records it."""
        layout, columns = self.layout, candidate.columns
        for row in range(len(layout)):
            reference_top, candidate_top = columns.argmax[row].tolist()
            gap = _measured(columns.max_abs[row])
            yield {
                "point_ordinal": layout.ordinal(row),
                "stable_id": layout.stable_id(row),
                "prefix_token_count": int(layout.prefix_length[row]),
                "prefix_token_ids_sha256": layout.prefix_hash(row),
                "max_abs": gap,
                "max_abs_token_id": None if gap is None else int(columns.max_abs_token[row]),
                "kl_reference_to_native": _measured(columns.kl[row]),
                "native_argmax_token_id": candidate_top,
                "reference_argmax_token_id": reference_top,
                "top1_match": reference_top == candidate_top,
            } | ({} if candidate.covered_mass is None else {"covered_mass": _measured(candidate.covered_mass[row])})

    def to_json(self, *, with_rows: bool = False) -> dict[str, Any]:
        candidates = [
            {
                "name": candidate.name,
                "description": candidate.description,
                "accuracy": candidate.accuracy,
                "covered_mass": candidate.mean_covered_mass,
                "aggregate": candidate.aggregate,
                "llama_cpp": None if candidate.accuracy == "lower_bound" else llama_cpp_summary(candidate.columns),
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

    def to_full_json(self) -> dict[str, Any]:
        return self.to_json(with_rows=True)


def _measured(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
