"""The text to score is a file's own, or one field of its records, joined."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from engine.compare.inputs.chat_records import is_chat
from engine.compare.inputs.containers import Contents, Warn, fields_of, key_of
from engine.compare.inputs.token_records import is_tokens
from engine.core.errors import AnchorscopeError
from engine.core.wording import count

AS_IT_STANDS = "none"  # in place of a field's name
TEXT_FIELDS = ("text", "content", "contents", "body", "document", "passage", "page_content", "article", "sentence")

_SAMPLED_RECORDS = 200
_LEAST_PROSE = 40  # characters in the mean value of a field, which sets it apart from names, labels and dates
_WHOLE = f"To score the file as it stands, give “{AS_IT_STANDS}” as the text field (--text-field)."


def read_texts(path: Path, wanted: str | None, most_bytes: int) -> Contents:
    names = (wanted,) if wanted else TEXT_FIELDS
    contents = Contents.read(path, names, most_bytes, as_it_stands=wanted == AS_IT_STANDS, other_way=_WHOLE)
    if not wanted and path.suffix.lower() == ".json" and _is_settings(contents):
        return read_texts(path, AS_IT_STANDS, most_bytes)
    return contents


def _is_settings(contents: Contents) -> bool:
    """One object with no text in it, such as a config, can only be meant as a sample of JSON."""
    if len(contents.records) != 1 or is_chat(value := contents.records[0][1]) or is_tokens(value):
        return False
    return not any(key in TEXT_FIELDS or len(text) >= _LEAST_PROSE for key, text in _texts_of(value).items())


def text_in(contents: Contents, wanted: str | None, warn: Warn) -> str:
    """Join the records into one text, so that short ones such as WikiText's lines still fill whole sequences."""
    name = contents.name
    if contents.text is not None:
        if wanted not in (None, AS_IT_STANDS):
            warn(f"{name} is plain text with no fields, so all of it was scored.")
        return contents.text
    records = [(where, _texts_of(value)) for where, value in contents.required_records('{"text": "…"}')]
    sample = [texts for _, texts in records if any(texts.values())][:_SAMPLED_RECORDS]
    key = key_of(wanted) if wanted else _evident_field(contents, sample, warn)
    if not any(texts.get(key) for _, texts in records):
        filled = fields_of({own: text for own, text in texts.items() if text} for texts in sample)
        raise AnchorscopeError(
            f"No record of {name} has text under “{key}”; they have it under {filled}.",
            "Give one of those as the text field (--text-field).",
        )
    if lacking := [where for where, texts in records if key not in texts]:
        warn(f"No text is under “{key}” in {count(len(lacking), 'record')}, left out from {lacking[0]} on.")
    return _joined([texts[key] for _, texts in records if key in texts])


def _texts_of(value: Any) -> dict[str, str]:
    """Give a record's texts by field. A bare string, or a list of them, counts as the field “text”."""
    return dict(_flattened(value if isinstance(value, dict) else {"text": value}, ""))


def _flattened(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, str):
            yield prefix + key, value
        elif isinstance(value, dict):
            yield from _flattened({key_of(inner): item for inner, item in value.items()}, f"{prefix}{key}.")
        elif isinstance(value, list) and value and all(isinstance(item, str) for item in value):
            yield prefix + key, _joined(value)


def _joined(texts: list[str]) -> str:
    """A text that ends its own line is followed directly by the next. After any other comes an empty line."""
    kept = [text.replace("\r\n", "\n").replace("\r", "\n") for text in texts if text.strip(" ")]
    return "".join([*(text if text.endswith("\n") else f"{text}\n\n" for text in kept[:-1]), *kept[-1:]])


def _evident_field(contents: Contents, sample: list[dict[str, str]], warn: Warn) -> str:
    name, first = contents.name, contents.records[0][1]
    keys = dict.fromkeys(key for texts in sample for key in texts)
    if "text" in keys:
        return "text"
    if is_chat(first):
        raise AnchorscopeError(
            f"{name} holds chats, not plain text.", "Give it as chats (--chat), or name a text field (--text-field)."
        )
    if is_tokens(first):
        raise AnchorscopeError(f"{name} holds token ids, not text.", "Give it as token ids (--tokens).")
    if len(usual := [key for key in keys if key in TEXT_FIELDS]) == 1:
        return usual[0]
    prose = [key for key in keys if sum(len(texts.get(key, "")) for texts in sample) >= _LEAST_PROSE * len(sample)]
    if len(prose) == 1 and not usual and re.fullmatch(r"[\w.]{1,30}", prose[0]):  # a sentence is no column's name
        warn(f"Of the fields of {name}, “{prose[0]}” was scored, as the only one with long texts.")
        return prose[0]
    if not keys:
        raise AnchorscopeError(f"No record of {name} holds any text.", _WHOLE)
    raise AnchorscopeError(
        f"{name} holds records, and it is not evident which field to score.",
        f"Name one of {fields_of(sample)} as the text field (--text-field). If those are not names, add a header "
        f"line. {_WHOLE}",
    )
