"""A comparison opens its sources, checks that they agree, and measures their rows."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain

from engine.compare.analysis import statistics
from engine.compare.analysis.candidate import WEIGHTS_ONLY, Candidate, ModelName
from engine.compare.analysis.trajectories import TRAJECTORY_TOKENS, Continuation
from engine.compare.conventions.check import check_candidates
from engine.compare.inputs.dataset import CASES_SET, Dataset, PromptOptions
from engine.compare.inputs.layout import Layout
from engine.compare.inputs.prompts import lay_out_cases
from engine.compare.inputs.vocabulary import StartToken, Vocabulary
from engine.compare.kernels.metrics import BASE_FILE_RESOLUTION, RowMetrics
from engine.compare.live import loaded
from engine.compare.request import CompareRequest
from engine.compare.result import Comparison
from engine.compare.running.preparation import agree_on_rows, agree_on_width, prepare_sources
from engine.compare.running.ranks import ProcessGroup
from engine.compare.running.resuming import inputs_of, tokens_of
from engine.compare.running.runner import ComparisonRunner
from engine.compare.running.state import ComparisonPlan, ComparisonState
from engine.compare.sources.base import LogitSource, SourceContext, dtype_of
from engine.compare.sources.model import ModelSource
from engine.compare.sources.registry import open_candidates, open_reference
from engine.core.checkpoint import Checkpoint
from engine.core.errors import AnchorscopeError
from engine.core.hashing import hashing_meanwhile
from engine.core.progress import Progress
from engine.core.results import Provenance
from engine.core.resuming import keeping_run, progress_folder
from engine.core.wording import count, number, numbered

_MOST_NAMES = 3  # in a title


@dataclass(frozen=True, eq=False)
class Rows:
    """It holds what the sides are fed."""

    dataset: Dataset
    vocabulary: Vocabulary | None
    layout: Layout
    prompts: list[list[int]]
    continued: dict[int, Continuation] = field(default_factory=dict)  # by prompt: the reference's, where it is known


@contextmanager
def comparing(request: CompareRequest, progress: Progress) -> Iterator[Comparison]:
    """Measure the rows. The saved progress is kept until the block, which gates and writes the run, has ended well."""
    dataset = Dataset.read(request.rows, request.asked)
    group = ProcessGroup.launched() if request.across_ranks else ProcessGroup()
    with ExitStack() as held:
        compute = held.enter_context(group.joined(request.compute))
        with ExitStack() as cleanup:
            context = context_for(replace(request, compute=compute), progress, cleanup)
            sources = _open_sources(request, context)
            names = [source.name for source in (sources[:-1] if request.noise_floor else sources)]
            title = title_of(names[0], names[1:])
            folder = group.gather(progress_folder(request))[0]
            checkpoint = held.enter_context(
                keeping_run(replace(request, across_ranks=False), Comparison.kind, title, progress, folder, group.rank)
            )
            with hashing_meanwhile([path for source in sources for path in source.model_files], progress):
                rows = _rows_of(dataset, request.asked, sources)
            comparison = measure(request, title, sources, rows, checkpoint, group)
        yield replace(comparison, size_limit_bytes=request.size_limit, cases=dataset.cases)
        group.gather(None)  # no rank may remove the saved progress before the run is written


def context_for(request: CompareRequest, progress: Progress, cleanup: ExitStack) -> SourceContext:
    loaded.unload_all()  # Live's models would take the memory that this job is about to count
    return SourceContext(request.compute, progress, cleanup, request.sources, request.rows.decode, request.dtype)


def title_of(reference: str, candidates: Sequence[str]) -> str:
    names = count(len(candidates), "candidate") if candidates[_MOST_NAMES:] else ", ".join(candidates)
    return f"{names.replace(WEIGHTS_ONLY, '') if candidates[1:] else names} vs {reference}"


def measure(
    request: CompareRequest,
    title: str,
    sources: Sequence[LogitSource],
    rows: Rows,
    checkpoint: Checkpoint,
    group: ProcessGroup,
    *,
    is_step: bool = False,
) -> Comparison:
    """Compare prepared sources. The first is the reference, and any noise floor is the last.

    If it `is_step` of another job, that has begun the checkpoint.
    """
    reference, context, dataset, layout, prompts = (
        sources[0],
        sources[0].context,
        rows.dataset,
        rows.layout,
        rows.prompts,
    )
    widths = [agree_on_width(reference, other, request.sources.vocab) for other in sources[1:]]
    for source in sources:
        source.check(layout, prompts)
    compared = sources[:-1] if request.noise_floor else sources
    given = {reference: "reference"} | {
        source: "candidate" for source in compared[1:] if not (isinstance(source, ModelSource) and source.variant)
    }
    packages = dict.fromkeys(["numba", *(package for source in sources for package in source.packages)])
    provenance = Provenance.record(request.command(), dataset.files, context.device_label, packages, dtype_of(sources))
    if not is_step:
        checkpoint.begin(inputs_of(given, provenance, request, context) | tokens_of(layout, prompts))

    names = tuple(source.name for source in sources)
    models = tuple(_model_name(source, reference) for source in sources)
    findings = check_candidates(compared, dataset, layout)
    captured = next((one.conventions.special for one in compared if one.is_stored and one.conventions), None)
    if start := StartToken.of(rows.vocabulary, layout, captured):
        for warning in start.doubling(layout, prompts):
            context.warn(warning)
    plan = ComparisonPlan(title, provenance, names, models, layout, prompts, bool(request.noise_floor), findings, start)
    metrics = [RowMetrics(len(layout), width, context.warn) for width in widths]
    state = ComparisonState(plan, metrics, context.warnings)
    state.notes.continuations |= {f"0 {index}": continuation for index, continuation in rows.continued.items()}
    execution = ComparisonRunner(sources, rows.vocabulary, state, checkpoint, group, request.layers).run()
    inputs = (*(replace(source.identity, role=role) for source, role in given.items()), *dataset.files)
    device = f"{context.device_label}, {group.size} ranks" if group.size > 1 else context.device_label
    comparison = state.result(replace(provenance, inputs=inputs, device=device))
    warnings = chain(comparison.warnings, *map(_warnings_about, comparison.candidates, metrics))
    return replace(comparison, warnings=tuple(warnings), execution=execution)


def _model_name(source: LogitSource, reference: LogitSource) -> ModelName | None:
    hashed = reference if source.argument == reference.argument else source  # so a variant's file is hashed once
    if isinstance(source, ModelSource) and isinstance(hashed, ModelSource):
        return ModelName(source.files.pinned, source.variant, hashed.loaded_sha256)
    return None


def _rows_of(dataset: Dataset, asked: PromptOptions, sources: Sequence[LogitSource]) -> Rows:
    reference, context = sources[0], sources[0].context
    vocabulary = prepare_sources(sources, context)
    needs_input = not (dataset.sets or asked.prompt or asked.message or any(source.is_stored for source in sources))
    if needs_input and vocabulary and vocabulary.can_encode:
        dataset = dataset.with_built_in_sets(vocabulary, [source.context_limit for source in sources])
    context.warn(*dataset.warnings(vocabulary))
    if not dataset.cases:
        return Rows(
            dataset, vocabulary, agree_on_rows(sources, dataset, vocabulary), dataset.encode_prompts(vocabulary)
        )
    parts = agree_on_rows(sources, dataset, vocabulary).parts() if dataset.sets else {}
    prompts = dataset.encode_prompts(vocabulary)
    cases = dict(list(enumerate(prompts))[-len(dataset.cases) :])

    def with_cases(continuations: Sequence[Sequence[int]]) -> Layout:
        return Layout.of_sets(parts | {CASES_SET: lay_out_cases(cases, continuations)})

    longest = with_cases([[0] * TRAJECTORY_TOKENS] * len(cases))
    for source in sources:  # so that any refusal comes before the reference is loaded
        source.check(longest, prompts)
    reference.load()
    context.progress.stage(f"Continuing the prompts with {reference.name}", len(cases) * TRAJECTORY_TOKENS)
    continued = {index: reference.continue_greedily(prompt, TRAJECTORY_TOKENS) for index, prompt in cases.items()}
    layout = with_cases([one.up_to(reference.stop_tokens) for one in continued.values()])
    return Rows(dataset, vocabulary, layout, prompts, continued)


def _open_sources(request: CompareRequest, context: SourceContext) -> list[LogitSource]:
    """Open the reference, the candidates and the variants, each under a name of its own, and then any noise floor."""
    reference, arguments = open_reference(request.reference, request.candidates, context)
    candidates = open_candidates(reference, arguments, request.variants)
    for source, name in zip(candidates, numbered(source.name for source in candidates), strict=True):
        source.name = name
    sources = [reference, *candidates]
    check_options_apply(request, sources, context)
    return [*sources, reference.for_noise_floor(request.noise_floor)] if request.noise_floor else sources


def check_options_apply(request: CompareRequest, sources: Sequence[LogitSource], context: SourceContext) -> None:
    stored = [source.name for source in sources if source.is_stored]
    if request.asked != PromptOptions() and stored:
        raise AnchorscopeError(
            f"{stored[0]} is a stored file, so it cannot continue a prompt.", "Leave out the prompts."
        )
    if request.rows.decode and len(stored) == len(sources):
        context.warn("No side runs a model, so nothing was fed token by token.")
    if request.sources.model_name and not context.server_count:
        context.warn("The model name was ignored: it only chooses among a server's models.")
    if request.dtype != "float32" and not dtype_of(sources):
        context.warn("The type of computation was ignored: it is only for models that Anchorscope runs itself.")
    for source in sources:
        if request.layers and not isinstance(source, ModelSource):
            context.warn(f"{source.name} gives only logits, so no layers were measured with it.")


def _warnings_about(candidate: Candidate, metrics: RowMetrics) -> Iterator[str]:
    name = candidate.name
    if shift := statistics.row_shift(candidate.columns):
        yield (
            f"The rows of {name} seem to belong to the {'next' if shift > 0 else 'previous'} position. "
            "Check that row i follows i + 1 tokens."
        )
    if metrics.width and candidate.accuracy != "lower_bound":
        yield (
            f"For {name}, only the first {metrics.width:,} ids were compared, renormalised. "
            f"The largest probability left out was {number(metrics.largest_left_out)}."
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
