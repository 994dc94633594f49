"""This module lists the files of a corpus, and tells which of them are documents."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from engine.core.errors import AnchorscopeError, explain
from engine.core.files import is_litter
from engine.core.progress import Progress

JSON = (".jsonl", ".ndjson", ".json")
KINDS = {
    suffix: kind
    for kind, suffixes in {
        "prose": ("", ".txt", ".text", ".rst", ".adoc", ".org"),
        "log": (".log",),
        "settings": (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".properties"),
        "markdown": (".md", ".markdown", ".mdx"),
        "html": (".html", ".htm", ".xhtml"),
        "word": (".docx",),
        "pdf": (".pdf",),
        "json": JSON,
        "table": (".csv", ".tsv"),
    }.items()
    for suffix in suffixes
}
MAX_FILES = 200_000
MAX_DEPTH = 64

_ENTRIES_TRIED = 2000
_INSTEAD = {
    ".doc .docm .dot .dotx .odt .rtf .pages .wpd": "Save a copy as .docx or PDF.",
    ".xls .xlsx .xlsm .ods .numbers .parquet": "Save each sheet as CSV.",
    ".ppt .pptx .odp .key .epub .mobi .xps .ps .djvu": "Save a copy as PDF.",
    ".png .jpg .jpeg .gif .bmp .tif .tiff .webp .heic": "Run text recognition (OCR) on it, and save it as PDF.",
    ".zip .gz .tgz .tar .bz2 .xz .7z .rar": "Unpack it first.",
    ".mht .mhtml .webarchive .eml .msg": "Save a copy as HTML or PDF.",
}


@dataclass(frozen=True)
class Entry:
    name: str  # relative to the corpus, with `/`
    path: Path
    reason: str = ""  # why it is not read


def is_corpus(path: Path) -> bool:
    """Tell cheaply whether this is a document, or a folder that has one and is not a model's."""
    if not path.is_dir():
        return path.is_file() and (_is_document(path) or KINDS.get(path.suffix.lower()) in ("log", "settings"))
    if (path / "config.json").exists() and any(path.glob("*.safetensors")):
        return False
    entries = islice(_walk(path, Progress()), _ENTRIES_TRIED)
    return any(not entry.reason and _is_document(entry.path) for entry in entries)


def list_files(path: Path, progress: Progress) -> list[Entry]:
    path.stat()  # a missing path gets its own message
    if not path.is_dir():
        return [_entry(path.name, path)]
    progress.stage(f"Listing {path.name}")
    if len(entries := list(islice(_walk(path, progress), MAX_FILES + 1))) > MAX_FILES:
        raise AnchorscopeError(f"{path} holds more than {MAX_FILES:,} files.", "Give a part of it.")
    return entries


def kind_of(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix not in KINDS:
        advice = next((advice for own, advice in _INSTEAD.items() if suffix in own.split()), "Save a copy as text.")
        raise AnchorscopeError(f"Files that end in {path.suffix} are not read. {advice}")
    return KINDS[suffix]


def _is_document(path: Path) -> bool:
    """A .json file, a log or settings do not make a folder a corpus, because any folder may hold them."""
    suffix = path.suffix.lower()
    return suffix not in ("", ".json") and KINDS.get(suffix) not in (None, "log", "settings")


def _walk(folder: Path, progress: Progress, prefix: str = "") -> Iterator[Entry]:
    """Yield every file, and then those of each sub-folder. One that is not entered is an entry, with the reason."""
    progress.check()
    try:
        with os.scandir(folder) as listing:
            found = sorted((one.name, one.is_symlink(), one.is_dir(follow_symlinks=False)) for one in listing)
    except OSError as error:
        yield _entry(prefix.rstrip("/") or ".", folder, explain(error).cause)
        return
    folders = []
    for name, is_link, is_folder in found:
        reason = "It is hidden." if name.startswith(".") else "It is a link." if is_link else ""
        if is_folder and prefix.count("/") == MAX_DEPTH:
            reason = f"It lies more than {MAX_DEPTH} folders deep."
        if is_litter(name) or name.startswith("~$"):  # Word keeps such a file beside each that is open
            continue
        if is_folder and not reason:
            folders.append(name)
        else:
            yield _entry(prefix + name, folder / name, reason)
    for name in folders:
        yield from _walk(folder / name, progress, f"{prefix}{name}/")


def _entry(name: str, path: Path, reason: str = "") -> Entry:
    """A name in another encoding holds lone surrogates, which can be neither hashed nor saved."""
    return Entry(name.encode(errors="replace").decode(), path, reason)
