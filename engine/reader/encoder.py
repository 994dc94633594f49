"""This module runs the sentence encoder behind the features, and checks that it is the one pinned or trained with."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from engine.core.findings import AuditLog
from engine.core.hashing import parse_hex
from engine.core.progress import Progress
from engine.models.devices import Device
from engine.models.embeddings import EncoderPrompts, VectorCache
from engine.models.model_files import ModelFiles
from engine.reader.artifact import Artifact, Requirements
from engine.reader.queries import Document, Query
from engine.reader.request import DEFAULT_DOCUMENT_PREFIX, DEFAULT_QUERY_PREFIX, ReaderChoice

_TEXTS_PER_SAVE = 64


@dataclass(frozen=True)
class FeatureEncoder:
    files: ModelFiles
    sha256: str
    device: Device
    query_prefix: str
    document_prefix: str
    prompt: str = ""  # before either prefix, in place of the encoder's default prompt
    cache: VectorCache = field(default_factory=VectorCache)
    role: str = "encoder"  # one of each role stays loaded

    @classmethod
    def for_training(cls, files: ModelFiles, device: Device, progress: Progress) -> "FeatureEncoder":
        """Use the encoder's own prompts for queries and documents, and E5's where it declares none."""
        own = EncoderPrompts.of(files)
        prefixes = _first(own.query, DEFAULT_QUERY_PREFIX), _first(own.document, DEFAULT_DOCUMENT_PREFIX)
        return cls(files, files.tree_hash(progress), device, *prefixes)

    @cached_property
    def declared(self) -> EncoderPrompts:
        return EncoderPrompts.of(self.files)

    def question_text(self, question: str) -> str:
        return self.query_prefix + question.strip()

    def document_text(self, document: Document) -> str:
        """Unlike the prompt, the encoder gets each title and text whole and unstripped."""
        return f"{self.document_prefix}Title: {document.title}\n{document.text}"

    def texts(self, query: Query) -> list[str]:
        return [self.question_text(query.question), *map(self.document_text, query.documents)]

    def embed(self, texts: Sequence[str], progress: Progress) -> np.ndarray:
        """Embed the texts as [len(texts), d], in one call of the encoder and within the caller's stage."""
        from engine.models.encoder import embed

        return embed(self.files, texts, self.prompt, self.device, progress.silent(), self.role)

    def tokenize(self, texts: Sequence[str], progress: Progress) -> tuple[list[list[int]], int | None, int]:
        from engine.models.encoder import tokenize

        return tokenize(self.files, texts, self.device, progress.silent(), self.role)

    def embed_cached(self, texts: Sequence[str], progress: Progress) -> tuple[np.ndarray, int]:
        """Embed through the cache, and also return how many were not in it. `progress` advances by one a text."""
        key = self.declared.cache_key(self.sha256, self.prompt)
        vectors = self.cache.look_up(key, texts)
        missing = sorted(dict.fromkeys(text for text in texts if text not in vectors), key=len)
        progress.advance(len(texts) - len(missing))
        for start in range(0, len(missing), _TEXTS_PER_SAVE):
            batch = missing[start : start + _TEXTS_PER_SAVE]
            new = dict(zip(batch, self.embed(batch, progress), strict=True))
            self.cache.store(key, new)
            vectors |= new
            progress.advance(len(batch))
        return np.stack([vectors[text] for text in texts]), len(missing)

    def embed_queries(self, queries: Sequence[Query], progress: Progress) -> list[np.ndarray]:
        """Embed each question and then its documents as [1 + documents, d], through the cache."""
        vectors, _ = self.embed_cached([text for query in queries for text in self.texts(query)], progress)
        return np.split(vectors, np.cumsum([1 + len(query.documents) for query in queries])[:-1])

    def fingerprint(self) -> dict[str, Any]:
        return {
            "runtime": "sentence_transformers_role_correct.v1",
            "model_root": self.files.label,  # the reference gives the whole local path
            "model_load_set_sha256": self.sha256,
            "query_prefix": self.prompt + self.query_prefix,
            "document_prefix": self.prompt + self.document_prefix,
            "normalize_embeddings": True,
        }


def check_encoder(
    choice: ReaderChoice, artifact: Artifact, files: ModelFiles, device: Device, audit_log: AuditLog, progress: Progress
) -> FeatureEncoder:
    needs = artifact.needs
    encoder = FeatureEncoder(
        files,
        files.tree_hash(progress),
        device,
        _first(choice.query_prefix, needs.query_prefix, DEFAULT_QUERY_PREFIX),
        _first(choice.document_prefix, needs.document_prefix, DEFAULT_DOCUMENT_PREFIX),
    )
    what = f"The tree hash of {files.name}"
    if choice.encoder_sha256:
        pin = parse_hex(choice.encoder_sha256, "The encoder's SHA-256")
        audit_log.digest(
            "encoder", what, pin, encoder.sha256, "Use the pinned encoder. Even an extra file changes the hash."
        )
        audit_log.require_sound("The encoder")
    if trained_with := needs.encoder_sha256:
        audit_log.digest(
            "encoder", what, trained_with, encoder.sha256, "Another encoder shifts the features.", mismatch="warning"
        )
    elif not choice.encoder_sha256:
        audit_log.add("encoder", "not_checked", "The artifact does not record which encoder it was trained with.")
    for name in ("query_prefix", "document_prefix"):
        if getattr(needs, name) not in (None, getattr(encoder, name)):
            audit_log.add(name, "warning", f"The artifact was trained with {getattr(needs, name)!r}.")
    return replace(encoder, prompt=_prompt_for(encoder, needs, audit_log))


def _prompt_for(encoder: FeatureEncoder, needs: Requirements, audit_log: AuditLog) -> str:
    """Prefixes take the place of the encoder's default prompt, unless the artifact learnt its features with both."""
    default = encoder.declared.default
    if not (encoder.query_prefix or encoder.document_prefix):
        return default
    trained_with = needs.encoder_sha256, needs.query_prefix, needs.document_prefix
    is_as_trained = trained_with == (encoder.sha256, encoder.query_prefix, encoder.document_prefix)
    if default and needs.has_stacked_prompt and is_as_trained:
        message = f"The artifact was trained with the encoder's prompt {default!r} before its prefixes, and is run so."
        audit_log.add("encoder", "warning", message, "Train it again to have the prefixes alone.")
        return default
    return ""


def _first(*prefixes: str | None) -> str:
    return next(prefix for prefix in prefixes if prefix is not None)
