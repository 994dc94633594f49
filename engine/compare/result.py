"""A finished comparison."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar

import numpy as np

from engine.compare.analysis import ranking, statistics
from engine.compare.analysis.breakdown import Breakdown
from engine.compare.analysis.candidate import Candidate, ModelName
from engine.compare.analysis.gate_outcome import Check, GateOutcome
from engine.compare.analysis.llama_statistics import llama_cpp_summary
from engine.compare.analysis.statistics import Pair
from engine.compare.analysis.token_text import TokenText
from engine.compare.conventions.start_token import StartToken
from engine.compare.drift.profile import Profile
from engine.compare.inputs.layout import Layout
from engine.compare.kernels.columns import PADDING
from engine.core.findings import Finding
from engine.core.results import ExitStatus, Result


@dataclass(frozen=True, eq=False)
class NoiseFloor:
    """The reference against itself, on the same rows."""

    description: str
    kl: np.ndarray  # [N]

    @cached_property
    def mean_kl(self) -> float | None:
        finite = self.kl[np.isfinite(self.kl)]
        return float(finite.mean()) if len(finite) else None


@dataclass(frozen=True)
class TokenShare:
    """One token of one row, with the probability that each side gives it: NaN if a server did not list it."""

    token: int
    reference: float
    candidate: float
    kl_term: float  # p · ln(p / q), in nats; the terms of all tokens add up to the row's KL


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
    noise_floor: NoiseFloor | None = None
    reference_model: ModelName | None = None
    planned_row_count: int | None = None  # set only for an unfinished run, which has fewer
    reference_size_bytes: int | None = None  # of its weights as stored
    start_token: StartToken | None = None
    allows_for_tail: bool = True  # in its intervals. A run of version 1 keeps the narrower ones that it was saved with

    @cached_property
    def pairs(self) -> tuple[Pair, ...]:
        return tuple(
            replace(
                statistics.pair(a.name, a.columns.kl, b.name, b.columns.kl, self.layout, self.allows_for_tail),
                is_of_bounds="lower_bound" in (a.accuracy, b.accuracy),
            )
            for a, b in combinations(self.candidates, 2)
        )

    @cached_property
    def standings(self) -> list[ranking.Standing]:
        return ranking.rank(self.candidates, self.pairs)

    @cached_property
    def _breakdowns(self) -> dict[Candidate, Breakdown]:
        return {}

    def breakdown(self, candidate: Candidate) -> Breakdown:
        if candidate not in self._breakdowns:
            self._breakdowns[candidate] = Breakdown.of(candidate.columns, self.layout, self.allows_for_tail)
        return self._breakdowns[candidate]

    def with_layers(self, index: int, profile: Profile) -> "Comparison":
        candidates = list(self.candidates)
        candidates[index] = replace(candidates[index], layers=profile)
        command = self.provenance.command
        if " --layers " not in command:
            command += f" --layers {profile.row_count}"
        return replace(self, candidates=tuple(candidates), provenance=replace(self.provenance, command=command))

    @property
    def exit_status(self) -> ExitStatus:
        nonfinite = any(candidate.aggregate.nonfinite_row_count for candidate in self.candidates)
        has_failed = nonfinite or self.planned_row_count or (self.gate is not None and not self.gate.passed)
        return ExitStatus.FOUND_FAILURE if has_failed else ExitStatus.DONE

    def failures_of(self, candidate: Candidate) -> list[Check]:
        return [check for check in self.checks_of(candidate) if not check.passed]

    def checks_of(self, candidate: Candidate) -> list[Check]:
        return [] if self.gate is None else [check for check in self.gate.checks if check.candidate == candidate.name]

    def likeliest(self, candidate: Candidate, row: int) -> list[TokenShare]:
        """Both sides' top tokens at a row, by falling probability on whichever side gives more."""
        tokens = candidate.columns.top_tokens[row].ravel().tolist()
        logprobs = candidate.columns.top_logprobs[row].reshape(-1, 2).tolist()
        unique = {
            token: TokenShare(token, math.exp(p), math.exp(q), 0.0 if p == -math.inf else math.exp(p) * (p - q))
            for token, (p, q) in zip(tokens, logprobs, strict=True)
            if token >= 0 and not (math.isnan(p) and math.isnan(q))
        }
        return sorted(unique.values(), key=lambda share: -np.nanmax([share.reference, share.candidate]))

    def rows(self, candidate: Candidate) -> Iterator[dict[str, Any]]:
        """Each row as hf2q records it, with what hf2q's own rows never need."""
        layout, columns = self.layout, candidate.columns
        for row in range(len(layout)):
            reference_top, candidate_top = columns.argmax[row].tolist()
            gap = _measured(columns.max_abs[row])
            record = {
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
            }
            if candidate.covered_mass is not None:
                record["covered_mass"] = _measured(candidate.covered_mass[row])
            if columns.nonfinite_cause[row] == PADDING:
                record["padding"] = True
            elif np.isnan(columns.kl[row]):
                record["nonfinite_cause"] = columns.why_nonfinite(row)[0]
            yield record

    def to_json(self, *, with_rows: bool = False) -> dict[str, Any]:
        candidates = [
            {
                "name": candidate.name,
                "description": candidate.description,
                "accuracy": candidate.accuracy,
                "covered_mass": candidate.mean_covered_mass,
                "largest_left_out": candidate.largest_left_out,
                "size_bytes": candidate.size_bytes,
                "mismatches": [
                    {"kind": mismatch.kind, "message": mismatch.message(candidate.name)}
                    for mismatch in candidate.mismatches
                ],
                "checked": candidate.checked,
                "aggregate": candidate.aggregate,
                "breakdown": self.breakdown(candidate),
                "drift": candidate.layers and candidate.layers.to_json(),
                "llama_cpp": None if candidate.accuracy == "lower_bound" else llama_cpp_summary(candidate.columns),
                "trajectories": [trajectory.to_json() for trajectory in candidate.trajectories],
            }
            | ({"rows": list(self.rows(candidate))} if with_rows else {})
            for candidate in self.candidates
        ]
        floor = self.noise_floor
        reference = {
            "name": self.reference_name,
            "description": self.reference_description,
            "size_bytes": self.reference_size_bytes,
        }
        return {
            "reference": reference,
            "candidates": candidates,
            "pairs": self.pairs,
            "ranking": [{"name": self.candidates[entry.index].name, "place": entry.place} for entry in self.standings],
            "noise_floor": floor and {"description": floor.description, "mean_kl": floor.mean_kl},
            "start_token": self.start_token,
            "gate": None if self.gate is None else self.gate.to_json(),
            "finished": self.planned_row_count is None,
        } | super().to_json()

    def to_full_json(self) -> dict[str, Any]:
        return self.to_json(with_rows=True)


def _measured(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
