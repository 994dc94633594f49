"""What was measured of one candidate."""

from dataclasses import dataclass

import numpy as np

from engine.compare import statistics
from engine.compare.columns import Columns
from engine.compare.drift.profile import Profile
from engine.compare.llama_statistics import MAIN_LINES, llama_cpp_summary
from engine.compare.meter import Accuracy
from engine.compare.statistics import Aggregate, Interval
from engine.compare.trajectories import Trajectory
from engine.core.wording import count, number, percent, with_interval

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

    def kl_text(self, value: float | None, interval: Interval | None = None) -> str:
        """A bound or an approximation never reads as a value."""
        text = with_interval(value, interval)
        return text if text == "n/a" else {"exact": "", "approximate": "≈ ", "lower_bound": "≥ "}[self.accuracy] + text

    @property
    def mean_text(self) -> str:
        return self.kl_text(self.aggregate.mean_kl_reference_to_native, self.aggregate.mean_kl_interval)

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
                else f"Mean KL (interval needs {statistics.MIN_SEQUENCES_FOR_INTERVAL} sequences)",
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
