"""JSON is parsed and written strictly. NaN, infinities, overflowing numbers and lone surrogates are errors."""

import codecs
import json
import re
from collections import Counter
from itertools import chain
from typing import Any, TypeVar

import msgspec

from engine.core.errors import AnchorscopeError

T = TypeVar("T")

MAX_DEPTH = 64  # of arrays and objects; a tokenizer or a signature nests about 10 deep

_TAGGED_FLOATS = [{"__float__": name} for name in ("Infinity", "-Infinity", "NaN")]  # as transformers 5 writes them
_REPAIR = "Correct it, or get the file again."


def parse(data: bytes | str, where: str) -> Any:
    """Parse JSON. `where` names the file or line in messages. Bytes must be UTF-8 with no byte-order mark."""
    try:
        value = msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise _malformed(data, where, error) from error
    except RecursionError as error:
        raise _too_deep(where) from error
    brackets = data.count("[") + data.count("{") if isinstance(data, str) else data.count(b"[") + data.count(b"{")
    if brackets > MAX_DEPTH:
        check_depth(value, where)
    return value


def parse_settings(data: bytes | str, where: str) -> Any:
    """Parse a model's config as transformers does, which takes NaN and Infinity. Mamba-2's configs hold those."""

    def untagged(record: dict[str, Any]) -> Any:
        return float(record["__float__"]) if record in _TAGGED_FLOATS else record

    try:
        value = json.loads(data, object_hook=untagged)
    except ValueError as error:
        raise AnchorscopeError(f"{where} is not valid JSON: {error}.", _REPAIR) from error
    except RecursionError as error:
        raise _too_deep(where) from error
    check_depth(value, where)
    return value


def with_tagged_floats(value: Any) -> Any:
    """Make settings fit for strict JSON, by spelling NaN and Infinity in the way that `parse_settings` reads."""
    return json.loads(json.dumps(value), parse_constant=lambda name: {"__float__": name})


def check_depth(value: Any, where: str) -> None:
    """Refuse parsed JSON or TOML that is too deep for the code that walks it."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nests = [part.values() if type(part) is dict else part for part in level if type(part) in (dict, list)]
        if not nests:
            return
        level = list(chain.from_iterable(nests))
    raise _too_deep(where)


def _too_deep(where: str) -> AnchorscopeError:
    return AnchorscopeError(f"{where} is nested too deeply; the limit is {MAX_DEPTH} levels.", _REPAIR)


def _malformed(data: bytes | str, where: str, error: Exception) -> AnchorscopeError:
    if isinstance(data, bytes) and data.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return AnchorscopeError(
            f"{where} starts with a byte-order mark, which its format forbids.",
            "An editor probably saved it again. Use the original file.",
        )
    reason = str(error).removeprefix("JSON is malformed: ")
    if isinstance(error, UnicodeError):
        reason = "it is not UTF-8"
    elif re.search(r"[:,\[]\s*-?(NaN|Infinity)\b", data if isinstance(data, str) else data.decode("latin-1")):
        reason = "it holds NaN or Infinity"
    return AnchorscopeError(f"{where} is not valid JSON: {reason[0].lower()}{reason[1:]}.", _REPAIR)


def parse_strict(data: bytes, where: str) -> Any:
    """Parse a document bound by a hash: UTF-8 with no byte-order mark, and no key twice."""

    def refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
        for key, times in Counter(key for key, _ in pairs).items():
            if times > 1:
                raise AnchorscopeError(f"{where} repeats the key {key!r}.", _REPAIR)

    value = parse(data, where)
    json.loads(data, object_pairs_hook=refuse_repeats)
    return value


def convert(value: Any, schema: type[T], where: str) -> T:
    """Check parsed JSON against a typed schema."""
    try:
        return msgspec.convert(value, schema)
    except msgspec.ValidationError as error:
        reason = str(error).replace("`$.", "`").replace("`$[", "`[").replace(" - at ", " at ")
        raise AnchorscopeError(f"{where}: {reason[0].lower()}{reason[1:]}.", _REPAIR) from error


def convert_record(value: Any, schema: type[T], where: str) -> T:
    """Convert a record that another program exported, in which 950.0 is a whole number, and null is no value."""
    try:
        return msgspec.convert(value, schema)
    except msgspec.ValidationError:
        return convert(_tidied(value), schema, where)


def _tidied(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _tidied(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_tidied(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def dumps(value: Any, indent: int | None = None) -> str:
    """Write plain values and dataclasses as strict JSON. It is ASCII, so it survives any console."""
    separators = (",", ": " if indent else ":")
    return json.dumps(msgspec.to_builtins(value), allow_nan=False, indent=indent, separators=separators)
