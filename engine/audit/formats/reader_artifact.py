"""These formats audit an R²AG reader in any layout, with its base model if one is given, and its snapshots."""

from functools import partial

from engine.audit.formats.base import Format
from engine.audit.request import AuditRequest
from engine.core.errors import AnchorscopeError
from engine.core.findings import AuditLog
from engine.core.progress import Progress
from engine.models.locate import find_on_disk
from engine.models.model_files import ModelFiles
from engine.reader.artifact import Artifact
from engine.reader.layouts import snapshots
from engine.reader.layouts.recognition import LAYOUTS, Layout, confirm_base_model


def _audit(layout: Layout, request: AuditRequest, audit_log: AuditLog, progress: Progress) -> list[str]:
    artifact = layout.audit(request.path, audit_log, progress)
    if artifact is None:
        return []
    needs = artifact.needs
    audit_log.add(
        artifact.checkpoint,
        "not_checked",
        "It is a pickle, so an audit never opens it.",
        "The reader loads tensors from it and nothing else, and checks their shapes and values then.",
    )
    if needs.without_model:
        audit_log.add("base model", "warning", needs.without_model, "To run it, give that model (--model).")
    if artifact.is_from_paper_code and not needs.encoder:
        message = "The artifact neither holds nor names the encoder that it was trained with."
        audit_log.add("encoder", "not_checked", message, "To run it, give that encoder (--encoder).")
    if request.model:
        return _check_base_model(artifact, _on_disk(request.model), audit_log, progress)
    message = f"No base model was given to check against the artifact's {needs.backbone}."
    audit_log.add("base model", "not_checked", message, "Give one (--model).", needs.base_model_sha256)
    return []


def _check_base_model(artifact: Artifact, model: ModelFiles, audit_log: AuditLog, progress: Progress) -> list[str]:
    """Whoever gives a model asks whether it is the base, so nothing but a yes is verified."""
    needs = artifact.needs
    if expected := needs.base_model_sha256:
        model = next((form for form in model.forms("language model") if form.tree_hash(progress) == expected), model)
    if confirm_base_model(artifact, model, audit_log, progress):
        return []
    if expected:
        return [
            f"{model.label} is not the base model that the reader records: its files are not those of {needs.backbone}."
        ]
    lack = "the list of its files was not found" if needs.base_model_snapshot_sha256 else "it records no hash of that"
    return [f"Nothing shows that {model.label} is the reader's base model, {needs.backbone}: {lack}."]


def _audit_closed_snapshot(request: AuditRequest, audit_log: AuditLog, progress: Progress) -> None:
    snapshots.audit_closed(request.path, audit_log, progress)


def _audit_model_snapshot(request: AuditRequest, audit_log: AuditLog, progress: Progress) -> None:
    folder = _on_disk(request.model).folder if request.model else None
    snapshots.audit_model_snapshot(request.path, folder, audit_log, progress)


def _on_disk(name: str) -> ModelFiles:
    if model := find_on_disk(name, "language model"):
        return model
    raise AnchorscopeError(
        f"{name} is not a folder here or a wholly downloaded model, and an audit downloads nothing.",
        "Give the model's folder.",
    )


FORMATS = (
    *(Format(one.kind, one.recognises, partial(_audit, one), one.manifest, takes_model=True) for one in LAYOUTS),
    Format("model_snapshot", snapshots.is_model_snapshot, _audit_model_snapshot, takes_model=True),
    Format("closed_snapshot", snapshots.is_closed, _audit_closed_snapshot, snapshots.MANIFEST_NAME),
)
