"""A menu lists the types that each tensor of a file may take, with their sizes. It needs no pass of the model."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from engine.compare.analysis.prices import require_room
from engine.compare.sources.gguf_file import FLOAT_TYPES, GgufFile
from engine.core.errors import AnchorscopeError
from engine.core.wording import visible

# These search a codebook, which is slow, and llama-quantize makes them only with an importance matrix.
CODEBOOK_TYPES = "IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS"
TYPES = (
    *CODEBOOK_TYPES,
    *("Q2_K", "IQ3_S", "Q3_K", "IQ4_XS", "IQ4_NL", "Q4_0", "Q4_K", "Q4_1", "Q5_0", "Q5_K", "Q5_1", "Q6_K", "Q8_0"),
)
SAFE_TYPE = "Q8_0"  # for a tensor that could not be priced

_REACH_BITS = 1.5  # a codebook type this far below a file's mean is almost never chosen
_ADDED_KEYS_BYTES = 640  # llama-quantize adds six, and cuts the two strings among them at 127 bytes


def read_pins(pins: Sequence[str]) -> list[tuple[re.Pattern[str], str]]:
    read = []
    for pin in pins:
        pattern, _, kind = pin.rpartition("=")
        if not pattern or kind.upper() not in (*TYPES, *FLOAT_TYPES):
            raise AnchorscopeError(
                f"The pin “{visible(pin)}” is not a pattern and a tensor's type, such as attn_v=q6_k.",
                f"The types are {', '.join([*TYPES, *FLOAT_TYPES])}.",
            )
        try:
            read.append((re.compile(pattern), kind.upper()))
        except re.error as error:
            raise AnchorscopeError(
                f"The pin “{visible(pin)}” has no regular expression before its type: {error}.",
                "Write .* for any text.",
            ) from error
    return read


@dataclass(frozen=True, eq=False)
class Menu:
    file: GgufFile
    names: Sequence[str]  # of the tensors that llama-quantize would quantise
    with_imatrix: Collection[str]
    pins: Sequence[tuple[re.Pattern[str], str]] = ()
    left_out: Collection[str] = ()  # types

    def types_of(self, name: str) -> list[str]:
        """List those that fit its rows, so that none falls back to another."""
        width, own = self.file.tensors[name].shape[-1], self.file.tensors[name].type
        barred = self.left_out if name in self.with_imatrix else CODEBOOK_TYPES
        usable = [kind for kind in TYPES if kind not in barred]
        return [*(kind for kind in usable if width % _block_of(kind)[0] == 0), *dict.fromkeys([own, "F16"])]

    def bytes_of(self, name: str, kind: str) -> int:
        weights, byte_count = _block_of(kind)
        return self._padded(self.file.tensors[name].elements // weights * byte_count)

    def size_of(self, types: Mapping[str, str]) -> int:
        """Give the most bytes that a file has whose tensors are as they were, but for these."""
        tensors = self.file.tensors
        return self.fixed_bytes + sum(self.bytes_of(name, types.get(name, tensors[name].type)) for name in self.names)

    @cached_property
    def fixed_bytes(self) -> int:
        headers = sum(part.tensors[0].start if part.tensors else part.path.stat().st_size for part in self.file.headers)
        others = (self.file.tensors[name] for name in self.file.tensors.keys() - set(self.names))
        return self._padded(headers + _ADDED_KEYS_BYTES) + sum(self._padded(one.byte_count) for one in others)

    @cached_property
    def pinned(self) -> dict[str, str]:
        """The first pin that matches a tensor holds. A whole name means that tensor alone, and not attn_output too."""
        pinned: dict[str, str] = {}
        for pattern, kind in self.pins:
            whole = [name for name in self.names if pattern.fullmatch(name) or f"{pattern.pattern}.weight" == name]
            if not (names := whole or [name for name in self.names if pattern.search(name)]):
                raise AnchorscopeError(
                    f"The pin “{visible(pattern.pattern)}” matches no tensor that can be quantised.",
                    f"They have names such as {self.names[0]} and {self.names[-1]}.",
                )
            if all(pinned.get(name, kind) != kind for name in names):
                raise AnchorscopeError(
                    f"The pin “{visible(pattern.pattern)}” would do nothing, since earlier pins hide it.",
                    "Put the narrower pin first.",
                )
            pinned = dict.fromkeys(names, kind) | pinned
        for name, kind in pinned.items():
            if kind not in (*self.types_of(name), *FLOAT_TYPES):
                width, block = self.file.tensors[name].shape[-1], _block_of(kind)[0]
                why = f"its rows have {width:,} weights, which do not divide into blocks of {block}"
                raise AnchorscopeError(
                    f"{name} cannot be {kind}: {why if width % block else 'the importance matrix does not cover it'}.",
                    f"It can be {', '.join(self.types_of(name))}.",
                )
        return pinned

    def for_size(self, limit: int) -> "Menu":
        """Refuse a size that is impossible, and leave out the slow types that it has no use for."""
        require_room(limit, self.smallest, is_pinned=bool(self.pinned))
        bits = 8 * (limit - self.fixed_bytes) / sum(self.file.tensors[name].elements for name in self.names)
        shorter = self._from_bits(bits - _REACH_BITS)
        return shorter if 1.05 * shorter.smallest < limit else self  # narrow matrices cannot go below 4.5 bits

    def for_kl(self, kl: float) -> "Menu":
        """Even the largest models are far from a KL of 0.02 at two bits, and from 0.2 at one."""
        return self._from_bits(3 if kl < 0.02 else 2 if kl < 0.2 else 0)

    def _from_bits(self, least: float) -> "Menu":
        distant = (kind for kind in CODEBOOK_TYPES if bits_of(kind) < least)
        return replace(self, left_out=[kind for kind in distant if kind not in self.pinned.values()])

    @property
    def smallest(self) -> int:
        least = {name: min(self.types_of(name), key=bits_of) for name in self.names}
        return self.size_of(least | self.pinned)

    def _padded(self, byte_count: int) -> int:
        alignment: int = self.file.metadata.get("general.alignment", 32)
        return byte_count + -byte_count % alignment


def bits_of(kind: str) -> float:
    weights, byte_count = _block_of(kind)
    return 8 * byte_count / weights


def _block_of(kind: str) -> tuple[int, int]:
    """Give the weights and the bytes of one block."""
    import gguf

    return gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
