"""What lists, caches and signatures say that the files should be."""

from dataclasses import dataclass, field
from typing import Literal

from engine.audit.inventory import Inventory, lies_in
from engine.core.findings import GET_IT_AGAIN, AuditLog


@dataclass(frozen=True, slots=True)
class Claim:
    name: str
    algorithm: str  # a key of `algorithms.TITLES`
    digest: str
    size: int | None = None
    shard_bytes: int = 0  # if set, `digest` is the SHA-256 of the digests of pieces this long


@dataclass(eq=False)
class Reference:
    """One source of digests. `audit_log` holds what was found about the source itself."""

    title: str  # as it reads in "matches ..."
    remedy: str = GET_IT_AGAIN
    claims: list[Claim] = field(default_factory=list)
    audit_log: AuditLog = field(default_factory=AuditLog)
    folder: str | None = None  # the folder that it is meant to list in full, if any
    is_signature: bool = False  # so a file in `folder` that it does not list is a failure
    is_pinned: bool = False  # the user gave its own digest, so it speaks for the whole folder
    exempt: list[str] = field(default_factory=list)  # files and folders that it leaves out on purpose
    skips_empty_files: bool = False
    converts_line_endings: bool = False  # its tool may rewrite them by design
    may_lack_files: bool = False  # it speaks only of the files that are there
    offered: list[str] = field(default_factory=list)  # every file that its source has, downloaded or not
    origin: Literal["tool", "inside", "outside"] = "tool"  # where a list or a signature lies, if it is one
    signer: str = ""  # the SHA-256 of the user's key, if that key signed it
    sought: str = ""  # a SHA-256 that may be any file's; `claims` is then a guess, until the files are hashed

    def name_listed(self, inventory: Inventory, folder: str, listed: str) -> str | None:
        """The name of a listed path. One that leaves the folder is a failure, and is never read."""
        if (name := inventory.locate(folder, listed)) is None:
            message = f"{self.title} lists a path that leaves the folder; it was not read."
            self.audit_log.add(listed, "failed", message, "Do not trust this list.")
        return name

    def excuses(self, name: str, *, is_empty: bool) -> bool:
        """Whether it leaves out a file of its folder on purpose."""
        return (is_empty and self.skips_empty_files) or any(lies_in(name, exempt) for exempt in self.exempt)
