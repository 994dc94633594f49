"""This module tells a reader's layout from its folder, and checks its base model."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from engine.core.findings import AuditLog
from engine.core.progress import Progress
from engine.models.model_files import ModelFiles
from engine.reader.artifact import Artifact
from engine.reader.layouts import native, paper, reference, snapshots


@dataclass(frozen=True)
class Layout:
    kind: str
    manifest: str  # the file that an expected hash pins
    recognises: Callable[[Path], bool]
    audit: Callable[[Path, AuditLog, Progress], Artifact | None]


LAYOUTS = (
    Layout("reader_artifact", reference.MANIFEST_NAME, reference.recognises, reference.audit),
    Layout("reader_native_artifact", native.MANIFEST_NAME, native.recognises, native.audit),
    Layout(
        "reader_closed_checkpoint",
        snapshots.MANIFEST_NAME,
        lambda folder: paper.recognises(folder) and snapshots.is_closed(folder),
        paper.audit,
    ),
    Layout("reader_paper_checkpoint", paper.CHECKPOINT_NAME, paper.recognises, paper.audit),
)


def layout_of(folder: Path) -> Layout | None:
    return next((layout for layout in LAYOUTS if layout.recognises(folder)), None)


def confirm_base_model(artifact: Artifact, model: ModelFiles, audit_log: AuditLog, progress: Progress) -> bool:
    """Recompute the base model's hash from disk. A tree hash that differs is "not confirmed": no format defines it."""
    needs = artifact.needs
    if needs.base_model_sha256:
        return audit_log.digest(
            "base model",
            f"The tree hash of {model.name}",
            needs.base_model_sha256,
            model.tree_hash(progress),
            f"The artifact was made for {needs.backbone}. Other weights, or just an extra file, change the hash.",
            mismatch="warning",
        )
    if not (pin := needs.base_model_snapshot_sha256):
        audit_log.add("base model", "not_checked", "The artifact records no hash of its base model.")
        return False
    if model.adapter:  # the list would match the folder of its base
        audit_log.add("base model", "warning", f"{model.name} has an adapter, which the artifact's base has not.")
        return False
    snapshot = snapshots.find_model_snapshot(pin, [model.folder.resolve().parent, artifact.folder.resolve().parent])
    if snapshot is None:
        message = "The artifact pins it by a list of its files, and that list was not found."
        audit_log.add(
            "base model", "warning", message, "Put the list beside the model's folder or the artifact's.", pin
        )
        return False
    snapshots.audit_model_snapshot(snapshot, model.folder, inner := AuditLog(), progress)
    if failure := next((finding for finding in inner.findings if finding.status == "failed"), None):
        message = f"It is not what {snapshot.name} lists. {failure.subject}: {failure.message}"
        audit_log.add("base model", "failed", message, "Use the model that the artifact was made for.")
        return False
    return audit_log.digest("base model", f"{snapshot.name}, and each file of {model.name} in it,", pin, pin)
