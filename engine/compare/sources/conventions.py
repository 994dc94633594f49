"""A model's conventions are its tokenizer, special tokens, chat template and config, held here as plain data."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import read_bytes, read_text
from engine.core.hashing import hash_bytes, hash_content
from engine.models import description, safetensors_header
from engine.models.conventions import contradictions, gguf_tokenizer, probes, settings, special_tokens
from engine.models.conventions.contradictions import Contradiction
from engine.models.conventions.settings import Settings
from engine.models.conventions.special_tokens import SpecialTokens
from engine.models.model_files import ModelFiles
from engine.models.tensors import WeightFile

# The name of a template in that file which differs from chat_template.jinja. transformers ignores it; others do not.
SHADOWED = "tokenizer_config.json"

_SPLITS_CONTROL = "split_special_tokens"
_HARMFUL_OPTIONS = {
    "truncation": "cuts texts short, by the truncation in its tokenizer.json",
    "padding": "pads texts, by the padding in its tokenizer.json",
    _SPLITS_CONTROL: f"reads the control tokens of a chat as text, by its {_SPLITS_CONTROL}",
}
_TOKENIZER = re.compile(r"tokenizer.*|vocab\..*|merges\.txt|.*tokens.*\.json|.*piece.*\.model")
_NOT_SPLITTING = re.compile(r"_token_id$|add_[be]os_token$")
_MAX_BYTES = 2**28


@dataclass(frozen=True)
class Passage:
    """A passage is a text for both sides to tokenize."""

    name: str
    text: str
    control: bool = False
    is_portable: bool = True  # whether transformers and llama.cpp split it alike when given the same tokenizer


@dataclass(frozen=True, eq=False)
class Conventions:
    engine: Literal["transformers", "llama.cpp"]
    tokenizer: str  # a hash of all that decides how it splits text; empty if it has no tokenizer
    lacks_pre_tokenizer: bool
    special: SpecialTokens
    templates: dict[str, str]  # by name; the usual one is "default"
    template_tokens: dict[str, str]  # what a template gets for `bos_token` and the like
    settings: Settings
    contradictions: tuple[Contradiction, ...] = ()
    faults: tuple[str, ...] = ()  # why an engine would refuse it, as a sentence without its subject
    added_tokens: dict[int, bool] = field(default_factory=dict)  # those matched whole, and whether replies hide each
    tokenizer_options: dict[str, str] = field(default_factory=dict)  # the harmful ones of a folder, and what each does
    decoded_probe: str = ""  # what a folder's tokenizer gives back for the probe's tokens
    # Only a capture has these, since it cannot tokenize: each passage, and its splits.
    passages: tuple[Passage, ...] = ()
    splits: list[list[np.ndarray]] = field(default_factory=list)

    def as_saved(self) -> "Conventions":
        """A capture is strict JSON, and a setting may be infinite."""
        return self._with_values(jsonio.with_tagged_floats)

    def as_restored(self) -> "Conventions":
        return self._with_values(lambda value: jsonio.parse_settings(jsonio.dumps(value), "A setting"))

    def _with_values(self, convert: Callable[[Any], Any]) -> "Conventions":
        converted = {label: replace(one, value=convert(one.value)) for label, one in self.settings.items()}
        return replace(self, settings=converted)


def conventions_of_folder(files: ModelFiles, config: Any, tokenizer: Any | None) -> Conventions:
    """`config` and `tokenizer` are transformers' own, so that what a file leaves out has its real default."""
    written = description.flatten(_document(files, "config.json") or {})
    resolved = description.flatten(jsonio.parse_settings(config.to_json_string(use_diff=False), "config.json"))
    generation = _document(files, "generation_config.json")
    resolved |= description.flatten(generation or {}, "generation_config")
    weights = [safetensors_header.read(files.files[name], name) for name in files.weights]
    is_broken = "generation_config.json" in files.files and generation is None
    faults = ("has a generation_config.json that is not valid JSON",) if is_broken else ()
    found = settings.of_config(resolved), tuple(contradictions.find(resolved | written, weights)), faults
    if tokenizer is None:
        special = special_tokens.of_folder(resolved, {}, None, None, None)
        return Conventions("transformers", "", False, special, {}, {}, *found)
    special = special_tokens.of_folder(
        resolved,
        tokenizer_config := _document(files, "tokenizer_config.json") or {},
        tokenizer.bos_token_id,
        tokenizer.eos_token_id,
        lambda adds: tokenizer.encode("a", add_special_tokens=adds),
    )
    contents = {name: read_bytes(path, _MAX_BYTES) for name, path in files.files.items() if _TOKENIZER.fullmatch(name)}
    template = tokenizer.chat_template or {}
    templates = template if isinstance(template, dict) else {"default": template}
    tokens = {role: token for role, token in tokenizer.special_tokens_map.items() if isinstance(token, str)}
    digest = hash_content([type(tokenizer).__name__, {name: hash_bytes(data) for name, data in contents.items()}])
    if isinstance(older := tokenizer_config.get("chat_template"), str) and older != templates.get("default"):
        templates = templates | {SHADOWED: older}
    stated = _json_object(contents.get("tokenizer.json", b"")) or {}
    stated[_SPLITS_CONTROL] = tokenizer_config.get(_SPLITS_CONTROL)
    return Conventions(
        "transformers",
        digest,
        False,
        special,
        templates,
        tokens,
        *found,
        added_tokens={token: added.special for token, added in tokenizer.added_tokens_decoder.items()},
        tokenizer_options={key: effect for key, effect in _HARMFUL_OPTIONS.items() if stated.get(key)},
        decoded_probe=tokenizer.decode(tokenizer.encode(probes.PROBE, add_special_tokens=False)),
    )


def conventions_of_gguf(metadata: Mapping[str, Any], files: Sequence[WeightFile]) -> Conventions:
    special, spellings = special_tokens.of_gguf(metadata), metadata["tokenizer.ggml.tokens"]
    rules = [
        (key, value)
        for key, value in sorted(metadata.items())
        if key.startswith("tokenizer.ggml.") and not _NOT_SPLITTING.search(key)
    ]
    templates = {
        key.removeprefix("tokenizer.chat_template").removeprefix(".") or "default": value
        for key, value in metadata.items()
        if key.startswith("tokenizer.chat_template") and value and isinstance(value, str)
    }
    ids = {"bos_token": special.bos, "eos_token": special.eos}
    return Conventions(
        "llama.cpp",
        hash_bytes(ascii(rules).encode()),
        gguf_tokenizer.lacks_pre_tokenizer(metadata),
        special,
        templates,
        {role: spellings[token] for role, token in ids.items() if token is not None and token < len(spellings)},
        settings.of_gguf(metadata, files),
        faults=tuple(f"lacks {key}, so llama.cpp cannot load it" for key in settings.lacking_in_gguf(metadata)),
        added_tokens={
            token: kind == gguf_tokenizer.CONTROL
            for token, kind in enumerate(metadata.get("tokenizer.ggml.token_type", ()))
            if kind in (gguf_tokenizer.CONTROL, gguf_tokenizer.USER_DEFINED)
        },
    )


def _document(files: ModelFiles, name: str) -> dict[str, Any] | None:
    return _json_object(read_text(files.files[name], _MAX_BYTES)) if name in files.files else None


def _json_object(text: str | bytes) -> dict[str, Any] | None:
    """Give None for anything but a valid object."""
    try:
        document = jsonio.parse_settings(text, "It")
    except AnchorscopeError:
        return None
    return document if isinstance(document, dict) else None
