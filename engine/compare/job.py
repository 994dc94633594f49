"""The comparison job."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from engine.compare import statistics
from engine.compare.gates import read_gate
from engine.compare.hf2q.evidence_set import holds_hf2q
from engine.compare.hf2q.jobs import compare_evidence
from engine.compare.inputs import Material
from engine.compare.loop import compare_sources
from engine.compare.meter import BASE_FILE_RESOLUTION, Meter
from engine.compare.preparation import agree_on_rows, agree_on_width, prepare_sources
from engine.compare.request import CompareRequest
from engine.compare.result import Candidate, Comparison
from engine.compare.sources.base import LogitSource, Setting
from engine.compare.sources.model import ModelSource
from engine.compare.sources.registry import open_source
from engine.compare.token_text import TokenText
from engine.compare.trajectories import TRAJECTORY_TOKENS, Trajectory
from engine.compare.variants import check_variant
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.core.results import Provenance
from engine.core.wording import number

_ROWS_SCANNED = 4096  # at a time, for the tokens that they mention


def run_comparison(request: CompareRequest, progress: Progress) -> Comparison:
    gate = read_gate(request.gate) if request.gate else None
    if is_hf2q(request.reference):
        if request.candidates or any(request.source_options().values()):
            raise AnchorscopeError(
                f"{request.reference} is hf2q evidence, which brings both sides and its own tokens.",
                "Leave out the candidates, variants and inputs.",
            )
        path = Path(request.reference).expanduser()
        comparison = compare_evidence(path, request.command(), request.receipt, request.compute.threads, progress)
    else:
        with ExitStack() as cleanup:
            setting = Setting(
                request.compute, progress, cleanup, request.sources, request.rows.decode, bool(request.variants)
            )
            comparison = _compare(request, setting)
    return gate.apply(comparison) if gate else comparison


def is_hf2q(reference: str) -> bool:
    path = Path(reference).expanduser()
    return bool(reference) and os.path.exists(path) and not (path / "config.json").exists() and holds_hf2q(path)


def _compare(request: CompareRequest, setting: Setting) -> Comparison:
    material = Material.read(request.rows, request.prompts)
    reference, *candidates = sources = _open_sources(request, setting)
    if not any(source.is_stored for source in sources):
        material.require_rows()
    _check_options_apply(request, sources, setting)
    vocabulary = prepare_sources(sources, setting)
    widths = [agree_on_width(reference, candidate, request.sources.vocab) for candidate in candidates]
    layout = agree_on_rows(sources, material, vocabulary)
    prompts = material.encode_prompts(vocabulary)
    for source in sources:
        source.check(layout, prompts)
    for source in sources:
        source.load()

    meters = [Meter(len(layout), width, setting.warn) for width in widths]
    compare_sources(
        reference, list(zip(candidates, meters, strict=True)), layout, setting.progress, request.compute.threads
    )
    trajectories = _continue_prompts(sources, prompts, setting.progress)
    results = tuple(
        Candidate(
            source.name,
            source.description,
            meter.columns,
            statistics.aggregate(meter.columns, layout),
            continued,
            meter.accuracy,
            meter.covered_mass,
        )
        for source, meter, continued in zip(candidates, meters, trajectories, strict=True)
    )
    for result, meter in zip(results, meters, strict=True):
        for caution in _cautions(result, meter):
            setting.warn(caution)
    given = [
        reference.identify("reference"),
        *(source.identify("candidate") for source in candidates[: len(request.candidates)]),
    ]
    packages = dict.fromkeys(["numba", *(package for source in sources for package in source.packages)])
    return Comparison(
        title=f"{', '.join(source.name for source in candidates)} vs {reference.name}",
        provenance=Provenance.record(request.command(), [*given, *material.files], setting.device_label, packages),
        warnings=tuple(setting.warnings),
        reference_name=reference.name,
        reference_description=reference.description,
        layout=layout,
        candidates=results,
        token_text=TokenText(vocabulary.pieces(_mentioned(layout.tokens, results)) if vocabulary else {}),
    )


def _open_sources(request: CompareRequest, setting: Setting) -> list[LogitSource]:
    """The reference, then the candidates, then the variants, each under a name of its own."""
    variants = dict.fromkeys(map(check_variant, request.variants))
    reference, *candidates = (open_source(argument, setting) for argument in (request.reference, *request.candidates))
    if request.receipt:
        raise AnchorscopeError(
            "hf2q's receipt can be written only for hf2q's evidence.", "Save a run with --out instead."
        )
    if not candidates and not variants:
        raise AnchorscopeError(
            "There is nothing to compare the reference with.", "Give a candidate, or a variant such as q4_0."
        )
    for variant in variants:
        if not isinstance(reference, ModelSource):
            raise AnchorscopeError(
                f"A variant is made from a model's weights, and {reference.name} gives only logits.",
                "Give the candidate as a source of its own.",
            )
        candidates.append(type(reference)(request.reference, setting, variant))
    seen: Counter[str] = Counter()
    for source in candidates:
        seen[source.name] += 1
        source.name += f" ({seen[source.name]})" if seen[source.name] > 1 else ""
    return [reference, *candidates]


def _check_options_apply(request: CompareRequest, sources: Sequence[LogitSource], setting: Setting) -> None:
    stored = [source.name for source in sources if source.is_stored]
    if request.prompts and stored:
        raise AnchorscopeError(
            f"{stored[0]} is a stored file, so it cannot continue a prompt.", "Leave out the prompts."
        )
    if request.rows.context and not request.rows.text:
        setting.warn("The context was ignored: it only says how a text is cut.")
    if request.rows.decode and len(stored) == len(sources):
        setting.warn("No side runs a model, so nothing was fed token by token.")


def _continue_prompts(
    sources: Sequence[LogitSource], prompts: Sequence[Sequence[int]], progress: Progress
) -> list[tuple[Trajectory, ...]]:
    """For each candidate, its trajectories beside the reference's."""
    if prompts:
        progress.stage("Continuing the prompts", len(sources) * len(prompts) * TRAJECTORY_TOKENS)
    expected, *found = (
        [source.continue_greedily(prompt, TRAJECTORY_TOKENS) for prompt in prompts] for source in sources
    )
    return [
        tuple(
            Trajectory.of(f"prompt-{index}", *parts)
            for index, parts in enumerate(zip(prompts, expected, continued, strict=True))
        )
        for continued in found
    ]


def _cautions(candidate: Candidate, meter: Meter) -> Iterator[str]:
    name = candidate.name
    if shift := statistics.row_shift(candidate.columns):
        yield (
            f"{name} looks shifted by one row: its top tokens match the reference's "
            f"{'next' if shift > 0 else 'previous'} row. Check that row i follows i + 1 tokens."
        )
    if meter.width and candidate.accuracy != "lower_bound":
        yield (
            f"For {name}, only the first {meter.width:,} ids were compared, renormalised. "
            f"The largest probability left out was {number(meter.largest_left_out)}."
        )
    if candidate.accuracy == "approximate":
        yield (
            f"The KL of {name} is approximate: a base file is 16-bit and clipped, "
            f"and resolves nothing below about {number(BASE_FILE_RESOLUTION)} a row."
        )
    if candidate.accuracy == "lower_bound":
        yield (
            f"The KL of {name} is a lower bound from top-k log-probs. "
            "It can show that two models differ, never that they are close."
        )


def _mentioned(tokens: np.ndarray, candidates: Sequence[Candidate]) -> list[int]:
    """Every token id that the result may have to show."""
    found: set[int] = set()
    for array in (
        tokens,
        *(part for candidate in candidates for part in (candidate.columns.top_tokens, candidate.columns.max_abs_token)),
    ):
        for start in range(0, len(array), _ROWS_SCANNED):
            found.update(np.unique(array[start : start + _ROWS_SCANNED]).tolist())
    for trajectory in (trajectory for candidate in candidates for trajectory in candidate.trajectories):
        found.update(trajectory.prompt, trajectory.reference_tokens, trajectory.candidate_tokens)
    return sorted(found - {-1})
