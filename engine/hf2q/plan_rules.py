"""These rules tie a prediction plan, its input and both sides' records together. The first broken one is raised."""

import struct
from collections.abc import Sequence
from itertools import groupby, pairwise

import msgspec
import numpy as np

from engine.compare.analysis.trajectories import trajectory_hash
from engine.compare.inputs.layout import Tokens, hash_tokens, prefix_hash
from engine.core.findings import require, require_equal
from engine.hf2q import schema, target_file

_MAX_TOP_LOGITS = 1_000_000


def example_hash(stable_id: str, tokens: Tokens) -> str:
    name = stable_id.encode()
    return hash_tokens(b"hf2q-token-ids-v1" + struct.pack("<I", len(name)) + name, tokens)


def check_plan(plan: schema.Plan) -> None:
    limits, examples, points = plan.limits, plan.examples, plan.prediction_points
    require_equal("total_example_count", len(examples), plan.total_example_count)
    require_equal("total_token_count", sum(example.token_count for example in examples), plan.total_token_count)
    for name, used in (
        ("max_examples", len(examples)),
        ("max_total_tokens", plan.total_token_count),
        ("max_rendered_utf8_bytes", plan.total_rendered_utf8_bytes),
        ("max_prediction_points", len(points)),
        ("max_prefix_tokens", max(example.token_count for example in examples)),
        ("max_generation_prompts", len(plan.greedy_prompts)),
    ):
        require(used <= getattr(limits, name), f"The plan exceeds its own {name}.")
    ids = [example.stable_id for example in examples]
    require(len(set(ids)) == len(ids), "Two examples share a stable_id.")
    for position, point in enumerate(points):
        require_equal(f"prediction_points[{position}].point_ordinal", position, point.point_ordinal)
    groups = points_by_example(plan)
    require([group[0].stable_id for group in groups] == ids, "The points are not grouped in the order of the examples.")
    for example, group in zip(examples, groups, strict=True):
        _check_points(example, group)
    prompts = [
        schema.GreedyPrompt(point.stable_id, point.prefix_token_count, point.prefix_token_ids_sha256)
        for point in points
        if isinstance(point.kind, schema.GenerationNext)
    ]
    require(prompts == plan.greedy_prompts, "greedy_prompts does not repeat the generation_next points.")
    split = plan.evaluation_split
    require(prompts or split == "policy_validation", f"The {split} split needs a generation_next point.")
    require(
        len(prompts) < len(points) or split == "acceptance_holdout", f"The {split} split needs a teacher_forced point."
    )


def points_by_example(plan: schema.Plan) -> list[list[schema.Point]]:
    return [list(group) for _, group in groupby(plan.prediction_points, lambda point: point.stable_id)]


def check_input(document: schema.ReferenceInput) -> None:
    plan, width = document.prediction_plan, document.vocabulary_size
    check_plan(plan)
    _check_limits(document.target_limits, width, len(plan.prediction_points))
    require_equal("The number of examples", len(plan.examples), len(document.examples))
    for planned, example, points in zip(plan.examples, document.examples, points_by_example(plan), strict=True):
        name, tokens = example.stable_id, np.array(example.token_ids, np.uint32)
        found = schema.PlanExample(name, example.render_mode, len(tokens), example_hash(name, tokens))
        require_same(f"Example {name}", planned, found)
        require(tokens.max() < width, f"Example {name} holds a token outside the vocabulary.")
        for point in points:
            where = f"Point {point.point_ordinal}"
            found_hash = prefix_hash(tokens[: point.prefix_token_count])
            require_equal(f"{where}'s prefix hash", point.prefix_token_ids_sha256, found_hash)
            if isinstance(point.kind, schema.TeacherForced):
                target = int(tokens[point.kind.target_token_index])
                require_equal(f"{where}'s target_token_id", target, point.kind.target_token_id)


def check_target_receipt(receipt: schema.TargetReceipt) -> None:
    width = receipt.vocabulary_size
    require_equal("prediction_point_count", len(receipt.rows), receipt.prediction_point_count)
    require_equal("generation_prompt_count", len(receipt.greedy_trajectories), receipt.generation_prompt_count)
    _check_limits(receipt.limits, width, len(receipt.rows))
    require_equal(
        "target_artifact.byte_len", target_file.length(len(receipt.rows), width), receipt.target_artifact.byte_len
    )
    for position, row in enumerate(receipt.rows):
        for field, expected in (
            ("point_ordinal", position),
            ("vocabulary_size", width),
            ("payload_offset", target_file.payload_offset(position, width)),
            ("payload_bytes", 4 * width),
        ):
            require_equal(f"rows[{position}].{field}", expected, getattr(row, field))
        require_equal(f"The length of rows[{position}].top_k", receipt.limits.top_k, len(row.top_k))
        if isinstance(row.point_kind, schema.TeacherForced):
            require(row.point_kind.target_token_id < width, f"Row {position}'s target is outside the vocabulary.")
    _check_trajectory_hashes(receipt.greedy_trajectories)
    _check_trajectory_tokens(receipt.greedy_trajectories, width)


def check_evidence(evidence: schema.Evidence) -> None:
    implementation = evidence.implementation
    for field, value in msgspec.structs.asdict(implementation).items():
        require(value, f"implementation.{field} is empty or false.")
    require_equal("implementation.logit_dtype", "f32_le", implementation.logit_dtype)
    _check_trajectory_hashes(evidence.greedy_trajectories)


def check_summary(summary: schema.NativeSummary) -> None:
    plan, receipt = summary.reference_input.prediction_plan, summary.structural_target_receipt
    require_equal("evaluation_split", plan.evaluation_split, summary.evaluation_split)
    require_equal("prediction_plan_sha256", plan.manifest_sha256, summary.prediction_plan_sha256)
    require_equal("The target receipt's prediction_plan_sha256", plan.manifest_sha256, receipt.prediction_plan_sha256)
    require_equal("target_artifact_sha256", receipt.target_artifact.sha256, summary.target_artifact_sha256)
    require(
        (summary.threshold_profile_sha256 is not None) == (plan.evaluation_split == "acceptance_holdout"),
        "threshold_profile_sha256 must be set for the holdout split, and only for it.",
    )


def check_receipt_follows(receipt: schema.TargetReceipt, plan: schema.Plan) -> None:
    require_equal("The number of rows", len(plan.prediction_points), len(receipt.rows))
    for point, row in zip(plan.prediction_points, receipt.rows, strict=True):
        require_same(f"Row {row.point_ordinal}", point, schema.Point(*msgspec.structs.astuple(row)[:5]))
    _check_prompts(receipt.greedy_trajectories, plan)


def check_evidence_follows(evidence: schema.Evidence, document: schema.ReferenceInput) -> None:
    plan, width = document.prediction_plan, document.vocabulary_size
    require_equal("prediction_plan_sha256", plan.manifest_sha256, evidence.prediction_plan_sha256)
    length = target_file.length(len(plan.prediction_points), width)
    require_equal("target_artifact.byte_len", length, evidence.target_artifact.byte_len)
    _check_prompts(evidence.greedy_trajectories, plan)
    _check_trajectory_tokens(evidence.greedy_trajectories, width)


def require_same(what: str, expected: msgspec.Struct, found: msgspec.Struct, tolerance: float = 0.0) -> None:
    """Name the first field in which two records differ. Floats may differ by `tolerance`."""
    for field in expected.__struct_fields__:
        wanted, value = getattr(expected, field), getattr(found, field)
        if not (isinstance(wanted, float) and abs(wanted - value) <= tolerance):
            require_equal(f"{what}: {field}", wanted, value)


def _check_points(example: schema.PlanExample, points: Sequence[schema.Point]) -> None:
    name = example.stable_id
    if example.render_mode == "generation_prompt":
        require(
            [(type(point.kind), point.prefix_token_count) for point in points]
            == [(schema.GenerationNext, example.token_count)],
            f"The prompt {name} must have exactly one generation_next point, at its end.",
        )
        return
    for point in points:
        require(
            isinstance(point.kind, schema.TeacherForced)
            and point.kind.target_token_index == point.prefix_token_count < example.token_count,
            f"Point {point.point_ordinal} must be teacher_forced on the token that follows its prefix.",
        )
    rising = all(a.prefix_token_count < b.prefix_token_count for a, b in pairwise(points))
    require(rising, f"The prefixes of {name} do not rise.")


def _check_limits(limits: schema.TargetLimits, width: int, row_count: int) -> None:
    require(width <= limits.max_vocabulary_size, "The vocabulary exceeds max_vocabulary_size.")
    require(row_count <= limits.max_prediction_rows, "The rows exceed max_prediction_rows.")
    require(
        target_file.length(row_count, width) <= limits.max_target_bytes, "The target file exceeds max_target_bytes."
    )
    require(limits.top_k <= width and row_count * limits.top_k <= _MAX_TOP_LOGITS, "top_k is too large.")


def _check_trajectory_hashes(trajectories: Sequence[schema.GreedyTrajectory]) -> None:
    for trajectory in trajectories:
        found = trajectory_hash(trajectory.token_ids)
        require_equal(f"The hash of trajectory {trajectory.stable_id}", trajectory.token_ids_sha256, found)


def _check_trajectory_tokens(trajectories: Sequence[schema.GreedyTrajectory], width: int) -> None:
    for trajectory in trajectories:
        require(max(trajectory.token_ids) < width, f"Trajectory {trajectory.stable_id} leaves the vocabulary.")


def _check_prompts(trajectories: Sequence[schema.GreedyTrajectory], plan: schema.Plan) -> None:
    require_equal("The number of trajectories", len(plan.greedy_prompts), len(trajectories))
    for prompt, trajectory in zip(plan.greedy_prompts, trajectories, strict=True):
        require_equal("A trajectory's stable_id", prompt.stable_id, trajectory.stable_id)
        require_equal(
            f"The prompt hash of {prompt.stable_id}", prompt.prefix_token_ids_sha256, trajectory.prompt_token_ids_sha256
        )
