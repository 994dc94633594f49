"""Several files, or a folder of them, are read as one table. Added columns say which file each row came from."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat, takewhile
from pathlib import Path

from engine.core.errors import AnchorscopeError
from engine.core.files import is_litter, mentions_keys, walk
from engine.core.progress import Progress
from engine.core.sheets import PARQUET, WORKBOOKS
from engine.core.wording import count, excerpt, listed
from engine.prior.importing.harnesses import as_its_harness_means, is_summary_file
from engine.prior.importing.roles import ROLES
from engine.prior.importing.table import Table, read_table
from engine.prior.journal import MOST_LINES

TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", *PARQUET, *WORKBOOKS)

_TASK_ROLES = "task_id", "text", "query"


def is_journal(path: Path) -> bool:
    has_runs = mentions_keys(path, "task_id", "topology", "utility") == 3
    return has_runs and mentions_keys(path, "tokens", "cost_unit", "journal_version") > 0


def may_hold_runs(path: Path) -> bool:
    """Tell whether a folder's file is to be read. A journal there was probably imported from the others."""
    is_table = path.suffix.lower() in TABLE_SUFFIXES and not path.name.startswith((".", "~$")) and path.is_file()
    return is_table and not (is_litter(path.name) or is_summary_file(path) or is_journal(path))


def list_tables(paths: Sequence[Path]) -> list[Path]:
    """List each file once, with a folder's tables in the folder's place."""
    files: dict[Path, Path] = {}
    for path in paths:
        if path.is_dir():
            found = [file for name, file in walk(path).items() if "/." not in f"/{name}" and may_hold_runs(file)]
            if not found:
                raise AnchorscopeError(f"{path} holds no table.", "Give CSV, JSON, Parquet or workbook files.")
        else:
            found = [] if len(paths) > 1 and is_summary_file(path) else [path]
        files |= {file.resolve(): file for file in found}
    return list(files.values()) or [paths[0]]


def read_tables(files: Sequence[Path], progress: Progress) -> Table:
    if len(files) == 1:
        return as_its_harness_means(read_table(files[0], progress), files[0])
    whole = [Path(os.path.abspath(file)) for file in files]  # noqa: PTH100 (a link keeps its own name)
    shared = _shared_start([path.parent.parts for path in whole])
    tables: dict[Path, Table] = {}
    for path in whole:
        table = read_table(path, progress, "/".join(path.parts[shared:]))
        tables[path] = as_its_harness_means(table, path)
        if sum(len(table.rows) for table in tables.values()) > MOST_LINES:
            raise AnchorscopeError(f"The files have over {MOST_LINES:,} rows, which is the limit.", "Give fewer.")
    kept = {path: table for path, table in tables.items() if any(map(table.candidates, _TASK_ROLES))}
    kept = kept if len(kept) > 1 else tables
    joined = _joined(_with_origins(kept))
    if others := [table.name for path, table in tables.items() if path not in kept]:
        warning = f"No column holds the task in {excerpt(listed(others), 200)}, so that was left out."
        joined = replace(joined, warnings=(*joined.warnings, warning))
    return joined


def _with_origins(tables: dict[Path, Table]) -> list[Table]:
    parts = {
        "folder name": _what_differs([path.parent.parts for path in tables], "/"),
        "file name": _what_differs([path.stem.split("_") for path in tables], "_"),
    }
    marked = list(tables.values())
    for column, names in parts.items():
        if len(set(names)) > 1:
            marked = [
                replace(table.with_column(column, repeat(name)), origins=(*table.origins, column))
                for table, name in zip(marked, names, strict=True)
            ]
    return marked


def _what_differs(names: Sequence[Sequence[str]], separator: str) -> list[str]:
    """Drop the parts that all the names start or end with, but leave each name at least one."""
    spare = min(map(len, names)) - 1
    start = min(spare, _shared_start(names))
    end = min(spare - start, _shared_start([name[::-1] for name in names]))
    return [separator.join(name[start : len(name) - end]) for name in names]


def _shared_start(names: Sequence[Sequence[str]]) -> int:
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*names, strict=False))))


def _joined(tables: list[Table]) -> Table:
    spellings: dict[str, str] = {}
    tables = [_respelled(table, spellings) for table in tables]
    stated = {}
    for role in ROLES:
        each = [table.candidates(role) for table in tables]
        every = list(dict.fromkeys(name for names in each for name in names))
        shared = [name for name in every if all(name in names for names in each)]
        if role == "label" and any(each):  # a file that does not state its model is named by its path
            each = [names or [*table.origins[::-1]] for table, names in zip(tables, each, strict=True)]
        if every and not shared and all(each) and "cost" not in role:  # costs under two names may be in two units
            firsts = list(dict.fromkeys(names[0] for names in each))
            shared = [" or ".join(firsts), *(name for name in every if name not in firsts)]
            tables = [
                table.with_column(shared[0], (row.cells.get(names[0]) for row in table.rows))
                for table, names in zip(tables, each, strict=True)
            ]
            stated[role] = shared
        elif any(role in table.stated for table in tables):
            stated[role] = [*shared, *(name for name in every if name not in shared)]
    layouts = dict.fromkeys(sentence for table in tables for sentence in table.layout)
    return Table(
        name=count(len(tables), "file"),
        columns=tuple(dict.fromkeys(name for table in tables for name in table.columns)),
        rows=[row for table in tables for row in table.rows],
        unreadable=[bad for table in tables for bad in table.unreadable],
        separator=";" if any(table.separator == ";" for table in tables) else "",
        stated=stated,
        origins=tuple(dict.fromkeys(name for table in tables for name in table.origins)),
        layout=(*layouts, f"{len(tables):,} files are read as one table."),
        warnings=tuple(warning for table in tables for warning in table.warnings),
    )


def _respelled(table: Table, spellings: dict[str, str]) -> Table:
    """Spell each column as the first file that has it does, whatever its letter case and spacing here."""
    firsts = {name: spellings.setdefault(name.casefold().replace(" ", "_"), name) for name in table.columns}
    return table.renamed(firsts)
