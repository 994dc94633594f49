"""This module audits agentinputlab's lists of a model's files: one in a closed folder, and one beside a model."""

from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

import msgspec

from engine.core.files import mentions_keys, stays_inside
from engine.core.findings import AuditLog, require
from engine.core.hashing import Sha256, hash_file
from engine.core.progress import Progress
from engine.reader.artifact import is_present, read_manifest

MANIFEST_NAME = "agentinputlab-manifest.json"

_MODEL_SNAPSHOT_SCHEMA = "agentinputlab.r2ag.model_snapshot.v1"
_MOVING_REVISIONS = ("main", "master", "head", "latest", "default")
_CODE_SUFFIXES = (".bin", ".pkl", ".pickle", ".py")

_Words = Annotated[str, msgspec.Meta(pattern=r"\S")]


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    size: Annotated[int, msgspec.Meta(ge=0)]
    sha256: Sha256


class _Closure(msgspec.Struct, forbid_unknown_fields=True):
    schema: Literal["agentinputlab.artifact-closure.v1"]
    repository: _Words
    revision: _Words
    files: Annotated[dict[str, _Entry], msgspec.Meta(min_length=1)]


class _ModelSnapshot(msgspec.Struct):
    schema: Literal["agentinputlab.r2ag.model_snapshot.v1"]
    files: Annotated[dict[str, Sha256], msgspec.Meta(min_length=1)]


def is_closed(folder: Path) -> bool:
    return is_present(folder / MANIFEST_NAME)


def audit_closed(folder: Path, audit_log: AuditLog, progress: Progress) -> dict[str, str] | None:
    """Check a closed folder. Return the listed hashes, or None if the manifest cannot be read."""
    closure = None
    with audit_log.check(MANIFEST_NAME, "It follows the closed snapshot's schema, and names a fixed revision."):
        closure, _ = read_manifest(folder / MANIFEST_NAME, _Closure, audit_log)
        revision = closure.revision
        require(revision.strip().lower() not in _MOVING_REVISIONS, f"The revision {revision!r} is not a fixed one.")
        for name in closure.files:
            require(name != MANIFEST_NAME, "It lists itself.")
            require("\\" not in name and str(PurePosixPath(name)) == name, f"The path {name!r} is not normalised.")
    if closure is None:
        return None
    hashes = {name: entry.sha256 for name, entry in closure.files.items()}
    before = len(audit_log.findings)
    audit_log.closed_folder(folder, MANIFEST_NAME, hashes, progress)
    for name in [finding.subject for finding in audit_log.findings[before:] if finding.status == "ok"]:
        if (found := (folder / name).stat().st_size) != (listed := closure.files[name].size):
            audit_log.add(name, "failed", f"It holds {found:,} bytes, and the manifest says {listed:,}.")
    return hashes


def is_model_snapshot(path: Path) -> bool:
    return mentions_keys(path, _MODEL_SNAPSHOT_SCHEMA) > 0


def find_model_snapshot(sha256: str, folders: list[Path]) -> Path | None:
    """Find the list with this hash, if it lies in one of `folders`."""
    candidates = (path for folder in folders for path in sorted(folder.glob("*.json")) if is_model_snapshot(path))
    return next((path for path in candidates if hash_file(path, Progress()) == sha256), None)


def audit_model_snapshot(path: Path, model: Path | None, audit_log: AuditLog, progress: Progress) -> None:
    """Check the list, and that `model` is exactly what it lists."""
    snapshot = None
    with audit_log.check(path.name, "It follows the model snapshot's schema, and lists no file that can run code."):
        snapshot, _ = read_manifest(path, _ModelSnapshot, audit_log)
        for name in snapshot.files:
            require(stays_inside(name), f"The path {name!r} leaves the folder.")
            runs_code = name.lower().endswith(_CODE_SUFFIXES) and name != "metal/model.bin"
            require(not runs_code, f"It lists {name}, which could run code.")
            require(PurePosixPath(name).name != "adapter_config.json", f"It lists {name}, so it is only an adapter.")
        require(any(name.endswith(".safetensors") for name in snapshot.files), "It lists no .safetensors weights.")
    if snapshot and model is None:
        audit_log.add(
            "base model", "not_checked", "No model was given to check against the list.", "Give one (--model)."
        )
    elif snapshot and model:
        audit_log.closed_folder(model, "", snapshot.files, progress)
        with audit_log.check("config.json"):
            require(not mentions_keys(model / "config.json", "auto_map"), "It names Python code of its own (auto_map).")
