"""A gate holds the bounds that a comparison must keep to pass. Every bound is inclusive."""

import json
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from engine.compare.analysis import statistics
from engine.compare.analysis.candidate import KINDS, Candidate, Kind
from engine.compare.kernels.columns import ROUNDING_KL
from engine.compare.kernels.metrics import BASE_FILE_RESOLUTION
from engine.compare.result import Check, Comparison, GateOutcome
from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from engine.core.results import Input
from engine.core.shell import command_line

# KL has a long tail, so the mean of fewer rows is too often less than half of the truth.
MIN_ROWS = 30

# Probability that is cut from a row and then renormalised away can hide a KL of at least its own size.
_MOST_LEFT_OUT = 0.001
_LEFT_OUT_PER_BOUND = 0.1  # of the finest bound on KL
_MISREAD = "looks like probabilities, which give a wrong KL"  # the warning of a run that took them for logits

_Measure = Callable[[Candidate], float | None]
_Relation = Callable[[Any, Any], bool]


def _shortest_match(candidate: Candidate) -> int | None:
    return min((trajectory.matching_prefix for trajectory in candidate.trajectories), default=None)


def _highest_mean(candidate: Candidate) -> float | None:
    interval = candidate.aggregate.mean_kl_interval
    return interval[1] if interval else candidate.aggregate.mean_kl_reference_to_native


BOUNDS: dict[str, tuple[_Measure, _Relation]] = {
    "max_mean_kl": (_highest_mean, operator.le),
    "max_p99_kl": (lambda candidate: candidate.aggregate.p99_kl_reference_to_native, operator.le),
    "max_row_kl": (lambda candidate: candidate.aggregate.max_kl_reference_to_native, operator.le),
    "max_abs": (lambda candidate: candidate.aggregate.max_abs, operator.le),
    "min_top1_rate": (lambda candidate: candidate.aggregate.top1_match_rate, operator.ge),
    "min_first_divergence": (_shortest_match, operator.ge),
}
GATE_KEYS = f"A gate sets any of {', '.join(BOUNDS)}, and may list the kinds of mismatch to accept."
# The counts that hf2q's thresholds ask for, which a TOML file cannot.
_COUNTS: dict[str, tuple[_Measure, _Relation]] = {
    "row_count": (lambda candidate: len(candidate.columns), operator.eq),
    "trajectory_count": (lambda candidate: len(candidate.trajectories), operator.eq),
}


@dataclass(frozen=True)
class Gate:
    limits: dict[str, float]
    source: Input | None = None
    accept: tuple[Kind, ...] = ()

    @classmethod
    def of(cls, bounds: Mapping[str, object], name: str = "The gate", source: Input | None = None) -> "Gate":
        """Make a gate from a user's bounds and `accept`, by their TOML keys."""
        given: dict[str, object] = {}
        for written, value in bounds.items():
            if (key := written.lower()) not in (*BOUNDS, "accept"):
                raise AnchorscopeError(f"{name} has the unknown key {written!r}.", GATE_KEYS)
            if key in given:
                raise AnchorscopeError(f"{name} sets {key} twice.", "Keep one.")
            given[key] = value
        accept = _read_kinds(given.pop("accept", ()), name)
        if not given:
            raise AnchorscopeError(f"{name} sets no bound, so any KL would pass it.", GATE_KEYS)
        limits = {}
        for key, value in given.items():
            limits[key] = jsonio.convert(value, float, f"{name} sets {key}")
            if not 0 <= limits[key] <= (1 if key == "min_top1_rate" else 1e300):
                raise AnchorscopeError(
                    f"{name} sets {key} to {value}.", "Give a finite bound of 0 or more; a rate is at most 1."
                )
        return cls(limits, source, accept)

    @classmethod
    def applied_to(cls, comparison: Comparison) -> "Gate | None":
        """Recover the gate that a comparison has been through, without the checks that every gate adds."""
        if comparison.gate is None:
            return None
        checks = comparison.checks_of(comparison.candidates[0])
        limits = {check.name: check.limit for check in checks if check.name in BOUNDS | _COUNTS}
        source = next((entry for entry in comparison.provenance.inputs if entry.role == "gate"), None)
        return cls(limits, source, comparison.gate.accept)

    @staticmethod
    def removed_from(comparison: Comparison) -> Comparison:
        inputs = tuple(entry for entry in comparison.provenance.inputs if entry.role != "gate")
        command = re.sub(r""" --gate[ =](?:'[^']*'|"[^"]*"|[^\s'"])+""", "", comparison.provenance.command)
        return replace(comparison, gate=None, provenance=replace(comparison.provenance, command=command, inputs=inputs))

    def keeping_counts_of(self, other: "Gate | None") -> "Gate":
        """Copy from `other` the numbers of rows and trajectories that hf2q's thresholds ask for."""
        counts = {name: limit for name, limit in other.limits.items() if name in _COUNTS} if other else {}
        return Gate(counts | self.limits, accept=self.accept)

    def check(self, candidate: Candidate) -> list[Check]:
        """Apply the gate's own bounds. A bound with nothing to measure fails."""
        checks, totals = [], candidate.aggregate
        for name, limit in self.limits.items():
            measure, holds = (BOUNDS | _COUNTS)[name]
            too_fine = candidate.accuracy == "approximate" and name.endswith("_kl") and limit < BASE_FILE_RESOLUTION
            value = None if too_fine else measure(candidate)
            check = Check(candidate.name, name, limit, value, value is not None and holds(value, limit))
            if name == "max_mean_kl" and value is not None and totals.mean_kl_interval:
                check = replace(check, mean=totals.mean_kl_reference_to_native)
            checks.append(check)
        return checks

    def to_toml(self) -> str:
        lines = [f"{key} = {limit!r}\n" for key, limit in self.limits.items() if key in BOUNDS]
        if self.accept:
            lines.append(f"accept = {json.dumps(self.accept)}\n")
        return "".join(lines)

    def apply(self, comparison: Comparison) -> Comparison:
        comparison = comparison.reaggregated()
        checks = tuple(
            check
            for candidate in comparison.candidates
            for check in (
                *self.check(candidate),
                *self._validity_checks(candidate, comparison),
                *self._mismatches(candidate),
            )
        )
        provenance = self.removed_from(comparison).provenance
        if self.source:  # the command must lead to this verdict
            flag = command_line(gate=user_path(self.source.name)).removeprefix("anchorscope")
            provenance = replace(
                provenance, command=provenance.command + flag, inputs=(*provenance.inputs, self.source)
            )
        return replace(
            comparison,
            gate=GateOutcome(bool(checks) and all(check.passed for check in checks), checks, self.accept),
            provenance=provenance,
        )

    def _validity_checks(self, candidate: Candidate, comparison: Comparison) -> Iterator[Check]:
        """Yield a failed check for each reason why the figures cannot be trusted, whatever they show."""
        totals = candidate.aggregate
        faults = {
            "unfinished_runs": int(bool(comparison.planned_row_count)),
            "nonfinite_row_count": totals.nonfinite_row_count,
            "lower_bound_rows": totals.row_count if candidate.accuracy == "lower_bound" else 0,
            "misread_files": sum(
                f"{name} {_MISREAD}" in warning
                for name in {comparison.reference_name, candidate.name}
                for warning in comparison.warnings
            ),
            "row_shift": abs(statistics.row_shift(candidate.columns)),
        }
        yield from (Check(candidate.name, name, 0, found, False) for name, found in faults.items() if found)
        # hf2q's plan and thresholds fix their own few rows in advance. Only its evidence comes with findings.
        fewest = 1 if "row_count" in self.limits or comparison.findings else MIN_ROWS
        if totals.row_count < fewest:
            yield Check(candidate.name, "min_rows", fewest, totals.row_count, False)
        shares = (_LEFT_OUT_PER_BOUND * limit for name, limit in self.limits.items() if name.endswith("_kl"))
        if candidate.largest_left_out > (most := max(min([_MOST_LEFT_OUT, *shares]), ROUNDING_KL)):
            yield Check(candidate.name, "max_left_out", most, candidate.largest_left_out, False)

    def _mismatches(self, candidate: Candidate) -> Iterator[Check]:
        for kind, found in Counter(mismatch.kind for mismatch in candidate.mismatches).items():
            yield Check(candidate.name, kind, 0, found, kind in self.accept, accepted=kind in self.accept)


def _read_kinds(value: object, name: str) -> tuple[Kind, ...]:
    advice = f'Write accept = ["chat_template"], with any of {", ".join(KINDS)}.'
    if not isinstance(value, list | tuple | set | frozenset):
        raise AnchorscopeError(f"{name} sets accept to {value!r}, which is not a list.", advice)
    for kind in value:
        if kind not in KINDS:
            raise AnchorscopeError(f"{name} accepts the unknown kind of mismatch {kind!r}.", advice)
    return tuple(kind for kind in KINDS if kind in value)
