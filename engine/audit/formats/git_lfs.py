"""Git LFS pointers, left in place of files or committed in a clone. Git is never run: its settings can run code."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from engine.audit.download.algorithms import GIT_BLOB
from engine.audit.download.inventory import File, Inventory
from engine.audit.download.references import Claim, Reference
from engine.core.errors import first_line
from engine.core.files import walk
from engine.core.findings import Violation
from engine.core.wording import size

_POINTER = re.compile(
    rb"(?:\xef\xbb\xbf)?version https://git-lfs\.github\.com/spec/v1\s+(?:ext-.*\s+)*"
    rb"oid sha256:([0-9a-f]{64})\s+size (\d{1,18})\s*"
)


def pointer_in(data: bytes) -> tuple[str, int] | None:
    """The SHA-256 and the size of the file that `data` stands for, if it is a pointer."""
    match = _POINTER.fullmatch(data)
    return (match[1].decode(), int(match[2])) if match else None


def require_content(file: File) -> None:
    if pointer := pointer_in(file.head):
        raise Violation(
            f"It is a Git LFS pointer: the {size(pointer[1])} that it stands for were never downloaded.",
            "The repository was cloned without LFS. Run `git lfs install` and `git lfs pull` in it.",
            f"{pointer[1]:,} bytes with the SHA-256 {pointer[0]}",
            f"{file.size:,} bytes",
        )


def references(inventory: Inventory) -> Iterator[Reference]:
    """The commit that is checked out, where the root is a clone."""
    if not (inventory.root / ".git/HEAD").is_file():
        return
    remedy = "Restore it with `git checkout` and `git lfs pull`."
    reference = Reference("the Git commit", remedy, converts_line_endings=True)
    try:
        for listed, blob_id, content in _committed(inventory.root / ".git"):
            if (name := reference.name_listed(inventory, "", listed)) and inventory.covers(name):
                pointer = pointer_in(content)
                claim = Claim(name, "sha256", *pointer) if pointer else Claim(name, GIT_BLOB, blob_id, len(content))
                reference.claims.append(claim)
    except Exception as error:  # dulwich has no one type for a damaged repository
        message = f"The commit that is checked out could not be read, so it gives no digests: {first_line(error)}"
        reference.ledger.add(".git", "warning", message, "Clone the repository again.")
        reference.claims.clear()
    yield reference


def _committed(git: Path) -> Iterator[tuple[str, str, bytes]]:
    """Each file's path, blob id and content."""
    from dulwich.object_store import DiskObjectStore, iter_tree_contents
    from dulwich.objects import Commit
    from dulwich.refs import HEADREF, DiskRefsContainer

    if not all(stat.S_ISREG(path.lstat().st_mode) for name, path in walk(git).items() if not name.startswith("hooks/")):
        raise ValueError("it holds a link or a pipe")
    store = DiskObjectStore(git / "objects")
    try:
        if not isinstance(commit := store[DiskRefsContainer(git)[HEADREF]], Commit):
            raise ValueError("HEAD is not a commit")
        for entry in iter_tree_contents(store, commit.tree):
            if stat.S_ISREG(entry.mode):
                yield os.fsdecode(entry.path), entry.sha.decode(), store.get_raw(entry.sha)[1]
    finally:
        store.close()
