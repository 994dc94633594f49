"""The kinds of source are listed in the order in which they are offered an argument."""

import os
import re
import shlex
from collections import ChainMap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from engine.compare.sources.base import LogitSource, SourceContext, as_file
from engine.compare.sources.capture import CaptureSource
from engine.compare.sources.dump import DumpSource
from engine.compare.sources.gguf_file import FLOAT_TYPES
from engine.compare.sources.gguf_folder import GgufFolder
from engine.compare.sources.gguf_weights import GgufWeightsSource
from engine.compare.sources.llama_base_file import BaseFileSource
from engine.compare.sources.llama_cpp import PREFIX, LlamaCppSource, readings_of
from engine.compare.sources.model import ModelSource, check_variant
from engine.compare.sources.server import ServerSource
from engine.core.credentials import refuse_credentials
from engine.core.errors import AnchorscopeError, ConsentNeeded
from engine.core.files import user_path
from engine.core.wording import listed, without_home
from engine.models import adapters, hub_cache, hub_gguf
from engine.models.gguf_names import type_in_name
from engine.models.hub_names import HubName, is_link
from engine.models.locate import find_on_disk, plan_model
from engine.models.placement import will_download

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
    kinds = (kind for kind in SOURCES if not (kind is ServerSource and is_link(argument)))
    return next((kind for kind in kinds if kind.recognises(argument)), ModelSource)


def is_source(path: Path) -> bool:
    return any(kind.recognises(str(path)) for kind in SOURCES)


def open_source(argument: str, context: SourceContext) -> LogitSource:
    source = kind_of(argument)(argument, context)
    source.name = without_home(source.name)  # it may hold llama.cpp's arguments, and is drawn into plots
    return source


def paths_in(argument: str) -> list[Path]:
    """List every path that a source may name: itself, the FILE of FILE::NAME, a base, and llama.cpp's files."""
    words = [argument, argument.rpartition("::")[0], *_adapter_folders(argument)]
    if LlamaCppSource.recognises(argument):
        for file, flags in readings_of(argument):
            words.append(file)
            with suppress(ValueError):
                values = shlex.split(flags.replace("\\", "/"))
                words += [*values, *(part for value in values for part in re.split("[=,]|:(?![/])", value))]
        return [user_path(word) for word in words if as_file(word) or word == _folder_in(argument)]
    return [user_path(word) for word in words if word]


def open_reference(argument: str, candidates: Sequence[str], context: SourceContext) -> tuple[LogitSource, list[str]]:
    """Open the reference, and give the candidates' arguments. A folder or repository of GGUF files can be both."""
    in_repository = cache(partial(_in_repository, context=context))
    original = _original_in(argument, in_repository(argument), context)
    words = candidates or ([argument] if original else [])
    # Repositories are listed before anything is downloaded, since one stands for what the cache holds of it.
    models: list[tuple[str, HubName | None]] = []
    for word in words:
        models += in_repository(word).items() or [(word, None)]
    _ask_to_download([original or argument, *(word for word, _ in models)], context)
    reference = open_source(original or argument, context)
    own = {replace(name, revision=None) for name in map(hub_cache.name_of, reference.model_files) if name}
    return reference, [word for word, name in models if not name or replace(name, revision=None) not in own]


def _files_for(argument: str, reference: LogitSource) -> list[str]:
    """Put each model of a folder of GGUF files in its place, except the reference."""
    if (path := _folder_in(argument)) is None:
        return list(_in_repository(argument, reference.context)) or [argument]
    folder = GgufFolder.read(path)
    if folder.left_out:
        reference.context.warn(f"These are not models, and were left out: {listed(folder.left_out)}.")
    own = {file.resolve() for file in paths_in(reference.argument) if as_file(str(file))}
    return [_with_file(argument, path, model) for model in folder.models if model.resolve() not in own]


def _folder_in(argument: str) -> str | None:
    """Find the folder of GGUF files that an argument names."""
    return next((path for path in _model_words(argument) if path and GgufFolder.recognises(path)), None)


def _model_words(argument: str) -> list[str]:
    """List the ways to read the model's name out of an argument."""
    return [file for file, _ in readings_of(argument)] if LlamaCppSource.recognises(argument) else [argument]


def _name_in(argument: str) -> tuple[str, HubName | None]:
    """Give the word of an argument that names its model, and what that means on the Hub."""
    words = _model_words(argument)
    is_local = any(os.path.lexists(user_path(word)) for word in words)
    may_be_named = issubclass(kind_of(argument), ModelSource | LlamaCppSource)
    word = min(words, key=len)
    return word, HubName.parse(word) if may_be_named and not (is_local or adapters.split(word)[0]) else None


def _in_repository(argument: str, context: SourceContext) -> dict[str, HubName]:
    """If it names a repository of GGUF files, give an argument for each model there."""
    word, name = _name_in(argument)
    models = hub_gguf.models_in(name, context.progress) if name else []
    return {_with_file(argument, word, model): model for model in models}


def _original_in(argument: str, models: Mapping[str, HubName], context: SourceContext) -> str | None:
    """If it names a folder or repository of GGUF files, give the unquantised one."""
    if (folder := _folder_in(argument)) is not None:
        path = GgufFolder.read(folder).original(context.progress)
        originals = [_with_file(argument, folder, path)] if path else []
    elif models:
        by_type = {type_in_name(Path(name.file or "")): word for word, name in models.items()}
        originals = [by_type[kind] for kind in FLOAT_TYPES if kind in by_type]
    else:
        return None
    if not originals:
        raise AnchorscopeError(
            f"{folder or argument} holds no unquantised file to be the reference.",
            "Give the original model or one named file as the reference, and this as a candidate.",
        )
    return originals[0]


def _ask_to_download(arguments: Sequence[str], context: SourceContext) -> None:
    """A GGUF file is downloaded as its source is opened, so consent must be had for all the sides at once."""
    if not context.compute.ask_first:
        return
    downloads = [hub_gguf.downloads_for(name) for _, name in map(_name_in, arguments) if name and name.is_gguf]
    if any(downloads):
        models = (argument for argument in arguments if kind_of(argument) is ModelSource and not _folder_in(argument))
        downloads += [plan_model(model, "language model", context.progress).downloads for model in models]
        raise ConsentNeeded(will_download(dict(ChainMap(*downloads))))


def _adapter_folders(argument: str) -> list[str]:
    base, last = adapters.split(argument)
    if base:
        return [base, last]
    with suppress(AnchorscopeError):
        if as_file(str(Path(last, adapters.CONFIG))) and (files := find_on_disk(last, "language model")):
            return [str(files.folder)]
    return []


def _with_file(argument: str, folder: str, file: Path | HubName) -> str:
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
