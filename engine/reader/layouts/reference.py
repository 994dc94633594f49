"""This module audits the closed folder of the reference reader, which is also what training writes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from engine.core import jsonio
from engine.core.errors import too_new
from engine.core.findings import AuditLog, require, require_equal
from engine.core.hashing import Sha256, hash_content, hash_tree
from engine.core.progress import Progress
from engine.reader.artifact import (
    FEATURE_NAMES,
    UPSTREAM_COMMIT,
    Artifact,
    Requirements,
    Sizes,
    is_present,
    read_manifest,
)
from engine.reader.templates import MARKER

MANIFEST_NAME = "artifact-manifest.json"
CHECKPOINT_NAME = "checkpoint.pt"
TOKENIZER_FOLDER = "tokenizer/"
RECORD_NAME = "training.json"  # only in those that were trained here

# RRAG/models/modeling_rrag.py at that commit. The reference runs the file; we only compare its hash.
MODELING_SOURCE_SHA256 = "6b63388bfc97ad093aee9464c73098b1a198e7dd4e8b439404dc1be4309b4be9"

_Positive = Annotated[int, msgspec.Meta(ge=1)]


class Manifest(msgspec.Struct, frozen=True):
    schema_version: Literal["agentinputlab.r2ag-common-support-artifact.v1"]
    upstream_commit: str
    modeling_source_sha256: Sha256
    marker_token: str
    marker_token_id: _Positive
    feature_names: tuple[str, ...]
    reader_backbone: str
    base_model_load_set_sha256: Sha256
    reader_hidden_size: _Positive
    num_documents: Annotated[int, msgspec.Meta(ge=2)]
    rformer_hidden_size: _Positive
    rformer_heads: _Positive
    rformer_layers: _Positive
    rformer_dropout: Annotated[float, msgspec.Meta(ge=0, le=1)]
    max_sequence_length: _Positive
    max_document_chars: _Positive
    upstream_checkpoint_parity_claimed: Literal[False]
    paper_result_parity_claimed: Literal[False]
    generated_anchor_is_evidence: Literal[False]
    artifact_files: Annotated[dict[str, Sha256], msgspec.Meta(min_length=1)]
    artifact_closure_sha256: str | None = None
    training_data_sha256: str | None = None
    # The reference records none of these, although another encoder or prefix silently shifts the features.
    base_model: str | None = None
    encoder: str | None = None
    encoder_load_set_sha256: Sha256 | None = None
    query_prefix: str | None = None
    document_prefix: str | None = None
    prefixes_replace_prompt: bool = False  # the encoder's default prompt was left out in training
    document_order: str | None = None  # "any", or "rerank" if it was trained only on falling rerank
    evidence_frame: tuple[str, str] | None = None  # the text around the evidence prompt, if it was trained in that


@dataclass(frozen=True)
class TrainingRecord:
    """It holds what a trained artifact says of its own making, with none of the data's words."""

    command: str
    data: dict[str, str]  # each file's SHA-256, by name
    steps: int
    versions: dict[str, str]
    questions: tuple[str, ...]  # the key of each one trained on, so that an evaluation can leave it out
    format: Literal["anchorscope-reader-training"] = "anchorscope-reader-training"
    version: int = 2  # 1 had no evidence prompt

    @property
    def data_sha256(self) -> str:
        return next(iter(self.data.values())) if len(self.data) == 1 else hash_tree(self.data)


def recognises(folder: Path) -> bool:
    """A folder that has lost its manifest still counts."""
    has_parts = (folder / CHECKPOINT_NAME).exists() and (folder / TOKENIZER_FOLDER).is_dir()
    return is_present(folder / MANIFEST_NAME) or has_parts


def audit(folder: Path, audit_log: AuditLog, progress: Progress) -> Artifact | None:
    """Check the manifest and every file. The result is None if the manifest cannot be read."""
    manifest = None
    with audit_log.check(
        MANIFEST_NAME, "It follows the reader artifact's schema, and claims no parity with the paper."
    ):
        manifest, digest = read_manifest(folder / MANIFEST_NAME, Manifest, audit_log)
        _check_rules(manifest)
    if manifest is None:
        return None
    audit_log.digest(
        "modeling_source_sha256", "The paper's source hash", MODELING_SOURCE_SHA256, manifest.modeling_source_sha256
    )
    audit_log.closed_folder(folder, MANIFEST_NAME, manifest.artifact_files, progress)
    if manifest.artifact_closure_sha256:
        audit_log.digest(
            "artifact_closure_sha256",
            "The hash of the file list",
            manifest.artifact_closure_sha256,
            hash_content(manifest.artifact_files),
            "The format does not define this hash, so another writer may compute it differently.",
            mismatch="warning",
        )
    return _artifact(folder, manifest, digest)


def read_record(artifact: Artifact) -> TrainingRecord | None:
    """Read the artifact's record, or return None if another program made the artifact."""
    if RECORD_NAME not in artifact.files:
        return None
    parsed = jsonio.parse(artifact.read(RECORD_NAME), RECORD_NAME)
    if not isinstance(parsed, dict) or parsed.get("format") != TrainingRecord.format:
        return None
    version = jsonio.convert(parsed.get("version"), int, f"The version of {RECORD_NAME}")
    if version > TrainingRecord.version:
        raise too_new(RECORD_NAME, version)
    return jsonio.convert(parsed, TrainingRecord, RECORD_NAME)


def _artifact(folder: Path, manifest: Manifest, digest: str) -> Artifact:
    needs = Requirements(
        backbone=manifest.reader_backbone,
        base_model=manifest.base_model,
        base_model_sha256=manifest.base_model_load_set_sha256,
        encoder=manifest.encoder,
        encoder_sha256=manifest.encoder_load_set_sha256,
        query_prefix=manifest.query_prefix,
        document_prefix=manifest.document_prefix,
        has_stacked_prompt=RECORD_NAME in manifest.artifact_files and not manifest.prefixes_replace_prompt,
        ranked=manifest.document_order == "rerank",
        one_line=RECORD_NAME in manifest.artifact_files,
        max_prompt_tokens=manifest.max_sequence_length,
        max_document_chars=manifest.max_document_chars,
        marker=MARKER,
        marker_id=manifest.marker_token_id,
        evidence_frame=manifest.evidence_frame,
    )
    sizes = Sizes(
        manifest.num_documents,
        manifest.rformer_hidden_size,
        manifest.reader_hidden_size,
        manifest.rformer_heads,
        manifest.rformer_layers,
        manifest.rformer_dropout,
    )
    copied = ("upstream_commit", "artifact_closure_sha256", "training_data_sha256")
    recorded = {name: getattr(manifest, name) for name in copied}
    files = manifest.artifact_files
    return Artifact(
        folder, MANIFEST_NAME, digest, files, CHECKPOINT_NAME, TOKENIZER_FOLDER, needs, sizes, recorded=recorded
    )


def _check_rules(manifest: Manifest) -> None:
    require_equal("upstream_commit", UPSTREAM_COMMIT, manifest.upstream_commit)
    require_equal("marker_token", MARKER, manifest.marker_token)
    require_equal("feature_names", FEATURE_NAMES, manifest.feature_names)
    require(
        manifest.rformer_hidden_size % manifest.rformer_heads == 0, "rformer_heads does not divide rformer_hidden_size."
    )
    require(CHECKPOINT_NAME in manifest.artifact_files, f"artifact_files does not list {CHECKPOINT_NAME}.")
    require(
        any(name.startswith(TOKENIZER_FOLDER) for name in manifest.artifact_files), "artifact_files lists no tokenizer."
    )
