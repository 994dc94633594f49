"""Comparing the two target files of an hf2q run."""

from dataclasses import dataclass

from engine.compare.analysis import statistics
from engine.compare.analysis.candidate import NATIVE, Candidate
from engine.compare.analysis.trajectories import Trajectory
from engine.compare.inputs.layout import Layout
from engine.compare.kernels.metrics import RowMetrics
from engine.compare.result import Comparison
from engine.compare.running.loop import compare_sources
from engine.core.progress import Progress
from engine.core.results import Provenance
from engine.hf2q import schema
from engine.hf2q.plan_rules import points_by_example
from engine.hf2q.target_file import TargetFile


@dataclass(frozen=True)
class Sides:
    """Everything that one comparison is made from, with every link already confirmed."""

    input: schema.ReferenceInput
    native: schema.TargetReceipt
    native_file: TargetFile
    evidence: schema.Evidence
    external_file: TargetFile


def describe(implementation: schema.Implementation) -> str:
    return (
        f"{implementation.name} {implementation.package_version}, "
        f"{implementation.source_dtype} on {implementation.device}"
    )


def compare_sides(
    sides: Sides, progress: Progress, threads: int | None = None, *, in_token_order: bool = False
) -> Comparison:
    plan = sides.input.prediction_plan
    tokens = {example.stable_id: example.token_ids for example in sides.input.examples}
    prefix_lengths = [[point.prefix_token_count for point in points] for points in points_by_example(plan)]
    layout = Layout.of(list(tokens), list(tokens.values()), prefix_lengths)
    meter = RowMetrics(len(layout), in_token_order=in_token_order)
    compare_sources(sides.external_file, [(sides.native_file, meter)], layout, progress, threads)
    columns = meter.columns
    trajectories = tuple(
        Trajectory.of(native.stable_id, tokens[native.stable_id], external.token_ids, native.token_ids)
        for external, native in zip(sides.evidence.greedy_trajectories, sides.native.greedy_trajectories, strict=True)
    )
    description = f"{plan.source.model_id}, from {sides.native_file.path.name}"
    return Comparison(
        title=plan.source.model_id,
        provenance=Provenance.record("", ()),
        warnings=(),
        reference_name="external reference",
        reference_description=describe(sides.evidence.implementation),
        layout=layout,
        candidates=(Candidate(NATIVE, description, columns, statistics.aggregate(columns, layout), trajectories),),
    )
