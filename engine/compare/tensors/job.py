"""The tensors of a candidate are priced on a user's input."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np

from engine.compare.analysis.candidate import ModelName
from engine.compare.analysis.statistics import pad_token_rows
from engine.compare.inputs.dataset import Dataset, RowOptions
from engine.compare.inputs.vocabulary import TokenText
from engine.compare.live import loaded
from engine.compare.result import TensorRun
from engine.compare.running.preparation import prepare_sources
from engine.compare.running.resuming import inputs_of, tokens_of
from engine.compare.sources.base import LogitSource, SourceContext
from engine.compare.sources.reopening import open_model
from engine.core.errors import AnchorscopeError
from engine.core.options import Force, Option, OwnRunFile, ReportFile, Request, Resume
from engine.core.progress import Progress
from engine.core.results import Provenance
from engine.core.resuming import keeping_run
from engine.core.wording import count
from engine.models.devices import Compute

DEFAULT_ROWS = 4096  # of all sets together
DEFAULT_MEASURED = 5
FEW_ROWS = 200


@dataclass(frozen=True)
class TensorsRequest(Request):
    name = "tensors"
    purpose = "find which tensors of a candidate its KL comes from"
    epilog = (
        "A side is a model folder or name, or a GGUF file. With no input, the built-in sets are used. "
        f"Without --max-rows, the first {DEFAULT_ROWS:,} rows are."
    )

    reference: Annotated[str, Option("Reference", "a model or a GGUF file", role="source", positional=True)]
    candidate: Annotated[str | None, Option("Candidate", "the same", role="source", positional=True)] = None
    variant: Annotated[str | None, Option("Variant", "a candidate made from the reference, such as q4_0", "NAME")] = (
        None
    )
    rows: RowOptions = field(default_factory=RowOptions)
    measure: Annotated[
        int, Option("Tensors to measure", "how many of the costliest to measure, at one pass each", at_least=0)
    ] = DEFAULT_MEASURED
    compute: Compute = field(default_factory=Compute)
    out: OwnRunFile = None
    report: ReportFile = None
    force: Force = False
    resume: Resume = False


@contextmanager
def pricing_tensors(request: TensorsRequest, progress: Progress) -> Iterator[TensorRun]:
    """The saved progress is kept until the block, which writes the run, has ended well."""
    if bool(request.candidate) == bool(request.variant):
        raise AnchorscopeError("Pricing tensors needs exactly one candidate.", "Give a second model, or one variant.")
    dataset = Dataset.read(request.rows)
    loaded.unload_all()
    with ExitStack() as cleanup:
        context = SourceContext(request.compute, progress, cleanup)
        named = ModelName(request.reference), ModelName(request.candidate or request.reference, request.variant)
        sides = reference, candidate = [open_model(model, context) for model in named]
        title = f"Tensors of {candidate.name} vs {reference.name}"
        checkpoint = cleanup.enter_context(keeping_run(request, TensorRun.kind, title, progress))
        vocabulary, limits = prepare_sources(sides, context, in_turn=False), [side.context_limit for side in sides]
        from engine.compare.running.tracing import require_same_build
        from engine.compare.tensors.costs import TensorCosts

        require_same_build(reference, candidate)
        if not dataset.sets and vocabulary and vocabulary.can_encode:
            dataset = dataset.with_built_in_sets(vocabulary, limits)
        dataset.require_rows()
        most = request.rows.max_rows or -(-DEFAULT_ROWS // len(dataset.sets))
        layout = dataset.lay_out(vocabulary, limits, most).first_rows_of_each_set(most)
        context.warn(*dataset.warnings(vocabulary))
        if len(layout) < FEW_ROWS:
            context.warn(f"With {count(len(layout), 'row')}, the estimates are rough. Give more text.")
        for side in sides:
            side.check(layout, ())
        roles: dict[LogitSource, str] = {reference: "reference"} | ({} if request.variant else {candidate: "candidate"})
        packages = dict.fromkeys(name for side in sides for name in side.packages)
        provenance = Provenance.record(request.command(), dataset.files, context.device_label, packages, "float32")
        checkpoint.begin(inputs_of(roles, provenance, request, context) | tokens_of(layout))
        for side in sides:
            side.load()
        is_padding = pad_token_rows(layout) if request.rows.tokens else np.zeros(len(layout), bool)
        costs = TensorCosts(reference, candidate, layout, np.flatnonzero(~is_padding), progress)
        profile = costs.profile(request.measure, checkpoint)
        inputs = (*(replace(side.identity, role=role) for side, role in roles.items()), *dataset.files)
        yield TensorRun(
            title,
            replace(provenance, inputs=inputs),
            tuple(context.warnings),
            reference.description,
            candidate.description,
            ModelName(reference.files.pinned, None, reference.loaded_sha256),
            ModelName(candidate.files.pinned, candidate.variant, candidate.loaded_sha256),
            layout,
            TokenText(vocabulary.pieces(np.unique(layout.tokens).tolist()) if vocabulary else {}),
            profile,
        )
