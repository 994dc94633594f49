"""A finished run gains candidates. They are fed the run's own tokens, and its earlier candidates are not run again."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from engine.compare.analysis.candidate import Candidate
from engine.compare.gates import Gate
from engine.compare.inputs.dataset import BUILT_IN, Dataset, InputSet
from engine.compare.inputs.prompts import Prompt
from engine.compare.inputs.vocabulary import TokenText
from engine.compare.job import Rows, check_options_apply, context_for, measure, title_of
from engine.compare.kernels.columns import REFERENCE
from engine.compare.request import Candidates, CompareRequest, Variants
from engine.compare.result import Comparison
from engine.compare.running.preparation import prepare_sources, require_same_rows
from engine.compare.running.ranks import ProcessGroup
from engine.compare.sources.base import LogitSource, ModelNames, SourceContext, as_file
from engine.compare.sources.gguf_folder import GgufFolder
from engine.compare.sources.llama_cpp import PREFIX, LlamaCppSource
from engine.compare.sources.model import ModelSource
from engine.compare.sources.registry import kind_of, open_candidates, open_reference
from engine.compare.sources.reopening import find, has_changed, require_same_served_model, require_unchanged
from engine.compare.sources.server import ServerSource
from engine.compare.sources.server_models import name_for_each
from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from engine.core.hashing import hashing_meanwhile
from engine.core.options import Force, Option, OwnRunFile, ReportFile, Request, Resume
from engine.core.progress import Notice, Progress
from engine.core.results import Input
from engine.core.resuming import keeping_run
from engine.core.wording import count, listed, numbered
from engine.models.devices import Compute
from engine.models.hub_names import is_pinned
from engine.runs.run_file import RUN

_SAME_SERVER_NATS = 0.05  # the median gap in its top log-prob that a server's own noise is allowed


@dataclass(frozen=True)
class ExtendRequest(Request):
    name = "extend"
    purpose = "add candidates to a finished comparison, without running the earlier ones again"

    run: Annotated[Path, Option("Run", "a run file of a comparison", "RUN", positional=True)]
    candidates: Candidates = ()
    variants: Variants = ()
    reference: Annotated[
        str | None,
        Option(
            "Reference", "the run’s reference, if it has moved or is a server or a program", "SOURCE", role="source"
        ),
    ] = None
    model_name: ModelNames = ()
    compute: Compute = field(default_factory=Compute)
    out: OwnRunFile = None
    report: ReportFile = None
    force: Force = False
    resume: Resume = False
    origin: Path | None = None  # the file that `run` is a copy of, near which its inputs are looked for

    def inputs(self) -> list[str | Path]:
        """The run's own inputs count too. The run may grow in place, since the new one holds all of it."""
        named = []
        with suppress(AnchorscopeError, OSError), RUN.read(self.run) as reader:  # the job says what is wrong with it
            named = [
                find(entry["name"], self.origin or self.run) for entry in reader.index["result"]["provenance"]["inputs"]
            ]
        return [*(given for given in super().inputs() if not given == self.run == self.out), *named]


@contextmanager
def extending(earlier: Comparison, request: ExtendRequest, progress: Progress) -> Iterator[Comparison]:
    """The saved progress is kept until the block, which writes the run, has ended well."""
    recorded, origin = _recorded_request(earlier), request.origin or request.run
    model_name = _model_names_to_extend(recorded, request)
    step = replace(
        recorded,
        candidates=request.candidates,
        variants=request.variants,
        sources=replace(recorded.sources, model_name=model_name),
        noise_floor=None,
        compute=request.compute,
    )
    with ExitStack() as held:
        with ExitStack() as cleanup:
            context = context_for(step, progress, cleanup)
            dataset = _read_inputs(earlier, recorded, origin, context)
            named = request.reference or _trusted(_at_its_commit(earlier) or recorded.reference, origin)
            reference, _ = open_reference(named, (), context)
            sources = [reference, *open_candidates(reference, request.candidates, request.variants)]
            check_options_apply(step, sources, context)
            with hashing_meanwhile([path for source in sources for path in source.model_files], progress):
                vocabulary = prepare_sources(sources, context)
            hashes = [entry.sha256 for entry in earlier.provenance.inputs if entry.role == "reference"]
            require_unchanged(reference, earlier.reference_model, hashes)
            if isinstance(reference, ServerSource):
                require_same_served_model(reference, earlier)
            remade = _remade(earlier, sources[1:], origin)
            kept = [one for one in earlier.candidates if one not in remade]
            sources = [reference, *_new_among(sources[1:], [one.name for one in kept], earlier)]
            _require_rows_of(earlier, sources, recorded.rows.max_rows)
            names = [*(one.name for one in kept), *(source.name for source in sources[1:])]
            title = title_of(earlier.reference_name, names)
            checkpoint = held.enter_context(keeping_run(request, Comparison.kind, title, progress))
            prompts = [list(trajectory.prompt) for trajectory in earlier.candidates[0].trajectories]
            rows = Rows(dataset, vocabulary, earlier.layout, prompts)
            added = measure(step, title, sources, rows, checkpoint, ProcessGroup())
        if isinstance(reference, ServerSource):
            _require_same_answers(earlier, added)
        yield _joined(earlier, added, remade, _request_for_all(recorded, request, sources))


def _recorded_request(earlier: Comparison) -> CompareRequest:
    if earlier.planned_row_count:
        raise AnchorscopeError("This run is unfinished, so nothing can be added to it.", "Resume it first (--resume).")
    if not any(entry.role == "reference" for entry in earlier.provenance.inputs):
        raise AnchorscopeError(
            "This run was made from hf2q’s evidence, and names no reference to run again.", "Make a new comparison."
        )
    recorded = CompareRequest.of_command(earlier.provenance.command)
    dtype: Any = earlier.provenance.dtype or recorded.dtype
    return replace(recorded, dtype=dtype, gate=None)


def _model_names_of(request: CompareRequest) -> tuple[str, ...]:
    """Give the model's name for each side that is a server, in order."""
    server_count = sum(map(ServerSource.recognises, (request.reference, *request.candidates)))
    return name_for_each(request.sources.model_name, server_count) if server_count else ()


def _model_names_to_extend(recorded: CompareRequest, request: ExtendRequest) -> tuple[str, ...]:
    """The names are for the new servers. A reference keeps the run's name, unless there is one more name for it."""
    given, new_count = request.model_name, sum(map(ServerSource.recognises, request.candidates))
    if not ServerSource.recognises(recorded.reference) or len(given) > new_count:
        return given
    return _model_names_of(recorded)[0], *name_for_each(given, new_count)


def _at_its_commit(earlier: Comparison) -> str | None:
    """Name a downloaded reference by the commit that the run used, since its branch may have moved."""
    model = earlier.reference_model
    return model.argument if model and is_pinned(model.argument) else None


def _trusted(reference: str, origin: Path) -> str:
    """Find the run's reference. Anyone may have written the run, so a server or a program's arguments are refused."""
    kind, file = kind_of(reference), find(reference.removeprefix(PREFIX), origin)
    if kind is ServerSource or (kind is LlamaCppSource and not as_file(file)):
        raise AnchorscopeError(
            f"The run's reference is {reference}, which is not used on a run file's word alone.",
            "If it is yours, name it again as the reference (--reference).",
        )
    return PREFIX + file if kind is LlamaCppSource else file


def _read_inputs(earlier: Comparison, recorded: CompareRequest, origin: Path, context: SourceContext) -> Dataset:
    """The run holds its tokens. Its files are read to see that they are the same, and to look for mismatches."""
    sets, names = [], iter(one.name for one in earlier.layout.sets)
    for entry in earlier.provenance.inputs:
        is_set = entry.role in ("text", "chat", "tokens", "built-in set")
        name = next(names, "") if is_set else ""
        if entry.role == "built-in set":
            sets += [replace(InputSet.built_in(known), name=name) for known in BUILT_IN if known == entry.name]
        elif is_set or entry.role == "prompts":
            if (path := as_file(find(entry.name, origin))) is None:
                context.progress.report(Notice(f"{entry.name} was not found, so the run's own tokens are used."))
            elif Input.from_file(entry.role, path).sha256 != entry.sha256:
                raise has_changed(entry.name)
            elif is_set:
                with suppress(AnchorscopeError):  # an older run may have scored a file that is now refused
                    sets.append(replace(InputSet.read(entry.role, path, recorded.rows), name=name))
    prompts = [Prompt(earlier.token_text.join(one.prompt)) for one in earlier.candidates[0].trajectories]
    # With these, the rows of pad tokens are left out even if the file of token ids has gone.
    gone = tuple(entry for entry in earlier.provenance.inputs if entry.role == "tokens" and not sets)
    return Dataset(recorded.rows, sets, prompts, other_files=gone)


def _remade(earlier: Comparison, sources: Sequence[LogitSource], origin: Path) -> dict[Candidate, Input]:
    """Find the earlier candidates that are given again with other bytes. Their figures are of no file any more."""
    given = [one for one in earlier.candidates if not (one.model and one.model.variant)]
    entries = [entry for entry in earlier.provenance.inputs if entry.role == "candidate"]
    return {
        one: entry
        for one, entry in zip(given, entries, strict=False)
        for source in sources
        if one.name.startswith(source.name)
        and source.identity.sha256 != entry.sha256
        and user_path(source.identity.name).resolve() == user_path(find(entry.name, origin)).resolve()
    }


def _new_among(candidates: Sequence[LogitSource], names: Sequence[str], earlier: Comparison) -> list[LogitSource]:
    """Leave out those that the run has, so that a folder can be given again, and name the rest apart from them."""
    hashes = {entry.sha256 for entry in earlier.provenance.inputs}

    def is_known(source: LogitSource) -> bool:
        is_variant = isinstance(source, ModelSource) and source.variant
        return source.name in names and bool(is_variant or source.identity.sha256 in hashes - {""})

    if not (new := [source for source in candidates if not is_known(source)]):
        raise AnchorscopeError(
            f"The run already has {listed([source.name for source in candidates])}.", "Give another candidate."
        )
    for source, name in zip(new, numbered((source.name for source in new), taken=names), strict=True):
        source.name = name
    return new


def _require_rows_of(earlier: Comparison, sources: Sequence[LogitSource], max_rows: int | None) -> None:
    layout, bos = earlier.layout, earlier.start_token.id if earlier.start_token else None
    for source in sources:
        if own := source.own_layout(bos):
            is_cut = max_rows == len(layout)
            require_same_rows("The run", layout, source.name, own, max_rows if is_cut else None)
        elif not layout.has_tokens:
            raise AnchorscopeError(
                f"The run's rows came without their tokens, so {source.name} cannot be fed them.", "Give a dump."
            )


def _require_same_answers(earlier: Comparison, added: Comparison) -> None:
    """A server has no hash, so it is known by its answers."""
    then, now = (run.candidates[0].columns.top_logprobs[:, REFERENCE, 0, REFERENCE] for run in (earlier, added))
    if np.nanmedian(np.abs(then - now)) > _SAME_SERVER_NATS:
        raise has_changed(earlier.reference_name)


def _request_for_all(recorded: CompareRequest, request: ExtendRequest, sides: Sequence[LogitSource]) -> CompareRequest:
    """Give the one comparison that repeats the whole run. `sides` are the reference and the new candidates."""
    reference, *new = sides
    servers = [source for source in new if isinstance(source, ServerSource)]  # one address may serve several models
    names = [*_model_names_of(recorded), *(server.model_name for server in servers)]
    if isinstance(reference, ServerSource):
        names[0] = reference.model_name
    variants = {source: source.variant for source in new if isinstance(source, ModelSource) and source.variant}
    earlier = recorded.candidates or ([] if not GgufFolder.recognises(recorded.reference) else [recorded.reference])
    folders = {user_path(argument).resolve() for argument in earlier if GgufFolder.recognises(argument)}
    files = [one.argument for one in new if one in servers or (one not in variants and one.argument not in earlier)]
    return replace(
        recorded,
        reference=request.reference or recorded.reference,
        candidates=(*earlier, *(file for file in files if folders.isdisjoint(user_path(file).resolve().parents[:2]))),
        variants=(*recorded.variants, *variants.values()),
        sources=replace(recorded.sources, model_name=tuple(names) if any(names) else ()),
    )


def _joined(
    earlier: Comparison, added: Comparison, remade: dict[Candidate, Input], whole: CompareRequest
) -> Comparison:
    old, new = earlier.provenance, added.provenance
    sides = [entry for entry in old.inputs if entry.role in ("reference", "candidate")]
    sides = [entry for entry in sides if not any(entry is stale for stale in remade.values())]
    sides += [entry for entry in new.inputs if entry.role == "candidate"]
    provenance = replace(
        new,
        command=whole.command(),
        device=" and ".join(dict.fromkeys([*old.device.split(" and "), new.device])),
        versions=old.versions | new.versions,
        inputs=(*sides, *(entry for entry in old.inputs if entry.role not in ("reference", "candidate"))),
        dtype=old.dtype or new.dtype,
    )
    upgraded = [f"{name} {version}" for name, version in old.versions.items() if provenance.versions[name] != version]
    notes = [f"The earlier candidates were measured with {listed(upgraded)}."] if upgraded else []
    if (then := earlier.execution) and (now := added.execution) and then.threads not in (None, now.threads):
        notes.append(f"The earlier candidates were measured with {count(then.threads or 0, 'CPU thread')}.")
    notes += [f"{one.name} has been made again, so its earlier figures were replaced." for one in remade]
    kept = [one for one in earlier.candidates if one not in remade]
    grown = replace(
        earlier,
        title=added.title,
        provenance=provenance,
        warnings=tuple(dict.fromkeys([*earlier.warnings, *added.warnings, *notes])),
        candidates=(*kept, *added.candidates),
        branches=tuple(branch.read_only_by([one.name for one in kept]) for branch in earlier.branches),
        token_text=TokenText(dict(sorted((earlier.token_text.pieces | added.token_text.pieces).items()))),
        reference_model=added.reference_model,
        execution=added.execution,
    )
    gate = Gate.applied_to(earlier)
    return gate.apply(grown) if gate else grown.reaggregated()
