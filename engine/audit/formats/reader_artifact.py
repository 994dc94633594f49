"""An R²AG reader artifact, with its base model if one is given."""

from engine.audit.request import AuditRequest, Format
from engine.core.errors import AnchorscopeError
from engine.core.findings import Ledger
from engine.core.progress import Progress
from engine.models.locate import find_on_disk
from engine.reader.artifact import CHECKPOINT_NAME, MANIFEST_NAME, audit_artifact, confirm_base_model, is_artifact


def _audit(request: AuditRequest, ledger: Ledger, progress: Progress) -> None:
    artifact = audit_artifact(request.path, ledger, progress)
    if artifact is None:
        return
    ledger.add(
        CHECKPOINT_NAME,
        "not_checked",
        "It is a pickle, so an audit never opens it.",
        "The reader loads tensors from it and nothing else, and checks their shapes and values then.",
    )
    if not request.model:
        message = f"No base model was given to check against the artifact's {artifact.manifest.reader_backbone}."
        ledger.add(
            "base model", "not_checked", message, "Give one (--model).", artifact.manifest.base_model_load_set_sha256
        )
    elif model := find_on_disk(request.model, "language model"):
        confirm_base_model(artifact, model, ledger, progress)
    else:
        raise AnchorscopeError(
            f"{request.model} is not a folder here or a downloaded model, and an audit downloads nothing.",
            "Give the model's folder.",
        )


FORMAT = Format("reader_artifact", is_artifact, _audit, MANIFEST_NAME)
FORMATS = (FORMAT,)
