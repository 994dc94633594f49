"""The kinds of source are listed in the order in which they are offered an argument."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from engine.compare.sources.base import LogitSource, SourceContext, as_file
from engine.compare.sources.capture import CaptureSource
from engine.compare.sources.dump import DumpSource
from engine.compare.sources.gguf_folder import GgufFolder
from engine.compare.sources.gguf_weights import GgufWeightsSource
from engine.compare.sources.llama_base_file import BaseFileSource
from engine.compare.sources.llama_cpp import PREFIX, LlamaCppSource
from engine.compare.sources.model import ModelSource, check_variant
from engine.compare.sources.server import ServerSource
from engine.core.credentials import refuse_credentials
from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from engine.core.wording import listed, without_home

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
    refuse_credentials(argument)
    return next((kind for kind in SOURCES if kind.recognises(argument)), ModelSource)


def is_source(path: Path) -> bool:
    return any(kind.recognises(str(path)) for kind in SOURCES)


def open_source(argument: str, context: SourceContext) -> LogitSource:
    source = kind_of(argument)(argument, context)
    source.name = without_home(source.name)  # it may hold llama.cpp's arguments, and is drawn into plots
    return source


def paths_in(argument: str) -> list[Path]:
    """List every path that a source may name: itself, the FILE of FILE::NAME, and the files given to llama.cpp."""
    words = [argument, argument.rpartition("::")[0]]
    if LlamaCppSource.recognises(argument):
        rest = argument.removeprefix(PREFIX).strip()
        words.append(rest)
        for flag in re.finditer(r"\s+-", rest):  # the file's name may itself hold what looks like a flag
            words.append(rest[: flag.start()])
            with suppress(ValueError):
                values = shlex.split(rest[flag.start() :].replace("\\", "/"))
                words += [*values, *(part for value in values for part in re.split("[=,]|:(?![/])", value))]
        return [user_path(word) for word in words if as_file(word) or word == _folder_in(argument)]
    return [user_path(word) for word in words if word]


def open_reference(argument: str, candidates: Sequence[str], context: SourceContext) -> tuple[LogitSource, list[str]]:
    """Open the reference, and give the candidates' arguments. A folder of GGUF files can be both."""
    if (path := _folder_in(argument)) is None:
        return open_source(argument, context), list(candidates)
    if (original := GgufFolder.read(path).original(context.progress)) is None:
        raise AnchorscopeError(
            f"{path} holds no unquantised file to be the reference.",
            "Give the original model as the reference, and this folder as a candidate.",
        )
    return open_source(_with_file(argument, path, original), context), list(candidates or [argument])


def _files_for(argument: str, reference: LogitSource) -> list[str]:
    """Put each model of a folder of GGUF files in its place, except the reference."""
    if (path := _folder_in(argument)) is None:
        return [argument]
    folder = GgufFolder.read(path)
    if folder.left_out:
        reference.context.warn(f"These are not models, and were left out: {listed(folder.left_out)}.")
    own = {file.resolve() for file in paths_in(reference.argument) if as_file(str(file))}
    return [_with_file(argument, path, model) for model in folder.models if model.resolve() not in own]


def _folder_in(argument: str) -> str | None:
    """Find the folder of GGUF files that an argument names. Its name may itself hold what looks like a flag."""
    paths = [argument]
    if LlamaCppSource.recognises(argument):
        rest = argument.removeprefix(PREFIX).strip()
        paths = [rest, *(rest[: flag.start()] for flag in re.finditer(r"\s+-", rest))]
    return next((path for path in paths if path and GgufFolder.recognises(path)), None)


def _with_file(argument: str, folder: str, file: Path) -> str:
    if not LlamaCppSource.recognises(argument):
        return str(file)
    return f"{PREFIX}{file}{argument.removeprefix(PREFIX).strip().removeprefix(folder)}"


def open_candidates(reference: LogitSource, arguments: Sequence[str], variants: Sequence[str]) -> list[LogitSource]:
    """Open the sources that were named, and then the variants of the reference."""
    checked = dict.fromkeys(map(check_variant, variants))
    files = [file for argument in arguments for file in _files_for(argument, reference)]
    candidates = [open_source(file, reference.context) for file in files]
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
