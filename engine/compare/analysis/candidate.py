"""What was measured of one candidate."""

from dataclasses import dataclass

import numpy as np

from engine.compare.analysis.intervals import MIN_SEQUENCES_FOR_INTERVAL, Interval
from engine.compare.analysis.llama_statistics import MAIN_LINES, llama_cpp_summary
from engine.compare.analysis.statistics import Aggregate, row_shift
from engine.compare.analysis.trajectories import Trajectory
from engine.compare.conventions.mismatch import Kind, Mismatch
from engine.compare.drift.profile import Profile
from engine.compare.kernels.columns import NONFINITE_CAUSES, PADDING, Columns
from engine.compare.kernels.meter import Accuracy
from engine.core.wording import count, number, percent, size, with_interval

NATIVE = "native"  # hf2q's name for the candidate


@dataclass(frozen=True)
class ModelName:
    """How to load a side again, if it is a model that transformers runs."""

    argument: str
    variant: str | None = None


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    description: str  # how its logits were made
    columns: Columns
    aggregate: Aggregate
    trajectories: tuple[Trajectory, ...]
    accuracy: Accuracy = "exact"
    covered_mass: np.ndarray | None = None  # [N]: for a lower bound, the reference's probability on the known tokens
    size_bytes: int | None = None  # of its weights as stored
    model: ModelName | None = None
    layers: Profile | None = None
    largest_left_out: float = 0.0  # the most probability that comparing only the first ids cut from any row
    mismatches: tuple[Mismatch, ...] = ()
    checked: tuple[Kind, ...] = ()  # the kinds of mismatch that both sides state enough to look for

    def kl_text(self, value: float | None, interval: Interval | None = None) -> str:
        """A bound or an approximation never reads as a value."""
        text = with_interval(value, interval)
        return text if text == "n/a" else {"exact": "", "approximate": "≈ ", "lower_bound": "≥ "}[self.accuracy] + text

    @property
    def subject(self) -> str:
        """Its name at the start of a sentence."""
        return "The native engine" if self.name == NATIVE else self.name

    @property
    def mean_text(self) -> str:
        return self.kl_text(self.aggregate.mean_kl_reference_to_native, self.aggregate.mean_kl_interval)

    @property
    def size_text(self) -> str:
        return size(self.size_bytes) if self.size_bytes else "n/a"

    @property
    def mean_covered_mass(self) -> float | None:
        if self.covered_mass is None or np.isnan(self.covered_mass).all():
            return None
        return float(np.nanmean(self.covered_mass))

    def figures(self) -> tuple[tuple[str, str], ...]:
        totals = self.aggregate
        is_bound = self.accuracy == "lower_bound"
        return (
            (
                "Mean KL, nats (95 % interval)"
                if totals.mean_kl_interval or totals.mean_kl_reference_to_native is None
                else f"Mean KL (interval needs {MIN_SEQUENCES_FOR_INTERVAL} sequences)",
                self.mean_text,
            ),
            ("Median KL", self.kl_text(totals.p50_kl_reference_to_native)),
            ("99th percentile", self.kl_text(totals.p99_kl_reference_to_native)),
            ("Largest KL", self.kl_text(totals.max_kl_reference_to_native)),
            ("Same top token", percent(totals.top1_match_rate)),
            ("Mass covered", percent(self.mean_covered_mass))
            if is_bound
            else ("Largest logit gap", number(totals.max_abs)),
            ("Rows", f"{totals.row_count:,}"),
            *([("Padding left out", count(totals.padding_row_count, "row"))] if totals.padding_row_count else []),
        )

    def row_kl_text(self, row: int) -> str:
        return "padding" if self.columns.nonfinite_cause[row] == PADDING else self.kl_text(self.columns.kl[row])

    def as_llama_cpp_prints(self) -> list[tuple[str, str]]:
        """For a comparison with a base file, the main lines of `llama-perplexity`, as (label, value ± error)."""
        if self.accuracy != "approximate" or not (theirs := llama_cpp_summary(self.columns)):
            return []
        return [(label, " ± ".join(number(value, 5) for value in theirs[key])) for key, label in MAIN_LINES.items()]

    def headline(self) -> str:
        totals, subject = self.aggregate, self.subject
        rows = totals.row_count
        flips = rows - totals.top1_match_count
        if not rows:
            return f"{subject} and the reference hold only padding, so nothing was measured."
        if totals.nonfinite_row_count:
            where = f"{totals.nonfinite_row_count:,} of {count(rows, 'position')}"
            return f"{subject} has no finite KL at {where}{self._nonfinite_causes()}."
        if shift := row_shift(self.columns):
            other = "next" if shift > 0 else "previous"
            return f"{subject} looks shifted by one row: its top tokens are those of the reference's {other} row."
        if flips:
            share = f" ({percent(flips / rows)})"
            return f"{subject} picks a different top token at {flips:,} of {count(rows, 'position')}{share}."
        everywhere = "the only position" if rows == 1 else f"all {rows:,} positions"
        if totals.max_abs == 0 and totals.max_kl_reference_to_native == 0:
            return f"{subject} gives the same logits as the reference at {everywhere}."
        return f"{subject} picks the same top token as the reference at {everywhere}."

    def _nonfinite_causes(self) -> str:
        rows = {
            words: int((self.columns.nonfinite_cause == code).sum()) for code, (_, words) in NONFINITE_CAUSES.items()
        }
        causes = [words + f" at {n:,}" * (n < self.aggregate.nonfinite_row_count) for words, n in rows.items() if n]
        return f": {'; '.join(causes)}" if causes else ""
