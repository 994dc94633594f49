"""hf2q's thresholds and its quality gate each follow from comparison receipts."""

import math

from engine.compare.analysis.trajectories import TRAJECTORY_TOKENS
from engine.core.findings import require, require_equal
from engine.hf2q import canonical, receipts, schema
from engine.hf2q.gate_file import gate_of
from engine.hf2q.plan_rules import require_same


def matching_prefix(receipt: schema.ComparisonReceipt) -> int:
    require_equal("The number of trajectories", 1, len(receipt.trajectories))
    [item] = receipt.trajectories
    index = item.first_divergence_index
    same_hashes = item.native_token_ids_sha256 == item.reference_token_ids_sha256
    require(same_hashes == item.exact_match, "The trajectory's exact_match is at odds with its two hashes.")
    require(index is None or index < TRAJECTORY_TOKENS, "The divergence index lies past the end of the trajectory.")
    return TRAJECTORY_TOKENS if index is None else index


def derive_bounds(calibration: schema.ComparisonReceipt, validation: schema.ComparisonReceipt) -> schema.Bounds:
    def ceiling(field: str, step: float) -> float:
        steps = max(getattr(receipt.aggregate, field) for receipt in (calibration, validation)) / step
        require(math.isfinite(steps), f"{field} is too large to round.")
        return float(math.ceil(steps) * step)  # hf2q keeps the float noise: 0.25 gives 0.30000000000000004

    return schema.Bounds(
        expected_row_count=1,
        expected_generation_prompt_count=1,
        required_trajectory_count=1,
        max_abs=ceiling("max_abs", 0.1),
        max_row_kl_reference_to_native=ceiling("max_kl_reference_to_native", 0.01),
        require_top1_match=True,
        min_first_divergence_index=matching_prefix(calibration),
    )


def check_thresholds(thresholds: schema.Thresholds) -> None:
    """Check the values that the derivation rules fix, whatever the receipts hold."""
    for field in ("expected_row_count", "expected_generation_prompt_count", "required_trajectory_count"):
        require_equal(field, 1, getattr(thresholds.thresholds, field))
    require_equal("require_top1_match", True, thresholds.thresholds.require_top1_match)


def check_derivation(
    thresholds: schema.Thresholds, calibration: schema.ComparisonReceipt, validation: schema.ComparisonReceipt
) -> None:
    bounds, named = thresholds.thresholds, thresholds.characterization
    require_same(
        "The receipts' implementations", calibration.external_implementation, validation.external_implementation
    )
    require_equal("The number of policy-validation trajectories", 0, len(validation.trajectories))
    require_same("The thresholds", derive_bounds(calibration, validation), bounds)
    for name, receipt in ((named.calibration, calibration), (named.policy_validation, validation)):
        require_equal("A named self-hash", receipt.comparison_receipt_sha256, name.comparison_receipt_sha256)
        require_equal("A named plan hash", receipt.prediction_plan_sha256, name.prediction_plan_sha256)
        require(
            receipt.aggregate.max_abs <= bounds.max_abs
            and receipt.aggregate.max_kl_reference_to_native <= bounds.max_row_kl_reference_to_native,
            "A characterization receipt lies above the ceilings.",
        )


def evaluate(bounds: schema.Bounds, receipt: schema.ComparisonReceipt) -> schema.Evaluation:
    checks = gate_of(bounds).check(receipts.recorded_candidate(receipt))
    passed = {check.name: check.passed for check in checks}
    return schema.Evaluation(
        row_count=len(receipt.rows),
        trajectory_count=len(receipt.trajectories),
        trajectory_token_count=TRAJECTORY_TOKENS,
        row_count_passed=passed["row_count"],
        trajectory_count_passed=passed["trajectory_count"],
        max_abs_passed=passed["max_abs"],
        row_kl_passed=passed["max_row_kl"],
        top1_match_passed=passed["min_top1_rate"],
        trajectory_passed=passed["min_first_divergence"],
        greedy_matching_prefix_tokens=matching_prefix(receipt),
    )


def check_gate(gate: schema.QualityGate) -> None:
    comparison = gate.comparison
    receipts.check_receipt(comparison)
    require_equal(
        "acceptance_prediction_plan_sha256", comparison.prediction_plan_sha256, gate.acceptance_prediction_plan_sha256
    )
    require_equal("The first row's ordinal", 0, comparison.rows[0].point_ordinal)
    require_same("The evaluation", evaluate(gate.thresholds, comparison), gate.evaluation)
    for field in gate.evaluation.__struct_fields__:
        require(getattr(gate.evaluation, field) is not False, f"{field} is false, and a gate exists only for a pass.")


def check_gate_follows(gate: schema.QualityGate, thresholds: schema.Thresholds) -> None:
    require_same("The thresholds", thresholds.thresholds, gate.thresholds)
    for field, expected in _named_receipts(thresholds).items():
        require_equal(field, expected, getattr(gate, field))


def check_holdout_plan(gate: schema.QualityGate, plan: schema.Plan) -> None:
    require_equal("The plan's split", "acceptance_holdout", plan.evaluation_split)
    require_equal("The plan's number of examples", 1, len(plan.examples))
    require_equal("The plan's number of points", gate.thresholds.expected_row_count, len(plan.prediction_points))
    require_equal(
        "The plan's number of prompts", gate.thresholds.expected_generation_prompt_count, len(plan.greedy_prompts)
    )
    require(len(plan.greedy_prompts) == len(plan.prediction_points), "The plan has teacher_forced points.")


def make_gate(
    thresholds: schema.Thresholds, thresholds_sha256: str, receipt: schema.ComparisonReceipt
) -> schema.QualityGate:
    return canonical.seal(
        schema.QualityGate,
        threshold_profile_sha256=thresholds_sha256,
        acceptance_prediction_plan_sha256=receipt.prediction_plan_sha256,
        thresholds=thresholds.thresholds,
        evaluation=evaluate(thresholds.thresholds, receipt),
        comparison=receipt,
        **_named_receipts(thresholds),
    )


def _named_receipts(thresholds: schema.Thresholds) -> dict[str, str]:
    named = thresholds.characterization
    return {
        "calibration_comparison_receipt_sha256": named.calibration.comparison_receipt_sha256,
        "policy_validation_comparison_receipt_sha256": named.policy_validation.comparison_receipt_sha256,
    }
