"""The audit job runs no code from the artifact, writes nothing beside it, and is offline unless told otherwise."""

from dataclasses import replace

from engine.audit.download import audit_digests, audit_download, unchecked_weights
from engine.audit.formats.base import Format
from engine.audit.inventory import title_of
from engine.audit.recognition import recognise, unrecognised, whole_artifact
from engine.audit.request import AuditRequest
from engine.audit.result import Audit
from engine.audit.weights.scan import NOT_SCANNED
from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.findings import STATUS_ORDER, AuditLog
from engine.core.hashing import parse_hex
from engine.core.progress import Progress
from engine.core.results import Input, Provenance
from engine.core.wording import short_path
from engine.models import hub_cache

_MAX_SHOWN_DOCUMENT_BYTES = 2**20
_MOST_WARNINGS = 50  # the findings hold them all


def run_audit(request: AuditRequest, progress: Progress) -> Audit:
    path = whole_artifact(request.path)
    if request.online and hub_cache.is_repository(path):  # a listing is of one commit
        path = hub_cache.main_snapshot(path) or path
    return audit_as(recognise(path), replace(request, path=path), progress)


def audit_as(known: Format | None, request: AuditRequest, progress: Progress) -> Audit:
    """Audit a whole artifact as what it was recognised to be. Anything else can be audited if it has a digest."""
    path, request = request.path, _checked(request, known)
    audit_log, contents, doubts = AuditLog(), None, list[str]()
    is_vouched_for = bool(request.against or request.key or request.online)
    if known and known.audit:
        _pin_manifest(known, request, audit_log, progress)
        doubts += known.audit(request, audit_log, progress) or ()
        if is_vouched_for or not (path.is_dir() and known.manifest):  # a manifest leaves no room for a list beside it
            audit_digests(replace(request, expect_sha256=None) if path.is_dir() else request, audit_log, progress)
        if path.is_dir():
            doubts += unchecked_weights(path, audit_log, progress)
        if request.scan:
            audit_log.add(path.name, "not_checked", NOT_SCANNED)
    elif known or path.is_file() or (path.is_dir() and is_vouched_for):
        contents, doubts = audit_download(request, audit_log, progress)
    if not (known or (contents and (contents.evidence or is_vouched_for))):
        raise unrecognised(path)
    warnings = audit_log.warnings()
    if len(warnings) > _MOST_WARNINGS:
        warnings[_MOST_WARNINGS:] = [f"{len(warnings) - _MOST_WARNINGS:,} more warnings are among the findings."]
    inputs = [Input("download", contents.origin, "")] if contents and contents.origin else []
    return Audit(
        title=title_of(path),
        provenance=Provenance.record(request.command(), inputs),
        warnings=tuple(warnings),
        path=short_path(path),
        artifact_kind=known.kind if known else "folder" if path.is_dir() else "file",
        findings=tuple(sorted(audit_log.findings, key=lambda finding: STATUS_ORDER.index(finding.status))),
        links=tuple(audit_log.links),
        roles=audit_log.roles,
        documents={
            name: value
            for name, value in audit_log.documents.items()
            if len(jsonio.dumps(value)) <= _MAX_SHOWN_DOCUMENT_BYTES
        },
        contents=contents,
        doubts=tuple(doubts),
    )


def _checked(request: AuditRequest, known: Format | None) -> AuditRequest:
    """An empty value, as from a script's unset variable, must not pass for none."""
    if request.model is not None and not request.model.strip():
        raise AnchorscopeError("The base model's name is empty.", "Give its folder or its name, or leave it out.")
    if request.model and not (known and known.takes_model):
        raise AnchorscopeError(
            f"A base model belongs to a reader artifact, and {request.path.name} is not one.", "Leave the model out."
        )
    if request.repo is not None and not request.online:
        raise AnchorscopeError(
            "A repository was named, but an audit stays offline unless you allow otherwise.",
            "Ask for the check against Hugging Face (--online), or leave the repository out.",
        )
    if request.expect_sha256 is None:
        return request
    return replace(request, expect_sha256=parse_hex(request.expect_sha256, "The expected SHA-256"))


def _pin_manifest(known: Format, request: AuditRequest, audit_log: AuditLog, progress: Progress) -> None:
    if not request.path.is_dir():
        return
    if known.manifest:
        audit_log.pin(request.path / known.manifest, request.expect_sha256, progress)
    elif request.expect_sha256:
        raise AnchorscopeError(
            f"{request.path} has no manifest for an expected SHA-256 to pin.", "Give the file that the hash is of."
        )
