"""Each row of a table becomes a line of a journal, or is listed with the reason why it cannot."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

from engine.core.errors import AnchorscopeError
from engine.core.options import Force, Option, Request
from engine.core.output import atomic_file, check_output
from engine.core.progress import Progress
from engine.core.results import ExitStatus, Input, Provenance, Result
from engine.core.wording import count, excerpt, short_path
from engine.prior.history import History
from engine.prior.importing.roles import ROLES, UNKNOWN_UNIT, ColumnMapping, stem
from engine.prior.importing.rows import NumberFormat, RowReader, is_vector, read_name, usual_currency
from engine.prior.importing.table import BadRow, Table, read_table
from engine.prior.journal import JournalBuilder, Record

_ROWS_SAMPLED = 50  # to tell a column of vectors from one of texts
_OUTLIER_SHARE = 0.05  # of the scores: up to this many above the perfect one are slips, and more are another scale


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
    mapping: ColumnMapping = field(default_factory=ColumnMapping)
    force: Force = False


@dataclass(frozen=True, eq=False)
class Import(Result):
    """An import is never saved as a run, because the journal is what it leaves."""

    kind: ClassVar[str] = "import"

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
    imported, records = _convert(request, progress)
    if imported.failure:
        raise imported.failure
    if request.out is None:
        return imported
    with atomic_file(request.out, force=request.force) as file:
        file.writelines(record.line() for record in records)
    return replace(imported, out=short_path(request.out))


def preview(request: ImportRequest, progress: Progress) -> Import:
    """Show what importing would give. A mapping that fails is part of the result, so that a form can correct it."""
    return _convert(request, progress)[0]


def _convert(request: ImportRequest, progress: Progress) -> tuple[Import, list[Record]]:
    table = read_table(request.table, progress)
    sample = [item for row in table.rows[:_ROWS_SAMPLED] for item in row.cells.items()]
    mapping = request.mapping.completed(table.columns, (name for name, cell in sample if is_vector(cell)))
    mapping, cautions = _check_task_ids(table, mapping, is_guessed="task_id" not in request.mapping.columns)
    cautions += _similar_name_cautions(table, mapping, request.mapping)
    mapping = _with_currency(mapping, table)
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
    bad_rows.sort(key=lambda bad: bad.line)
    if not records and not failure:
        cause = f"None of the {count(len(bad_rows), 'row')} can be imported. {bad_rows[0].message}"
        failure = AnchorscopeError(cause, f"Check which column is read as what: {_described(mapping)}.")
    journal = builder.finish() if records else None
    imported = Import(
        title=table.name,
        provenance=Provenance.record(request.command(), [Input.from_file("table", request.table)]),
        warnings=(*cautions, *_cautions(mapping), *reader.warnings, *journal.warnings) if journal else (),
        columns=table.columns,
        mapping=mapping,
        failure=failure,
        history=journal.history if journal else None,
        bad_rows=tuple(bad_rows),
        out=None,
    )
    return imported, records


def _with_currency(mapping: ColumnMapping, table: Table) -> ColumnMapping:
    """Take the unit of cost from the cells, if the column's name gives none."""
    if mapping.cost_unit != UNKNOWN_UNIT:
        return mapping
    currency = usual_currency(row.cells.get(mapping.columns["cost"]) for row in table.rows)
    return replace(mapping, cost_unit=currency or UNKNOWN_UNIT)


def _missing_column(mapping: ColumnMapping, table: Table) -> AnchorscopeError | None:
    """Ask for all the missing columns at once, each by the flag that most tables need."""
    missing = [
        f"the {what} ({ROLES[roles[0]].flag})"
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


def _described(mapping: ColumnMapping) -> str:
    return ", ".join(f"{name!r} as {ROLES[role].label.lower()}" for role, name in mapping.columns.items())


def _cautions(mapping: ColumnMapping) -> list[str]:
    found = []
    if not mapping.columns.keys() & {"text", "query"}:
        found.append("No column holds the tasks' texts, so their ids stand in. A prior can learn little from those.")
    if "cost" not in mapping.columns:
        found.append("No column holds a cost, so every run costs the same.")
    return found


def _check_task_ids(table: Table, mapping: ColumnMapping, *, is_guessed: bool) -> tuple[ColumnMapping, list[str]]:
    """Drop a guessed id column that differs on every row although the texts repeat, since it names runs."""
    id_name, columns = mapping.columns.get("task_id"), mapping.columns
    if not id_name or not (text_name := columns.get("text") or columns.get("query")):
        return mapping, []
    pairs = [
        (read_name(row.cells[id_name]), read_name(row.cells[text_name]))
        for row in table.rows
        if id_name in row.cells and text_name in row.cells
    ]
    texts = dict(reversed(pairs))  # each id's first
    if not (duplicates := len(texts) - len(set(texts.values()))):
        return mapping, []
    if is_guessed and len(texts) == len(pairs) == sum(id_name in row.cells for row in table.rows):
        others = {role: name for role, name in columns.items() if role != "task_id"}
        caution = f"The column {id_name!r} differs on every row, so tasks are told apart by {text_name!r} instead."
        return replace(mapping, columns=others), [caution]
    return mapping, [
        f"{count(duplicates, 'task')} had the {text_name!r} of another. If {id_name!r} does not name tasks, read no "
        "column as the task id (--task-id)."
    ]


def _similar_name_cautions(table: Table, mapping: ColumnMapping, given: ColumnMapping) -> list[str]:
    found = []
    for role, name in mapping.columns.items():
        others = [other for other in table.columns if other != name and stem(other) == stem(name)]
        if others and role not in given.columns:
            found.append(
                f"{len(others) + 1} columns are named like {name!r}, and the first was read as the "
                f"{ROLES[role].label.lower()}. For the next, choose {others[0]!r} ({ROLES[role].flag})."
            )
    return found


def _unknown_scale(table: Table, mapping: ColumnMapping) -> AnchorscopeError | None:
    """Detect scores on another scale, of which the few that happen to fit would be imported and misread."""
    name = mapping.columns["utility"]
    column = [row.cells[name] for row in table.rows if name in row.cells]
    numbers, scores = NumberFormat.of(column, table.separator), []
    for cell in (cell for cell in column if not str(cell).strip().endswith("%")):
        with suppress(AnchorscopeError):
            scores.append(numbers.read(cell, name))
    if sum(score > mapping.utility_max for score in scores) <= max(1, _OUTLIER_SHARE * len(column)):
        return None
    return AnchorscopeError(
        f"The scores in {name!r} go up to {max(scores):g}, which is above {mapping.utility_max:g}.",
        "What is a perfect score? Give it (--utility-max).",
    )
