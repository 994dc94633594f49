"""This format audits a fitted prior, or a bare predictor file."""

from engine.audit.formats.base import Format
from engine.audit.request import AuditRequest
from engine.core.findings import AuditLog
from engine.core.progress import Progress
from engine.prior.storage import MANIFEST, audit_prior, is_prior


def _audit(request: AuditRequest, audit_log: AuditLog, progress: Progress) -> None:
    audit_prior(request.path, audit_log, progress)


FORMATS = (Format("prior", is_prior, _audit, MANIFEST),)
