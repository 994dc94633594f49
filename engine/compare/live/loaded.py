"""Live's models stay in memory between prompts, until a job that loads others needs the room."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from engine.compare.analysis.candidate import ModelName
from engine.compare.running.preparation import prepare_sources
from engine.compare.sources.base import SourceContext
from engine.compare.sources.model import ModelSource
from engine.compare.sources.reopening import RecordedPair, open_model, require_unchanged
from engine.core.progress import Progress
from engine.models.devices import Compute
from engine.models.placement import fits

if TYPE_CHECKING:
    from engine.compare.live.decoder import Decoder


@dataclass(frozen=True, eq=False)
class Side:
    source: ModelSource
    decoder: "Decoder"


_sides: dict[tuple[object, ...], Side] = {}  # the least recently used is first


def load_pair(pair: RecordedPair, compute: Compute, progress: Progress) -> tuple[Side, Side]:
    """Give the reference and the candidate. Other candidates stay loaded as long as there is room."""
    keys = {model: _key(model, pair, compute) for model in (pair.reference, pair.candidate)}
    missing = {
        model: open_model(model, SourceContext(compute, progress, ExitStack(), dtype=pair.dtype))
        for model, key in keys.items()
        if key not in _sides
    }
    if sources := list(missing.values()):
        context, needed = sources[0].context, sum(source.weight_bytes() for source in sources)
        for key in [key for key in _sides if key not in keys.values()]:
            if not fits(needed, context.device):
                _unload(key)
        prepare_sources(sources, context, in_turn=False)
    for model, source in missing.items():
        require_unchanged(source, model, pair.hashes)
        _sides[keys[model]] = _load(source)
    for key in keys.values():
        _sides[key] = _sides.pop(key)
    return _sides[keys[pair.reference]], _sides[keys[pair.candidate]]


def unload_all() -> None:
    for key in list(_sides):
        _unload(key)


def _key(model: ModelName, pair: RecordedPair, compute: Compute) -> tuple[object, ...]:
    """A model of an older run has no hash of its own, and is known by those of the run's inputs."""
    return model, model.sha256 or pair.hashes, pair.dtype, compute.device


def _load(source: ModelSource) -> Side:
    from engine.compare.live.decoder import Decoder

    with ExitStack() as on_failure:
        on_failure.push(source.context.cleanup)
        source.load()
        on_failure.pop_all()
    source.prepare_to_generate()
    return Side(source, Decoder(source.forward.model))


def _unload(key: tuple[object, ...]) -> None:
    source = _sides.pop(key).source
    source.unload()
    source.context.cleanup.close()
