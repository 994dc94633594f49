"""A model's JSON and text files."""

import json
import math
import re
from typing import Any

from engine.audit.inventory import File
from engine.audit.weights.kinds import INDEX
from engine.core import jsonio
from engine.core.files import read_bytes, read_text
from engine.core.findings import AuditLog, Violation
from engine.core.wording import count

MAX_BYTES = 2**28

_JSON = re.compile(
    r"(\w+_)?config(_\w+)?\.json|(tokenizer|special_tokens_map|added_tokens|vocab|modules|chat_template|model_index)\.json"
)
_LOADED = re.compile(
    r"((tokenizer|generation|preprocessor|processor|adapter|sentence_bert)_)?config\.json|tokenizer\.model"
    r"|(tokenizer|special_tokens_map|added_tokens|vocab|modules|chat_template|model_index)\.json"
)
_VOCABULARIES = ("tokenizer.json", "vocab.json")
_MOST_ITEMS, _FIRST_ITEMS = 200, 16


def is_json(file: File) -> bool:
    return bool(_JSON.fullmatch(file.base_name) or INDEX.fullmatch(file.base_name))


def is_text(file: File) -> bool:
    return file.base_name in ("vocab.txt", "merges.txt") or file.suffix == ".jinja"


def is_loaded(file: File) -> bool:
    """Whether loading a model reads it, besides the weights."""
    return bool(_LOADED.fullmatch(file.base_name) or INDEX.fullmatch(file.base_name)) or is_text(file)


def read_json(file: File, hindrances: AuditLog) -> Any:
    """Unlike `jsonio`, this accepts Infinity, which transformers writes in some configs."""
    text = read_text(file.path, MAX_BYTES)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        reason = f"{error.msg.lower()} at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise Violation(
            f"It is not valid JSON{': ' * bool(reason)}{reason.replace(' at at ', ' at ')}.",
            "It was cut short or badly edited. Get the file again.",
        ) from error
    jsonio.check_depth(document, "It")
    if not isinstance(document, list if file.base_name == "modules.json" else dict):
        raise Violation("It is JSON, but not of the kind that its name promises.")
    is_plain = text.encode().translate(None, b"\n") == read_bytes(file.path, MAX_BYTES).translate(None, b"\r\n")
    if is_loaded(file) and not is_plain:
        message = f"{file.name} is not plain UTF-8, so transformers will not load it."
        hindrances.add(file.name, "warning", message, "Get it again, or save it as UTF-8 with no byte-order mark.")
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
