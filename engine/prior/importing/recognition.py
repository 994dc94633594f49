"""Tells a table of runs from a journal, or from a table of documents, by its first lines."""

import re
from pathlib import Path

from engine.core.errors import AnchorscopeError
from engine.core.files import mentions_keys, sniff_text
from engine.core.progress import Progress
from engine.core.records import MOST_COLUMNS, find_header, table_records
from engine.core.results import Input
from engine.core.shell import command_line
from engine.core.wording import short_path
from engine.prior.importing.roles import guess, roles_named, snake_case
from engine.prior.importing.table import HEAD_BYTES, WORKBOOKS, is_json, refuse_workbook
from engine.prior.journal.file import Journal, read_journal

_SUFFIXES = (".csv", ".tsv", *WORKBOOKS)
_SENTENCE_WORDS = 4
_SCORE_LIKE = re.compile(r"score|correct|success|accura|reward|utility|passed|solved|grade|(^|_)(f1|em|acc)($|_)")


def open_journal(path: Path, progress: Progress) -> tuple[Journal, Input]:
    """Read a job's journal. If the file turns out to be a table, the error says how to import it."""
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


def is_run_table(path: Path) -> bool:
    """Tell whether a file is one to import by mapping its columns. It looks only at the name and the first lines."""
    return names_run_columns(path) or (
        path.is_file() and path.suffix.lower() in _SUFFIXES and not is_json(sniff_text(path, HEAD_BYTES))
    )


def needs_importing(path: Path) -> bool:
    """Tell whether a file of past runs is a table. A spreadsheet saves tab-separated rows as .txt."""
    return is_run_table(path) or (
        path.suffix.lower() == ".txt" and path.is_file() and not is_json(sniff_text(path, HEAD_BYTES))
    )


def resembles_runs(path: Path) -> bool:
    """Tell by its first lines whether a separated table has more signs of runs than a table of documents would."""
    if not is_run_table(path) or is_json(head := sniff_text(path, HEAD_BYTES)):
        return False
    header = find_header(head, roles_named)
    names = header.names
    rows = [record.value for record in table_records(head, path.name, header) if not record.error]
    columns = dict(zip(names, zip(*(row for row in rows if len(row) == len(names)), strict=True), strict=False))
    named = {guess(role, names) for role in ("task_id", "text")} - {None}
    tasks = [column for name, column in columns.items() if (name in named if named else _holds_sentences(column))]
    roles = roles_named(names)
    has_teams, has_cost = bool(roles & {"topology", "label"}), "cost" in roles
    repeats = any(len(set(column)) <= 0.75 * len(column) for column in tasks)
    if "utility" in roles or any(_SCORE_LIKE.search(snake_case(name)) for name in names):
        return has_teams or repeats
    return has_teams and has_cost and repeats


def _holds_sentences(column: tuple[str, ...]) -> bool:
    return sum(len(cell.split()) for cell in column) >= _SENTENCE_WORDS * len(column)


def names_run_columns(path: Path) -> bool:
    """Tell whether a file that is no journal has columns named like a task, a configuration and a score."""
    if not path.is_file():
        return False
    if is_json(head := sniff_text(path, HEAD_BYTES)):
        is_journal = mentions_keys(path, "task_id", "topology", "utility") == 3
        if is_journal and mentions_keys(path, "tokens", "cost_unit"):
            return False
        first_record = re.split(r"\}[ \t\r,]*\n\s*\{", head, maxsplit=1)[0]
        names = re.findall(r'"([^"\\]{1,60})"\s*:', first_record)[:MOST_COLUMNS]
        if "documents" in names:  # the reader's queries
            return False
    else:
        names = find_header(head, roles_named).names
    roles = roles_named(names)
    return "utility" in roles and bool(roles & {"topology", "label"}) and bool(roles & {"task_id", "text"})
