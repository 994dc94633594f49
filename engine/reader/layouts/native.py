"""This module audits agentinputlab's trained artifact: the paper's checkpoint, a tokenizer, hashes and proofs."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from engine.core.files import mentions_keys
from engine.core.findings import AuditLog, require, require_equal
from engine.core.hashing import Sha256, hash_content
from engine.core.progress import Progress
from engine.reader.artifact import Artifact, Requirements, read_manifest
from engine.reader.layouts import paper
from engine.reader.templates import MARKER

MANIFEST_NAME = "artifact.json"

_PROTOCOL = "agentinputlab.r2ag.native_reader_fit.v1"
_CHECKPOINT = f"native/{paper.CHECKPOINT_NAME}"
_CONFIG = f"native/{paper.CONFIG_NAME}"
_TOKENIZER_FOLDER = "native/tokenizer/"
_MARKER_ROWS = "native/marker-rows.pt"
_TERMINAL = "fit-terminal.json"
_PROOF = "parameter-proof.json"
_RECORDS = ("fit-plan.json", "native-data-audit.json", "runtime-dependencies.json")
_FIXED_CONFIG = {"num_k": 10, "freeze_llm": True, "load_in_8bit": False, "unk_token": MARKER}


class _Manifest(msgspec.Struct):
    protocol: Literal["agentinputlab.r2ag.native_reader_fit.v1"]
    release_id: Literal["acquire.r2ag.official_retrained"]
    source_commit: str
    files: dict[str, Sha256]
    base_model_manifest_sha256: Sha256
    feature_manifest_sha256: Sha256
    paper_result_parity: Literal[False]
    artifact_id: Sha256


class _Terminal(msgspec.Struct):
    status: Literal["trained_candidate"]
    optimizer_steps: Annotated[int, msgspec.Meta(ge=1)]


class _Proof(msgspec.Struct):
    final: Annotated[dict[str, dict[str, Sha256]], msgspec.Meta(min_length=1)]


def recognises(folder: Path) -> bool:
    has_parts = (folder / _CHECKPOINT).exists() and (folder / _TERMINAL).exists()
    return has_parts or mentions_keys(folder / MANIFEST_NAME, _PROTOCOL) > 0


def audit(folder: Path, audit_log: AuditLog, progress: Progress) -> Artifact | None:
    """Check the manifest, its files and its records. Return None if the artifact cannot be read."""
    manifest = None
    with audit_log.check(
        MANIFEST_NAME, "It follows the trained artifact's schema, and claims no parity with the paper."
    ):
        manifest, digest = read_manifest(folder / MANIFEST_NAME, _Manifest, audit_log)
        for name in (_CONFIG, _CHECKPOINT, _MARKER_ROWS, _TERMINAL, _PROOF, *_RECORDS):
            require(name in manifest.files, f"files does not list {name}.")
        require(any(name.startswith(_TOKENIZER_FOLDER) for name in manifest.files), "files lists no tokenizer.")
    if manifest is None:
        return None
    content = {key: value for key, value in audit_log.documents[MANIFEST_NAME].items() if key != "artifact_id"}
    audit_log.digest("artifact_id", "The hash of the manifest's content", manifest.artifact_id, hash_content(content))
    inner = AuditLog()
    inner.closed_folder(folder, MANIFEST_NAME, manifest.files, progress)
    for finding in inner.findings:
        if finding.subject in manifest.files:
            audit_log.findings.append(finding)
        else:
            audit_log.add(
                finding.subject, "warning", "Not listed in the manifest, which this layout allows. It is not read."
            )
    if audit_log.has_failures:
        return None
    needs = proof = None
    with audit_log.check(_TERMINAL, "Training ended with a trained candidate."):
        read_manifest(folder / _TERMINAL, _Terminal, audit_log)
    with audit_log.check(_CONFIG, "It is the paper's configuration, with the settings that this layout fixes."):
        needs = _requirements(read_manifest(folder / _CONFIG, paper.Config, audit_log)[0], manifest)
    with audit_log.check(_PROOF):
        proof, _ = read_manifest(folder / _PROOF, _Proof, audit_log)
        audit_log.add(
            _PROOF, "not_checked", "Its hashes are of tensors, so they are checked when the reader loads them."
        )
    audit_log.add(_MARKER_ROWS, "not_checked", "It is never loaded: markers are overwritten, and never generated.")
    if needs is None or proof is None:
        return None
    recorded = {"upstream_commit": manifest.source_commit, "artifact_closure_sha256": manifest.artifact_id}
    files = manifest.files
    return Artifact(
        folder, MANIFEST_NAME, digest, files, _CHECKPOINT, _TOKENIZER_FOLDER, needs, None, proof.final, recorded
    )


def _requirements(config: paper.Config, manifest: _Manifest) -> Requirements:
    for name, value in _FIXED_CONFIG.items():
        require_equal(name, value, getattr(config, name))
    return replace(
        config.requirements(),
        base_model_snapshot_sha256=manifest.base_model_manifest_sha256,
        max_prompt_tokens=4096,
        max_new_tokens=512,
    )
