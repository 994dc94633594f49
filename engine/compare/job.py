"""The comparison job."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from engine.compare import statistics
from engine.compare.agreement import check_same_tokens
from engine.compare.columns import Columns
from engine.compare.gates import read_gate
from engine.compare.hf2q.evidence_set import holds_hf2q
from engine.compare.hf2q.jobs import compare_evidence
from engine.compare.inputs import Material
from engine.compare.layout import Layout
from engine.compare.loop import compare_sources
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
from engine.models.locate import announce


def run_comparison(request: CompareRequest, progress: Progress) -> Comparison:
    gate = read_gate(request.gate) if request.gate else None
    if is_hf2q(request.reference):
        if request.candidates or any(request.model_options().values()):
            raise AnchorscopeError(
                f"{request.reference} is hf2q evidence, which brings both sides and its own tokens.",
                "Leave out the candidates, variants and inputs.",
            )
        path = Path(request.reference).expanduser()
        comparison = compare_evidence(path, request.command(), request.receipt, request.compute.threads, progress)
    else:
        with ExitStack() as cleanup:
            comparison = _compare(request, cleanup, progress)
    return gate.apply(comparison) if gate else comparison


def is_hf2q(reference: str) -> bool:
    path = Path(reference).expanduser()
    return bool(reference) and path.exists() and not (path / "config.json").exists() and holds_hf2q(path)


def _compare(request: CompareRequest, cleanup: ExitStack, progress: Progress) -> Comparison:
    material = Material.read(request.text, request.tokens, request.prompts)
    setting = Setting(request.compute, progress, has_variants=bool(request.variants))
    sources = _open_sources(request, setting, cleanup)
    reference, *candidates = sources
    material.require_rows()
    if plans := [source.plan for source in sources if source.plan]:
        announce(plans, sum(source.weight_bytes() for source in sources), setting.device, request.compute, progress)
    for source in sources:
        source.prepare()
    for candidate in candidates:
        check_same_tokens(reference, candidate)

    tokenizer = next((source.tokenizer for source in sources if source.tokenizer is not None), None)
    layout = material.lay_out(
        tokenizer, [source.context_limit for source in sources], request.context, request.max_rows
    )
    prompts = material.encode_prompts(tokenizer)
    for source in sources:
        source.check(layout, prompts)
    for source in sources:
        source.load()

    columns = compare_sources(reference, candidates, layout, progress, request.compute.threads)
    trajectories = _continue_prompts(sources, prompts, progress)
    results = tuple(
        Candidate(source.name, source.description, rows, statistics.aggregate(rows, layout), continued)
        for source, rows, continued in zip(candidates, columns, trajectories, strict=True)
    )
    models = [
        reference.identify("reference"),
        *(source.identify("candidate") for source in candidates[: len(request.candidates)]),
    ]
    packages = dict.fromkeys(["numba", *(package for source in sources for package in source.packages)])
    return Comparison(
        title=f"{', '.join(source.name for source in candidates)} vs {reference.name}",
        provenance=Provenance.record(request.command(), [*models, *material.files], setting.device_label, packages),
        warnings=tuple(setting.warnings),
        reference_name=reference.name,
        reference_description=reference.description,
        layout=layout,
        candidates=results,
        token_text=TokenText()
        if tokenizer is None
        else TokenText.read(tokenizer, _mentioned(layout, columns, trajectories)),
    )


def _open_sources(request: CompareRequest, setting: Setting, cleanup: ExitStack) -> list[LogitSource]:
    """The reference, then the candidates, then the variants, each under a name of its own."""
    variants = dict.fromkeys(map(check_variant, request.variants))
    arguments = (request.reference, *request.candidates)
    sources = [cleanup.enter_context(closing(open_source(argument, setting))) for argument in arguments]
    if request.receipt:
        raise AnchorscopeError(
            "hf2q's receipt can be written only for hf2q's evidence.", "Save a run with --out instead."
        )
    if not request.candidates and not variants:
        raise AnchorscopeError(
            "There is nothing to compare the reference with.", "Give a candidate, or a variant such as q4_0."
        )
    sources += [
        cleanup.enter_context(closing(ModelSource(request.reference, setting, variant))) for variant in variants
    ]
    seen: Counter[str] = Counter()
    for source in sources[1:]:
        seen[source.name] += 1
        source.name += f" ({seen[source.name]})" if seen[source.name] > 1 else ""
    return sources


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


def _mentioned(layout: Layout, columns: Sequence[Columns], trajectories: Sequence[Sequence[Trajectory]]) -> list[int]:
    """Every token id that the result may have to show."""
    tokens = set(np.unique(layout.tokens).tolist())
    for rows in columns:
        tokens.update(np.unique(rows.top_tokens).tolist(), np.unique(rows.max_abs_token).tolist())
    for trajectory in (trajectory for continued in trajectories for trajectory in continued):
        tokens.update(trajectory.prompt, trajectory.reference_tokens, trajectory.candidate_tokens)
    return sorted(tokens)
