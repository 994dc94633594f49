"""Importing: each row of a table becomes a line of a journal, or is listed with the reason why it cannot."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

from engine.core.errors import AnchorscopeError
from engine.core.options import Force, Option, Request
from engine.core.output import atomic_file, check_output
from engine.core.progress import Progress
from engine.core.results import ExitStatus, Input, Provenance, Result, Summary
from engine.core.wording import count, excerpt, short_path
from engine.prior.importing import cells
from engine.prior.importing.columns import namesake_cautions, settle_task_ids, unknown_scale
from engine.prior.importing.roles import ROLES, UNKNOWN_UNIT, Mapping, flag
from engine.prior.importing.rows import RowReader
from engine.prior.importing.table import BadRow, Table, read_table
from engine.prior.journal.builder import JournalBuilder, Record
from engine.prior.journal.history import History

_ROWS_SAMPLED = 50  # to tell a column of vectors from one of texts


@dataclass(frozen=True)
class ImportRequest(Request):
    name = "prior import"
    purpose = "make a journal from a table of runs"
    epilog = "Each COLUMN is guessed from the table's names unless it is given. '' means none."
    saves_run = False

    table: Annotated[Path, Option("Table", "CSV, JSON Lines or a JSON array, with one run a row", positional=True)]
    out: Annotated[
        Path | None,
        Option(
            "Save the journal as",
            "where to write it; without this, it only shows the mapping",
            "JOURNAL",
            role="output file",
        ),
    ] = None
    mapping: Mapping = field(default_factory=Mapping)
    force: Force = False


@dataclass(frozen=True, eq=False)
class Import(Result):
    """It is never saved as a run: the journal is what it leaves."""

    kind: ClassVar[str] = "import"

    columns: tuple[str, ...]
    mapping: Mapping  # completed
    obstacle: AnchorscopeError | None  # why nothing can be imported this way
    history: History | None
    bad_rows: tuple[BadRow, ...]
    out: str | None

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus.FOUND_FAILURE if self.bad_rows else ExitStatus.DONE

    def summary(self) -> Summary:
        if not (history := self.history):
            return Summary("bad", "Cannot import", self.obstacle.cause if self.obstacle else "")
        cost = f"cost in {history.cost_unit}" if "cost" in self.mapping.columns else "no cost"
        headline = f"{history.amounts}, with {cost}."
        badge = "Imported" if self.out else "Preview"
        if self.bad_rows:
            return Summary("caution", badge, f"{headline} It leaves out {count(len(self.bad_rows), 'bad row')}.")
        return Summary("good", badge, headline)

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
    imported, records = _convert(request, progress)
    if imported.obstacle:
        raise imported.obstacle
    if request.out is None:
        return imported
    with atomic_file(request.out, force=request.force) as file:
        file.writelines(record.line() for record in records)
    return replace(imported, out=short_path(request.out))


def preview(request: ImportRequest, progress: Progress) -> Import:
    """What importing would give. A mapping that will not do is part of the answer, so that it can be mended."""
    return _convert(request, progress)[0]


def _convert(request: ImportRequest, progress: Progress) -> tuple[Import, list[Record]]:
    table = read_table(request.table, progress)
    sample = [item for row in table.rows[:_ROWS_SAMPLED] for item in row.cells.items()]
    mapping = request.mapping.completed(table.columns, (name for name, cell in sample if cells.is_vector(cell)))
    mapping, cautions = settle_task_ids(table, mapping, is_guessed="task_id" not in request.mapping.columns)
    cautions += namesake_cautions(table, mapping, request.mapping)
    mapping = _with_currency(mapping, table)
    builder, records, bad_rows = JournalBuilder(), [], list(table.unreadable)
    reader = RowReader(table, mapping)
    if (obstacle := _missing_column(mapping, table) or unknown_scale(table, mapping)) is None:
        progress.stage(f"Converting {table.name}", len(table.rows))
        for row in table.rows:
            try:
                builder.add(record := reader.record(row), row.where, row.line)
                records.append(reader.without_repeats(record))
            except AnchorscopeError as error:
                bad_rows.append(BadRow(row.line, error.cause))
            progress.advance()
    bad_rows.sort(key=lambda bad: bad.line)
    if not records and not obstacle:
        cause = f"None of the {count(len(bad_rows), 'row')} can be imported. {bad_rows[0].message}"
        obstacle = AnchorscopeError(cause, f"Check which column is read as what: {_described(mapping)}.")
    journal = builder.finish() if records else None
    imported = Import(
        title=table.name,
        provenance=Provenance.record(request.command(), [Input.from_file("table", request.table)]),
        warnings=(*cautions, *_cautions(mapping), *reader.warnings, *journal.warnings) if journal else (),
        columns=table.columns,
        mapping=mapping,
        obstacle=obstacle,
        history=journal.history if journal else None,
        bad_rows=tuple(bad_rows),
        out=None,
    )
    return imported, records


def _with_currency(mapping: Mapping, table: Table) -> Mapping:
    """Where the column's name gives no unit, its cells may."""
    if mapping.cost_unit != UNKNOWN_UNIT:
        return mapping
    currency = cells.usual_currency(row.cells.get(mapping.columns["cost"]) for row in table.rows)
    return replace(mapping, cost_unit=currency or UNKNOWN_UNIT)


def _missing_column(mapping: Mapping, table: Table) -> AnchorscopeError | None:
    """All are asked for at once, each by the flag that most tables want."""
    missing = [
        f"the {what} ({flag(roles[0])})"
        for what, roles in (
            ("task", ("text", "task_id", "query")),
            ("team", ("label", "topology")),
            ("utility", ("utility",)),
        )
        if not mapping.columns.keys() & roles
    ]
    if not missing:
        return None
    return AnchorscopeError(
        f"No column of {table.name} is known to hold {' or '.join(missing)}.",
        f"Choose from: {excerpt(', '.join(table.columns), 400)}. Each row must be one run: one task under one team.",
    )


def _described(mapping: Mapping) -> str:
    return ", ".join(f"{name!r} as {ROLES[role].title.lower()}" for role, name in mapping.columns.items())


def _cautions(mapping: Mapping) -> list[str]:
    found = []
    if not mapping.columns.keys() & {"text", "query"}:
        found.append("No column holds the tasks' texts, so their ids stand in. A prior can learn little from those.")
    if "cost" not in mapping.columns:
        found.append("No column holds a cost, so every run costs the same.")
    return found
