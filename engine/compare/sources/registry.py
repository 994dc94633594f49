"""The kinds of source, in the order in which they are offered an argument."""

from collections.abc import Sequence
from pathlib import Path

from engine.compare.sources.base import LogitSource
from engine.compare.sources.capture import CaptureSource
from engine.compare.sources.dump import DumpSource
from engine.compare.sources.gguf_weights import GgufWeightsSource
from engine.compare.sources.llama_base_file import BaseFileSource
from engine.compare.sources.llama_cpp import LlamaCppSource
from engine.compare.sources.model import ModelSource
from engine.compare.sources.server import ServerSource
from engine.compare.sources.setting import Setting
from engine.compare.sources.variants import check_variant
from engine.core.errors import AnchorscopeError

SOURCES: tuple[type[LogitSource], ...] = (
    ServerSource,
    LlamaCppSource,
    GgufWeightsSource,
    BaseFileSource,
    CaptureSource,
    DumpSource,  # after the kinds that are known by their content, since it also goes by a suffix
    ModelSource,
)


def describe_kinds() -> str:
    *others, last = (kind.offered_as for kind in reversed(SOURCES))
    return f"A source is {'; '.join(others)}; or {last}."


def kind_of(argument: str) -> type[LogitSource]:
    """Any word that nothing else recognises may be a Hugging Face name."""
    return next((kind for kind in SOURCES if kind.recognises(argument)), ModelSource)


def is_source(path: Path) -> bool:
    return any(kind.recognises(str(path)) for kind in SOURCES)


def open_source(argument: str, setting: Setting) -> LogitSource:
    return kind_of(argument)(argument, setting)


def open_candidates(reference: LogitSource, arguments: Sequence[str], variants: Sequence[str]) -> list[LogitSource]:
    """The sources that were named, then the variants of the reference."""
    checked = dict.fromkeys(map(check_variant, variants))
    candidates = [open_source(argument, reference.setting) for argument in arguments]
    if not candidates and not checked:
        raise AnchorscopeError(
            "There is nothing to compare the reference with.", "Give a candidate, or a variant such as q4_0."
        )
    for variant in checked:
        if not isinstance(reference, ModelSource):
            raise AnchorscopeError(
                f"A variant is made from a model's weights, and {reference.name} gives only logits.",
                "Give the candidate as a source of its own.",
            )
        candidates.append(reference.as_variant(variant))
    return candidates
