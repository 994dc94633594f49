"""A reader artifact's manifest, and the audit of its folder. It imports no torch and unpickles nothing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import read_bytes
from engine.core.findings import Ledger, require, require_equal
from engine.core.hashing import Sha256, hash_bytes, hash_content
from engine.core.progress import Progress
from engine.models.locate import ModelFiles

MANIFEST_NAME = "artifact-manifest.json"
CHECKPOINT_NAME = "checkpoint.pt"
TOKENIZER_FOLDER = "tokenizer/"
MARKER = "<R>"
FEATURE_NAMES = ("rerank", "neighbor", "precedent")
UPSTREAM_COMMIT = "61cfd1027c0101172fda701ec816bc18360b5bab"
QWEN_FP8_BACKBONE = "Qwen3.8-27B-FP8"

# RRAG/models/modeling_rrag.py at that commit. The reference runs the file; we only compare its hash.

_MODELING_SOURCE_SHA256 = "6b63388bfc97ad093aee9464c73098b1a198e7dd4e8b439404dc1be4309b4be9"
_MAX_MANIFEST_BYTES = 2**24
_MAX_FILE_BYTES = 2**31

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


@dataclass(frozen=True)
class Artifact:
    folder: Path
    manifest: Manifest
    manifest_sha256: str

    def read(self, name: str) -> bytes:
        """A listed file's bytes, hashed again so that what is loaded is what was audited."""
        data = read_bytes(self.folder / name, _MAX_FILE_BYTES)
        if hash_bytes(data) != self.manifest.artifact_files[name]:
            raise AnchorscopeError(f"{name} changed after it was audited.", "Audit the artifact again.")
        return data

    def fingerprint(self) -> dict[str, Any]:
        manifest = self.manifest
        repaired = manifest.reader_backbone == QWEN_FP8_BACKBONE
        copied = (
            "upstream_commit",
            "artifact_closure_sha256",
            "base_model_load_set_sha256",
            "training_data_sha256",
            "reader_backbone",
            "num_documents",
            "marker_token_id",
            "upstream_checkpoint_parity_claimed",
            "paper_result_parity_claimed",
        )
        return {
            "runtime": "r2ag_marker_only_hidden_state_conditioning.v1",
            "manifest_sha256": self.manifest_sha256,
            **{field: getattr(manifest, field) for field in copied},
            "fp8_model_config_compatibility": "qwen3.8_fp8_mlp_gate_exclusion.v1" if repaired else None,
            "fp8_generation_compatibility": "qwen3.8_fp8_min_new_tokens_1.v1" if repaired else None,
        }


def is_artifact(folder: Path) -> bool:
    """One that has lost its manifest still counts."""
    has_manifest = (folder / MANIFEST_NAME).exists() or (folder / MANIFEST_NAME).is_symlink()
    return has_manifest or ((folder / CHECKPOINT_NAME).exists() and (folder / TOKENIZER_FOLDER).is_dir())


def audit_artifact(folder: Path, ledger: Ledger, progress: Progress) -> Artifact | None:
    """Check the manifest and every file. The result is None if the manifest cannot be read."""
    artifact = None
    with ledger.check(MANIFEST_NAME, "It follows the reader artifact's schema, and claims no parity with the paper."):
        path = folder / MANIFEST_NAME
        require(not path.is_symlink(), "The manifest is a link; it was not read.")
        require(path.exists(), "The manifest is missing.")
        data = read_bytes(path, _MAX_MANIFEST_BYTES)
        ledger.documents[MANIFEST_NAME] = parsed = jsonio.parse_strict(data, MANIFEST_NAME)
        artifact = Artifact(folder, jsonio.convert(parsed, Manifest, MANIFEST_NAME), hash_bytes(data))
        _check_rules(artifact.manifest)
    if artifact is None:
        return None
    manifest = artifact.manifest
    ledger.digest(
        "modeling_source_sha256", "The paper's source hash", _MODELING_SOURCE_SHA256, manifest.modeling_source_sha256
    )
    ledger.closed_folder(folder, MANIFEST_NAME, manifest.artifact_files, progress)
    if manifest.artifact_closure_sha256:
        ledger.digest(
            "artifact_closure_sha256",
            "The hash of the file list",
            manifest.artifact_closure_sha256,
            hash_content(manifest.artifact_files),
            "The format does not define this hash, so another writer may compute it differently.",
            mismatch="warning",
        )
    return artifact


def confirm_base_model(artifact: Artifact, model: ModelFiles, ledger: Ledger, progress: Progress) -> bool:
    """Recompute the base model's hash from disk. A mismatch is "not confirmed": the format does not define the hash."""
    return ledger.digest(
        "base model",
        f"The tree hash of {model.name}",
        artifact.manifest.base_model_load_set_sha256,
        model.tree_hash(progress),
        f"The artifact was made for {artifact.manifest.reader_backbone}. "
        "Other weights, or just an extra file, change the hash.",
        mismatch="warning",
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
