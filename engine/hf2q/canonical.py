"""A self-hash is taken over hf2q's canonical JSON."""

import json
from decimal import Decimal
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec

from engine.core.findings import require
from engine.core.hashing import hash_bytes

Document = TypeVar("Document", bound=msgspec.Struct)


def spell_float(value: float) -> str:
    """Lay out Python's shortest digits as Rust's serde_json does."""
    digits, _, exponent = repr(value).partition("e")
    if not exponent:
        return digits
    return format(Decimal(repr(value)), "f") if int(exponent) == -5 else f"{digits}e{int(exponent):+d}"


def file_bytes(document: msgspec.Struct) -> bytes:
    """Give the document as hf2q would write it."""
    return _spell(msgspec.to_builtins(document)).encode() + b"\n"


def self_hash(document: msgspec.Struct) -> str:
    """Hash the document without its last field, which is where that hash is recorded."""
    fields = msgspec.to_builtins(document)
    fields.popitem()
    return hash_bytes(_spell(fields).encode())


def recorded_hash(document: msgspec.Struct) -> str:
    digest: str = msgspec.structs.astuple(document)[-1]
    return digest


def seal(schema: type[Document], **fields: Any) -> Document:
    """Make a document with its self-hash. Fields that have only one legal value are filled in."""
    constants = {
        field.name: get_args(field.type)[0]
        for field in msgspec.structs.fields(schema)
        if get_origin(field.type) is Literal and len(get_args(field.type)) == 1
    }
    hash_field = schema.__struct_fields__[-1]
    draft = msgspec.convert(msgspec.to_builtins(constants | fields | {hash_field: "0" * 64}), schema)
    return msgspec.structs.replace(draft, **{hash_field: self_hash(draft)})


def _spell(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f'"{key}":{_spell(item)}' for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_spell, value)) + "]"
    if isinstance(value, float):
        return spell_float(value)
    if type(value) is int:
        require(value < 2**64, "An integer does not fit in 64 bits.")
        return str(value)
    return json.dumps(value, ensure_ascii=False)
