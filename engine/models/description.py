"""A description holds what a model says of itself, in one form for a folder and for a GGUF file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from engine.models.conventions import gguf_tokenizer
from engine.models.conventions.settings import SIZES

CHAT_TEMPLATE = "chat_template"
CONTROL_TOKENS = "control tokens"

_GGUF_TOKENS, _GGUF_MERGES, _GGUF_TYPES = (f"tokenizer.ggml.{name}" for name in ("tokens", "merges", "token_type"))
_GGUF_ROLES = {"padding": "pad", "unknown": "unk", "seperator": "sep", "separator": "sep"}
_LONGEST_KEY = 256  # a key is repeated in the name of everything under it
_TOKENIZER_DOCUMENTS = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_NOT_CONFIG = (*_TOKENIZER_DOCUMENTS, "vocab.json", "chat_template.json")


@dataclass(eq=False)
class Description:
    config: dict[str, Any] = field(default_factory=dict)  # by dotted key
    sizes: dict[str, tuple[str, int]] = field(default_factory=dict)  # the key and the value of each of `SIZES`
    tokens: dict[int, str] = field(default_factory=dict)
    merges: list[str] = field(default_factory=list)
    tokenizer: dict[str, Any] = field(default_factory=dict)  # its other rules, by dotted key
    special_tokens: dict[str, str] = field(default_factory=dict)  # by role
    special_ids: dict[str, list[int]] = field(default_factory=dict)  # by the key that gives them
    chat_templates: dict[str, str] = field(default_factory=dict)


def of_gguf(metadata: Mapping[str, Any]) -> Description:
    found = Description(tokens=dict(enumerate(map(str, _list(metadata.get(_GGUF_TOKENS))))))
    found.merges = [str(merge) for merge in _list(metadata.get(_GGUF_MERGES))]
    for label, (_, name) in SIZES.items():
        if type(value := metadata.get(key := f"{metadata.get('general.architecture')}.{name}")) is int:
            found.sizes[label] = key, value
    for key, value in metadata.items():
        if key.startswith(f"tokenizer.{CHAT_TEMPLATE}") and isinstance(value, str):
            found.chat_templates[key.removeprefix("tokenizer.")] = value
        elif key.startswith("tokenizer.") and key.endswith("_token_id") and type(value) is int:
            role = key.rpartition(".")[2].removesuffix("_token_id")
            found.special_ids[key] = [value]
            found.special_tokens[f"{_GGUF_ROLES.get(role, role)}_token"] = found.tokens.get(value, f"id {value}")
        elif not key.startswith("split.") and key not in (_GGUF_TOKENS, _GGUF_MERGES):
            (found.tokenizer if key.startswith("tokenizer.") else found.config)[key] = value
    types = _list(metadata.get(_GGUF_TYPES))
    _note_control_tokens(found, [token for token, kind in enumerate(types) if kind == gguf_tokenizer.CONTROL])
    return found


def of_folder(documents: Mapping[str, Any], texts: Mapping[str, str]) -> Description:
    """Describe a model from its folder's JSON and text files, by name. A value of an unexpected type is passed over."""
    config, tokenizer, settings, special, added = (
        _dict(documents.get(name)) for name in ("config.json", *_TOKENIZER_DOCUMENTS)
    )
    found = Description(config=flatten(config))
    for name, document in documents.items():
        if name not in ("config.json", *_NOT_CONFIG) and ".index." not in name:
            found.config |= flatten(document, name.removesuffix(".json"))
    prefix = "text_config." if isinstance(config.get("text_config"), dict) else ""
    for label, (names, _) in SIZES.items():
        for key in (prefix + name for name in names):
            if whole := re.fullmatch(r"(\d{1,18})(\.0)?", str(found.config.get(key))):
                found.sizes.setdefault(label, (key, int(whole[1])))
    for key, value in found.config.items():
        if key.endswith(("bos_token_id", "eos_token_id", "pad_token_id")):
            found.special_ids[key] = [token for token in _list(value) or [value] if type(token) is int]
    model = _dict(tokenizer.get("model"))
    vocabulary = model.get("vocab") or documents.get("vocab.json") or texts.get("vocab.txt", "").split("\n")[:-1]
    found.tokens = _tokens_by_id(vocabulary) | _tokens_by_id(added)
    merges = _list(model.get("merges")) or [line for line in texts.get("merges.txt", "").split("\n")[1:] if line]
    found.merges = [" ".join(map(str, merge)) if isinstance(merge, list) else str(merge) for merge in merges]
    _add_tokens(found, tokenizer, settings)
    _add_settings(found, special | settings)
    found.tokenizer |= flatten({key: value for key, value in tokenizer.items() if key not in ("model", "added_tokens")})
    found.tokenizer |= flatten({key: value for key, value in model.items() if key not in ("vocab", "merges")}, "model")
    if isinstance(vocabulary, list) and (scores := [entry[1] for entry in vocabulary if len(_list(entry)) == 2]):
        found.tokenizer["model.scores"] = scores
    _add_templates(found, _dict(documents.get("chat_template.json")) | settings, texts)
    return found


def flatten(value: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(value, dict):
        return {prefix: value}
    if prefix:
        prefix += "."
    inner = (flatten(item, prefix + name[:_LONGEST_KEY]) for name, item in value.items())
    return {key: leaf for leaves in inner for key, leaf in leaves.items()}


def _tokens_by_id(vocabulary: Any) -> dict[int, str]:
    """A vocabulary maps spellings to ids, or lists spellings, each perhaps with a score."""
    if isinstance(vocabulary, dict):
        return {token: spelling for spelling, token in vocabulary.items() if type(token) is int}
    return {token: str(entry[0] if _list(entry) else entry) for token, entry in enumerate(_list(vocabulary))}


def _add_tokens(found: Description, tokenizer: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    decoder = _dict(settings.get("added_tokens_decoder"))
    added = {int(token): _dict(entry) for token, entry in decoder.items() if token.isdecimal() and len(token) < 12}
    added |= {
        entry["id"]: entry for entry in _list(tokenizer.get("added_tokens")) if type(_dict(entry).get("id")) is int
    }
    found.tokens |= {token: str(entry.get("content")) for token, entry in added.items()}
    _note_control_tokens(found, [token for token, entry in added.items() if entry.get("special")])


def _note_control_tokens(found: Description, tokens: list[int]) -> None:
    if tokens:
        found.special_tokens[CONTROL_TOKENS] = "\n".join(
            f"{token} {found.tokens.get(token)}" for token in sorted(tokens)
        )


def _add_settings(found: Description, settings: Mapping[str, Any]) -> None:
    for key, value in settings.items():
        spelling = _dict(value).get("content", value)
        if key.endswith("_token") and isinstance(spelling, str):
            found.special_tokens[key] = spelling
        elif key not in (CHAT_TEMPLATE, "added_tokens_decoder"):
            found.tokenizer |= flatten(value, key)


def _add_templates(found: Description, settings: Mapping[str, Any], texts: Mapping[str, str]) -> None:
    given = settings.get(CHAT_TEMPLATE)
    named = {str(_dict(entry).get("name")): _dict(entry).get("template") for entry in _list(given)} or {
        "default": given
    }
    for name, text in texts.items():  # a file of its own takes precedence, as it does in transformers
        if name.endswith(".jinja"):
            named["default" if name == f"{CHAT_TEMPLATE}.jinja" else name.removesuffix(".jinja")] = text
    for name, template in named.items():
        if isinstance(template, str):
            found.chat_templates[CHAT_TEMPLATE if name == "default" else f"{CHAT_TEMPLATE}.{name}"] = template


def _dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
