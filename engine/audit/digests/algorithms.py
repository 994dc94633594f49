"""The digests that lists, caches and signatures use."""

import hashlib
from typing import Protocol

GIT_BLOB = "git"
TITLES = {
    "md5": "MD5",
    "sha1": "SHA-1",
    GIT_BLOB: "Git SHA-1",
    **{f"sha{bits}": f"SHA-{bits}" for bits in (224, 256, 384, 512)},
    **{f"sha3_{bits}": f"SHA3-{bits}" for bits in (224, 256, 384, 512)},
    "blake2b": "BLAKE2b",
    "blake3": "BLAKE3",
}
WEAK = ("md5", "sha1", GIT_BLOB)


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
    """The SHA-256 of raw digests in order."""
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
