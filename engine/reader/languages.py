"""This module tells whether a search is in English, and whether an encoder can read it."""

import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from engine.core.progress import Progress
from engine.reader.encoder import FeatureEncoder
from engine.reader.queries import Document

_PASSAGES_TRIED = 100
_CHARACTERS_TRIED = 400
_SURE = 0.95  # rows, code and names get some language too, but seldom a sure one
_MOST_FOREIGN = 0.2  # of the passages
_MOST_UNKNOWN = 0.1  # of the tokens


def sample_of(documents: Sequence[Document]) -> list[str]:
    return [own.text[:_CHARACTERS_TRIED] for own in documents[:: max(len(documents) // _PASSAGES_TRIED, 1)]]


def is_english(question: str, sample: Sequence[str]) -> bool:
    return not _is_foreign(question) and sum(map(_is_foreign, sample)) <= _MOST_FOREIGN * len(sample)


def can_read(encoder: FeatureEncoder, question: str, sample: Sequence[str], progress: Progress) -> bool:
    """It cannot if its model card names English alone and this is not English, or if it lacks the letters."""
    card = encoder.files.files.get("README.md")
    if card and _names_only_english(card, encoder.sha256):
        return is_english(question, sample)
    texts, unknown, _ = encoder.tokenize(sample or [question], progress)
    return sum(tokens.count(unknown) for tokens in texts if unknown is not None) <= _MOST_UNKNOWN * sum(map(len, texts))


@cache
def _names_only_english(card: Path, sha256: str) -> bool:
    """The hash is only part of the cache's key."""
    from huggingface_hub import metadata_load
    from yaml import YAMLError

    try:
        return (metadata_load(card) or {}).get("language") in ("en", ["en"])
    except (ValueError, YAMLError):  # a card is free text, and need not have sound metadata
        return False


@lru_cache(maxsize=4 * _PASSAGES_TRIED)
def _is_foreign(text: str) -> bool:
    letters = [unicodedata.name(letter, "") for letter in text[:_CHARACTERS_TRIED] if letter.isalpha()]
    if 2 * sum("LATIN" not in name for name in letters) > len(letters):
        return True
    language, probability = _identifier().classify(text[:_CHARACTERS_TRIED].encode(errors="replace").decode())
    return bool(language not in ("en", "zxx") and probability > _SURE)  # zxx is no language


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
