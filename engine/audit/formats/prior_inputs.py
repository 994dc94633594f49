"""These formats audit what a prior is made from: a journal, a table of runs, or a codebook. None has a digest."""

from engine.audit.formats.base import Format
from engine.audit.request import AuditRequest
from engine.core import jsonio
from engine.core.files import mentions_keys, read_text
from engine.core.findings import AuditLog
from engine.core.progress import Progress
from engine.core.wording import count
from engine.prior.importing.recognition import names_run_columns
from engine.prior.importing.table import read_table
from engine.prior.journal import read_journal
from engine.prior.method.codebook import Codebook


def _audit_journal(request: AuditRequest, audit_log: AuditLog, progress: Progress) -> None:
    name = request.path.name
    with audit_log.check(name):
        journal = read_journal(request.path, progress)
        audit_log.add(name, "ok", f"It is a well-formed journal: {journal.history.amounts}.")
        for warning in journal.warnings:
            audit_log.add(name, "warning", warning)


def _audit_table(request: AuditRequest, audit_log: AuditLog, progress: Progress) -> None:
    name = request.path.name
    with audit_log.check(name):
        table = read_table(request.path, progress)
        audit_log.add(
            name, "ok", f"It is a table of {count(len(table.rows), 'row')} under {count(len(table.columns), 'column')}."
        )
        for bad in table.unreadable:
            audit_log.add(name, "warning", bad.message)
        message = "It is not a journal, so its values mean nothing until its columns are mapped."
        audit_log.add(name, "not_checked", message, "Open it in the Prior panel, or use `prior import`.")


def _audit_codebook(request: AuditRequest, audit_log: AuditLog, progress: Progress) -> None:
    name = request.path.name
    with audit_log.check(name, "It is a well-formed codebook."):
        audit_log.documents[name] = parsed = jsonio.parse(read_text(request.path), name)
        Codebook.parse(parsed, name)


JOURNAL = Format("journal", lambda path: mentions_keys(path, "task_id", "topology", "utility") >= 2, _audit_journal)
CODEBOOK = Format("codebook", lambda path: mentions_keys(path, "n", "codes", "edges") == 3, _audit_codebook)
RUN_TABLE = Format("run_table", names_run_columns, _audit_table)
FORMATS = (CODEBOOK, RUN_TABLE, JOURNAL)
