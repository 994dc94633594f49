"""What a prior is made from: a journal, a table of runs, or a codebook. None carries a digest."""

from engine.audit.request import AuditRequest, Format
from engine.core import jsonio
from engine.core.files import mentions_keys, read_text
from engine.core.findings import Ledger
from engine.core.progress import Progress
from engine.core.wording import count
from engine.prior.codebook import Codebook
from engine.prior.importing.table import names_run_columns, read_table
from engine.prior.records import read_journal


def _audit_journal(request: AuditRequest, ledger: Ledger, progress: Progress) -> None:
    name = request.path.name
    with ledger.check(name):
        journal = read_journal(request.path, progress)
        amounts = (
            count(len(journal.history.runs), "run"),
            count(journal.history.task_count, "task"),
            count(len(journal.history.teams), "graph"),
        )
        ledger.add(name, "ok", "It is a well-formed journal: {} of {} under {}.".format(*amounts))
        for warning in journal.warnings:
            ledger.add(name, "warning", warning)


def _audit_table(request: AuditRequest, ledger: Ledger, progress: Progress) -> None:
    name = request.path.name
    with ledger.check(name):
        table = read_table(request.path, progress)
        ledger.add(
            name, "ok", f"It is a table of {count(len(table.rows), 'row')} under {count(len(table.columns), 'column')}."
        )
        for bad in table.unreadable:
            ledger.add(name, "warning", bad.message)
        message = "It is not a journal, so its values mean nothing until its columns are mapped."
        ledger.add(name, "not_checked", message, "Import it with `anchorscope prior import`.")


def _audit_codebook(request: AuditRequest, ledger: Ledger, progress: Progress) -> None:
    name = request.path.name
    with ledger.check(name, "It is a well-formed codebook."):
        ledger.documents[name] = parsed = jsonio.parse(read_text(request.path), name)
        Codebook.parse(parsed, name)


JOURNAL = Format("journal", lambda path: mentions_keys(path, "task_id", "topology", "utility") >= 2, _audit_journal)
CODEBOOK = Format("codebook", lambda path: mentions_keys(path, "n", "codes", "edges") == 3, _audit_codebook)
RUN_TABLE = Format("run_table", names_run_columns, _audit_table)
FORMATS = (CODEBOOK, RUN_TABLE, JOURNAL)
