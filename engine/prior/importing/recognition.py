"""This module tells cheaply whether files are tables of runs, by their names and their first lines."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from engine.core.errors import AnchorscopeError
from engine.core.files import sniff_text
from engine.core.progress import Progress
from engine.core.records import MOST_COLUMNS, find_header
from engine.core.sheets import PARQUET, WORKBOOKS
from engine.prior.importing.cells import are_sentences, read_name
from engine.prior.importing.gathering import is_journal, may_hold_runs
from engine.prior.importing.harnesses import is_harness_file, is_inspect_table, is_summary_file
from engine.prior.importing.roles import ColumnMapping, roles_named, snake_case
from engine.prior.importing.table import HEAD_BYTES, Table, is_json, table_in
from engine.prior.importing.wide import find_wide_layout

_NOT_TEXT = (*PARQUET, *WORKBOOKS, ".numbers")
_SUFFIXES = (".csv", ".tsv", *_NOT_TEXT)
_SCORE_LIKE = re.compile(r"score|correct|success|accura|reward|utility|passed|solved|grade|(^|_)(f1|em|acc)($|_)")
_ENTRIES_TRIED, _FILES_TRIED = 500, 20  # of a folder


def is_run_table(path: Path) -> bool:
    """Tell whether a file is one to import by mapping its columns."""
    return names_run_columns(path) or (path.is_file() and path.suffix.lower() in _SUFFIXES and not _is_json(path))


def needs_importing(path: Path) -> bool:
    """Tell whether past runs are in a table or a folder of them. A spreadsheet saves tab-separated rows as .txt."""
    is_export = path.suffix.lower() == ".txt" and path.is_file() and not _is_json(path)
    return is_run_table(path) or is_export or resembles_runs(path)


def resembles_runs(*paths: Path) -> bool:
    """Tell whether files, or a folder's, have more signs of runs than tables of documents would."""
    with suppress(AnchorscopeError, OSError):
        is_folder = len(paths) == 1 and paths[0].is_dir()
        files = _some_tables(paths[0]) if is_folder else [path for path in paths if not is_summary_file(path)]
        if not files or not all(is_run_table(path) or may_hold_runs(path) for path in files):
            return False
        texts = [path for path in files if path.suffix.lower() not in _NOT_TEXT]
        if all(map(is_harness_file, texts)):
            return bool(texts) or not is_folder  # a folder of Parquet files is more often a data set
        return _have_signs_of_runs([table_in(sniff_text(path, HEAD_BYTES), "", Progress()) for path in texts])
    return False


def _some_tables(folder: Path) -> list[Path]:
    """Give none if they are few among the folder's files, as in a folder of documents."""
    entries = islice(folder.rglob("*"), _ENTRIES_TRIED)
    files = [path for path in entries if path.is_file() and not is_summary_file(path)][:_FILES_TRIED]
    tables = [path for path in files if may_hold_runs(path)]
    return tables if 2 * len(tables) > len(files) else []


def _have_signs_of_runs(heads: Sequence[Table]) -> bool:
    first = heads[0]
    if any(roles_named(head.columns) != roles_named(first.columns) for head in heads):
        return False
    named = [name for role in ("task_id", "text") for name in first.candidates(role)[:1]]
    tasks = named or [name for name in first.columns if are_sentences(first.sample(name))]
    # Columns of noughts and ones beside a text may as well be its classes.
    wide = find_wide_layout(first, ColumnMapping()) if tasks else None
    if is_inspect_table(first) or (wide and (len(wide.measures) > 1 or any(map(_is_like_model, wide.models)))):
        return True
    if len(heads) == 1 and not first.separator:  # JSON is mostly the reader's, unless its keys are those of runs
        return False
    columns = [
        [read_name(row.cells[name]) for head in heads for row in head.rows if name in row.cells] for name in tasks
    ]
    roles = roles_named(first.columns)
    has_teams, has_cost = bool(roles & {"topology", "label"}), "cost" in roles
    repeats = any(0 < len(set(column)) <= 0.75 * len(column) for column in columns)
    if "utility" in roles or any(_SCORE_LIKE.search(snake_case(name)) for name in first.columns):
        return has_teams or repeats
    return has_teams and has_cost and repeats


def _is_like_model(name: str) -> bool:
    return bool(re.search(r"[\d/]|gpt|claude|gemini|llama|mi[sx]tral|qwen", name))


def names_run_columns(path: Path) -> bool:
    """Tell whether a file that is no journal has columns named like a task, a configuration and a score."""
    if not path.is_file() or path.suffix.lower() in _NOT_TEXT or is_journal(path):
        return False
    if is_harness_file(path):
        return True
    if is_json(head := sniff_text(path, HEAD_BYTES)):
        first_record = re.split(r"\}[ \t\r,]*\n\s*\{", head, maxsplit=1)[0]
        names = re.findall(r'"([^"\\]{1,60})"\s*:', first_record)[:MOST_COLUMNS]
        if "documents" in names:  # the reader's queries
            return False
    else:
        names = find_header(head, roles_named).names
    roles = roles_named(names)
    return "utility" in roles and bool(roles & {"topology", "label"}) and bool(roles & {"task_id", "text", "query"})


def _is_json(path: Path) -> bool:
    return is_json(sniff_text(path, HEAD_BYTES))
