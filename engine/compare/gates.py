"""Pass or fail: bounds on a comparison, from TOML or from hf2q's thresholds. Every bound is inclusive."""

import operator
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from engine.compare.hf2q import documents, schema
from engine.compare.meter import BASE_FILE_RESOLUTION
from engine.compare.result import Candidate, Check, Comparison, GateOutcome
from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import read_text
from engine.core.results import Input

_MAX_GATE_BYTES = 2**20

_Measure = Callable[[Candidate], float | None]
_Relation = Callable[[Any, Any], bool]


def _shortest_match(candidate: Candidate) -> int | None:
    return min((trajectory.matching_prefix for trajectory in candidate.trajectories), default=None)


_BOUNDS: dict[str, tuple[_Measure, _Relation]] = {
    "max_mean_kl": (lambda candidate: candidate.aggregate.mean_kl_reference_to_native, operator.le),
    "max_p99_kl": (lambda candidate: candidate.aggregate.p99_kl_reference_to_native, operator.le),
    "max_row_kl": (lambda candidate: candidate.aggregate.max_kl_reference_to_native, operator.le),
    "max_abs": (lambda candidate: candidate.aggregate.max_abs, operator.le),
    "min_top1_rate": (lambda candidate: candidate.aggregate.top1_match_rate, operator.ge),
    "min_first_divergence": (_shortest_match, operator.ge),
}
# Bounds that a TOML file cannot set.
_COUNTS: dict[str, tuple[_Measure, _Relation]] = {
    "row_count": (lambda candidate: candidate.aggregate.row_count, operator.eq),
    "trajectory_count": (lambda candidate: len(candidate.trajectories), operator.eq),
    "lower_bound_rows": (lambda candidate: candidate.aggregate.row_count, operator.eq),
    "nonfinite_row_count": (lambda candidate: candidate.aggregate.nonfinite_row_count, operator.eq),
}


@dataclass(frozen=True)
class Gate:
    limits: dict[str, float]
    source: Input | None = None

    @classmethod
    def from_thresholds(cls, bounds: schema.Bounds, source: Input | None = None) -> "Gate":
        limits = {
            "row_count": bounds.expected_row_count,
            "trajectory_count": bounds.required_trajectory_count,
            "max_abs": bounds.max_abs,
            "max_row_kl": bounds.max_row_kl_reference_to_native,
            "min_top1_rate": 1.0 if bounds.require_top1_match else 0.0,
            "min_first_divergence": bounds.min_first_divergence_index,
        }
        return cls(limits, source)

    def check(self, candidate: Candidate) -> list[Check]:
        """A bound with nothing to measure fails, and so does any non-finite row, or a KL that is only a lower bound."""
        limits = self.limits | ({"nonfinite_row_count": 0} if candidate.aggregate.nonfinite_row_count else {})
        limits |= {"lower_bound_rows": 0} if candidate.accuracy == "lower_bound" else {}
        checks = []
        for name, limit in limits.items():
            measure, holds = (_BOUNDS | _COUNTS)[name]
            too_fine = candidate.accuracy == "approximate" and name.endswith("_kl") and limit < BASE_FILE_RESOLUTION
            value = None if too_fine else measure(candidate)
            checks.append(Check(candidate.name, name, limit, value, value is not None and holds(value, limit)))
        return checks

    def apply(self, comparison: Comparison) -> Comparison:
        checks = tuple(check for candidate in comparison.candidates for check in self.check(candidate))
        inputs = [entry for entry in comparison.provenance.inputs if entry.role != "gate"]
        provenance = replace(comparison.provenance, inputs=(*inputs, *filter(None, [self.source])))
        return replace(
            comparison, gate=GateOutcome(all(check.passed for check in checks), checks), provenance=provenance
        )


def read_gate(path: Path) -> Gate:
    text = read_text(path, _MAX_GATE_BYTES)
    source = Input.from_file("gate", path)
    if text.lstrip().startswith("{"):
        return Gate.from_thresholds(documents.read_sound(path, schema.Thresholds).thresholds, source)
    keys = f"A gate sets any of {', '.join(_BOUNDS)}."
    try:
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise AnchorscopeError(f"{path.name} is neither TOML nor hf2q's thresholds: {error}.", keys) from error
    if not table:
        raise AnchorscopeError(f"{path.name} sets no bound, so it could never fail.", keys)
    limits = {}
    for name, value in table.items():
        if name not in _BOUNDS:
            raise AnchorscopeError(f"{path.name} has the unknown key {name!r}.", keys)
        limits[name] = jsonio.convert(value, float, f"{name} in {path.name}")
        if not 0 <= limits[name] <= (1 if name == "min_top1_rate" else 1e300):
            raise AnchorscopeError(
                f"{name} in {path.name} is {value}.", "Give a finite bound of 0 or more; a rate is at most 1."
            )
    return Gate(limits, source)
