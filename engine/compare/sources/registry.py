"""The kinds of source, in the order in which they are offered an argument."""

from engine.compare.sources.base import LogitSource, Setting
from engine.compare.sources.model import ModelSource

# A model comes last, because any other word may be a Hugging Face name.
SOURCES: tuple[type[LogitSource], ...] = (ModelSource,)


def open_source(argument: str, setting: Setting) -> LogitSource:
    return next(kind for kind in SOURCES if kind.recognises(argument))(argument, setting)
