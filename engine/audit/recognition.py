"""Telling what a file or folder is from its content."""

import os
from collections.abc import Iterator
from pathlib import Path

from engine.audit.formats import download, hub_download, ollama, reader_artifact
from engine.audit.request import Format
from engine.audit.weights.shards import INDEX
from engine.core.errors import AnchorscopeError
from engine.core.files import read_head
from engine.models import hub

# The wrong files that people really have, by how they start.
_STRAYS = {
    b"version https://git-lfs": ("is a Git LFS pointer, not the file it stands for", "Run `git lfs pull`."),
    b"<!doctype html": ("is a web page", "If it was meant to be a download, fetch the raw file instead of its page."),
    b"<html": ("is a web page", "If it was meant to be a download, fetch the raw file instead of its page."),
    b"pk\x03\x04": ("is a zip archive", "Unpack it first."),
    b"\x1f\x8b": ("is a gzip archive", "Unpack it first."),
}
_ENTRIES_TRIED = 50
_KNOWN = (
    "Anchorscope opens models, checksum lists, signatures, hf2q evidence, reader artifacts, priors, journals "
    "and its own run files."
)


def _formats_for(path: Path) -> Iterator[Format]:
    """In the order in which they are tried. Those that bring in the comparator or the prior are imported if reached."""
    if not path.is_dir():
        from engine.audit.formats import run

        yield from (run.RUN_FORMAT, run.CAPTURE_FORMAT)
    yield from reader_artifact.FORMATS
    yield from download.MODEL_FORMATS  # before the kinds that one stray file in a model's folder would match
    from engine.audit.formats import hf2q, prior, prior_inputs

    yield from (prior.FORMAT, hf2q.FORMAT, *prior_inputs.FORMATS, *download.FORMATS)


def whole_artifact(path: Path) -> Path:
    """The folder, when given its manifest or its index of shards."""
    path = on_disk(path)
    if not path.is_file():
        return path
    is_manifest = any(path.name == known.manifest for known in _formats_for(path)) or INDEX.fullmatch(path.name)
    return path.parent if is_manifest else path


def on_disk(path: Path) -> Path:
    """The path itself, or the snapshot of a model that has been downloaded under that Hugging Face name."""
    name = path.as_posix()
    if not os.path.lexists(path) and "/" in name and hub.is_model_name(name):
        if cached := hub.cached_snapshot(name):
            return cached
        if not path.parent.is_dir():
            raise AnchorscopeError(
                f"{name} is neither a path here nor a downloaded model, and an audit downloads nothing.",
                f"Check the spelling, or get it first with `hf download {name}`.",
            )
    path.stat()  # a missing path gets its own message
    return path


def title_of(path: Path) -> str:
    is_ollama_model = path.is_file() and ollama.store_of(path.resolve())
    return ollama.model_name(path.resolve()) if is_ollama_model else hub_download.title_of(path)


def recognise(path: Path) -> Format | None:
    for known in _formats_for(path):
        try:
            if known.recognises(path):
                return known
        except OSError:
            if not path.is_dir():  # in a folder, a file that cannot be read is a finding
                raise
    return None


def unrecognised(path: Path) -> AnchorscopeError:
    """Say what was found instead."""
    if path.is_dir():
        inside = sorted(path.iterdir())
        if known := next((entry for entry in inside[:_ENTRIES_TRIED] if recognise(entry)), None):
            return AnchorscopeError(f"{path} is not one artifact.", f"Give something inside it, such as {known}.")
        return AnchorscopeError(f"{path} {'holds nothing that is recognised' if inside else 'is empty'}.", _KNOWN)
    head = read_head(path, 256)
    if not head:
        return AnchorscopeError(f"{path.name} is empty.", "Save or download it again.")
    for start, (found, next_step) in _STRAYS.items():
        if head.lstrip().lower().startswith(start):
            return AnchorscopeError(f"{path.name} {found}.", next_step)
    return AnchorscopeError(
        f"{path.name} is not a kind of file that is recognised.",
        f"{_KNOWN} Any file can be audited against an expected SHA-256.",
    )
