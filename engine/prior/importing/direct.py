"""A job's past runs are a journal, or a table that imports as it stands."""

from dataclasses import replace
from pathlib import Path

from engine.core.errors import AnchorscopeError
from engine.core.hashing import hash_bytes
from engine.core.progress import Progress
from engine.core.results import Input
from engine.core.shell import command_line
from engine.core.wording import count, short_path, without_flags
from engine.prior.importing.job import ImportRequest, convert
from engine.prior.importing.recognition import needs_importing
from engine.prior.journal import Journal, read_journal


def open_journal(path: Path, progress: Progress) -> tuple[Journal, Input]:
    try:
        journal = read_journal(path, progress)
    except AnchorscopeError:
        if not needs_importing(path):
            raise
        journal = _of_table(path, progress)
    return journal, Input("records", short_path(path), journal.sha256)


def _of_table(path: Path, progress: Progress) -> Journal:
    imported, journal, _ = convert(ImportRequest(path), progress)
    command = command_line("prior", "import", path, out="journal.jsonl")
    if journal is None or imported.bad_rows:
        cause = (
            without_flags(imported.failure.cause)
            if imported.failure
            else f"{path.name} has {count(len(imported.bad_rows), 'bad row')}. {imported.bad_rows[0].message}"
        )
        advice = f"{imported.failure.next_step} " if imported.failure else ""
        raise AnchorscopeError(cause, f"{advice}Import it first: {command}")
    warnings = imported.warnings
    if any(warning != without_flags(warning) for warning in warnings):
        warnings += (f"To read the table another way, add those flags to: {command}",)
    digests = [table.sha256 for table in imported.provenance.inputs]
    return replace(
        journal, warnings=warnings, sha256=hash_bytes("".join(digests).encode()) if digests[1:] else digests[0]
    )
