"""This format audits hf2q's documents and target files, alone or as a folder."""

from engine.audit.formats.base import Format
from engine.audit.request import AuditRequest
from engine.core.findings import AuditLog
from engine.core.progress import Progress
from engine.hf2q.chain import Chain
from engine.hf2q.evidence_set import EvidenceSet, holds_hf2q


def _audit(request: AuditRequest, audit_log: AuditLog, progress: Progress) -> None:
    Chain(EvidenceSet.read(request.path, audit_log, progress), progress).check()


FORMATS = (Format("hf2q", holds_hf2q, _audit),)
