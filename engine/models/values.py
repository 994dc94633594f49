"""A tensor's bytes are decoded into numbers, a piece at a time."""

from functools import cache

import numpy as np

_PLAIN = {
    "BOOL": "u1",
    "BF16": "u2",
    **{f"{letter}{bits}": f"{letter.lower()}{bits // 8}" for letter in "IU" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"f{bits // 8}" for bits in (16, 32, 64)},
}
# Bits of mantissa, the exponent's bias, and the bytes that mean NaN.
_BYTE_FLOATS = {
    "F8_E4M3": (3, 7, [0x7F, 0xFF]),
    "F8_E5M2": (2, 15, [0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF]),
    "F8_E4M3FNUZ": (3, 8, [0x80]),
    "F8_E5M2FNUZ": (2, 16, [0x80]),
}
_POWER_OF_TWO = "F8_E8M0"


@cache
def block_of(type_name: str, is_big_endian: bool = False) -> tuple[int, int] | None:
    """Return the values and the bytes in a type's smallest whole piece, or None if it cannot be decoded."""
    if type_name in _PLAIN:
        return 1, np.dtype(_PLAIN[type_name]).itemsize
    if type_name in (*_BYTE_FLOATS, _POWER_OF_TWO):
        return 1, 1
    import gguf

    if is_big_endian or type_name not in gguf.GGMLQuantizationType.__members__:
        return None
    block = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type_name]]
    try:
        decode(type_name, bytes(block[1]))
    except NotImplementedError:
        return None
    return block


def decode(type_name: str, data: bytes | memoryview, is_big_endian: bool = False) -> np.ndarray:
    """Decode whole blocks of a type that `block_of` knows into a flat array."""
    if type_name in _PLAIN:
        values = np.frombuffer(data, "<>"[is_big_endian] + _PLAIN[type_name])
        return np.left_shift(values, 16, dtype=np.uint32).view(np.float32) if type_name == "BF16" else values
    raw = np.frombuffer(data, np.uint8)
    if type_name in (*_BYTE_FLOATS, _POWER_OF_TWO):
        return _value_of_each_byte(type_name).take(raw)
    import gguf

    with np.errstate(all="ignore"):  # a block whose scale is not finite gives values that are not
        return gguf.dequantize(raw, gguf.GGMLQuantizationType[type_name])


@cache
def _value_of_each_byte(type_name: str) -> np.ndarray:
    codes = np.arange(256)
    if type_name == _POWER_OF_TWO:
        return np.where(codes < 255, 2.0 ** (codes - 127), np.nan).astype(np.float32)
    mantissa_bits, bias, nans = _BYTE_FLOATS[type_name]
    exponent, mantissa = np.divmod(codes & 0x7F, 2**mantissa_bits)
    values = ((exponent > 0) + mantissa / 2**mantissa_bits) * 2.0 ** (np.maximum(exponent, 1) - bias)
    if type_name == "F8_E5M2":
        values[[0x7C, 0xFC]] = np.inf
    values[128:] *= -1
    values[nans] = np.nan
    return np.asarray(values, np.float32)


def is_integer(type_name: str) -> bool:
    return type_name != "BF16" and _PLAIN.get(type_name, "f")[0] in "iu"
