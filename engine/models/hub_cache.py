"""This module knows how Hugging Face's client lays out its cache, and a download to a folder."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path

from engine.core.files import read_text, walk
from engine.core.wording import short_path
from engine.models.gguf_names import models_among
from engine.models.hub_names import HubName

ETAG = re.compile(r"[0-9a-f]{64}|[0-9a-f]{40}")
LOCAL_METADATA = ".cache/huggingface/download"
BOOKKEEPING = ("refs", "trees", ".no_exist", "blobs")  # what a repository holds besides its snapshots
MAX_RECORD_BYTES = 2**12

_SHORTEST_COMMIT = 7
_IN_SNAPSHOT = re.compile(r".*/models--(?P<repo>[\w.-]+)/snapshots/(?P<commit>[0-9a-f]{40})(?:/(?P<file>.+))?")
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


def repository_folder(repo: str) -> Path:
    return _cache_folder() / "--".join(["models", *repo.split("/")])


def snapshots_in(repository: Path) -> list[Path]:
    return list(repository.glob("snapshots/*/"))


def snapshot_of(name: HubName) -> Path | None:
    """Return the cache's folder for a revision, which may hold only some of its files. Its name is the commit."""
    return _snapshot_at(repository_folder(name.repo), name.revision or "main")


def main_snapshot(repository: Path) -> Path | None:
    """Find the snapshot of the main branch, or else the only one."""
    snapshots = snapshots_in(repository)
    return snapshots[0] if len(snapshots) == 1 else _snapshot_at(repository, "main")


def possible_snapshots(name: HubName) -> list[Path]:
    """List where a named file may lie: in its revision's snapshot, or if it has none in any other, the newest first.

    Each file is in the snapshot of the commit at which it was downloaded, and the branch may have moved since.
    """
    others = [] if name.revision else snapshots_in(repository_folder(name.repo))
    others.sort(key=os.path.getmtime, reverse=True)
    return list(dict.fromkeys(filter(None, [snapshot_of(name), *others])))


def holdings(name: HubName) -> str:
    """Say how to name what the cache does hold of a repository, if it lacks this revision or GGUF file."""
    snapshots = snapshots_in(repository_folder(name.repo))
    if name.revision and snapshots and not snapshot_of(name):
        commits = ", ".join(sorted(path.name[:_SHORTEST_COMMIT] for path in snapshots))
        return f"Give a commit that is in the cache: {commits}. Write a / in a branch's name as %2F."
    files = [file for snapshot in possible_snapshots(name) for file in walk(snapshot)]
    return f"The cache has other files of it. {name.choices(files)}" if models_among(files) else ""


def origin_of(path: Path) -> HubName | None:
    """Name the repository, the commit and the place in it of a path that lies in a snapshot of any cache."""
    return _spelled_in(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)


def commit_of(path: Path) -> str:
    """Give NAME@COMMIT for a path in a snapshot, and otherwise nothing."""
    return f"{origin.repo}@{origin.revision}" if (origin := origin_of(path)) else ""


def name_of(path: Path) -> HubName | None:
    """Give the name that leads back to a path, which only those in the user's own cache have."""
    return name if (name := _spelled_in(path)) and path.is_relative_to(_cache_folder()) else None


def pinned_name(path: Path) -> str:
    """Give the name under which a result records a model's file or folder. One from the cache has its commit."""
    return str(name_of(path) or short_path(path))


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


def _cache_folder() -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE)


def _snapshot_at(repository: Path, revision: str) -> Path | None:
    ref = repository / "refs" / revision
    commit = read_text(ref, MAX_RECORD_BYTES).strip() if ref.is_file() else revision
    found = [path for path in snapshots_in(repository) if path.name.startswith(commit)]
    return found[0] if len(found) == 1 and len(commit) >= _SHORTEST_COMMIT else None


def _spelled_in(path: Path) -> HubName | None:
    match = _IN_SNAPSHOT.fullmatch(path.as_posix())
    return HubName(match["repo"].replace("--", "/"), match["commit"], match["file"]) if match else None
