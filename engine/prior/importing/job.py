"""Each row of a table becomes a line of a journal, or is listed with the reason why it cannot."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

from engine.core.errors import AnchorscopeError
from engine.core.options import Force, Option, Request
from engine.core.output import atomic_file, check_output
from engine.core.progress import Progress
from engine.core.results import ExitStatus, Input, Provenance, Result
from engine.core.wording import count, excerpt, listed, short_path
from engine.prior.history import History
from engine.prior.importing.cells import NumberFormat
from engine.prior.importing.gathering import list_tables, read_tables
from engine.prior.importing.guessing import SLIPS, ColumnGuess, find_column
from engine.prior.importing.roles import ROLES, ColumnMapping
from engine.prior.importing.rows import RowReader
from engine.prior.importing.table import BadRow, Table
from engine.prior.importing.wide import MODEL_NAMES, find_wide_layout, one_run_a_row
from engine.prior.journal import Journal, JournalBuilder, Record

_LAYOUTS = " If each model has a column of its own, name the models (--model). If each has a file, give all the files."


@dataclass(frozen=True)
class ImportRequest(Request):
    name = "prior import"
    purpose = "make a journal from a table of runs"
    epilog = "Each COLUMN is guessed from the table's names unless it is given. '' means none."
    saves_run = False

    table: Annotated[
        Path,
        Option("Tables", "CSV, JSON, Parquet or a workbook, or a folder of such files", role="path", positional=True),
    ]
    out: Annotated[
        Path | None,
        Option(
            "Save the journal as",
            "where to write it; without this, it only shows the mapping",
            "JOURNAL",
            role="output file",
        ),
    ] = None
    mapping: ColumnMapping = field(default_factory=ColumnMapping)
    force: Force = False
    more_tables: Annotated[
        tuple[Path, ...],
        Option("More tables", "further files, such as one for each model", "TABLE", role="path", positional=True),
    ] = ()


@dataclass(frozen=True, eq=False)
class Import(Result):
    """An import is never saved as a run, because the journal is what it leaves."""

    kind: ClassVar[str] = "import"

    layout: str  # how the runs were laid out, unless it was in one file with a run a row
    columns: tuple[str, ...]
    mapping: ColumnMapping  # with every guess filled in
    failure: AnchorscopeError | None  # why nothing can be imported this way
    history: History | None
    bad_rows: tuple[BadRow, ...]
    out: str | None

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus.FOUND_FAILURE if self.bad_rows else ExitStatus.DONE

    def to_json(self) -> dict[str, Any]:
        history = self.history
        return {
            "path": self.out,
            "columns": self.mapping.columns,
            "cost_unit": self.mapping.cost_unit,
            "runs": len(history.runs) if history else 0,
            "tasks": history.task_count if history else 0,
            "configurations": history.team_names if history else (),
            "bad_rows": self.bad_rows,
        } | super().to_json()


def import_runs(request: ImportRequest, progress: Progress) -> Import:
    if request.out:
        check_output(request.out, force=request.force)
    imported, _, records = convert(request, progress)
    if imported.failure:
        raise imported.failure
    if request.out is None:
        return imported
    with atomic_file(request.out, force=request.force) as file:
        file.writelines(record.line() for record in records)
    return replace(imported, out=short_path(request.out))


def preview(request: ImportRequest, progress: Progress) -> Import:
    """Show what importing would give. A mapping that fails is part of the result, so that a form can correct it."""
    return convert(request, progress)[0]


def convert(request: ImportRequest, progress: Progress) -> tuple[Import, Journal | None, list[Record]]:
    files = list_tables([request.table, *request.more_tables])
    guess = ColumnGuess(_as_runs(read_tables(files, progress), request.mapping, progress), request.mapping)
    table, mapping = guess.table, guess.mapping
    builder, records, bad_rows = JournalBuilder(), [], list(table.unreadable)
    reader = RowReader(table, mapping)
    if (failure := _missing_column(mapping, table) or _unknown_scale(table, mapping)) is None:
        progress.stage(f"Converting {table.name}", len(table.rows))
        for row in table.rows:
            try:
                builder.add(record := reader.record(row), row.where, row.line)
                records.append(reader.without_repeats(record))
            except AnchorscopeError as error:
                bad_rows.append(BadRow(row.line, error.cause))
            progress.advance()
    if len(files) == 1:
        bad_rows.sort(key=lambda bad: bad.line)
    if not records and not failure and not bad_rows:
        failure = AnchorscopeError(f"{table.name} holds no runs.", "Give a table in which the models have scores.")
    if not records and not failure:
        cause = f"None of the {count(len(bad_rows), 'row')} can be imported. {bad_rows[0].message}"
        failure = AnchorscopeError(cause, f"Check which column is read as what: {_described(mapping)}.")
    journal = builder.finish() if records else None
    warnings = []
    if journal:
        cautions = _cautions(table, mapping, journal)
        warnings = [*table.warnings, *guess.warnings, *cautions, *reader.warnings, *journal.warnings]
    imported = Import(
        title=table.name,
        provenance=Provenance.record(request.command(), [Input.from_file("table", file) for file in files]),
        warnings=tuple(warnings),
        layout=" ".join(table.layout),
        columns=table.columns,
        mapping=mapping,
        failure=failure,
        history=journal.history if journal else None,
        bad_rows=tuple(bad_rows),
        out=None,
    )
    return imported, journal, records


def _as_runs(table: Table, given: ColumnMapping, progress: Progress) -> Table:
    """Give a wide table a row for each run, unless the user chose one of its own columns for the model or the score."""
    if not (layout := find_wide_layout(table, given)):
        return table
    made = (MODEL_NAMES, *layout.names("utility"))
    chosen = [name for role in ("label", "topology", "utility") if (name := given.columns.get(role))]
    if all(find_column(name, made) or MODEL_NAMES in name for name in chosen):
        return one_run_a_row(table, layout, progress)
    warning = (
        f"The table looks wide, with columns for {excerpt(listed([*layout.models.values()]), 200)}, but each row was "
        "read as one run. To read every model, choose no column for the score (--utility) or the model (--label)."
    )
    is_plain = len(layout.measures) == 1 and "label" in given.columns and "utility" in given.columns
    return table if is_plain else replace(table, warnings=(*table.warnings, warning))


def _missing_column(mapping: ColumnMapping, table: Table) -> AnchorscopeError | None:
    """Ask for all the missing columns at once, each by the flag that most tables need."""
    missing = [
        f"the {what} ({ROLES[roles[0]].flag})"
        for what, roles in (
            ("task", ("text", "task_id", "query")),
            ("model or team", ("label", "topology")),
            ("score", ("utility",)),
        )
        if not mapping.columns.keys() & roles
    ]
    if not missing:
        return None
    return AnchorscopeError(
        f"No column of {table.name} is known to hold {' or '.join(missing)}.",
        f"Choose from: {excerpt(', '.join(table.columns), 400)}.{'' if table.layout else _LAYOUTS}",
    )


def _described(mapping: ColumnMapping) -> str:
    return ", ".join(f"{name!r} as {ROLES[role].label.lower()}" for role, name in mapping.columns.items())


def _cautions(table: Table, mapping: ColumnMapping, journal: Journal) -> list[str]:
    found = []
    if not mapping.columns.keys() & {"text", "query"}:
        found.append("No column holds the tasks' texts, so their ids stand in. A prior can learn little from those.")
    if "cost" not in mapping.columns:
        found.append("No column was read as the cost, so the check will answer about quality alone.")
        if unread := [repr(name) for name in table.columns if re.search("cost|price|tokens", name, re.IGNORECASE)]:
            step = "choose the column (--cost)"
            if MODEL_NAMES in table.columns:
                step = "give every model a cost column, with zeros for a free one"
            found[-1] += f" To use {excerpt(listed(unread), 200)}, {step}."
    elif not journal.history.runs.cost.any():
        found.append("Every cost is 0, so the check will answer about quality alone.")
    return found


def _unknown_scale(table: Table, mapping: ColumnMapping) -> AnchorscopeError | None:
    """Detect scores on another scale, of which the few that happen to fit would be imported and misread."""
    name = mapping.columns["utility"]
    column = [row.cells[name] for row in table.rows if name in row.cells]
    numbers, scores = NumberFormat.of(column, table.separator), []
    for cell in (cell for cell in column if not str(cell).strip().endswith("%")):
        with suppress(AnchorscopeError):
            scores.append(numbers.read(cell, name))
    if sum(score > mapping.utility_max for score in scores) <= max(1, SLIPS * len(column)):
        return None
    return AnchorscopeError(
        f"The scores in {name!r} go up to {max(scores):g}, which is above {mapping.utility_max:g}.",
        "What is a perfect score? Give it (--utility-max).",
    )
