"""The files of a trained artifact."""

import io
import json
import tempfile
from pathlib import Path
from typing import Any

import torch

from engine.core import jsonio
from engine.core.files import walk
from engine.core.hashing import hash_bytes, hash_content
from engine.core.wording import short_path
from engine.models.locate import ModelFiles
from engine.reader.artifact import FEATURE_NAMES, UPSTREAM_COMMIT
from engine.reader.encoder import FeatureEncoder
from engine.reader.layouts import reference
from engine.reader.rformer import Conditioner
from engine.reader.templates import MARKER
from engine.reader.training.lessons import MAX_TOKENS
from engine.reader.training.record import Record


def tokenizer_files(tokenizer: Any) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save_pretrained(scratch)
        saved = {name: path.read_bytes() for name, path in walk(Path(scratch)).items()}
    if "tokenizer.json" in saved:  # its indentation is more than half of it
        parsed = json.loads(saved["tokenizer.json"])
        saved["tokenizer.json"] = json.dumps(parsed, ensure_ascii=False, separators=(",", ":")).encode()
    return {reference.TOKENIZER_FOLDER + name: data for name, data in saved.items()}


def artifact_files(
    conditioner: Conditioner,
    tokenizer: dict[str, bytes],
    marker_id: int,
    model: ModelFiles,
    model_sha256: str,
    encoder: FeatureEncoder,
    document_chars: int,
    record: Record,
) -> dict[str, bytes]:
    checkpoint, sizes = io.BytesIO(), conditioner.sizes
    torch.save({name: dict(part.state_dict()) for name, part in conditioner.named_children()}, checkpoint)
    files = {reference.CHECKPOINT_NAME: checkpoint.getvalue(), **tokenizer, reference.RECORD_NAME: _json(record)}
    hashes = {name: hash_bytes(data) for name, data in files.items()}
    manifest = reference.Manifest(
        schema_version="agentinputlab.r2ag-common-support-artifact.v1",
        upstream_commit=UPSTREAM_COMMIT,
        modeling_source_sha256=reference.MODELING_SOURCE_SHA256,
        marker_token=MARKER,
        marker_token_id=marker_id,
        feature_names=FEATURE_NAMES,
        reader_backbone=model.label,
        base_model_load_set_sha256=model_sha256,
        reader_hidden_size=sizes.model_width,
        num_documents=sizes.documents,
        rformer_hidden_size=sizes.width,
        rformer_heads=sizes.heads,
        rformer_layers=sizes.layers,
        rformer_dropout=sizes.dropout,
        max_sequence_length=MAX_TOKENS,
        max_document_chars=document_chars,
        upstream_checkpoint_parity_claimed=False,
        paper_result_parity_claimed=False,
        generated_anchor_is_evidence=False,
        artifact_files=hashes,
        artifact_closure_sha256=hash_content(hashes),
        training_data_sha256=record.data_sha256,
        base_model=_name(model),
        encoder=_name(encoder.files),
        encoder_load_set_sha256=encoder.sha256,
        query_prefix=encoder.query_prefix,
        document_prefix=encoder.document_prefix,
        prefixes_replace_prompt=True,
        document_order="any",
    )
    return files | {reference.MANIFEST_NAME: _json(manifest)}


def _name(model: ModelFiles) -> str:
    """A name that finds the model again from any working folder."""
    return short_path(model.folder.resolve()) if Path(model.name).expanduser().is_dir() else model.name


def _json(value: object) -> bytes:
    return (jsonio.dumps(value, indent=2) + "\n").encode()
