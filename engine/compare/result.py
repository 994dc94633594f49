"""The results of a comparison, of its gate, of a drift and of pricing tensors are plain data."""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar

import numpy as np

from engine.compare.analysis import statistics
from engine.compare.analysis.branches import Branch, scored_prompts
from engine.compare.analysis.breakdown import Breakdown, llama_cpp_summary
from engine.compare.analysis.candidate import KINDS, Candidate, Kind, ModelName, Standing, labels_of, rank
from engine.compare.analysis.choice import Choice
from engine.compare.analysis.layers import LayerProfile
from engine.compare.analysis.prices import PriceList
from engine.compare.analysis.statistics import Aggregate, Pair
from engine.compare.analysis.tensor_costs import TensorProfile
from engine.compare.inputs.layout import Layout
from engine.compare.inputs.prompts import Prompt
from engine.compare.inputs.vocabulary import StartToken, TokenText
from engine.compare.kernels.columns import PADDING
from engine.core.findings import Finding
from engine.core.results import ExitStatus, Result
from engine.core.shell import read_command, spell_command
from engine.core.wording import number


@dataclass(frozen=True)
class Check:
    """A check applies one bound to one candidate. Its wording is here because `str(GateOutcome)` prints it."""

    candidate: str
    name: str
    limit: float
    value: float | None  # None when there was nothing to measure
    passed: bool
    mean: float | None = None  # set where `value` is the upper end of this mean's 95 % interval
    accepted: bool = False  # a kind of mismatch that was found, and that the gate lets pass

    @property
    def requirement(self) -> str:
        if self.name in KINDS:
            return "none, unless accepted"
        relation = {"max": "at most", "min": "at least"}.get(self.name[:3], "exactly")
        return f"{relation} {number(self.limit, 6)}"

    @property
    def found(self) -> str:
        if self.value is None:
            return "not measured"
        if self.name in KINDS:
            return "a mismatch" if self.value == 1 else f"{self.value:.0f} mismatches"
        if self.mean is not None:
            return f"{number(self.mean)}, up to {number(self.value, 6)} in its 95 % interval"
        return number(self.value, 6)

    @property
    def margin(self) -> float | None:
        """Give how far inside its bound the value is. It is negative if the value is outside."""
        if self.value is None or self.accepted:
            return None
        distance = abs(self.value - self.limit)
        return distance if self.passed else -distance

    @property
    def margin_text(self) -> str:
        if self.accepted:
            return "accepted"
        if self.margin is None or self.name in KINDS:
            return "failed"
        if self.margin == 0:
            return "passed, at the bound" if self.name.startswith(("max", "min")) else "passed"
        return f"passed, {number(self.margin)} to spare" if self.passed else f"failed by {number(-self.margin)}"

    def outcome(self) -> str:
        if self.accepted:
            return f"{self.name} accepted: the gate lets {self.found} of this kind pass"
        if self.name in KINDS:
            return f'{self.name} failed: it has {self.found}, and the gate does not say accept = ["{self.name}"]'
        if self.mean is not None:
            end = f"the upper end of its 95 % interval is {number(self.value, 6)}"
            return f"{self.name} {self.margin_text}: {end}, and must be {self.requirement}"
        return f"{self.name} {self.margin_text}: it is {self.found}, and must be {self.requirement}"

    def to_json(self) -> dict[str, Any]:
        basis = "value" if self.mean is None else "interval_upper_end"
        return asdict(self) | {"margin": self.margin, "basis": basis}


@dataclass(frozen=True)
class GateOutcome:
    passed: bool
    checks: tuple[Check, ...]
    accept: tuple[Kind, ...] = ()  # the kinds of mismatch that the gate lets pass, found or not

    def __bool__(self) -> bool:
        """A failed gate is false, so that `assert outcome` cannot pass it."""
        return self.passed

    def __str__(self) -> str:
        return "\n".join(f"{check.candidate}: {check.outcome()}" for check in self.checks)

    def to_json(self) -> dict[str, Any]:
        return {"passed": self.passed, "checks": [check.to_json() for check in self.checks], "accept": self.accept}


@dataclass(frozen=True, eq=False)
class NoiseFloor:
    """It holds the KL of the reference against itself, on the same rows."""

    description: str
    kl: np.ndarray  # [N]

    @cached_property
    def mean_kl(self) -> float | None:
        finite = self.kl[np.isfinite(self.kl)]
        return float(finite.mean()) if len(finite) else None


@dataclass(frozen=True)
class Execution:
    """It says how the rows were run. Of a run that was extended or resumed, it is about the last part."""

    batch_size: int  # the most sequences in one forward pass
    cached_rows: int  # for which the reference was not run
    threads: int | None  # of the CPU, for our own models, or else for the row kernel; an older run does not say


@dataclass(frozen=True)
class TokenProbabilities:
    """It holds the probability that each side gives one token of one row, or NaN if a server did not list it."""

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
    size_limit_bytes: int | None = None  # the user's own, under which a candidate is chosen
    cases: tuple[Prompt, ...] = ()  # the prompts whose continuations are its last sequences
    branches: tuple[Branch, ...] = ()  # what was tried in Live
    prices: PriceList | None = None  # of the reference's tensors in every type, from which better files are made
    execution: Execution | None = None  # unknown for an older run, an unfinished one, and hf2q's evidence

    @cached_property
    def labels(self) -> dict[str, str]:
        return labels_of(self.candidates)

    @cached_property
    def choice(self) -> Choice:
        failing = {check.candidate for check in (self.gate.checks if self.gate else ()) if not check.passed}
        return Choice.among(self.candidates, self.pairs, failing, is_finished=not self.planned_row_count)

    @cached_property
    def set_totals(self) -> dict[str, dict[str, Aggregate]]:
        """Sum up each candidate's rows in each set, by their names."""
        if len(rows_of := self.layout.set_rows()) == 1:
            return {one.name: dict.fromkeys(rows_of, one.aggregate) for one in self.candidates}
        parts = {name: self.layout.only(np.arange(rows.start, rows.stop)) for name, rows in rows_of.items()}
        return {
            one.name: {name: statistics.aggregate(one.columns[rows], parts[name]) for name, rows in rows_of.items()}
            for one in self.candidates
        }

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
    def standings(self) -> list[Standing]:
        return rank(self.candidates, self.pairs)

    @cached_property
    def _breakdowns(self) -> dict[Candidate, Breakdown]:
        return {}

    def breakdown(self, candidate: Candidate) -> Breakdown:
        if candidate not in self._breakdowns:
            self._breakdowns[candidate] = Breakdown.of(candidate.columns, self.layout, self.allows_for_tail)
        return self._breakdowns[candidate]

    @cached_property
    def scored_prompts(self) -> tuple[Branch, ...]:
        return tuple(scored_prompts(self.layout, self.token_text, self.candidates, self.cases))

    @property
    def longest_context(self) -> int | None:
        """Give the most tokens that came before a row. Dumps alone do not say where their sequences begin."""
        is_known = self.layout.has_tokens or self.layout.recorded_prefix_hashes
        return int(self.layout.prefix_length.max(initial=0)) if is_known else None

    @property
    def has_only_prompts(self) -> bool:
        return len(self.cases) == len(self.layout.sequence_ids)

    @property
    def has_chats(self) -> bool:
        inputs = self.provenance.inputs
        return any(case.is_chat for case in self.cases) or any("chat" in (entry.role, entry.name) for entry in inputs)

    def of_branch(self, branch: Branch, name: str) -> "Comparison":
        """Give a branch as a comparison of its own, with the one candidate of that name."""
        reading, layout = branch.readings[name], branch.layout(len(branch.readings[name].columns))
        totals = statistics.aggregate(reading.columns, layout)
        candidate = Candidate(name, "", reading.columns, totals, ())
        return Comparison(self.title, self.provenance, (), self.reference_name, "", layout, (candidate,), branch.text)

    def reaggregated(self) -> "Comparison":
        """Sum up the rows again. A run saved by an earlier version counted padding and had narrower intervals."""
        candidates = []
        for one in self.candidates:
            ran_a_model = bool(self.reference_model or one.model)
            columns = statistics.without_padding(one.columns, self.layout, self.provenance, ran_a_model=ran_a_model)
            candidates.append(replace(one, columns=columns, aggregate=statistics.aggregate(columns, self.layout)))
        return replace(self, candidates=tuple(candidates), allows_for_tail=True)

    def with_size_limit(self, byte_count: int) -> "Comparison":
        words, flags = read_command(self.provenance.command)
        kept = [(flag, value) for flag, value in flags if flag != "--size-limit"]
        command = spell_command(words, [*kept, ("--size-limit", f"{byte_count / 1e6:.12g}")])
        return self._noting(size_limit_bytes=byte_count, provenance=replace(self.provenance, command=command))

    def with_branches(self, branches: Sequence[Branch]) -> "Comparison":
        return self._noting(branches=tuple(branches))

    def with_prices(self, prices: PriceList | None) -> "Comparison":
        return self._noting(prices=prices)

    def with_tensors(self, index: int, profile: TensorProfile) -> "Comparison":
        candidates = list(self.candidates)
        candidates[index] = replace(candidates[index], tensors=profile)
        return self._noting(candidates=tuple(candidates))

    def _noting(self, **changes: object) -> "Comparison":
        """Change what no figure depends on. Unlike `replace`, this keeps what has been computed from the rows."""
        noted = copy(self)
        vars(noted).update(changes)
        return noted

    def with_layers(self, index: int, profile: LayerProfile) -> "Comparison":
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

    def likeliest(self, candidate: Candidate, row: int) -> list[TokenProbabilities]:
        """List both sides' top tokens at a row, by falling probability on whichever side gives more."""
        tokens = candidate.columns.top_tokens[row].ravel().tolist()
        logprobs = candidate.columns.top_logprobs[row].reshape(-1, 2).tolist()
        unique = {
            token: TokenProbabilities(token, math.exp(p), math.exp(q), 0.0 if p == -math.inf else math.exp(p) * (p - q))
            for token, (p, q) in zip(tokens, logprobs, strict=True)
            if token >= 0 and not (math.isnan(p) and math.isnan(q))
        }
        return sorted(unique.values(), key=lambda share: -np.nanmax([share.reference, share.candidate]))

    def rows(self, candidate: Candidate) -> Iterator[dict[str, Any]]:
        """Yield each row with hf2q's fields, and with any covered mass or reason for having no KL."""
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
                "storage": candidate.storage,
                "mismatches": [
                    {"kind": mismatch.kind, "message": mismatch.message(candidate.name)}
                    for mismatch in candidate.mismatches
                ],
                "checked": candidate.checked,
                "aggregate": candidate.aggregate,
                "sets": [{"name": name, "aggregate": of} for name, of in self.set_totals[candidate.name].items()],
                "breakdown": self.breakdown(candidate),
                "drift": candidate.layers and candidate.layers.to_json(),
                "llama_cpp": None if candidate.accuracy == "lower_bound" else llama_cpp_summary(candidate.columns),
                "trajectories": [trajectory.to_json() for trajectory in candidate.trajectories],
            }
            | ({"tensors": candidate.tensors.to_json()} if candidate.tensors else {})
            | ({"rows": list(self.rows(candidate))} if with_rows else {})
            for candidate in self.candidates
        ]
        floor = self.noise_floor
        reference = {
            "name": self.reference_name,
            "description": self.reference_description,
            "size_bytes": self.reference_size_bytes,
        }
        figures = {
            "reference": reference,
            "candidates": candidates,
            "pairs": self.pairs,
            "ranking": [{"name": self.candidates[entry.index].name, "place": entry.place} for entry in self.standings],
            "choice": self.choice.to_json(self.size_limit_bytes),
            "noise_floor": floor and {"description": floor.description, "mean_kl": floor.mean_kl},
            "start_token": self.start_token,
            "longest_context": self.longest_context,
            "gate": None if self.gate is None else self.gate.to_json(),
            "finished": self.planned_row_count is None,
        }
        # How the rows were run goes with the provenance, so that all the rest is the same when a run is repeated.
        made = {"provenance": asdict(self.provenance) | asdict(self.execution)} if self.execution else {}
        return figures | super().to_json() | made

    def to_full_json(self) -> dict[str, Any]:
        return self.to_json(with_rows=True)


def _measured(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


@dataclass(frozen=True, eq=False)
class Drift(Result):
    kind: ClassVar[str] = "drift"

    reference_description: str
    candidate_description: str
    profile: LayerProfile

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus.FOUND_FAILURE if any(part.nonfinite for part in self.profile.parts) else ExitStatus.DONE

    def to_json(self) -> dict[str, Any]:
        sides = {"reference": self.reference_description, "candidate": self.candidate_description}
        return sides | self.profile.to_json() | super().to_json()


@dataclass(frozen=True, eq=False)
class TensorRun(Result):
    kind: ClassVar[str] = "tensors"

    reference_description: str
    candidate_description: str
    reference_model: ModelName
    candidate_model: ModelName
    layout: Layout
    token_text: TokenText
    profile: TensorProfile

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus.DONE if self.profile.is_finite else ExitStatus.FOUND_FAILURE

    def to_json(self) -> dict[str, Any]:
        sides = {"reference": self.reference_description, "candidate": self.candidate_description}
        return sides | self.profile.to_json() | super().to_json()
