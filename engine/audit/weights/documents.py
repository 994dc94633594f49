"""A model's JSON and text files, read as its loaders read them."""

import json
import math
import re
from typing import Any

from engine.audit.download.inventory import File
from engine.audit.weights.shards import INDEX
from engine.core.files import read_bytes
from engine.core.findings import Violation
from engine.core.wording import count

MAX_BYTES = 2**28
MAX_NESTING = 32

_JSON = re.compile(
    r"(\w+_)?config(_\w+)?\.json|(tokenizer|special_tokens_map|added_tokens|vocab|modules|chat_template|model_index)\.json"
)
_VOCABULARIES = ("tokenizer.json", "vocab.json")
_MOST_ITEMS, _FIRST_ITEMS = 200, 16


def is_json(file: File) -> bool:
    return bool(_JSON.fullmatch(file.base_name) or INDEX.fullmatch(file.base_name))


def is_text(file: File) -> bool:
    return file.base_name in ("vocab.txt", "merges.txt") or file.suffix == ".jinja"


def read_json(file: File) -> Any:
    """Unlike `jsonio`, this accepts Infinity, which transformers writes in some configs."""
    try:
        document = json.loads(read_bytes(file.path, MAX_BYTES))
    except (ValueError, RecursionError) as error:
        reason = f"{error.msg.lower()} at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise Violation(
            f"It is not valid JSON{': ' * bool(reason)}{reason.replace(' at at ', ' at ')}.",
            "It was cut short or badly edited. Get the file again.",
        ) from error
    level = [document]
    for _ in range(MAX_NESTING):
        inner = (
            value.values() if isinstance(value, dict) else value for value in level if isinstance(value, dict | list)
        )
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    if level:
        raise Violation(f"It is nested more than {MAX_NESTING} deep.")
    if not isinstance(document, list if file.base_name == "modules.json" else dict):
        raise Violation("It is JSON, but not of the kind that its name promises.")
    return document


def is_worth_showing(name: str) -> bool:
    return name not in _VOCABULARIES and not INDEX.fullmatch(name)


def abridged(value: Any) -> Any:
    """A document to keep with a result: strict JSON, with only the start of each long array."""
    if isinstance(value, dict):
        return {key: abridged(item) for key, item in value.items()}
    if isinstance(value, list) and len(value) > _MOST_ITEMS:
        return f"{count(len(value), 'item')}: {json.dumps(value[:_FIRST_ITEMS], ensure_ascii=False)[:-1]}, …]"
    if isinstance(value, list):
        return [abridged(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
