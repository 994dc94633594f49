"""This module knows how Hugging Face's client lays out its cache, and a download to a folder."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path

from engine.core.files import read_text

ETAG = re.compile(r"[0-9a-f]{64}|[0-9a-f]{40}")
LOCAL_METADATA = ".cache/huggingface/download"
BOOKKEEPING = ("refs", "trees", ".no_exist", "blobs")  # what a repository holds besides its snapshots
MAX_RECORD_BYTES = 2**12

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


def repository_named(name: str) -> Path | None:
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
