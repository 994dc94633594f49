"""The kinds of source, in the order in which they are offered an argument."""

from pathlib import Path

from engine.compare.sources.base import LogitSource, Setting
from engine.compare.sources.base_file import BaseFileSource
from engine.compare.sources.capture import CaptureSource
from engine.compare.sources.dump import DumpSource
from engine.compare.sources.gguf_weights import GgufWeightsSource
from engine.compare.sources.llama_cpp import LlamaCppSource
from engine.compare.sources.model import ModelSource
from engine.compare.sources.server import ServerSource

SOURCES: tuple[type[LogitSource], ...] = (
    ServerSource,
    LlamaCppSource,
    GgufWeightsSource,
    BaseFileSource,
    CaptureSource,
    DumpSource,
    ModelSource,
)


def kind_of(argument: str) -> type[LogitSource]:
    """Any word that nothing else recognises may be a Hugging Face name."""
    return next((kind for kind in SOURCES if kind.recognises(argument)), ModelSource)


def is_source(path: Path) -> bool:
    return any(kind.recognises(str(path)) for kind in SOURCES)


def open_source(argument: str, setting: Setting) -> LogitSource:
    return kind_of(argument)(argument, setting)
