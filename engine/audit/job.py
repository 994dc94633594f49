"""The audit job. It runs no code from the artifact, writes nothing beside it and uses no network."""

from dataclasses import replace

from engine.audit.download.audit import audit_download, audit_seal
from engine.audit.formats import download, reader_artifact
from engine.audit.recognition import recognise, title_of, unrecognised, whole_artifact
from engine.audit.request import AuditRequest, Format
from engine.audit.result import Audit
from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.findings import STATUS_ORDER, Ledger
from engine.core.hashing import parse_hex
from engine.core.progress import Progress
from engine.core.results import Provenance
from engine.core.wording import short_path

_MAX_SHOWN_DOCUMENT_BYTES = 2**20
_MOST_WARNINGS = 50  # the findings hold them all


def run_audit(request: AuditRequest, progress: Progress) -> Audit:
    request = replace(request, path=whole_artifact(request.path))
    return audit_as(recognise(request.path), request, progress)


def audit_as(known: Format | None, request: AuditRequest, progress: Progress) -> Audit:
    """Audit a whole artifact as what it was recognised to be. Anything else can be audited if it has a digest."""
    path = request.path
    if request.expect_sha256 is not None:  # an empty one, as from a script's unset variable, must not pass for none
        parse_hex(request.expect_sha256, "The expected SHA-256")
    if request.model is not None and not request.model.strip():
        raise AnchorscopeError("The base model's name is empty.", "Give its folder or its name, or leave it out.")
    if known is None and not (path.is_file() or (path.is_dir() and (request.against or request.key))):
        raise unrecognised(path)
    kind = known or (download.ANY_FILE if path.is_file() else download.ANY_FOLDER)
    if request.model and kind not in reader_artifact.TAKE_A_MODEL:
        raise AnchorscopeError(
            f"A base model belongs to a reader artifact, and {path.name} is not one.", "Leave the model out."
        )
    ledger, contents = Ledger(), None
    if kind.audit is audit_download:
        contents = audit_download(request, ledger, progress)
        if known is None and not (contents.evidence or request.key or request.against):
            raise unrecognised(path)
    else:
        _audit_own_format(kind, request, ledger, progress)
    warnings = ledger.warnings()
    if len(warnings) > _MOST_WARNINGS:
        warnings[_MOST_WARNINGS:] = [f"{len(warnings) - _MOST_WARNINGS:,} more warnings are among the findings."]
    return Audit(
        title=title_of(path),
        provenance=Provenance.record(request.command(), ()),
        warnings=tuple(warnings),
        path=short_path(path),
        artifact_kind=kind.kind,
        findings=tuple(sorted(ledger.findings, key=lambda finding: STATUS_ORDER.index(finding.status))),
        links=tuple(ledger.links),
        roles=ledger.roles,
        documents={
            name: value
            for name, value in ledger.documents.items()
            if len(jsonio.dumps(value)) <= _MAX_SHOWN_DOCUMENT_BYTES
        },
        contents=contents,
    )


def _audit_own_format(known: Format, request: AuditRequest, ledger: Ledger, progress: Progress) -> None:
    path = request.path
    if not path.is_dir():
        if request.expect_sha256:
            ledger.pin(path, request.expect_sha256, progress)
    elif known.manifest:
        ledger.pin(path / known.manifest, request.expect_sha256, progress)
    elif request.expect_sha256:
        raise AnchorscopeError(
            f"{path} has no manifest for an expected SHA-256 to pin.", "Give the file that the hash is of."
        )
    request = replace(request, expect_sha256=None)
    known.audit(request, ledger, progress)
    if request.key or request.against or (path.is_dir() and not known.manifest):
        audit_seal(request, ledger, progress)
    if request.scan:
        ledger.add(path.name, "not_checked", "It was not scanned: only safetensors and GGUF weights can be.")
