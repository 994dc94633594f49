"""Git LFS pointers, left in place of files or committed in a clone. Git is never run: its settings can run code."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

from engine.audit.digests.algorithms import GIT_BLOB
from engine.audit.digests.references import Claim, Reference
from engine.audit.inventory import MAX_FILES, File, Inventory
from engine.core.errors import first_line
from engine.core.files import sniff, walk
from engine.core.findings import Violation
from engine.core.progress import Progress
from engine.core.wording import size

_POINTER = re.compile(
    r"version https://git-lfs\.github\.com/spec/v1\s+(?:ext-\S+ \S+\s+)*oid sha256:([0-9a-f]{64})\s+size (\d{1,18})\s*"
)
_MAX_POINTER_BYTES = 1024  # the format's own limit


def is_pointer(file: File) -> bool:
    return _pointer_in(file.head) is not None


def require_content(file: File) -> None:
    if pointer := _pointer_in(file.head):
        raise Violation(
            f"It is a Git LFS pointer: the {size(pointer[1])} that it stands for were never downloaded.",
            "The repository was cloned without LFS. Run `git lfs install` and `git lfs pull` in it.",
            f"{pointer[1]:,} bytes with the SHA-256 {pointer[0]}",
            f"{file.size:,} bytes",
        )


def references(inventory: Inventory, progress: Progress) -> Iterator[Reference]:
    """The commit that is checked out, where the root is a clone."""
    if not (inventory.root / ".git/HEAD").is_file():
        return
    remedy = "Restore it with `git checkout` and `git lfs pull`."
    reference = Reference("the Git commit", remedy, converts_line_endings=True)
    progress.stage("Reading the Git commit")
    try:
        for listed, blob_id, read in _committed(inventory.root / ".git"):
            progress.check()
            if (name := reference.name_listed(inventory, "", listed)) and inventory.covers(name):
                pointer = _pointer_in(content := read()[1])
                claim = Claim(name, "sha256", *pointer) if pointer else Claim(name, GIT_BLOB, blob_id, len(content))
                reference.claims.append(claim)
    except Exception as error:  # dulwich has no one type for a damaged repository
        message = f"The commit that is checked out could not be read, so it gives no digests: {first_line(error)}"
        reference.audit_log.add(".git", "warning", message, "Clone the repository again.")
        reference.claims.clear()
    yield reference


def _pointer_in(data: bytes) -> tuple[str, int] | None:
    """The SHA-256 and the size of the file that `data` stands for, if it is a pointer."""
    match = _POINTER.fullmatch(sniff(data).lstrip()) if len(data) <= _MAX_POINTER_BYTES else None
    return (match[1], int(match[2])) if match else None


def _committed(git: Path) -> Iterator[tuple[str, str, Callable[[], tuple[int, bytes]]]]:
    """Each file's path and blob id, and what reads its type and content."""
    from dulwich.object_store import DiskObjectStore, iter_tree_contents
    from dulwich.objects import Commit
    from dulwich.refs import HEADREF, DiskRefsContainer

    if not all(stat.S_ISREG(path.lstat().st_mode) for name, path in walk(git).items() if not name.startswith("hooks/")):
        raise ValueError("it holds a link or a pipe")
    with closing(DiskObjectStore(git / "objects")) as store:

        @cache  # a few trees that repeat each other can name billions of files
        def entries_under(tree: Any) -> int:
            entries = cast(Any, store[tree]).iteritems()
            return sum(1 + (entries_under(entry.sha) if stat.S_ISDIR(entry.mode) else 0) for entry in entries)

        if not isinstance(commit := store[DiskRefsContainer(git)[HEADREF]], Commit):
            raise ValueError("HEAD is not a commit")
        if entries_under(commit.tree) > MAX_FILES:
            raise ValueError(f"it names over {MAX_FILES:,} files")
        for entry in iter_tree_contents(store, commit.tree):
            if stat.S_ISREG(entry.mode):
                yield os.fsdecode(entry.path), entry.sha.decode(), partial(store.get_raw, entry.sha)
