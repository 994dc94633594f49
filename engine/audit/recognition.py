"""Telling what a file or folder is from its content."""

from pathlib import Path

from engine.audit.formats import hf2q, prior, prior_inputs, reader_artifact, run
from engine.audit.request import Format
from engine.core.errors import AnchorscopeError
from engine.core.files import read_head

FORMATS: tuple[Format, ...] = (
    run.RUN_FORMAT,
    run.CAPTURE_FORMAT,
    *reader_artifact.FORMATS,
    prior.FORMAT,
    hf2q.FORMAT,
    *prior_inputs.FORMATS,
)

# The wrong files that people really have, by how they start.
_STRAYS = {
    b"version https://git-lfs": ("is a Git LFS pointer, not the file it stands for", "Run `git lfs pull`."),
    b"<!doctype html": ("is a web page", "If it was meant to be a download, fetch the raw file instead of its page."),
    b"<html": ("is a web page", "If it was meant to be a download, fetch the raw file instead of its page."),
    b"pk\x03\x04": ("is a zip archive or a torch checkpoint", "Unpack it, or give the folder that it belongs to."),
    b"\x1f\x8b": ("is a gzip archive", "Unpack it first."),
}
_ENTRIES_TRIED = 50
_KNOWN = "Anchorscope opens hf2q evidence, reader artifacts, priors, journals and its own run files."


def whole_artifact(path: Path) -> Path:
    """The folder, when given its manifest."""
    path.stat()  # a missing path gets its own message
    return path.parent if path.is_file() and any(path.name == known.manifest for known in FORMATS) else path


def recognise(path: Path) -> Format | None:
    return next((known for known in FORMATS if known.recognises(path)), None)


def unrecognised(path: Path) -> AnchorscopeError:
    """Say what was found instead."""
    if path.is_dir():
        if (path / "config.json").exists():
            return AnchorscopeError(
                f"{path} is a model folder, which has no manifest to audit.",
                "Compare it with a variant or another model.",
            )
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
