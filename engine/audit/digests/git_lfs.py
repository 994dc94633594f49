"""This module reads digests from a clone's commit and LFS pointers. Git is never run: its settings can run code."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

from engine.audit.digests.base import GIT_BLOB, Claim, DigestSource
from engine.audit.inventory import MAX_FILES, Inventory
from engine.audit.weights.kinds import lfs_pointer_in
from engine.core.errors import first_line
from engine.core.files import walk
from engine.core.progress import Progress


def find_sources(inventory: Inventory, progress: Progress) -> Iterator[DigestSource]:
    """Read the commit that is checked out, if the root is a clone."""
    if not (inventory.root / ".git/HEAD").is_file():
        return
    remedy = "Restore it with `git checkout` and `git lfs pull`."
    source = DigestSource("the Git commit", remedy, converts_line_endings=True)
    progress.stage("Reading the Git commit")
    try:
        for listed, blob_id, read in _committed(inventory.root / ".git"):
            progress.check()
            if (name := source.name_listed(inventory, "", listed)) and inventory.covers(name):
                pointer = lfs_pointer_in(content := read()[1])
                claim = Claim(name, "sha256", *pointer) if pointer else Claim(name, GIT_BLOB, blob_id, len(content))
                source.claims.append(claim)
    except Exception as error:  # dulwich has no one type for a damaged repository
        message = f"The commit that is checked out could not be read, so it gives no digests: {first_line(error)}"
        source.audit_log.add(".git", "warning", message, "Clone the repository again.")
        source.claims.clear()
    yield source


def _committed(git: Path) -> Iterator[tuple[str, str, Callable[[], tuple[int, bytes]]]]:
    """Give each committed file's path and blob id, and a function that reads its type and content."""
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
