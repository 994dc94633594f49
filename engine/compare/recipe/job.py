"""A recipe prices the tensors, builds the best mix and a stock file, and compares both on rows that it has not seen."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from engine.compare import job as comparing
from engine.compare.analysis.candidate import Candidate
from engine.compare.analysis.prices import PriceList
from engine.compare.live import loaded
from engine.compare.recipe import imatrix, rows
from engine.compare.recipe.building import SideFiles, build_mix
from engine.compare.recipe.pricing import Pricing, open_unquantised
from engine.compare.recipe.quantizer import STOCK_MIXES, Quantizer
from engine.compare.recipe.request import RecipeRequest
from engine.compare.recipe.result import ChosenTensor, ProvedFile, Recipe
from engine.compare.request import CompareRequest
from engine.compare.running.preparation import prepare_sources
from engine.compare.running.ranks import ProcessGroup
from engine.compare.running.resuming import inputs_of, tokens_of
from engine.compare.sources.base import LogitSource, SourceContext, as_file
from engine.compare.sources.gguf_file import FLOAT_TYPES
from engine.compare.sources.gguf_weights import GgufWeightsSource
from engine.core.checkpoint import Checkpoint, folder_for, keeping_progress
from engine.core.errors import AnchorscopeError
from engine.core.files import read_bytes
from engine.core.hashing import hash_content
from engine.core.output import announce_disk_use, check_output
from engine.core.progress import Notice, Progress
from engine.core.results import Input, Provenance
from engine.core.unfinished import Unfinished
from engine.core.wording import number, short_path, size, visible

_ALIASES = {"Q3_K": "Q3_K_M", "Q4_K": "Q4_K_M", "Q5_K": "Q5_K_M"}
_AIM = 0.9  # of a KL to stay under, since other text gives another KL than the predicted one
_MOST_BUILDS = 4  # to get under it
_ATTEMPTS = "attempts"
_KEPT_FOR_NEXT_ATTEMPT = "sensitivity", "prices", _ATTEMPTS


def run_recipe(request: RecipeRequest, progress: Progress) -> Recipe:
    given = read_bytes(request.imatrix, imatrix.MAX_BYTES) if request.imatrix else b""
    check_output(request.out, force=request.force)
    SideFiles.of(request.out, request.imatrix).check(given, force=request.force)
    priced, checked = rows.read_priced(request.rows), rows.read_checked(request.check_text, request.rows)
    loaded.unload_all()
    with ExitStack() as cleanup:
        context = SourceContext(request.compute, progress, cleanup)
        source = open_unquantised(request.model, context)
        rival = _rival(request.like, source) if request.like else None
        quantizer = Quantizer(progress, cleanup, request.compute.threads)
        pricing = Pricing(source, quantizer, request.imatrix, request.pin)
        menu = pricing.menu
        if isinstance(rival, str):
            pricing.menu = menu.for_size(menu.size_of(quantizer.stock_types(source.file, rival)))
        elif limit := request.size or (rival and _size_of(rival)):
            pricing.menu = menu.for_size(limit)
        elif request.max_kl:
            pricing.menu = menu.for_kl(request.max_kl)
        run = Unfinished.of(folder_for(request.out), Recipe.kind, f"Recipe for {request.out.name}", request)
        checkpoint = cleanup.enter_context(keeping_progress(run, progress, resume=request.resume, force=request.force))
        prepare_sources([source], context)
        if isinstance(rival, GgufWeightsSource):
            rival.prepare()
        first, held_out = rows.split(priced, checked, source)
        files = [*priced.files, *(replace(one, role="check text") for one in (checked.files if checked else ()))]
        files += [Input.from_file("importance matrix", request.imatrix)] if request.imatrix else []
        provenance = Provenance.record(request.command(), files, context.device_label, source.packages, "float32")
        roles: dict[LogitSource, str] = {source: "model"} | (
            {rival: "baseline"} if isinstance(rival, LogitSource) else {}
        )
        like = {"--like": rival} if isinstance(rival, str) else {}
        checkpoint.begin(inputs_of(roles, provenance, request, context) | like | tokens_of(first.layout))
        prices = pricing.run(first.layout, first.name, checkpoint)
        inputs = (*(replace(side.identity, role=role) for side, role in roles.items()), *files)
        builder = _Builder(request, source, rival, quantizer, prices, held_out, checkpoint)
        return builder.run(replace(provenance, inputs=inputs))


def _rival(like: str, source: GgufWeightsSource) -> GgufWeightsSource | str:
    """Give the user's file, or the name of a stock mix."""
    if not as_file(like):
        if (mix := _ALIASES.get(like.upper(), like.upper())) in STOCK_MIXES:
            return mix
        raise AnchorscopeError(
            f"“{visible(like)}” is neither a file nor a stock type.", f"The types are {', '.join(STOCK_MIXES)}."
        )
    rival = GgufWeightsSource(like, source.context)
    ours, theirs = ({name: one.shape for name, one in side.file.tensors.items()} for side in (source, rival))
    # Some makers store a tied head a second time.
    if odd := sorted(
        name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name) and name != "output.weight"
    ):
        raise AnchorscopeError(
            f"{rival.file.path.name} is not of the same model as {source.file.path.name}: they differ in {odd[0]}.",
            "Give a quantisation of this model, a stock type, or a size.",
        )
    return rival


def _size_of(source: GgufWeightsSource) -> int:
    return sum(part.stat().st_size for part in source.file.parts)


class _Builder:
    """The files lie among the saved progress until the proof has ended."""

    def __init__(
        self,
        request: RecipeRequest,
        source: GgufWeightsSource,
        rival: GgufWeightsSource | str | None,
        quantizer: Quantizer,
        prices: PriceList,
        held_out: rows.Rows,
        checkpoint: Checkpoint,
    ) -> None:
        self._request, self._source, self._rival, self._quantizer = request, source, rival, quantizer
        self._prices, self._held_out, self._checkpoint = prices, held_out, checkpoint
        self._context, self._beside = source.context, SideFiles.of(request.out, request.imatrix)
        self._imatrix = prices.imatrix.tobytes()
        quantizer.use_imatrix(self._beside.imatrix.name, self._imatrix)

    def run(self, provenance: Provenance) -> Recipe:
        request, prices = self._request, self._prices
        limits = self._checkpoint.load(_ATTEMPTS, list[int]) or [self._first_limit()]
        recipe, built = self._attempt(limits[-1], provenance)
        while (
            recipe.misses_its_kl and request.max_kl and (found := recipe.built.mean_kl) and len(limits) < _MOST_BUILDS
        ):
            if (larger := prices.size_for(_AIM * request.max_kl * recipe.predicted_kl / found)) <= limits[-1]:
                break
            self._context.progress.report(
                Notice(f"{size(limits[-1])} gave a KL of {number(found)}, so {size(larger)} is next.")
            )
            self._checkpoint.clear(keeping=_KEPT_FOR_NEXT_ATTEMPT)
            self._checkpoint.save(_ATTEMPTS, limits := [*limits, larger])
            recipe, built = self._attempt(larger, provenance)
        types = {one.name: one.type for one in recipe.tensors}
        self._beside.put_in_place(built, types, self._imatrix, recipe.built.command, force=request.force)
        notes = (
            [f"It took {len(limits)} builds, so the text of the proof helped to set the size."] if limits[1:] else []
        )
        if sum(share for kind, share in recipe.makeup.items() if kind in FLOAT_TYPES) > 0.5:
            notes.append("Most of the weights were left unquantised, since the size allows that.")
        return replace(recipe, warnings=(*recipe.warnings, *notes))

    def _first_limit(self) -> int:
        if isinstance(self._rival, str):
            return self._build(self._rival, {}).stat().st_size
        if self._rival:
            return _size_of(self._rival)
        return self._request.size or self._prices.size_for(_AIM * (self._request.max_kl or 0))

    def _attempt(self, limit: int, provenance: Provenance) -> tuple[Recipe, Path]:
        request, prices, context, source = self._request, self._prices, self._context, self._source
        mix = prices.within(limit)
        base = self._rival if isinstance(self._rival, str) else prices.stock_within(limit).name
        built = self._build(base, mix.types, mix.size_bytes)
        ours = GgufWeightsSource(str(built), context)
        given = self._rival if isinstance(self._rival, GgufWeightsSource) else None
        theirs = given or GgufWeightsSource(str(self._build(base, {})), context)
        ours.name, theirs.name = request.out.name, given.file.path.name if given else base
        theirs.name += " (given)" if theirs.name == ours.name else ""
        for side in (ours, theirs):
            side.prepare()
        held_out = comparing.Rows(self._held_out.dataset, source.vocabulary, self._held_out.layout, [])
        step = CompareRequest(request.model, compute=request.compute)
        proof = comparing.measure(
            step, "", [source, ours, theirs], held_out, self._checkpoint, ProcessGroup(), is_step=True
        )
        for side in (ours, theirs):
            if side.is_loaded:
                side.unload()

        def proved(candidate: Candidate, side: GgufWeightsSource, command: str) -> ProvedFile:
            return ProvedFile(candidate.name, _size_of(side), candidate.aggregate, candidate.mismatches, command)

        commands = [self._beside.command(source.file.path, base, is_stock=is_stock) for is_stock in (False, True)]
        pinned = {one.name for one in prices.tensors if one.is_pinned}
        recipe = Recipe(
            f"Recipe for {request.out.name}",
            provenance,
            tuple(dict.fromkeys([*prices.warnings, *proof.warnings])),
            short_path(request.out),
            tuple(map(short_path, self._beside.paths)),
            limit,
            request.max_kl,
            tuple(
                ChosenTensor(name, one.type, one.byte_count, one.kl, name in pinned) for name, one in mix.chosen.items()
            ),
            prices.makeup(mix.types),
            prices.description,
            self._held_out.name,
            proved(proof.candidates[0], ours, commands[0]),
            proved(proof.candidates[1], theirs, "" if given else commands[1]),
            proof.pairs[0],
            prices.curve,
            prices.stock,
        )
        return recipe, built

    def _build(self, base: str, types: dict[str, str], limit: int | None = None) -> Path:
        """With no types, this builds the stock mix. A file that a stopped run finished is not built again."""
        path = self._checkpoint.file(hash_content([base, types])[:16])
        title = self._request.out.name if types else f"the stock {base}"
        if not path.exists():
            most = limit or next(
                (one.size_bytes for one in self._prices.stock if one.name == base), _size_of(self._source)
            )
            announce_disk_use(path, most, title[0].upper() + title[1:] if not types else title, self._context.progress)
            draft = path.with_name(f".{path.name}.part")
            build_mix(self._quantizer, self._source.file, draft, base, types, most, title)
            draft.replace(path)
        return path
