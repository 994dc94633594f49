"""The audit job. It runs no code from the artifact, writes nothing beside it and uses no network."""

from engine.audit.formats import reader_artifact
from engine.audit.recognition import recognise, unrecognised, whole_artifact
from engine.audit.request import AuditRequest, Format
from engine.audit.result import Audit
from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.findings import STATUS_ORDER, Ledger
from engine.core.progress import Progress
from engine.core.results import Provenance
from engine.core.wording import short_path

_MAX_SHOWN_DOCUMENT_BYTES = 2**20

_ANY_FILE = Format("file", lambda path: path.is_file(), lambda request, ledger, progress: None)


def run_audit(request: AuditRequest, progress: Progress) -> Audit:
    path = whole_artifact(request.path)
    known = recognise(path) or (_ANY_FILE if request.expect_sha256 and path.is_file() else None)
    if known is None:
        raise unrecognised(path)
    if request.model and known is not reader_artifact.FORMAT:
        raise AnchorscopeError(
            f"A base model belongs to a reader artifact, and {path.name} is not one.", "Leave the model out."
        )
    ledger = Ledger()
    if not path.is_dir():
        if request.expect_sha256:
            ledger.pin(path, request.expect_sha256, progress)
    elif known.manifest:
        ledger.pin(path / known.manifest, request.expect_sha256, progress)
    elif request.expect_sha256:
        raise AnchorscopeError(
            f"{path} has no manifest for an expected SHA-256 to pin.", "Give the file that the hash is of."
        )
    known.audit(AuditRequest(path, model=request.model), ledger, progress)
    return Audit(
        title=path.resolve().name,
        provenance=Provenance.record(request.command(), ()),
        warnings=tuple(ledger.warnings()),
        path=short_path(path),
        artifact_kind=known.kind,
        findings=tuple(sorted(ledger.findings, key=lambda finding: STATUS_ORDER.index(finding.status))),
        links=tuple(ledger.links),
        roles=ledger.roles,
        documents={
            name: value
            for name, value in ledger.documents.items()
            if len(jsonio.dumps(value)) <= _MAX_SHOWN_DOCUMENT_BYTES
        },
    )
