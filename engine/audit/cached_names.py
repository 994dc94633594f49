"""An audit or a diff takes a Hugging Face name or link for what the cache holds. It downloads nothing."""

import os
import re
from contextlib import suppress
from pathlib import Path

from engine.core.errors import AnchorscopeError
from engine.core.files import walk
from engine.models import hub_cache
from engine.models.hub_names import HubName

_SCHEME = re.compile(r"^(hf|https?):/(?!/)")  # a path keeps one of a link's two slashes


def on_disk(path: Path, beside: Path | None = None) -> Path:
    """Give the path itself, or else what the cache holds under that Hugging Face name or link.

    A file of an older commit can stand in for the main branch's, unless it is the one that it is set `beside`.
    """
    text = _SCHEME.sub(r"\1://", path.as_posix())
    name = None if os.path.lexists(path) else HubName.parse(text)
    if not (name or os.path.lexists(path)) and path.parts[2:] and _is_downloaded("/".join(path.parts[:2])):
        name = HubName.parse(f"hf://{text}")  # any file of a model, which would otherwise pass for a mistyped path
    if name and _is_downloaded(name.repo):
        return _cached(name, beside)
    if name and (name.revision or name.file_type or not path.parent.is_dir()):
        raise _not_downloaded(name, f"{name.repo} is neither a path here nor a downloaded model")
    path.stat()  # a missing path gets its own message
    return path


def _is_downloaded(repo: str) -> bool:
    """Say whether the cache has a folder for a model, whichever of its files were downloaded."""
    return hub_cache.is_repository(hub_cache.repository_folder(repo))


def _cached(name: HubName, beside: Path | None) -> Path:
    repository = hub_cache.repository_folder(name.repo)
    snapshot = hub_cache.snapshot_of(name) if name.revision else hub_cache.main_snapshot(repository)
    if name.revision and not snapshot:
        commits = ", ".join(sorted(path.name[:7] for path in hub_cache.snapshots_in(repository)))
        raise _not_downloaded(
            name, f"The cache has {name.repo} at {commits or 'no commit'}, but not at {name.revision}"
        )
    if not (name.file or name.file_type):
        return snapshot or repository
    for folder in hub_cache.possible_snapshots(name):
        files = list(walk(folder))
        with suppress(AnchorscopeError):
            chosen = [file for file in name.select(files) if file in files]
            found = folder / (chosen[0] if name.file_type else name.file or "")
            if folder == snapshot or found != beside:
                return found
    raise _not_downloaded(name, f"The cache has {name.repo}, but no one file that {name} could mean")


def _not_downloaded(name: HubName, found: str) -> AnchorscopeError:
    words = ["hf download", name.repo]
    if name.file or name.file_type:
        words.append(f'--include "*{name.file_type}*"' if name.file_type else f'--include "{name.file}*"')
    if name.revision:
        words.append(f"--revision {name.revision}")
    return AnchorscopeError(
        f"{found}, and an audit or a diff downloads nothing.",
        f"Check the spelling, or get it first with `{' '.join(words)}`. {hub_cache.holdings(name)}".strip(),
    )
