"""What a prior is made from: a journal of runs, or a codebook. Neither carries a digest."""

from engine.audit.request import AuditRequest, Format
from engine.core import jsonio
from engine.core.files import mentions_keys, read_text
from engine.core.findings import Ledger
from engine.core.progress import Progress
from engine.core.wording import count
from engine.prior.codebook import Codebook
from engine.prior.records import read_journal


def _audit_journal(request: AuditRequest, ledger: Ledger, progress: Progress) -> None:
    name = request.path.name
    with ledger.check(name):
        journal = read_journal(request.path, progress)
        amounts = (
            count(len(journal.task), "run"),
            count(len(journal.task_ids), "task"),
            count(len(journal.graphs), "graph"),
        )
        ledger.add(name, "ok", "It is a well-formed journal: {} of {} under {}.".format(*amounts))
        for warning in journal.warnings:
            ledger.add(name, "warning", warning)


def _audit_codebook(request: AuditRequest, ledger: Ledger, progress: Progress) -> None:
    name = request.path.name
    with ledger.check(name, "It is a well-formed codebook."):
        ledger.documents[name] = parsed = jsonio.parse(read_text(request.path), name)
        Codebook.parse(parsed, name)


JOURNAL = Format("journal", lambda path: mentions_keys(path, "task_id", "topology", "utility") >= 2, _audit_journal)
CODEBOOK = Format("codebook", lambda path: mentions_keys(path, "n", "codes", "edges") == 3, _audit_codebook)
FORMATS = (CODEBOOK, JOURNAL)
