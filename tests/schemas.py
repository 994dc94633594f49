"""A schema maps each path of saved keys to its type, and names no class or module.

In a path, `[]` is any item of a list, `[0]` is the first item of a tuple, `{}` is any value of a map and `{key}` is
any of its keys. A type is one or more alternatives, joined by ` | `. A fixed value is written as JSON.
"""

import json
from collections import defaultdict
from itertools import count

import msgspec.inspect as types
import numpy as np

OR = " | "
_WORDS = {
    types.NoneType: "null",
    types.BoolType: "bool",
    types.IntType: "int",
    types.FloatType: "float",
    types.StrType: "str",
    types.BytesType: "bytes",
    types.AnyType: "any",
    types.ListType: "list",
    types.VarTupleType: "list",
    types.SetType: "set",
    types.FrozenSetType: "set",
}
# The Python types that JSON gives for each word. An array is the name of its member, and bytes are base64.
_PARSED = {
    "null": (type(None),),
    "bool": (bool,),
    "int": (int,),
    "float": (float, int),
    "str": (str,),
    "bytes": (str,),
    "array": (str,),
    "list": (list,),
    "set": (list,),
    "tuple": (list,),
    "map": (dict,),
    "object": (dict,),
}


def describe(python_type, root):
    """Derive the schema of a value of this type that is saved under the key `root`."""
    schema = defaultdict(set)

    def visit(info, path):
        match info:
            case types.UnionType():
                for alternative in info.types:
                    visit(alternative, path)
            case types.LiteralType():
                schema[path] |= {json.dumps(value) for value in info.values}
            case types.EnumType():
                schema[path] |= {json.dumps(member.value) for member in info.cls}
            case types.CustomType(cls=np.ndarray):
                schema[path].add("array")
            case types.DataclassType():
                schema[path].add("object")
                for field in info.fields:
                    visit(field.type, f"{path}.{field.encode_name}")
            case types.DictType():
                schema[path].add("map")
                visit(info.key_type, path + "{key}")
                visit(info.value_type, path + "{}")
            case types.TupleType():
                schema[path].add("tuple")
                for place, item in enumerate(info.item_types):
                    visit(item, f"{path}[{place}]")
            case _:
                assert type(info) in _WORDS, f"{path} is a {info}, which a saved file cannot hold."
                schema[path].add(_WORDS[type(info)])
                if isinstance(info, types.CollectionType):
                    visit(info.item_type, path + "[]")

    visit(types.type_info(python_type), root)
    return {path: OR.join(sorted(schema[path])) for path in sorted(schema)}


def differences(recorded, current):
    lines = []
    for path in sorted(recorded | current):
        if path not in current:
            lines.append(f"removed {path}")
        elif path not in recorded:
            lines.append(f"added {path}")
        elif recorded[path] != current[path]:
            lines.append(f"retyped {path}: it was {recorded[path]}, and is {current[path]}")
    return lines


def _keys_of(schema, path):
    below = (other.removeprefix(path + ".") for other in schema if other.startswith(path + "."))
    return [key for key in below if key.isidentifier()]


def _items_of(schema, path):
    return [item for place in range(len(schema)) if (item := f"{path}[{place}]") in schema]


def samples(schema, root):
    """Yield values in which, between them, each path takes each of its alternatives. No two numbers or texts agree."""

    def build(path, choice):
        alternatives = schema[path].split(OR)
        word = choice.get(path) or max(alternatives, key=lambda word: (word == "object", word != "null"))
        match word:
            case "object":
                return {key: build(f"{path}.{key}", choice) for key in _keys_of(schema, path)}
            case "map":
                return {str(build(path + "{key}", choice)): build(path + "{}", choice)}
            case "tuple":
                return [build(item, choice) for item in _items_of(schema, path)]
            case "list" | "set":
                return [build(path + "[]", choice)]
            case "bool":
                return True
            case "int":
                return next(numbers)
            case "float":
                return next(numbers) + 0.5
            case "str" | "bytes" | "array" | "any":
                return f"{next(numbers):04}"
        return json.loads(word)

    numbers = count(2)
    yield build(root, {})
    for path, words in schema.items():
        if len(alternatives := words.replace("bool", "true | false").split(OR)) > 1:
            yield from (build(root, {path: word}) for word in alternatives)


def misfits(value, schema, path):
    """Yield a line for each way in which a JSON value departs from the schema."""
    alternatives = schema[path].split(OR)
    word = next((word for word in alternatives if type(value) in _PARSED.get(word, ())), None)
    match word:
        case "object":
            keys = _keys_of(schema, path)
            yield from (f"{path}.{key} is missing" for key in keys if key not in value)
            yield from (f"{path}.{key} is left over" for key in value if key not in keys)
            for key in value.keys() & keys:
                yield from misfits(value[key], schema, f"{path}.{key}")
        case "map":
            has_number_keys = schema[path + "{key}"] == "int"
            for key, item in value.items():
                yield from misfits(int(key) if has_number_keys else key, schema, path + "{key}")
                yield from misfits(item, schema, path + "{}")
        case "tuple" if len(value) != len(_items_of(schema, path)):
            yield f"{path} has {len(value)} items"
        case "tuple":
            for place, item in enumerate(value):
                yield from misfits(item, schema, f"{path}[{place}]")
        case "list" | "set":
            for item in value:
                yield from misfits(item, schema, path + "[]")
        case None if "any" not in alternatives and json.dumps(value) not in alternatives:
            yield f"{path} is not {schema[path]}"
