"""Opening what a job starts from: a journal, or a prior."""

from pathlib import Path

from engine.core.errors import AnchorscopeError
from engine.core.files import mentions_keys
from engine.core.findings import AuditLog
from engine.core.progress import Progress
from engine.core.results import Input
from engine.core.shell import command_line
from engine.core.wording import short_path
from engine.prior.importing.recognition import needs_importing
from engine.prior.importing.table import refuse_workbook
from engine.prior.journal.builder import Journal
from engine.prior.journal.file import read_journal
from engine.prior.method.prior import Prior
from engine.prior.ranking.result import Ranking
from engine.prior.storage.folder import PREDICTOR, open_prior


def load_prior(path: Path, opened: Ranking | None, progress: Progress) -> tuple[Prior, list[Input], list[str]]:
    """An audited prior, or the one that is already open, with the inputs to record and its audit's warnings."""
    if opened:
        return opened.prior, [item for item in opened.provenance.inputs if item.role in ("predictor", "records")], []
    prior = open_prior(path, audit_log := AuditLog(), progress)
    return prior, [Input.from_file("predictor", path / PREDICTOR if path.is_dir() else path)], audit_log.warnings()


def open_journal(path: Path, progress: Progress) -> tuple[Journal, Input]:
    refuse_workbook(path)
    try:
        journal = read_journal(path, progress)
    except AnchorscopeError as error:
        if needs_importing(path):
            detail = f" {error.cause}" if mentions_keys(path, "task_id") else ""
            raise AnchorscopeError(
                f"{path.name} is not yet a journal.{detail}",
                f"Import it first: {command_line('prior', 'import', path, out='journal.jsonl')}",
            ) from error
        raise
    return journal, Input("records", short_path(path), journal.sha256)
