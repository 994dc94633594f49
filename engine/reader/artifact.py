"""This module describes a reader artifact that has been audited, whatever its layout."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import read_bytes
from engine.core.findings import AuditLog, require
from engine.core.hashing import hash_bytes

T = TypeVar("T")

FEATURE_NAMES = ("rerank", "neighbor", "precedent")
UPSTREAM_COMMIT = "61cfd1027c0101172fda701ec816bc18360b5bab"
QWEN_FP8_BACKBONE = "Qwen3.8-27B-FP8"

_MAX_MANIFEST_BYTES = 2**24
_MAX_FILE_BYTES = 2**31


@dataclass(frozen=True)
class Sizes:
    documents: int
    width: int
    model_width: int
    heads: int = 4
    layers: int = 1
    dropout: float = 0.1


@dataclass(frozen=True)
class Requirements:
    """It holds what an artifact says of how it must be run. A field is None where it says nothing."""

    backbone: str  # the base model, in words
    base_model: str | None = None
    base_model_sha256: str | None = None  # a tree hash
    base_model_snapshot_sha256: str | None = None  # of a file that lists the model's files
    without_model: str = ""  # why `base_model` is None, if there is more to say than that it is not named
    encoder: str | None = None
    encoder_sha256: str | None = None
    query_prefix: str | None = None
    document_prefix: str | None = None
    has_stacked_prompt: bool = False  # in training, any default prompt of the encoder stood before the prefixes
    ranked: bool = False  # it was trained only on documents in falling rerank
    one_line: bool = False  # it was trained on answers of one line, so what follows one is not the answer
    max_prompt_tokens: int | None = None
    max_new_tokens: int | None = None
    max_document_chars: int | None = None
    marker: str | None = None
    marker_id: int | None = None
    evidence_frame: tuple[str, str] | None = None  # if it was trained on the best sentences, the text around its prompt


@dataclass(frozen=True)
class Artifact:
    folder: Path
    manifest_name: str  # the file that a pin is of
    manifest_sha256: str
    files: dict[str, str]  # SHA-256 by relative path
    checkpoint: str
    tokenizer_folder: str | None  # None where the base model's is used
    needs: Requirements
    sizes: Sizes | None = None  # None for the paper's code, whose sizes only the tensors tell
    parameter_hashes: dict[str, dict[str, str]] = field(default_factory=dict)  # by component, then by name
    recorded: dict[str, Any] = field(default_factory=dict)  # for the fingerprint

    @property
    def is_from_paper_code(self) -> bool:
        return self.sizes is None

    def read(self, name: str) -> bytes:
        """Read a listed file, and hash it again so that what is loaded is what was audited."""
        data = read_bytes(self.folder / name, _MAX_FILE_BYTES)
        if hash_bytes(data) != self.files[name]:
            raise AnchorscopeError(f"{name} changed after it was audited.", "Audit the artifact again.")
        return data

    def fingerprint(self, documents: int) -> dict[str, Any]:
        needs = self.needs
        repaired = needs.backbone == QWEN_FP8_BACKBONE
        return {
            "runtime": "r2ag_marker_only_hidden_state_conditioning.v1",
            "manifest_sha256": self.manifest_sha256,
            **dict.fromkeys(("upstream_commit", "artifact_closure_sha256", "training_data_sha256")),
            **self.recorded,
            "base_model_load_set_sha256": needs.base_model_sha256,
            "reader_backbone": needs.backbone,
            "num_documents": documents,
            "marker_token_id": needs.marker_id,
            "upstream_checkpoint_parity_claimed": False,
            "paper_result_parity_claimed": False,
            "fp8_model_config_compatibility": "qwen3.8_fp8_mlp_gate_exclusion.v1" if repaired else None,
            "fp8_generation_compatibility": "qwen3.8_fp8_min_new_tokens_1.v1" if repaired else None,
        }


def is_present(path: Path) -> bool:
    return path.exists() or path.is_symlink()


def read_manifest(path: Path, schema: type[T], audit_log: AuditLog) -> tuple[T, str]:
    """Parse a JSON file that a hash may bind, and return it with its hash. Call this within `audit_log.check`."""
    require(not path.is_symlink(), f"{path.name} is a link; it was not read.")
    require(path.exists(), f"{path.name} is missing.")
    data = read_bytes(path, _MAX_MANIFEST_BYTES)
    audit_log.documents[path.name] = parsed = jsonio.parse_strict(data, path.name)
    return jsonio.convert(parsed, schema, path.name), hash_bytes(data)
