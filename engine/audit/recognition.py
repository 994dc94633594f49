"""This module tells what a file or folder is from its content."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from engine.audit.cached_names import on_disk
from engine.audit.formats.base import Format
from engine.audit.inventory import File
from engine.audit.weights import kinds
from engine.core.errors import AnchorscopeError

# The modules of `engine.audit.formats`, in the order in which they are tried. Each is imported only when it is reached.
_MODULES = (
    "reader_artifact",
    "model_folder",  # before the kinds that one stray file in a model's folder would match
    "run",
    "prior",
    "hf2q",
    "prior_inputs",
    "download",  # last, since it takes any folder that has a checksum list
)
# The wrong files that people really have, by how they start.
_WRONG_FILES = {
    b"version https://git-lfs": ("is a Git LFS pointer, not the file it stands for", "Run `git lfs pull`."),
    b"PK\x03\x04": ("is a zip archive", "Unpack it first."),
    b"\x1f\x8b": ("is a gzip archive", "Unpack it first."),
}
_ENTRIES_TRIED = 50
_KNOWN = (
    "Anchorscope opens models, checksum lists, signatures, hf2q evidence, reader artifacts, priors, journals "
    "and its own run files."
)


def _formats() -> Iterator[Format]:
    for name in _MODULES:
        yield from import_module(f"engine.audit.formats.{name}").FORMATS


def whole_artifact(path: Path) -> Path:
    """Give the folder in place of its manifest or its index of shards, and any other path as it is."""
    path = on_disk(path)
    is_part = path.is_file() and (
        kinds.INDEX.fullmatch(path.name) or any(path.name == known.manifest for known in _formats())
    )
    return path.parent if is_part else path


def recognise(path: Path) -> Format | None:
    for known in _formats():
        try:
            if known.recognises(path):
                return known
        except OSError:
            if not path.is_dir():  # in a folder, a file that cannot be read is a finding
                raise
    return None


def unrecognised(path: Path) -> AnchorscopeError:
    """Make the error for a path that is not an artifact, saying what was found instead."""
    if path.is_dir():
        inside = sorted(path.iterdir())
        if known := next((entry for entry in inside[:_ENTRIES_TRIED] if recognise(entry)), None):
            return AnchorscopeError(f"{path} is not one artifact.", f"Give something inside it, such as {known}.")
        return AnchorscopeError(f"{path} {'holds nothing that is recognised' if inside else 'is empty'}.", _KNOWN)
    if not (file := File.at(path, path.name)).size:
        return AnchorscopeError(f"{path.name} is empty.", "Save or download it again.")
    if kinds.is_web_page(file):
        return AnchorscopeError(f"{path.name} is a web page.", kinds.FETCH_THE_FILE)
    for start, (found, next_step) in _WRONG_FILES.items():
        if file.head.startswith(start):
            return AnchorscopeError(f"{path.name} {found}.", next_step)
    return AnchorscopeError(
        f"{path.name} is not a kind of file that is recognised.",
        f"{_KNOWN} Any file can be audited against an expected SHA-256.",
    )
