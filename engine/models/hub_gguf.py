"""The GGUF files of a Hugging Face repository are found in the cache, or downloaded into it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from engine.core.errors import AnchorscopeError, ConsentNeeded
from engine.core.files import user_path, walk
from engine.core.progress import Notice, Progress
from engine.models import hub
from engine.models.devices import Compute
from engine.models.gguf_names import models_among, with_parts
from engine.models.hub_cache import pinned_name, possible_snapshots, snapshot_of
from engine.models.hub_names import HubName
from engine.models.model_files import WEIGHT_FILES
from engine.models.placement import will_download


def models_in(name: HubName, progress: Progress) -> list[HubName]:
    """List the GGUF models of a repository that has no other weights. If the cache has some, list only those."""
    others = [name.path_of(filename) for filename in WEIGHT_FILES]
    cached = _files_in(snapshot_of(name))
    if name.is_gguf or not cached.isdisjoint(others):
        return []
    repository = replace(name, file=name.folder)
    if models := _models_under(repository, list(cached)):
        others_by = f"Name another as {name.repo}:TYPE, or get them all with `hf download {name.repo}`."
        progress.report(Notice(f"{name} stands for those of its files that are in the cache. {others_by}"))
    elif not hub.file_sizes(name, others):
        models = _models_under(repository, hub.list_files(name) or [])
    return [replace(name, file=model) for model in models]


def downloads_for(name: HubName) -> dict[HubName, int]:
    """Give the bytes of each part of one GGUF model that the cache lacks.

    A copy from another commit serves only if that commit is named, since it may be the other side's.
    """
    try:
        return {} if _model_in([snapshot_of(name)], name) else _ask_for_parts(name)
    except hub.Unreachable as error:
        if not (older := _model_in(possible_snapshots(name), name)):
            raise
        raise AnchorscopeError(
            error.cause, f"To use the copy from another commit, give {pinned_name(older)}."
        ) from error


def _ask_for_parts(name: HubName) -> dict[HubName, int]:
    if not name.file_type:
        parts = with_parts(name.file or "")
    elif (listing := hub.list_files(name)) is None:
        raise AnchorscopeError(
            f"The files of {name.repo} cannot be listed.",
            f"Check its name, or name one file, as {name.repo}/FILE.gguf.",
        )
    else:
        parts = name.select(listing)
    sizes, cached = hub.file_sizes(name, parts), _files_in(snapshot_of(name))
    if absent := [part for part in parts if part not in sizes]:
        listing = hub.list_files(name)
        raise (
            AnchorscopeError(f"{name.repo} has no {absent[0]}.", name.choices(listing))
            if listing
            else hub.not_found(name)
        )
    return {HubName(name.repo, name.revision, part): size for part, size in sizes.items() if part not in cached}


def gguf_path(argument: str, compute: Compute, progress: Progress) -> Path:
    """Give the path of a GGUF file or its first part, after downloading it if `argument` is a Hugging Face name."""
    if not (name := HubName.parse(argument)):
        return user_path(argument)
    if not name.is_gguf:
        models = [model.file or "" for model in models_in(name, progress)]
        raise AnchorscopeError(f"{argument} is not one GGUF file.", name.choices(models))
    if downloads := downloads_for(name):
        if compute.ask_first:
            raise ConsentNeeded(will_download(downloads))
        progress.report(Notice(will_download(downloads)))
        hub.download_all(str(name), downloads, progress)
    if not (path := _model_in([snapshot_of(name)], name)):
        raise hub.changed_meanwhile(str(name))
    return path


def _models_under(name: HubName, filenames: list[str]) -> list[str]:
    return models_among(file for file in filenames if not name.file or file.startswith(f"{name.file}/"))


def _files_in(snapshot: Path | None) -> set[str]:
    return {file for file, path in walk(snapshot).items() if path.is_file()} if snapshot else set()


def _model_in(snapshots: Iterable[Path | None], name: HubName) -> Path | None:
    """Find the first part of a model, in the first snapshot that has all of them."""
    for snapshot in filter(None, snapshots):
        files = _files_in(snapshot)
        with suppress(AnchorscopeError):  # the Hub may have it
            if files.issuperset(parts := name.select(files)):
                return snapshot / parts[0]
    return None
