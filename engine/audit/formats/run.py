"""These formats audit our own sealed files, which are saved runs and captures."""

from collections.abc import Callable
from pathlib import Path

from engine.audit.formats.base import Format
from engine.audit.request import AuditRequest
from engine.compare.sources.capture_file import CAPTURE, read_capture
from engine.core.findings import AuditLog
from engine.core.progress import Progress
from engine.core.results import Provenance
from engine.core.sealed_zip import SealedFormat
from engine.runs.run_file import RUN, read_run


def _sealed(kind: str, container: SealedFormat, provenance_of: Callable[[Path], Provenance]) -> Format:
    def audit(request: AuditRequest, audit_log: AuditLog, progress: Progress) -> None:
        with audit_log.check(request.path.name):
            if container.check(request.path, audit_log, progress):
                for entry in provenance_of(request.path).inputs:
                    message = f"The {kind} records this {entry.role}, but does not hold it."
                    audit_log.add(
                        entry.name, "not_checked", message, "Run its command again to confirm it.", entry.sha256
                    )

    return Format(kind, container.recognises, audit)


FORMATS = (
    _sealed("run", RUN, lambda path: read_run(path).provenance),
    _sealed("capture", CAPTURE, lambda path: read_capture(path).provenance),
)
