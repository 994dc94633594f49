"""One side's conventions as plain data, which a capture can also store."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from engine.core.files import read_bytes, read_text
from engine.core.hashing import hash_bytes, hash_content
from engine.models import description, safetensors_header
from engine.models.conventions import contradictions, gguf_tokenizer, settings, special_tokens
from engine.models.conventions.contradictions import Contradiction
from engine.models.conventions.settings import Settings
from engine.models.conventions.special_tokens import SpecialTokens
from engine.models.locate import ModelFiles
from engine.models.tensors import WeightFile

_TOKENIZER_FILE = re.compile(r"tokenizer.*|vocab\..*|merges\.txt|.*tokens.*\.json|.*piece.*\.model")
_NOT_SPLITTING = re.compile(r"_token_id$|add_[be]os_token$")
_MAX_BYTES = 2**28


@dataclass(frozen=True)
class Passage:
    """A text for both sides to tokenize."""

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
    # Only a capture has these, since it cannot tokenize: for each way of reading its tokenizer, each passage's tokens.
    passages: tuple[Passage, ...] = ()
    splits: list[list[np.ndarray]] = field(default_factory=list)


def of_folder(files: ModelFiles, config: Any, tokenizer: Any | None) -> Conventions:
    """`config` and `tokenizer` are transformers' own, so that what a file leaves out has its real default."""
    written = description.flatten(_document(files, "config.json"))
    resolved = description.flatten(json.loads(config.to_json_string(use_diff=False)))
    resolved |= description.flatten(_document(files, "generation_config.json"), "generation_config")
    weights = [
        safetensors_header.read(path, name)
        for name, path in files.files.items()
        if re.fullmatch(r"model[^/]*\.safetensors", name)
    ]
    found = settings.of_config(resolved), tuple(contradictions.find(resolved | written, weights))
    if tokenizer is None:
        special = special_tokens.of_folder(resolved, {}, None, None, None)
        return Conventions("transformers", "", False, special, {}, {}, *found)
    special = special_tokens.of_folder(
        resolved,
        _document(files, "tokenizer_config.json"),
        tokenizer.bos_token_id,
        tokenizer.eos_token_id,
        lambda adds: tokenizer.encode("a", add_special_tokens=adds),
    )
    rules = {
        name: hash_bytes(read_bytes(path, _MAX_BYTES))
        for name, path in files.files.items()
        if _TOKENIZER_FILE.fullmatch(name)
    }
    template = tokenizer.chat_template or {}
    templates = template if isinstance(template, dict) else {"default": template}
    tokens = {role: token for role, token in tokenizer.special_tokens_map.items() if isinstance(token, str)}
    digest = hash_content([type(tokenizer).__name__, rules])
    return Conventions("transformers", digest, False, special, templates, tokens, *found)


def of_gguf(metadata: Mapping[str, Any], files: Sequence[WeightFile]) -> Conventions:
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
    )


def _document(files: ModelFiles, name: str) -> dict[str, Any]:
    """transformers also takes Infinity in these, and passes over a generation config that it cannot read."""
    try:
        document = json.loads(read_text(files.files[name], _MAX_BYTES))
    except (KeyError, ValueError):
        return {}
    return document if isinstance(document, dict) else {}
