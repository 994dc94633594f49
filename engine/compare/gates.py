"""Pass or fail: bounds on a comparison, from TOML or from hf2q's thresholds. Every bound is inclusive."""

import operator
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from engine.compare.analysis.candidate import Candidate
from engine.compare.analysis.gate_outcome import Check, GateOutcome
from engine.compare.hf2q import documents, schema
from engine.compare.kernels.meter import BASE_FILE_RESOLUTION
from engine.compare.result import Comparison
from engine.core import jsonio
from engine.core.errors import AnchorscopeError, first_line
from engine.core.files import read_text
from engine.core.results import Input
from engine.core.shell import command_line

_MAX_GATE_BYTES = 2**20
# Probability that is cut from a row and then renormalised away can hide a KL of at least its own size.
_MOST_LEFT_OUT = 0.001

_Measure = Callable[[Candidate], float | None]
_Relation = Callable[[Any, Any], bool]


def _shortest_match(candidate: Candidate) -> int | None:
    return min((trajectory.matching_prefix for trajectory in candidate.trajectories), default=None)


BOUNDS: dict[str, tuple[_Measure, _Relation]] = {
    "max_mean_kl": (lambda candidate: candidate.aggregate.mean_kl_reference_to_native, operator.le),
    "max_p99_kl": (lambda candidate: candidate.aggregate.p99_kl_reference_to_native, operator.le),
    "max_row_kl": (lambda candidate: candidate.aggregate.max_kl_reference_to_native, operator.le),
    "max_abs": (lambda candidate: candidate.aggregate.max_abs, operator.le),
    "min_top1_rate": (lambda candidate: candidate.aggregate.top1_match_rate, operator.ge),
    "min_first_divergence": (_shortest_match, operator.ge),
}
_KEYS = f"A gate sets any of {', '.join(BOUNDS)}."
# Bounds that a TOML file cannot set.
_FIXED: dict[str, tuple[_Measure, _Relation]] = {
    "row_count": (lambda candidate: candidate.aggregate.row_count, operator.eq),
    "trajectory_count": (lambda candidate: len(candidate.trajectories), operator.eq),
    "unfinished_runs": (lambda candidate: 1, operator.eq),
    "lower_bound_rows": (lambda candidate: candidate.aggregate.row_count, operator.eq),
    "nonfinite_row_count": (lambda candidate: candidate.aggregate.nonfinite_row_count, operator.eq),
    "max_left_out": (lambda candidate: candidate.largest_left_out, operator.le),
}


@dataclass(frozen=True)
class Gate:
    limits: dict[str, float]
    source: Input | None = None

    @classmethod
    def of(cls, bounds: Mapping[str, object], name: str = "The gate", source: Input | None = None) -> "Gate":
        """A gate from a user's bounds, by their TOML keys."""
        if not bounds:
            raise AnchorscopeError(f"{name} sets no bound, so it could never fail.", _KEYS)
        limits = {}
        for written, value in bounds.items():
            if (key := written.lower()) not in BOUNDS:
                raise AnchorscopeError(f"{name} has the unknown key {written!r}.", _KEYS)
            if key in limits:
                raise AnchorscopeError(f"{name} sets {key} twice.", "Keep one.")
            limits[key] = jsonio.convert(value, float, f"{name} sets {key}")
            if not 0 <= limits[key] <= (1 if key == "min_top1_rate" else 1e300):
                raise AnchorscopeError(
                    f"{name} sets {key} to {value}.", "Give a finite bound of 0 or more; a rate is at most 1."
                )
        return cls(limits, source)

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

    @classmethod
    def applied_to(cls, comparison: Comparison) -> "Gate | None":
        """The gate that a comparison has been through, without the checks that any gate adds."""
        checks = comparison.checks_of(comparison.candidates[0])
        is_own = (*BOUNDS, "trajectory_count", "row_count")
        source = next((entry for entry in comparison.provenance.inputs if entry.role == "gate"), None)
        return cls({check.name: check.limit for check in checks if check.name in is_own}, source) if checks else None

    @staticmethod
    def removed_from(comparison: Comparison) -> Comparison:
        inputs = tuple(entry for entry in comparison.provenance.inputs if entry.role != "gate")
        command = re.sub(r""" --gate[ =](?:'[^']*'|"[^"]*"|[^\s'"])+""", "", comparison.provenance.command)
        return replace(comparison, gate=None, provenance=replace(comparison.provenance, command=command, inputs=inputs))

    def keeping_counts_of(self, other: "Gate | None") -> "Gate":
        """With the numbers of rows and trajectories that hf2q's thresholds also ask for."""
        counts = {name: limit for name, limit in other.limits.items() if name in _FIXED} if other else {}
        return Gate(counts | self.limits)

    def check(self, candidate: Candidate) -> list[Check]:
        """A bound with nothing to measure fails, and so does a KL that is not of every row and the whole vocabulary."""
        limits = self.limits | ({"nonfinite_row_count": 0} if candidate.aggregate.nonfinite_row_count else {})
        limits |= {"lower_bound_rows": 0} if candidate.accuracy == "lower_bound" else {}
        limits |= {"max_left_out": _MOST_LEFT_OUT} if candidate.largest_left_out > _MOST_LEFT_OUT else {}
        checks = []
        for name, limit in limits.items():
            measure, holds = (BOUNDS | _FIXED)[name]
            too_fine = candidate.accuracy == "approximate" and name.endswith("_kl") and limit < BASE_FILE_RESOLUTION
            value = None if too_fine else measure(candidate)
            checks.append(Check(candidate.name, name, limit, value, value is not None and holds(value, limit)))
        return checks

    def to_toml(self) -> str:
        return "".join(f"{key} = {limit!r}\n" for key, limit in self.limits.items() if key in BOUNDS)

    def apply(self, comparison: Comparison) -> Comparison:
        """An unfinished run fails, whatever its rows show."""
        gate = Gate(self.limits | {"unfinished_runs": 0}) if comparison.planned_row_count else self
        checks = tuple(check for candidate in comparison.candidates for check in gate.check(candidate))
        provenance = self.removed_from(comparison).provenance
        if self.source:  # the command must lead to this verdict
            flag = command_line(gate=Path(self.source.name).expanduser()).removeprefix("anchorscope")
            provenance = replace(
                provenance, command=provenance.command + flag, inputs=(*provenance.inputs, self.source)
            )
        return replace(
            comparison,
            gate=GateOutcome(bool(checks) and all(check.passed for check in checks), checks),
            provenance=provenance,
        )


def read_gate(path: Path) -> Gate:
    text = read_text(path, _MAX_GATE_BYTES)
    source = Input.from_file("gate", path)
    if text.lstrip().startswith("{"):
        return Gate.from_thresholds(documents.read_sound(path, schema.Thresholds).thresholds, source)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:  # a number of thousands of digits is no TOMLDecodeError
        raise AnchorscopeError(
            f"{path.name} is neither TOML nor hf2q's thresholds: {first_line(error)}", _KEYS
        ) from error
    return Gate.of(table, path.name, source)
