"""Drift is measured on a user's input, or on the first rows of a comparison that has been made."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Annotated

from engine.compare.analysis.candidate import ModelName
from engine.compare.analysis.layers import LayerProfile
from engine.compare.drift.activations import Activations, DumpInput, against_dump
from engine.compare.inputs.dataset import Dataset, RowOptions
from engine.compare.inputs.layout import Layout
from engine.compare.live import loaded
from engine.compare.result import Drift
from engine.compare.running.preparation import prepare_sources
from engine.compare.running.resuming import files_of, live_input, tokens_of
from engine.compare.sources.base import SourceContext, dtype_of
from engine.compare.sources.model import ModelSource
from engine.compare.sources.reopening import RecordedPair, open_model, require_unchanged
from engine.core.checkpoint import Checkpoint
from engine.core.errors import AnchorscopeError
from engine.core.options import Force, Option, OwnRunFile, ReportFile, Request, Resume
from engine.core.progress import Progress
from engine.core.results import Provenance
from engine.core.resuming import keeping_run, what_must_match
from engine.core.wording import count
from engine.models.devices import Compute, Dtype


@dataclass(frozen=True)
class DriftRequest(Request):
    name = "drift"
    purpose = "find which layer of a candidate does the damage"
    epilog = (
        "A side is a model folder or name, a GGUF file, or a dump of activations: an .npz or .safetensors file, or a "
        "folder of .npy files, with one numbered array for each block."
    )

    reference: Annotated[str, Option("Reference", "a model, or a dump of activations", role="source", positional=True)]
    candidate: Annotated[str | None, Option("Candidate", "the same", role="source", positional=True)] = None
    variant: Annotated[str | None, Option("Variant", "a candidate made from the reference, such as q4_0", "NAME")] = (
        None
    )
    rows: RowOptions = field(default_factory=RowOptions)
    tolerance: Annotated[
        float | None,
        Option(
            "Tolerance",
            "the relative error beyond which a dumped layer departs",
            "E",
            unset="set by the type of the dumped activations",
            positive=True,
        ),
    ] = None
    dtype: Dtype = "float32"
    compute: Compute = field(default_factory=Compute)
    out: OwnRunFile = None
    report: ReportFile = None
    force: Force = False
    resume: Resume = False


@dataclass(frozen=True, eq=False)
class LayersRequest:
    pair: RecordedPair
    layout: Layout
    compute: Compute


@contextmanager
def drifting(request: DriftRequest, progress: Progress) -> Iterator[Drift]:
    """Measure the layers, and keep the saved progress until the block has ended well."""
    if bool(request.candidate) == bool(request.variant):
        raise AnchorscopeError("Drift needs exactly one candidate.", "Give a second model or dump, or one variant.")
    dataset = Dataset.read(request.rows)
    loaded.unload_all()
    arguments = [request.reference, *filter(None, [request.candidate])]
    with ExitStack() as cleanup:
        dumps = {word: Activations.open(word, cleanup) for word in arguments if Activations.recognises(word)}
        context = SourceContext(request.compute, progress, cleanup, dtype=request.dtype)
        sides: Sequence[ModelSource | Activations]
        if dumps:
            if request.variant:
                raise AnchorscopeError("A variant is made from a model, not from a dump.", "Give the model.")
            sides = [dumps.get(argument) or open_model(ModelName(argument), context) for argument in arguments]
        else:
            if request.tolerance:
                context.warn("The tolerance was ignored: it is only for dumps of activations.")
            dataset.require_rows()
            named = ModelName(request.reference), ModelName(request.candidate or request.reference, request.variant)
            sides = [open_model(model, context) for model in named]
        names = [side.path.name if isinstance(side, Activations) else side.name for side in sides]
        title = f"Layers of {names[1]} vs {names[0]}"
        checkpoint = cleanup.enter_context(keeping_run(request, Drift.kind, title, progress))
        given = dict(zip(("reference", "candidate"), sides[: len(arguments)], strict=False))
        hashed = {role: DumpInput(side, progress) for role, side in given.items() if isinstance(side, Activations)}
        packages = dict.fromkeys(name for side in sides for name in getattr(side, "packages", ["numpy"]))

        def record() -> Provenance:
            inputs = [
                replace((side if isinstance(side, ModelSource) else hashed[role]).identity, role=role)
                for role, side in given.items()
            ]
            return Provenance.record(
                request.command(), [*inputs, *dataset.files], context.device_label, packages, dtype_of(sides)
            )

        def begin(layout: Layout | None) -> Checkpoint:
            live = {
                f"the {role}": live_input(side) if isinstance(side, ModelSource) else hashed[role]
                for role, side in given.items()
            }
            inputs = what_must_match(record(), live | files_of(dataset.files), request, context.device_label)
            checkpoint.begin(inputs | ({} if layout is None else tokens_of(layout)))
            return checkpoint

        if dumps:
            profile = _departure(sides, dataset, request.tolerance, context, begin)
        else:
            models = [side for side in sides if isinstance(side, ModelSource)]
            vocabulary = prepare_sources(models, context, in_turn=False)
            context.warn(*dataset.warnings(vocabulary))
            layout = dataset.lay_out(vocabulary, [side.context_limit for side in models], request.rows.max_rows)
            profile = _isolate(models, layout.first_rows_of_each_set(request.rows.max_rows), begin)
        reference, candidate = map(_describe, sides)
        yield Drift(title, record(), tuple(context.warnings), reference, candidate, profile)


def measure_layers(request: LayersRequest, progress: Progress) -> LayerProfile:
    pair = request.pair
    loaded.unload_all()
    with ExitStack() as cleanup:
        context = SourceContext(request.compute, progress, cleanup, dtype=pair.dtype)
        sides = [open_model(model, context) for model in (pair.reference, pair.candidate)]
        prepare_sources(sides, context, in_turn=False)
        for side, model in zip(sides, (pair.reference, pair.candidate), strict=True):
            require_unchanged(side, model, pair.hashes)
        return _isolate(sides, request.layout)


def _isolate(
    sides: Sequence[ModelSource], layout: Layout, begin: Callable[[Layout], Checkpoint] | None = None
) -> LayerProfile:
    from engine.compare.running.isolation import LayerIsolation
    from engine.compare.running.tracing import require_same_build

    reference, candidate = sides
    require_same_build(reference, candidate)
    for side in sides:
        side.check(layout, ())
    checkpoint = begin(layout) if begin else None
    for side in sides:
        side.load()
    return LayerIsolation(reference, candidate, layout).run(checkpoint)


def _departure(
    sides: Sequence[ModelSource | Activations],
    dataset: Dataset,
    tolerance: float | None,
    context: SourceContext,
    begin: Callable[[Layout | None], Checkpoint],
) -> LayerProfile:
    dumps = [side for side in sides if isinstance(side, Activations)]
    for dump in dumps:
        context.warn(dump.note)
    tolerance = tolerance or max(dump.tolerance for dump in dumps)
    if len(dumps) == 2:
        if not (dumps[0].embeddings and dumps[1].embeddings):
            context.warn(
                f"{dumps[0].blocks[0].name} was taken as block 0. If it holds the embeddings, as the first of "
                "transformers' hidden_states does, each block's true number is one lower."
            )
        return against_dump(dumps[0], dumps[1], dataset.options.max_rows, tolerance, begin(None), context.progress)
    from engine.compare.drift.departure import against_model

    dataset.require_rows()
    [model] = [side for side in sides if isinstance(side, ModelSource)]
    vocabulary = prepare_sources([model], context)
    context.warn(*dataset.warnings(vocabulary))
    whole = dataset.lay_out(vocabulary, [model.context_limit], None)
    model.check(layout := whole.first_rows(dataset.options.max_rows), ())
    checkpoint = begin(layout)
    model.load()
    return against_model(model, dumps[0], whole, layout, tolerance, checkpoint, dump_is_reference=sides[0] is dumps[0])


def _describe(side: ModelSource | Activations) -> str:
    if isinstance(side, Activations):
        return f"{side.path.name}, a dump of the activations of {count(len(side.blocks), 'layer')}"
    return side.description
