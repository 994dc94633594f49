"""This module knows how Hugging Face's client lays out its cache, and a download to a folder."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path

from engine.core.errors import AnchorscopeError
from engine.core.files import read_text, walk
from engine.models import hub
from engine.models.gguf_names import models_among
from engine.models.hub_names import HubName

ETAG = re.compile(r"[0-9a-f]{64}|[0-9a-f]{40}")
LOCAL_METADATA = ".cache/huggingface/download"
BOOKKEEPING = ("refs", "trees", ".no_exist", "blobs")  # what a repository holds besides its snapshots
MAX_RECORD_BYTES = 2**12

_SCHEME = re.compile(r"^(hf|https?):/(?!/)")  # a path keeps one of a link's two slashes
_SNAPSHOT_IN_NAME = re.compile(r"(?:models--(?P<repository>[\w.-]{1,200})/)?snapshots/(?P<commit>[0-9a-f]{40})/?")


def is_repository(folder: Path) -> bool:
    return (folder / "snapshots").is_dir() and any((folder / name).is_dir() for name in BOOKKEEPING)


def is_snapshot(folder: Path) -> bool:
    return folder.parent.name == "snapshots" and is_repository(folder.parents[1])


def is_local_download(folder: Path) -> bool:
    return os.path.isdir(folder / LOCAL_METADATA)  # noqa: PTH112 (which raises for another user's closed .cache)


def is_download(path: Path) -> bool:
    """Recognise a whole cache, one repository of it, a snapshot, a folder in that, or a download to a folder."""
    if not path.is_dir():
        return False
    inside = (folder for pattern in ("models--*", "hub/models--*") for folder in path.glob(pattern))
    around = (resolved := path.resolve(), *resolved.parents)
    return is_local_download(path) or any(map(is_snapshot, around)) or any(map(is_repository, chain([path], inside)))


def is_blob(path: Path) -> bool:
    """Say whether this is where a Hugging Face cache keeps a file under its digest."""
    return path.parent.name == "blobs" and bool(ETAG.fullmatch(path.name)) and (path.parents[1] / "snapshots").is_dir()


def linked_blob(path: Path) -> Path | None:
    """Only one link is read: a blob may itself link to a name that looks like a SHA-256 but is not one."""
    if not path.is_symlink():
        return None
    target = Path(os.path.normpath(path.parent / path.readlink()))
    return target if is_blob(target) else None


def on_disk(path: Path) -> Path:
    """Give the path itself, or else what the cache holds under that Hugging Face name or link."""
    text = _SCHEME.sub(r"\1://", path.as_posix())
    name = None if os.path.lexists(path) else HubName.parse(text)
    if not (name or os.path.lexists(path)) and path.parts[2:] and _repository_named("/".join(path.parts[:2])):
        name = HubName.parse(f"hf://{text}")  # any file of a model, which would otherwise pass for a mistyped path
    if name and (repository := _repository_named(name.repo)):
        return _cached(name, repository)
    if name and (name.revision or name.file_type or not path.parent.is_dir()):
        raise _not_downloaded(name, f"{name.repo} is neither a path here nor a downloaded model")
    path.stat()  # a missing path gets its own message
    return path


def _cached(name: HubName, repository: Path) -> Path:
    if not (snapshot := hub.cached_snapshot(name) if name.revision else main_snapshot(repository)) and name.revision:
        commits = ", ".join(sorted(path.name[:7] for path in repository.glob("snapshots/*/")))
        raise _not_downloaded(
            name, f"The cache has {name.repo} at {commits or 'no commit'}, but not at {name.revision}"
        )
    if not (name.file or name.file_type):
        return snapshot or repository
    # Each file is in the snapshot of the commit at which it was downloaded, and the branch may have moved since.
    older = [] if name.revision else sorted(repository.glob("snapshots/*/"), key=os.path.getmtime, reverse=True)
    held: list[str] = []
    for folder in dict.fromkeys(filter(None, [snapshot, *older])):
        held += (files := list(walk(folder)))
        with suppress(AnchorscopeError):
            chosen = [file for file in name.select(files) if file in files]
            return folder / (chosen[0] if name.file_type else name.file or "")
    hint = f" For one that is here: {name.choices(held)}" if models_among(held) else ""
    raise _not_downloaded(name, f"The cache has {name.repo}, but no one file that {name} could mean", hint)


def _not_downloaded(name: HubName, found: str, hint: str = "") -> AnchorscopeError:
    words = ["hf download", name.repo]
    if name.file or name.file_type:
        words.append(f'--include "*{name.file_type}*"' if name.file_type else f'--include "{name.file}*"')
    if name.revision:
        words.append(f"--revision {name.revision}")
    return AnchorscopeError(
        f"{found}, and an audit or a diff downloads nothing.",
        f"Check the spelling, or get it first with `{' '.join(words)}`.{hint}",
    )


def origin_of(path: Path) -> HubName | None:
    """Name the repository, the commit and the place in it of a path that lies in a snapshot."""
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    snapshot = next(filter(is_snapshot, (path, *path.parents)), None)
    if not (snapshot and ETAG.fullmatch(snapshot.name) and (folder := snapshot.parents[1].name).startswith("models--")):
        return None
    file = None if path == snapshot else path.relative_to(snapshot).as_posix()
    return HubName(folder.removeprefix("models--").replace("--", "/"), snapshot.name, file)


def commit_of(path: Path) -> str:
    """Give NAME@COMMIT for a path in a snapshot, and otherwise nothing."""
    return f"{origin.repo}@{origin.revision}" if (origin := origin_of(path)) else ""


def _repository_named(name: str) -> Path | None:
    """Find the cache's folder for a model, whichever of its files were downloaded."""
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = Path(HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    return folder if is_repository(folder) else None


def main_snapshot(repository: Path) -> Path | None:
    """Find the snapshot of the main branch, or else the only one."""
    commit = read_text(ref, MAX_RECORD_BYTES).strip() if (ref := repository / "refs/main").is_file() else ""
    snapshots = [path for path in (repository / "snapshots").iterdir() if path.is_dir()]
    chosen = [snapshot for snapshot in snapshots if snapshot.name == commit] or snapshots
    return chosen[0] if len(chosen) == 1 else None


def title_of(path: Path) -> str:
    """Give a path's name, or for a snapshot or a repository the model's name, which says more than a commit does."""
    path = path.resolve() if path.is_dir() else path
    folder = path.parents[1] if is_snapshot(path) else path
    return folder.name.rpartition("--")[2] if folder.name.startswith("models--") else path.name


def snapshot_labels(names: Iterable[str]) -> dict[str, str]:
    """Label each snapshot's path among `names` with its model, adding the owner and commit if two share that."""
    found = {match[0].rstrip("/"): match for match in map(_SNAPSHOT_IN_NAME.search, names) if match}
    repositories = {path: (match["repository"] or "").split("--") for path, match in found.items()}
    times = Counter(words[-1] for words in repositories.values())
    return {
        path: words[-1] if times[words[-1]] == 1 else f"{'/'.join(words)}@{found[path]['commit'][:7]}"
        for path, words in repositories.items()
    }


def shortened(text: str, labels: Mapping[str, str]) -> str:
    """Replace the snapshots' paths in `text` with their labels."""

    def shorten(match: re.Match[str]) -> str:
        label = labels.get(path := match[0].rstrip("/"), path)
        return label and label + match[0][len(path) :]

    return _SNAPSHOT_IN_NAME.sub(shorten, text) or text
