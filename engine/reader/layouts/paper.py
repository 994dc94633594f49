"""This module audits a checkpoint of the paper's own code: a config and tensors, with no hashes or tokenizer."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from engine.core import jsonio
from engine.core.files import read_head, read_text
from engine.core.findings import AuditLog, require, require_equal
from engine.core.hashing import hash_files
from engine.core.progress import Progress
from engine.models.hub_names import HubName
from engine.reader.artifact import FEATURE_NAMES, Artifact, Requirements, is_present
from engine.reader.layouts import snapshots

CHECKPOINT_NAME = "RRAGLlama_pytorch_model.bin"
CONFIG_NAME = "config.json"

_ENCODER_FOLDER = "feature-embedder"
_MAX_CONFIG_BYTES = 2**24
_SNAPSHOT_DOCUMENTS = range(2, 31)
_TORCH_FILE_STARTS = (b"PK", b"\x80")


class Config(msgspec.Struct):
    model_type: Literal["rragllama"] = "rragllama"
    model_name_or_path: str | None = None
    load_in_8bit: bool = True
    input_dim: int = len(FEATURE_NAMES)
    num_k: int = 10
    unk_token: str = "<unk>"
    unk_token_id: int = 0
    freeze_llm: bool = False

    def requirements(self) -> Requirements:
        require_equal("input_dim", len(FEATURE_NAMES), self.input_dim)
        require(self.num_k >= 2, "num_k is below 2.")
        named = (self.model_name_or_path or "").replace("\\", "/").rstrip("/")
        return Requirements(
            backbone=named.rpartition("/")[2] or "the model that it was trained with",
            base_model=named if "/" in named and HubName.parse(named) else None,  # else a folder of its trainer's
            query_prefix="",
            document_prefix="",
            ranked=True,
            marker=self.unk_token,
            marker_id=self.unk_token_id,
        )


def recognises(folder: Path) -> bool:
    return is_present(folder / CHECKPOINT_NAME)


def pinned_name(folder: Path) -> str:
    return snapshots.MANIFEST_NAME if snapshots.is_closed(folder) else CHECKPOINT_NAME


def audit(folder: Path, audit_log: AuditLog, progress: Progress) -> Artifact | None:
    """Check the config and the checkpoint. Return None if either cannot be read."""
    listed = snapshots.audit_closed(folder, audit_log, progress) if snapshots.is_closed(folder) else None
    needs, files = None, {}
    with audit_log.check(CONFIG_NAME, "It is the paper's configuration, or that of the language model saved over it."):
        require((folder / CONFIG_NAME).exists(), "It is missing.")
        parsed = jsonio.parse_settings(read_text(folder / CONFIG_NAME, _MAX_CONFIG_BYTES), CONFIG_NAME)
        audit_log.documents[CONFIG_NAME] = json.loads(json.dumps(parsed), parse_constant=str)  # Infinity as text
        needs = _requirements(folder, jsonio.convert(parsed, dict[str, Any], CONFIG_NAME), audit_log)
    with audit_log.check(CHECKPOINT_NAME):
        require(not (folder / CHECKPOINT_NAME).is_symlink(), "It is a link; it was not read.")
        is_torch_file = read_head(folder / CHECKPOINT_NAME, 2).startswith(_TORCH_FILE_STARTS)
        require(is_torch_file, "It is not a torch checkpoint. In a git clone, it may be a Git LFS pointer.")
        names = {CHECKPOINT_NAME, pinned_name(folder)}
        files = hash_files({name: folder / name for name in names}, "Hashing the checkpoint", progress)
    if needs is None or not files:
        return None
    if listed is None:
        audit_log.add(CHECKPOINT_NAME, "not_checked", "The paper's layout records no hashes to check it against.")
    if (encoder := folder / _ENCODER_FOLDER).is_dir():
        needs = replace(needs, encoder=str(encoder))
        if listed is None and snapshots.is_closed(encoder):
            snapshots.audit_closed(encoder, inner := AuditLog(), progress)
            audit_log.findings += [
                replace(each, subject=f"{_ENCODER_FOLDER}/{each.subject}") for each in inner.findings
            ]
    message = "The layout does not record which wrapper its prompt was trained in."
    audit_log.add(
        "prompt", "not_checked", message, "The default is used unless you give the wrapper “inst” (--wrapper inst)."
    )
    pinned = pinned_name(folder)
    return Artifact(folder, pinned, files[pinned], files | (listed or {}), CHECKPOINT_NAME, None, needs)


def _requirements(folder: Path, parsed: dict[str, Any], audit_log: AuditLog) -> Requirements:
    if parsed.get("model_type", "rragllama") != "rragllama":  # a full save of the tuned model replaced it
        needs = replace(Config().requirements(), backbone="the tuned model saved with it", marker=None, marker_id=None)
        if any(folder.glob("*.safetensors")):
            return replace(needs, base_model=str(folder))
        return replace(needs, without_model="Its tuned language model has no .safetensors weights in the folder.")
    config = jsonio.convert(parsed, Config, CONFIG_NAME)
    needs = config.requirements()
    if snapshots.is_closed(folder):
        require(config.num_k in _SNAPSHOT_DOCUMENTS, "num_k is not between 2 and 30.")
    if config.load_in_8bit:
        audit_log.add(
            "load_in_8bit", "not_checked", "It was trained on 8-bit weights, and is run on the model as given."
        )
    if config.freeze_llm:
        return needs
    is_adapter = (folder / "adapter_config.json").exists()
    found = "only its adapter is in the folder, and must be merged into it" if is_adapter else "is not in the folder"
    reason = f"The language model was tuned with it (freeze_llm is false), and {found}."
    return replace(needs, base_model=None, without_model=reason)
