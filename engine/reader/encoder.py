"""The sentence encoder behind the features, and whether it is the one that was pinned or trained with."""

from dataclasses import dataclass
from typing import Any

from engine.core.findings import Ledger
from engine.core.hashing import parse_hex
from engine.core.progress import Progress
from engine.models.devices import Device
from engine.models.locate import ModelFiles
from engine.reader.artifact import Manifest
from engine.reader.features import Features, retrieval_features
from engine.reader.queries import Query
from engine.reader.request import DEFAULT_DOCUMENT_PREFIX, DEFAULT_QUERY_PREFIX, AskRequest


@dataclass(frozen=True)
class FeatureEncoder:
    files: ModelFiles
    sha256: str
    query_prefix: str
    document_prefix: str

    def features(self, query: Query, device: Device, progress: Progress) -> tuple[Features, ...]:
        from engine.models.encoder import embed

        # Unlike the prompt, the encoder gets each title and text whole and unstripped.
        passages = [f"{self.document_prefix}Title: {document.title}\n{document.text}" for document in query.documents]
        vectors = embed(self.files, [self.query_prefix + query.question.strip(), *passages], device.name, progress)
        return retrieval_features(vectors[0], vectors[1:])

    def fingerprint(self) -> dict[str, Any]:
        return {
            "runtime": "sentence_transformers_role_correct.v1",
            "model_root": self.files.label,  # the reference gives the whole local path
            "model_load_set_sha256": self.sha256,
            "query_prefix": self.query_prefix,
            "document_prefix": self.document_prefix,
            "normalize_embeddings": True,
        }


def check_encoder(
    request: AskRequest, manifest: Manifest, files: ModelFiles, ledger: Ledger, progress: Progress
) -> FeatureEncoder:
    encoder = FeatureEncoder(
        files,
        files.tree_hash(progress),
        request.query_prefix or manifest.query_prefix or DEFAULT_QUERY_PREFIX,
        request.document_prefix or manifest.document_prefix or DEFAULT_DOCUMENT_PREFIX,
    )
    what = f"The tree hash of {files.name}"
    if request.encoder_sha256:
        pin = parse_hex(request.encoder_sha256, "The encoder's SHA-256")
        ledger.digest(
            "encoder", what, pin, encoder.sha256, "Use the pinned encoder. Even an extra file changes the hash."
        )
        ledger.require_sound("The encoder")
    if trained_with := manifest.encoder_load_set_sha256:
        ledger.digest(
            "encoder", what, trained_with, encoder.sha256, "Another encoder shifts the features.", mismatch="warning"
        )
    elif not request.encoder_sha256:
        ledger.add("encoder", "not_checked", "The artifact does not record which encoder it was trained with.")
    for field in ("query_prefix", "document_prefix"):
        if getattr(manifest, field) not in (None, getattr(encoder, field)):
            ledger.add(field, "warning", f"The artifact was trained with {getattr(manifest, field)!r}.")
    return encoder
