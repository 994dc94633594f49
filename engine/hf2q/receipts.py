"""This module compares the two target files of an hf2q run, and reads, checks and makes its receipt."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from engine.compare.analysis import statistics
from engine.compare.analysis.candidate import NATIVE, Candidate
from engine.compare.analysis.trajectories import TRAJECTORY_TOKENS, Trajectory
from engine.compare.inputs.layout import Layout
from engine.compare.kernels.columns import Columns
from engine.compare.kernels.metrics import RowMetrics
from engine.compare.result import Comparison
from engine.compare.running.loop import compare_sources
from engine.core.findings import require, require_equal
from engine.core.progress import Progress
from engine.core.results import Provenance
from engine.hf2q import canonical, schema
from engine.hf2q.plan_rules import points_by_example, require_same
from engine.hf2q.target_file import FRAME, MAGIC, TargetFile

_AGGREGATE_TOLERANCE = 1e-12
_KL_TOLERANCE = 1e-9  # exp and ln differ in the last bit between platforms


@dataclass(frozen=True)
class Sides:
    """It holds everything that one comparison is made from, with every link already confirmed."""

    input: schema.ReferenceInput
    native: schema.TargetReceipt
    native_file: TargetFile
    evidence: schema.Evidence
    external_file: TargetFile


class _TokenOrderMetrics(RowMetrics):
    """It replaces the kernel's KL with the sum that hf2q makes, which differs in the last digits."""

    def add(self, rows: slice, reference: Any, candidate: Any, targets: np.ndarray, kernel: Any) -> None:
        from engine.hf2q import token_order  # it imports numba

        super().add(rows, reference, candidate, targets, kernel)
        self.columns.kl[rows] = list(map(token_order.kl, reference, candidate))


def compare_sides(
    sides: Sides, progress: Progress, threads: int | None = None, *, in_token_order: bool = False
) -> Comparison:
    plan = sides.input.prediction_plan
    tokens = {example.stable_id: example.token_ids for example in sides.input.examples}
    prefix_lengths = [[point.prefix_token_count for point in points] for points in points_by_example(plan)]
    layout = Layout.of(list(tokens), list(tokens.values()), prefix_lengths)
    metrics = _TokenOrderMetrics(len(layout)) if in_token_order else RowMetrics(len(layout))
    compare_sources(sides.external_file, [(sides.native_file, metrics)], layout, progress, threads)
    columns = metrics.columns
    trajectories = tuple(
        Trajectory.of(native.stable_id, tokens[native.stable_id], external.token_ids, native.token_ids)
        for external, native in zip(sides.evidence.greedy_trajectories, sides.native.greedy_trajectories, strict=True)
    )
    description = f"{plan.source.model_id}, from {sides.native_file.path.name}"
    candidate = Candidate(NATIVE, description, columns, statistics.aggregate(columns, layout), trajectories)
    return comparison_of(candidate, layout, sides.evidence.implementation)


def comparison_of(candidate: Candidate, layout: Layout, reference: schema.Implementation) -> Comparison:
    """The job fills in the title and the provenance."""
    description = f"{reference.name} {reference.package_version}, {reference.source_dtype} on {reference.device}"
    return Comparison("", Provenance.record("", ()), (), "external reference", description, layout, (candidate,))


def recorded_layout(receipt: schema.ComparisonReceipt) -> Layout:
    ids = {stable_id: index for index, stable_id in enumerate(dict.fromkeys(row.stable_id for row in receipt.rows))}
    return Layout(
        sequence_ids=tuple(ids),
        tokens=np.empty(0, np.uint32),
        offsets=np.zeros(len(ids) + 1, np.int64),
        sequence=np.array([ids[row.stable_id] for row in receipt.rows], np.int32),
        prefix_length=np.array([row.prefix_token_count for row in receipt.rows], np.uint64),
        recorded_ordinals=tuple(row.point_ordinal for row in receipt.rows),
        recorded_prefix_hashes=tuple(row.prefix_token_ids_sha256 for row in receipt.rows),
    )


def recorded_candidate(receipt: schema.ComparisonReceipt) -> Candidate:
    """Turn the receipt's rows into columns, and aggregate them again."""
    columns = Columns.allocate(len(receipt.rows), top=0)
    for index, row in enumerate(receipt.rows):
        columns.kl[index] = row.kl_reference_to_native
        columns.max_abs[index] = row.max_abs
        columns.max_abs_token[index] = row.max_abs_token_id
        columns.argmax[index] = row.reference_argmax_token_id, row.native_argmax_token_id
    trajectories = tuple(
        Trajectory(
            item.stable_id, item.native_token_ids_sha256, item.reference_token_ids_sha256, item.first_divergence_index
        )
        for item in receipt.trajectories
    )
    totals = statistics.aggregate(columns, recorded_layout(receipt))
    return Candidate(NATIVE, "hf2q's own engine, as the receipt records it", columns, totals, trajectories)


def check_receipt(receipt: schema.ComparisonReceipt) -> None:
    require(
        all(a.point_ordinal < b.point_ordinal for a, b in pairwise(receipt.rows)), "The rows' ordinals do not rise."
    )
    for row in receipt.rows:
        same_top = row.native_argmax_token_id == row.reference_argmax_token_id
        require_equal(f"Row {row.point_ordinal}: top1_match", same_top, row.top1_match)
    for item in receipt.trajectories:
        require_equal(
            f"Trajectory {item.stable_id}: exact_match", item.first_divergence_index is None, item.exact_match
        )
    require_same("The aggregate", _as_recorded(recorded_candidate(receipt)), receipt.aggregate, _AGGREGATE_TOLERANCE)


def anomalies(receipt: schema.ComparisonReceipt) -> Iterator[str]:
    """Describe what hf2q accepts in a receipt although no real comparison would give it."""
    rows, trajectories = receipt.rows, receipt.trajectories
    byte_len = receipt.native_target_artifact.byte_len
    width = ((byte_len - len(MAGIC)) // len(rows) - FRAME.size) // 4
    tokens = (max(row.max_abs_token_id, row.native_argmax_token_id, row.reference_argmax_token_id) for row in rows)
    if rows[-1].point_ordinal != len(rows) - 1:
        yield "The rows' ordinals have gaps."
    if byte_len != receipt.external_target_artifact.byte_len:
        yield "The two target files differ in length."
    if max(tokens) >= width:
        yield "A token id lies outside the vocabulary that the file length implies."
    if any((item.first_divergence_index or 0) >= TRAJECTORY_TOKENS for item in trajectories):
        yield "A divergence index lies past the end of its trajectory."
    if any(one.exact_match != (one.native_token_ids_sha256 == one.reference_token_ids_sha256) for one in trajectories):
        yield "A trajectory's exact_match is at odds with its two hashes."


def check_reproduces(receipt: schema.ComparisonReceipt, comparison: Comparison) -> None:
    """Require a receipt to say what comparing its target files gives."""
    [candidate] = comparison.candidates
    require_equal("The number of rows", len(comparison.layout), len(receipt.rows))
    for fields, recorded in zip(comparison.rows(candidate), receipt.rows, strict=True):
        row = schema.ComparedRow(**fields)
        require_equal(f"Row {row.point_ordinal}: max_abs", row.max_abs, recorded.max_abs)
        require_same(f"Row {row.point_ordinal}", row, recorded, _KL_TOLERANCE)
    require_equal("The number of trajectories", len(candidate.trajectories), len(receipt.trajectories))
    for trajectory, item in zip(candidate.trajectories, receipt.trajectories, strict=True):
        require_same(f"Trajectory {item.stable_id}", schema.ComparedTrajectory(**trajectory.to_json()), item)


def make_receipt(
    comparison: Comparison, native: schema.TargetReceipt, evidence: schema.Evidence, commit: str, completion_sha256: str
) -> schema.ComparisonReceipt:
    [candidate] = comparison.candidates
    external = evidence.target_artifact
    return canonical.seal(
        schema.ComparisonReceipt,
        comparator_git_commit=commit,
        reference_input_sha256=evidence.reference_input_sha256,
        prediction_plan_sha256=evidence.prediction_plan_sha256,
        native_completion_receipt_sha256=completion_sha256,
        native_target_artifact=native.target_artifact,
        external_evidence_sha256=evidence.evidence_sha256,
        external_implementation=evidence.implementation,
        external_target_artifact=msgspec.structs.replace(
            native.target_artifact, byte_len=external.byte_len, sha256=external.sha256
        ),
        rows=list(comparison.rows(candidate)),
        aggregate=_as_recorded(candidate),
        trajectories=[trajectory.to_json() for trajectory in candidate.trajectories],
    )


def _as_recorded(candidate: Candidate) -> schema.RecordedAggregate:
    totals = asdict(candidate.aggregate)
    return schema.RecordedAggregate(*(totals[field] for field in schema.RecordedAggregate.__struct_fields__))
