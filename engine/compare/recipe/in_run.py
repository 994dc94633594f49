"""The window makes a recipe for a comparison in two jobs: pricing, and building at the size that is then chosen."""

import re
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from engine.compare.analysis.candidate import ModelName
from engine.compare.analysis.prices import Mix, PriceList
from engine.compare.inputs.layout import Layout
from engine.compare.live import loaded
from engine.compare.recipe import imatrix, rows
from engine.compare.recipe.building import SideFiles, build_mix
from engine.compare.recipe.pricing import Pricing, open_unquantised
from engine.compare.recipe.quantizer import Quantizer
from engine.compare.recipe.request import PricingOptions
from engine.compare.result import Comparison
from engine.compare.running.preparation import prepare_sources
from engine.compare.running.resuming import tokens_of
from engine.compare.sources.base import SourceContext
from engine.compare.sources.gguf_file import FLOAT_TYPES, model_stem
from engine.compare.sources.reopening import has_changed
from engine.core.files import user_path
from engine.core.output import announce_disk_use, draft_of, remove_drafts
from engine.core.progress import Progress
from engine.core.results import Input
from engine.core.resuming import keeping_unlisted
from engine.core.wording import size
from engine.models.devices import Compute


@dataclass(frozen=True, eq=False)
class PriceRequest:
    options: PricingOptions
    run: Layout  # whose rows are not priced on
    smallest: int  # of the run's files, in bytes, or 0
    compute: Compute
    resume: bool = False  # the window sets it to retry a job; pricing resumes either way


@dataclass(frozen=True, eq=False)
class BuildRequest:
    source: ModelName  # as it is found now
    prices: PriceList
    limit: int
    beside: SideFiles
    compute: Compute


def can_be_bettered(comparison: Comparison) -> bool:
    """Tell whether a run is about GGUF files, and can take one more."""
    has_gguf = any(one.storage and one.storage.makeup for one in comparison.candidates) or original_in(comparison)
    return bool(has_gguf and comparison.layout.has_tokens and not comparison.planned_row_count)


def original_in(comparison: Comparison) -> str | None:
    """Find a GGUF file of the run that is likely to be unquantised."""
    whole = [one.model for one in comparison.candidates if one.storage and set(one.storage.makeup) <= set(FLOAT_TYPES)]
    names = [
        *(one.name for one in comparison.provenance.inputs if one.role == "reference"),
        *(one.argument for one in whole if one),
    ]
    return next((name for name in names if name.lower().endswith(".gguf")), None)


def file_name_for(source: str, mix: Mix) -> str:
    """Propose a path without its suffix, beside the original."""
    stem = re.sub(rf"[-_.]({'|'.join(FLOAT_TYPES)})$", "", model_stem(path := user_path(source)), flags=re.IGNORECASE)
    return str(path.absolute().with_name(f"{stem}-mix-{size(mix.size_bytes).replace(' ', '')}"))


def files_for(prices: PriceList, out: Path) -> SideFiles:
    return SideFiles(out, imatrix.suffix_of(prices.imatrix[:4].tobytes()))


def price_types(request: PriceRequest, progress: Progress) -> PriceList:
    options = request.options
    dataset = rows.read_priced(options.rows)
    loaded.unload_all()
    with ExitStack() as cleanup:
        context = SourceContext(request.compute, progress, cleanup)
        source = open_unquantised(options.model, context)
        pricing = Pricing(source, Quantizer(progress, cleanup, request.compute.threads), options.imatrix, options.pin)
        pricing.menu = pricing.menu.for_size(max(request.smallest, pricing.menu.smallest))
        prepare_sources([source], context)
        priced = rows.apart_from(request.run, dataset, source)
        given = options.imatrix and Input.from_file("", options.imatrix).sha256
        inputs = {"the model": source.fingerprint, "the importance matrix": given, "the pins": options.pin}
        inputs |= {"the types left out": tuple(pricing.menu.left_out)}
        with keeping_unlisted(inputs | tokens_of(priced.layout), progress) as checkpoint:
            prices = pricing.run(priced.layout, priced.name, checkpoint)
    return replace(prices, warnings=(*prices.warnings, *context.warnings))


def build(request: BuildRequest, progress: Progress) -> Path:
    """Build the mix. The user has agreed in a dialog to replace any file of that name, and so its side files too."""
    prices, beside, data = request.prices, request.beside, request.prices.imatrix.tobytes()
    mix, base = prices.within(request.limit), prices.stock_within(request.limit).name
    beside.check(data, force=(force := beside.out.exists()))
    with ExitStack() as cleanup:
        source = open_unquantised(request.source.argument, SourceContext(request.compute, progress, cleanup))
        if source.loaded_sha256 != request.source.sha256:
            raise has_changed(source.file.path.name)
        quantizer = Quantizer(progress, cleanup, request.compute.threads)
        quantizer.use_imatrix(beside.imatrix.name, data)
        announce_disk_use(beside.out, mix.size_bytes, beside.out.name, progress)
        remove_drafts(beside.out)
        draft = cleanup.enter_context(draft_of(beside.out))
        build_mix(quantizer, source.file, draft, base, mix.types, request.limit, beside.out.name)
        beside.put_in_place(draft, mix.types, data, beside.command(source.file.path, base), force=force)
    return beside.out
