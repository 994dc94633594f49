"""Our own sealed files: saved runs and captures."""

from collections.abc import Callable
from pathlib import Path

from engine.audit.request import AuditRequest, Format
from engine.compare.sources.capture_file import CAPTURE, read_capture
from engine.core.errors import AnchorscopeError
from engine.core.files import read_head
from engine.core.findings import Ledger
from engine.core.progress import Progress
from engine.core.results import Provenance, Result
from engine.core.sealed_zip import SealedFormat
from engine.runs.run_file import RUN, read_run

# Named rather than imported, so that reopening one kind of result does not import the others.
_KINDS = {
    "audit": "engine.audit.result:Audit",
    "diff": "engine.audit.diff.result:Difference",
    "comparison": "engine.compare.result:Comparison",
    "drift": "engine.compare.drift.result:Drift",
    "answers": "engine.reader.result:Answers",
    "training": "engine.reader.training.result:Training",
    "evaluation": "engine.reader.evaluation.result:Evaluation",
    "ranking": "engine.prior.result:Ranking",
    "check": "engine.prior.check.result:Check",
}


def load_run(path: Path, progress: Progress | None = None) -> Result:
    """Reopen a run file, after checking its checksum."""
    if not RUN.recognises(path):
        found = "is not a run file" if read_head(path, 1) else "is empty"
        raise AnchorscopeError(f"{path.name} {found}.", "Give a file saved with --out or Save run.")
    RUN.check(path, ledger := Ledger(), progress or Progress())
    ledger.require_sound("The run file")
    return read_run(path, _KINDS)


def _sealed(kind: str, container: SealedFormat, provenance_of: Callable[[Path], Provenance]) -> Format:
    def audit(request: AuditRequest, ledger: Ledger, progress: Progress) -> None:
        with ledger.check(request.path.name):
            if container.check(request.path, ledger, progress):
                for entry in provenance_of(request.path).inputs:
                    message = f"The {kind} records this {entry.role}, but does not hold it."
                    ledger.add(entry.name, "not_checked", message, "Run its command again to confirm it.", entry.sha256)

    return Format(kind, container.recognises, audit)


RUN_FORMAT = _sealed("run", RUN, lambda path: read_run(path, _KINDS).provenance)
CAPTURE_FORMAT = _sealed("capture", CAPTURE, lambda path: read_capture(path).provenance)
