"""Whether a model needs a tokenizer, and whether a folder's files make one."""

import re
from collections.abc import Collection

from engine.audit.weights.structure import Model

_SETTINGS = "tokenizer_config.json"
_VOCABULARY = re.compile(r"[\w.-]*(?:tokenizer|vocab|tekken)[\w.-]*(?<!\.py)|.+\.(?:model|spm|tiktoken)")
_TOKEN_EMBEDDINGS = re.compile(r"emb|wte|shared")
_READS_BYTES = ("ByT5Tokenizer", "CanineTokenizer", "DiaTokenizer", "PerceiverTokenizer")
_BPE_MARKS = ("Ġ", "</w>")  # how byte-level BPE spells a space, and how the older kind ends a word
# Keys of the configs whose vocab_size counts codes of sounds, pictures or numbers.
_NOT_TEXT = ("conv_dim", "image_size", "chronos_config.tokenizer_class")


def is_needed(model: Model, names: Collection[str]) -> bool:
    """Of a model whose folder holds the files `names`."""
    described = model.description
    if "vocabulary size" not in described.sizes:
        return False
    if _SETTINGS in names:
        return True
    if described.config.get("model_type") == "imagegpt" or any(key in described.config for key in _NOT_TEXT):
        return False
    if model.weights is None:
        return True
    _, rows = described.sizes["vocabulary size"]
    return any(
        tensor.shape[:1] == (rows,) and _TOKEN_EMBEDDINGS.search(tensor.name) for tensor in model.weights.tensors
    )


def is_absent_from_gguf(model: Model) -> bool:
    """llama.cpp needs a language model's file to name a kind of tokenizer, even if that is "none"."""
    tensors = model.weights.tensors if model.weights and model.weights.is_whole else []
    is_language_model = any(tensor.name == "token_embd.weight" for tensor in tensors)
    return is_language_model and "tokenizer.ggml.model" not in model.description.tokenizer


def holds_vocabulary(names: Collection[str]) -> bool:
    return any(_VOCABULARY.fullmatch(name) for name in names if name != _SETTINGS)


def needs_no_vocabulary(model: Model) -> bool:
    """A tokenizer with code of its own may keep one anywhere."""
    settings = model.description.tokenizer
    return settings.get("tokenizer_class") in _READS_BYTES or any(key.startswith("auto_map") for key in settings)


def lacks_merges(model: Model, names: Collection[str]) -> bool:
    """vocab.json is a whole tokenizer only for a model that reads characters or has a SentencePiece file beside it."""
    if "vocab.json" not in names or "merges.txt" in names or holds_vocabulary(set(names) - {"vocab.json"}):
        return False
    return any(mark in token for token in model.description.tokens.values() for mark in _BPE_MARKS)
