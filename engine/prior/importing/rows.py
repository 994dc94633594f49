"""Turns a row of a table into a record of a journal, under a completed mapping."""

import unicodedata
from typing import Any

import msgspec

from engine.core.errors import AnchorscopeError
from engine.core.hashing import hash_bytes
from engine.prior.graphs import name_key
from engine.prior.importing import cells
from engine.prior.importing.roles import Mapping
from engine.prior.importing.table import Row, Table
from engine.prior.journal.builder import Record
from engine.prior.journal.history import TOKENS


class RowReader:
    def __init__(self, table: Table, mapping: Mapping) -> None:
        self._mapping, self._columns = mapping, mapping.columns
        self._task_role = next((role for role in ("task_id", "text") if role in self._columns), "query")
        self._numbers = {
            role: cells.Numbers.of(
                (row.cells.get(name) for row in table.rows),
                table.separator,
                whole=role != "utility" and mapping.cost_unit == TOKENS,
            )
            for role in ("utility", "cost", "extra_cost")
            if (name := self._columns.get(role))
        }
        costs = (self._cell(row, role) for row in table.rows for role in ("cost", "extra_cost"))
        self._currency = cells.currency((mapping.cost_unit or "").upper()) or cells.usual_currency(costs)
        self.warnings: dict[str, None] = {}
        self._spellings: dict[str, str] = {}
        self._latest: dict[str, tuple[str | None, list[float] | None]] = {}
        # A task's text often stands on its first row alone, and that row may be a bad one.
        self._first: dict[tuple[str, str], Any] = {}
        for row in table.rows:
            for role in ("text", "query"):
                if (cell := self._cell(row, role)) is not None and self._cell(row, self._task_role) is not None:
                    self._first.setdefault((self._task_id(row), role), cell)

    def record(self, row: Row) -> Record:
        mapping, columns = self._mapping, self._columns
        task_id = self._task_id(row)
        text, vector = self._text_of(task_id, row), self._cell(row, "query")
        vector = self._first.get((task_id, "query")) if vector is None else vector
        has_graph = self._cell(row, "topology") is not None or "label" not in columns
        team_cell, what = self._required(row, "topology" if has_graph else "label")
        team, label = cells.read_team(team_cell, mapping.agents, what), self._cell(row, "label")
        label = None if label is None else cells.read_name(label)
        if isinstance(team, str) and label not in (None, team):  # two configurations may share a shape's name
            team = f"{label} ({team})"
        if isinstance(team, str):
            team, label = self._first_spelling(team), None
        utility, what = self._required(row, "utility")
        fields = {
            "task_id": task_id,
            "text": None if text is None else cells.read_name(text),
            "label": label,
            "topology": msgspec.to_builtins(team),
            "utility": cells.read_utility(utility, self._numbers["utility"], mapping.utility_max, what),
            "query": None if vector is None else cells.read_vector(vector, f"{row.where}: {columns['query']}"),
            "embedder": mapping.embedder,
        }
        if not columns.keys() & {"text", "query"}:
            fields["text"] = task_id
        return Record.parse(fields | self._cost(row), row.where)

    def without_repeats(self, record: Record) -> Record:
        """A line with neither a text nor a vector reuses its task's latest."""
        if self._latest.get(record.task_id) == (record.text, record.query):
            return msgspec.structs.replace(record, text=None, query=None)
        self._latest[record.task_id] = record.text, record.query
        return record

    def _task_id(self, row: Row) -> str:
        """With no column of ids, it is a hash of the text, less what pasting may change: spacing and Unicode form."""
        name = cells.read_name(self._required(row, self._task_role)[0])
        if self._task_role == "task_id":
            return name
        return hash_bytes(" ".join(unicodedata.normalize("NFC", name).split()).encode())[:12]

    def _text_of(self, task_id: str, row: Row) -> Any:
        text, first = self._cell(row, "text"), self._first.get((task_id, "text"))
        if text not in (None, first) and name_key(cells.read_name(text)) != name_key(cells.read_name(first)):
            raise AnchorscopeError(
                f"{row.where}: {self._columns['text']} is {cells.shown(text)}, and an earlier row of the task "
                f"{cells.shown(task_id)} has {cells.shown(first)}."
            )
        return first

    def _first_spelling(self, name: str) -> str:
        if (first := self._spellings.setdefault(name_key(name), name)) != name:
            self.warnings[f"The configuration {name!r} was read as {first!r}."] = None
        return first

    def _cost(self, row: Row) -> dict[str, object]:
        total, unit = 0.0 if "cost" in self._columns else 1.0, self._mapping.cost_unit
        for role in ("cost", "extra_cost") if "cost" in self._columns else ():
            if role in self._columns:
                cell, what = self._required(row, role)
                if (part := self._numbers[role].read(cell, what)) < 0:
                    raise AnchorscopeError(f"{what} is {cells.shown(cell)}, and a cost cannot be negative.")
                if cells.currency(cell) not in (None, self._currency):
                    raise AnchorscopeError(f"{what} is {cells.shown(cell)}, and the costs are in {self._currency}.")
                total += part
        if total == 0:
            raise AnchorscopeError(f"{row.where}: the cost is 0, which usually means that it was not recorded.")
        if unit != TOKENS:
            return {"cost": total, "cost_unit": unit}
        if not total.is_integer():
            raise AnchorscopeError(
                f"{row.where}: {total:g} is not a whole number of tokens; give the unit (--cost-unit)."
            )
        return {"tokens": int(total)}

    def _cell(self, row: Row, role: str) -> Any:
        return row.cells.get(self._columns[role]) if role in self._columns else None

    def _required(self, row: Row, role: str) -> tuple[Any, str]:
        """Return a cell, and the words that locate it."""
        what = f"{row.where}: {self._columns[role]}"
        if (cell := self._cell(row, role)) is None:
            raise AnchorscopeError(f"{what} is empty.")
        return cell, what
