"""A GGUF file's metadata as llama.cpp's arguments change it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from engine.compare.sources.gguf_file import GgufFile

_TYPES: dict[str, Callable[[str], object]] = {"int": int, "float": float, "bool": "true".__eq__, "str": str}
# Each flag's key after the architecture's name, and how its value is read.
_FLAGS: dict[str, tuple[str, Callable[[str], object]]] = {
    "--rope-freq-base": ("rope.freq_base", float),
    "--rope-scaling": ("rope.scaling.type", str),
    "--rope-scale": ("rope.scaling.factor", float),
    "--rope-freq-scale": ("rope.scaling.factor", lambda value: 1 / float(value)),
    "--yarn-orig-ctx": ("rope.scaling.original_context_length", int),
}


def with_overrides(file: GgufFile, arguments: Sequence[str]) -> dict[str, Any]:
    metadata = dict(file.metadata)
    for flag, value in pairwise(arguments):
        with suppress(KeyError, ValueError, ZeroDivisionError):  # llama.cpp itself says what is wrong with those
            if flag == "--override-kv":
                for override in value.split(","):
                    key, _, typed = override.partition("=")
                    kind, _, text = typed.partition(":")
                    metadata[key] = _TYPES[kind](text)
            elif flag in _FLAGS:
                key, read = _FLAGS[flag]
                metadata[f"{file.architecture}.{key}"] = read(value)
    return metadata
