"""The files that are not compared by tensor."""

from collections.abc import Iterator

from engine.audit.diff import settings
from engine.audit.diff.result import Change, Setting, Status
from engine.audit.diff.sides import Side
from engine.audit.inventory import File
from engine.audit.weights import documents
from engine.core.errors import AnchorscopeError
from engine.core.files import read_text
from engine.core.hashing import hash_files
from engine.core.progress import Progress
from engine.core.wording import count, size
from engine.models.tensors import natural_order

_MAX_SHOWN_TEXT_BYTES = 2**17
_MOST_TEXTS = 50


def choose(a: Side, b: Side, unread: set[str], warnings: list[str]) -> tuple[dict[str, File], dict[str, File]]:
    a_files, b_files = a.other_files(unread), b.other_files(unread)
    if a.path.is_file() and b.path.is_file():
        if len(a_files) == len(b_files) == 1:  # whatever they are called
            return {name: file for name in b_files for file in a_files.values()}, b_files
    elif a.path.is_file() or b.path.is_file():
        if not (a.with_weights and b.with_weights):
            cause = " ".join([*warnings[:1], "A folder can be compared with a file only if both hold weights."])
            raise AnchorscopeError(cause, "Give two folders, or two files.")
        if amount := len(a_files) + len(b_files):
            warnings.append(f"One side is a single file, so {count(amount, 'other file')} had no counterpart.")
        return {}, {}
    return a_files, b_files


def compare(a: dict[str, File], b: dict[str, File], progress: Progress, threads: int | None) -> list[Change]:
    """Only files of one size need to be read."""
    alike = [name for name in a if name in b and a[name].size == b[name].size]
    paths = {str(file.path): file.path for name in alike for file in (a[name], b[name])}
    digests = hash_files(paths, "Hashing other files", progress, threads)

    def state(file: File | None) -> tuple[int, str | None] | None:
        return (file.size, digests.get(str(file.path))) if file else None

    changes = []
    for name in sorted(a | b, key=natural_order):
        if (before := state(a.get(name))) != (after := state(b.get(name))):
            status: Status = "changed" if before and after else "removed" if before else "added"
            changes.append(
                Change(name, "file", status, _form(*before) if before else "", _form(*after) if after else "")
            )
    return changes


def changed_texts(changes: list[Change], a: dict[str, File], b: dict[str, File]) -> Iterator[Setting]:
    """The short texts that changed, such as code, unless they were read as settings."""
    plain = [
        change.name
        for change in changes
        if change.status == "changed" and not (documents.is_json(b[change.name]) or documents.is_text(b[change.name]))
    ]
    for name in plain[:_MOST_TEXTS]:
        try:
            before, after = (read_text(side[name].path, _MAX_SHOWN_TEXT_BYTES) for side in (a, b))
        except AnchorscopeError:
            continue
        if before != after:
            yield settings.of_text(name, before, after)


def _form(byte_count: int, digest: str | None) -> str:
    return f"{size(byte_count)} sha256:{digest}" if digest else size(byte_count)
