"""A saved run."""

from pathlib import Path

from engine.audit.request import AuditRequest, Format
from engine.audit.result import Audit
from engine.compare.result import Comparison
from engine.core.errors import AnchorscopeError
from engine.core.files import read_head
from engine.core.findings import Ledger
from engine.core.progress import Progress
from engine.core.results import Result
from engine.prior.result import Ranking
from engine.reader.result import Answers
from engine.runs.run_file import checksums, is_run_file, read_run

_KINDS: dict[str, type[Result]] = {kind.kind: kind for kind in (Audit, Comparison, Answers, Ranking)}


def load_run(path: Path, progress: Progress | None = None) -> Result:
    """Reopen a run file, after checking its checksum."""
    if not is_run_file(path):
        found = "is not a run file" if read_head(path, 1) else "is empty"
        raise AnchorscopeError(f"{path.name} {found}.", "Give a file saved with --out or Save run.")
    ledger = Ledger()
    _check(path, ledger, progress or Progress())
    ledger.require_sound("The run file")
    return read_run(path, _KINDS)


def _check(path: Path, ledger: Ledger, progress: Progress) -> bool:
    advice = "The file was damaged after it was saved. Use another copy, or run it again."
    return ledger.digest(path.name, "Its checksum", *checksums(path, progress), advice)


def _audit(request: AuditRequest, ledger: Ledger, progress: Progress) -> None:
    with ledger.check(request.path.name):
        if _check(request.path, ledger, progress):
            for entry in read_run(request.path, _KINDS).provenance.inputs:
                message = f"The run's {entry.role} is recorded by hash but is not part of the file."
                ledger.add(
                    entry.name, "not_checked", message, "Run its command again to confirm the result.", entry.sha256
                )


FORMAT = Format("run", is_run_file, _audit)
