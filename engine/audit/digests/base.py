"""A source of digests makes claims about files. This module holds both classes, and the algorithms that they use."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from engine.audit.inventory import Inventory, lies_in
from engine.core.findings import GET_IT_AGAIN, AuditLog, Finding

GIT_BLOB = "git"
TITLES = {
    "md5": "MD5",
    "sha1": "SHA-1",
    GIT_BLOB: "Git SHA-1",
    **{f"sha{bits}": f"SHA-{bits}" for bits in (224, 256, 384, 512)},
    **{f"sha3_{bits}": f"SHA3-{bits}" for bits in (224, 256, 384, 512)},
    "blake2b": "BLAKE2b",
    "blake2s": "BLAKE2s",
    "blake3": "BLAKE3",
}
# The algorithms whose digests have each number of digits, with the most usual first.
SAME_LENGTH = {
    32: ("md5",),
    40: ("sha1", GIT_BLOB),
    56: ("sha224", "sha3_224"),
    64: ("sha256", "blake3", "sha3_256"),
    96: ("sha384", "sha3_384"),
    128: ("sha512", "blake2b", "sha3_512"),
}
WEAK = ("md5", "sha1", GIT_BLOB)


@dataclass(frozen=True, slots=True)
class Claim:
    """A claim is the digest, and perhaps the size, that a source says a file has."""

    name: str
    algorithm: str  # a key of `TITLES`
    digest: str
    size: int | None = None
    shard_bytes: int = 0  # if set, `digest` is the SHA-256 of the digests of pieces this long
    is_guess: bool = False  # the layout leaves `name` in doubt, so the file that has the digest takes it

    @property
    def method(self) -> tuple[str, int]:
        return self.algorithm, self.shard_bytes

    def of(self, name: str) -> "Claim":
        return replace(self, name=name)


@dataclass(eq=False)
class DigestSource:
    """It is a checksum list, a signature or a tool's record. `audit_log` holds what was found about it."""

    title: str  # as it reads in "matches ..."
    remedy: str = GET_IT_AGAIN
    claims: list[Claim] = field(default_factory=list)
    unnamed: list[Claim] = field(default_factory=list)  # tied to no file here, until one is found to have the digest
    audit_log: AuditLog = field(default_factory=AuditLog)
    folder: str | None = None  # the folder that it is meant to list in full, if any
    is_signature: bool = False  # so a file in `folder` that it does not list is a failure
    is_pinned: bool = False  # the user gave its own digest, so it speaks for the whole folder
    is_advisory: bool = False  # nobody offered it as a list, so it can vouch for a file but cannot fail one
    guesses_algorithm: bool = False  # from the length of a digest alone
    exempt: list[str] = field(default_factory=list)  # files and folders that it leaves out on purpose
    skips_empty_files: bool = False
    converts_line_endings: bool = False  # its tool may rewrite them by design
    may_lack_files: list[str] = field(default_factory=list)  # repositories of which it knows only the files here
    remote_files: list[str] = field(default_factory=list)  # every file that its source has, downloaded or not
    origin: Literal["tool", "inside", "outside"] = "tool"  # where a list or a signature lies, if it is one
    signer: str = ""  # the SHA-256 of the user's key, if that key signed it
    unassigned_digest: str = ""  # a SHA-256 that may be any file's; `claims` is a guess until the files are hashed
    doubted: list[Finding] = field(default_factory=list)  # the files that an advisory source gives another digest
    listing_of: str = ""  # the Hugging Face repository that was asked for it, as NAME@COMMIT

    def name_listed(self, inventory: Inventory, folder: str, listed: str) -> str | None:
        """Find the name of a listed path. One that leaves the folder is a failure, and is never read."""
        if (name := inventory.locate(folder, listed)) is None:
            message = f"{self.title} lists a path that leaves the folder; it was not read."
            self.audit_log.add(listed, "failed", message, "Do not trust this list.")
        return name

    def exempts(self, name: str, *, is_empty: bool) -> bool:
        """Say whether it leaves out a file of its folder on purpose."""
        return (is_empty and self.skips_empty_files) or any(lies_in(name, exempt) for exempt in self.exempt)


class Hasher(Protocol):
    def update(self, data: memoryview, /) -> object: ...

    def hexdigest(self) -> str: ...


def new_hasher(algorithm: str, file_size: int = 0, shard_bytes: int = 0) -> Hasher:
    if shard_bytes:
        return _Sharded(algorithm, shard_bytes)
    if algorithm == GIT_BLOB:
        return hashlib.sha1(b"blob %d\0" % file_size, usedforsecurity=False)
    if algorithm == "blake3":
        from blake3 import blake3

        return blake3()
    return hashlib.new(algorithm, usedforsecurity=False)


def of_digests(digests: list[str]) -> str:
    """Give the SHA-256 of the raw digests, joined in order."""
    return hashlib.sha256(bytes.fromhex("".join(digests))).hexdigest()


class _Sharded:
    def __init__(self, algorithm: str, shard_bytes: int) -> None:
        self._algorithm, self._shard_bytes = algorithm, shard_bytes
        self._shards: list[Hasher] = []
        self._room = 0

    def update(self, data: memoryview, /) -> None:
        while data:
            if not self._room:
                self._shards.append(new_hasher(self._algorithm))
                self._room = self._shard_bytes
            piece, data = data[: self._room], data[self._room :]
            self._shards[-1].update(piece)
            self._room -= len(piece)

    def hexdigest(self) -> str:
        return of_digests([shard.hexdigest() for shard in self._shards])
