"""hf2q's hashes of token ids, which name a prefix or a continuation in every comparison."""

import struct
from collections.abc import Sequence

import numpy as np

from engine.core.hashing import hash_bytes

Tokens = Sequence[int] | np.ndarray


def prefix_hash(tokens: Tokens) -> str:
    return _hash(b"hf2q-teacher-prefix-token-ids-v1", tokens)


def trajectory_hash(tokens: Tokens) -> str:
    return _hash(b"hf2q-exact-teacher-greedy-tokens-v1", tokens)


def example_hash(stable_id: str, tokens: Tokens) -> str:
    name = stable_id.encode()
    return _hash(b"hf2q-token-ids-v1" + struct.pack("<I", len(name)) + name, tokens)


def _hash(tag: bytes, tokens: Tokens) -> str:
    return hash_bytes(tag + struct.pack("<Q", len(tokens)) + np.asarray(tokens, "<u4").tobytes())
