"""Each hf2q document has its shape here. Fields stand in written order, because self-hashes depend on it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from engine.compare.analysis.trajectories import TRAJECTORY_TOKENS
from engine.core.hashing import Sha256

Uint = Annotated[int, Meta(ge=0)]  # msgspec cannot bound it by 2**64; `canonical` does
Count = Annotated[int, Meta(ge=1)]
U32 = Annotated[int, Meta(ge=0, lt=2**32)]
Magnitude = Annotated[float, Meta(ge=0)]
Commit = Annotated[str, Meta(pattern=r"^[0-9a-f]{40}\Z")]
Text = Annotated[str, Meta(min_length=1)]
No = Literal[False]
Yes = Literal[True]
Split = Literal["calibration", "policy_validation", "acceptance_holdout"]
RenderMode = Literal["completed_assistant_transcript", "generation_prompt"]


class Strict(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class SourceIdentity(Strict, frozen=True):
    model_id: Text
    revision: Text
    config_sha256: Sha256
    tensor_bundle_sha256: Sha256
    tokenizer_bundle_sha256: Sha256
    chat_template_sha256: Sha256


class PlanLimits(Strict, frozen=True):
    max_examples: Annotated[int, Meta(ge=1, le=4096)]
    max_total_tokens: Annotated[int, Meta(ge=1, le=2**24)]
    max_rendered_utf8_bytes: Annotated[int, Meta(ge=1, le=2**28)]
    max_prediction_points: Annotated[int, Meta(ge=1, le=2**18)]
    max_prefix_tokens: Annotated[int, Meta(ge=1, le=2**18)]
    max_generation_prompts: Annotated[int, Meta(ge=1, le=4096)]


class PlanExample(Strict, frozen=True):
    stable_id: Text
    render_mode: RenderMode
    token_count: Count
    token_ids_sha256: Sha256


class TeacherForced(Struct, frozen=True, tag_field="kind", tag="teacher_forced"):
    target_token_index: Uint
    target_token_id: U32


class GenerationNext(Struct, frozen=True, tag_field="kind", tag="generation_next"):
    pass


class Point(Strict, frozen=True):
    point_ordinal: Uint
    stable_id: Text
    kind: TeacherForced | GenerationNext
    prefix_token_count: Count
    prefix_token_ids_sha256: Sha256


class GreedyPrompt(Strict, frozen=True):
    stable_id: Text
    prefix_token_count: Count
    prefix_token_ids_sha256: Sha256


class Plan(Strict, frozen=True):
    schema_version: Literal[3]
    source: SourceIdentity
    verified_source_manifest_sha256: Sha256
    dataset_partition_manifest_sha256: Sha256
    evaluation_split: Split
    evaluation_corpus_artifact_sha256: Sha256
    evaluation_manifest_sha256: Sha256
    rendered_token_stream_sha256: Sha256
    limits: PlanLimits
    total_example_count: Count
    total_token_count: Count
    total_rendered_utf8_bytes: Count
    examples: list[PlanExample]
    prediction_points: Annotated[list[Point], Meta(min_length=1)]
    greedy_prompts: list[GreedyPrompt]
    manifest_sha256: Sha256


class TargetLimits(Strict, frozen=True):
    max_vocabulary_size: Annotated[int, Meta(ge=1, le=1_000_000)]
    max_prediction_rows: Annotated[int, Meta(ge=1, le=16_384)]
    max_target_bytes: Annotated[int, Meta(ge=1, le=2**34)]
    top_k: Annotated[int, Meta(ge=1, le=4096)]


class InputExample(Strict, frozen=True):
    stable_id: Text
    render_mode: RenderMode
    token_ids: list[U32]


class ReferenceInput(Strict, frozen=True):
    schema_version: Literal[1]
    profile: Literal["exact_teacher_reference_input_v1"]
    prediction_plan: Plan
    vocabulary_size: Count
    target_limits: TargetLimits
    examples: list[InputExample]
    source_teacher_authority: No
    sensitivity_authority: No
    allocator_authority: No
    selector_authority: No
    autoquant_authority: No
    runtime_dependency: No
    reference_input_sha256: Sha256


class NativeArtifact(Strict, frozen=True):
    artifact_id: Literal["exact_teacher_logits"]
    role: Literal["structural_full_vocabulary_f32_target_rows"]
    byte_len: Count
    sha256: Sha256


class ExternalArtifact(Strict, frozen=True):
    artifact_id: Literal["external_exact_teacher_logits"]
    role: Literal["external_full_vocabulary_f32_target_rows"]
    byte_len: Count
    sha256: Sha256


class TopLogit(Strict, frozen=True):
    token_id: U32
    logit_f32_bits: U32


class TargetRow(Strict, frozen=True):
    point_ordinal: Uint
    stable_id: Text
    point_kind: TeacherForced | GenerationNext
    prefix_token_count: Count
    prefix_token_ids_sha256: Sha256
    vocabulary_size: Count
    payload_offset: Uint
    payload_bytes: Uint
    payload_sha256: Sha256
    argmax_token_id: U32
    top_k: list[TopLogit]
    logsumexp_f64_bits: Uint


class GreedyTrajectory(Strict, frozen=True):
    stable_id: Text
    prompt_token_ids_sha256: Sha256
    token_ids: Annotated[list[U32], Meta(min_length=TRAJECTORY_TOKENS, max_length=TRAJECTORY_TOKENS)]
    token_ids_sha256: Sha256


class TargetReceipt(Strict, frozen=True):
    schema_version: Literal[1]
    semantics: Literal["structural_full_vocab_f32_le_rows_no_execution_authority_v1"]
    prediction_plan_sha256: Sha256
    limits: TargetLimits
    vocabulary_size: Count
    prediction_point_count: Count
    generation_prompt_count: Uint
    target_artifact: NativeArtifact
    rows: list[TargetRow]
    greedy_trajectories: list[GreedyTrajectory]
    receipt_sha256: Sha256


class NativeSummary(Struct, frozen=True):
    """It holds the input and the target receipt in one object. Other keys are ignored."""

    profile: Literal["qwen38_source_teacher_canary_v1"]
    executed: Yes
    hf2q_git_commit: Commit
    evaluation_split: Split
    prediction_plan_sha256: Sha256
    target_artifact_sha256: Sha256
    completion_receipt_sha256: Sha256
    reference_input: ReferenceInput
    structural_target_receipt: TargetReceipt
    threshold_profile_sha256: Sha256 | None = None


class Implementation(Strict, frozen=True):
    name: str
    producer_sha256: Sha256
    repository_url: str
    repository_commit: Commit
    package_version: str
    dependency_lock_sha256: Sha256
    python_version: str
    framework_version: str
    device: str
    source_dtype: str
    logit_dtype: str
    attention_implementation: str
    cache_enabled: bool


class Evidence(Strict, frozen=True):
    schema_version: Literal[1]
    profile: Literal["external_exact_teacher_reference_target_v1"]
    reference_input_sha256: Sha256
    prediction_plan_sha256: Sha256
    target_artifact: ExternalArtifact
    greedy_trajectories: list[GreedyTrajectory]
    implementation: Implementation
    external_reference: Yes
    runtime_dependency: No
    source_teacher_authority: No
    sensitivity_authority: No
    allocator_authority: No
    selector_authority: No
    autoquant_authority: No
    dwq: No
    evidence_sha256: Sha256


class ComparedRow(Strict, frozen=True):
    point_ordinal: Uint
    stable_id: Text
    prefix_token_count: Count
    prefix_token_ids_sha256: Sha256
    max_abs: Magnitude
    max_abs_token_id: U32
    kl_reference_to_native: Magnitude
    native_argmax_token_id: U32
    reference_argmax_token_id: U32
    top1_match: bool


class RecordedAggregate(Strict, frozen=True):
    row_count: Uint
    max_abs: float
    max_abs_point_ordinal: Uint
    max_abs_token_id: U32
    mean_kl_reference_to_native: float
    max_kl_reference_to_native: float
    p50_kl_reference_to_native: float
    p95_kl_reference_to_native: float
    top1_match_count: Uint
    top1_match_rate: float


class ComparedTrajectory(Strict, frozen=True):
    stable_id: Text
    native_token_ids_sha256: Sha256
    reference_token_ids_sha256: Sha256
    exact_match: bool
    first_divergence_index: Uint | None = None


class ComparisonReceipt(Strict, frozen=True):
    schema_version: Literal[1]
    profile: Literal["qwen35_source_bf16_vs_external_reference_v1"]
    comparator_git_commit: Commit
    reference_input_sha256: Sha256
    prediction_plan_sha256: Sha256
    native_completion_receipt_sha256: Sha256
    native_target_artifact: NativeArtifact
    external_evidence_sha256: Sha256
    external_implementation: Implementation
    external_target_artifact: NativeArtifact  # hf2q gives it the native id and role here
    rows: Annotated[list[ComparedRow], Meta(min_length=1)]
    aggregate: RecordedAggregate
    trajectories: list[ComparedTrajectory]
    thresholds_predeclared: No
    quality_gate_authority: No
    source_teacher_authority: No
    sensitivity_authority: No
    allocator_authority: No
    selector_authority: No
    autoquant_authority: No
    runtime_dependency: No
    dwq: No
    comparison_receipt_sha256: Sha256


class NamedReceipt(Strict, frozen=True):
    artifact_sha256: Sha256  # of the whole file
    comparison_receipt_sha256: Sha256
    prediction_plan_sha256: Sha256


class Characterization(Strict, frozen=True):
    calibration: NamedReceipt
    policy_validation: NamedReceipt


class Derivation(Strict, frozen=True):
    max_abs_rule: Literal["ceil_worst_characterized_max_abs_to_one_decimal"]
    row_kl_rule: Literal["ceil_worst_characterized_max_kl_to_two_decimals"]
    top1_rule: Literal["single_holdout_row_must_match"]
    trajectory_rule: Literal["retain_observed_calibration_first_divergence_index"]


class Bounds(Strict, frozen=True):
    expected_row_count: Uint
    expected_generation_prompt_count: Uint
    required_trajectory_count: Uint
    max_abs: Magnitude
    max_row_kl_reference_to_native: Magnitude
    require_top1_match: bool
    min_first_divergence_index: Uint


class Scope(Strict, frozen=True):
    canary_only: Yes
    source_teacher_authority: No
    sensitivity_authority: No
    allocator_authority: No
    selector_authority: No
    autoquant_authority: No
    runtime_dependency: No
    dwq: No


class Thresholds(Strict, frozen=True):
    schema_version: Literal[1]
    profile: Literal["qwen38_source_bf16_acceptance_thresholds_v1"]
    source: SourceIdentity
    verified_source_manifest_sha256: Sha256
    source_manifest_sha256: Sha256
    evidence_profile_sha256: Sha256
    acceptance_holdout_corpus_sha256: Sha256
    characterization: Characterization
    derivation: Derivation
    thresholds: Bounds
    scope: Scope


class Evaluation(Strict, frozen=True):
    row_count: Uint
    trajectory_count: Uint
    trajectory_token_count: Uint
    row_count_passed: bool
    trajectory_count_passed: bool
    max_abs_passed: bool
    row_kl_passed: bool
    top1_match_passed: bool
    trajectory_passed: bool
    greedy_matching_prefix_tokens: Uint


class QualityGate(Strict, frozen=True):
    schema_version: Literal[1]
    profile: Literal["qwen38_source_bf16_acceptance_gate_v1"]
    threshold_profile_sha256: Sha256
    calibration_comparison_receipt_sha256: Sha256
    policy_validation_comparison_receipt_sha256: Sha256
    acceptance_prediction_plan_sha256: Sha256
    thresholds: Bounds
    evaluation: Evaluation
    comparison: ComparisonReceipt
    thresholds_predeclared: Yes
    quality_gate_authority: Yes
    source_teacher_authority: No
    sensitivity_authority: No
    allocator_authority: No
    selector_authority: No
    autoquant_authority: No
    runtime_dependency: No
    dwq: No
    acceptance_gate_receipt_sha256: Sha256
