"""This module turns a row of a table into a record of a journal."""

import unicodedata
from typing import Any

import msgspec

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.hashing import hash_bytes
from engine.prior.graphs import Graph, Team, is_shape, name_key, parse_team, shape
from engine.prior.history import TOKENS
from engine.prior.importing.cells import NumberFormat, currency_in, quoted, read_name, read_utility, usual_currency
from engine.prior.importing.roles import ColumnMapping, snake_case
from engine.prior.importing.table import Row, Table
from engine.prior.journal import Record


class RowReader:
    def __init__(self, table: Table, mapping: ColumnMapping) -> None:
        self._mapping, self._columns = mapping, mapping.columns
        self._task_role = next((role for role in ("task_id", "text") if role in self._columns), "query")
        self._numbers = {
            role: NumberFormat.of(
                (row.cells.get(name) for row in table.rows),
                table.separator,
                whole=role != "utility" and mapping.cost_unit == TOKENS,
            )
            for role in ("utility", "cost", "extra_cost")
            if (name := self._columns.get(role))
        }
        costs = (self._cell(row, role) for row in table.rows for role in ("cost", "extra_cost"))
        self._currency = currency_in((mapping.cost_unit or "").upper()) or usual_currency(costs)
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
        team, label = _read_team(team_cell, mapping.agents, what), self._cell(row, "label")
        label = None if label is None else read_name(label)
        if isinstance(team, str) and label not in (None, team):  # two configurations may share a shape's name
            team = f"{label} ({team})"
        if isinstance(team, str):
            team, label = self._first_spelling(team), None
        utility, what = self._required(row, "utility")
        fields = {
            "task_id": task_id,
            "text": None if text is None else read_name(text),
            "label": label,
            "topology": msgspec.to_builtins(team),
            "utility": read_utility(utility, self._numbers["utility"], mapping.utility_max, what),
            "query": None if vector is None else _read_vector(vector, f"{row.where}: {columns['query']}"),
            "embedder": mapping.embedder,
        }
        if not columns.keys() & {"text", "query"}:
            fields["text"] = task_id
        return Record.parse(fields | self._cost(row), row.where)

    def without_repeats(self, record: Record) -> Record:
        """Leave out a text and a vector that repeat the task's latest, which a line without them reuses."""
        if self._latest.get(record.task_id) == (record.text, record.query):
            return msgspec.structs.replace(record, text=None, query=None)
        self._latest[record.task_id] = record.text, record.query
        return record

    def _task_id(self, row: Row) -> str:
        """Give a row's task id. With no column of ids, it is a hash of the text, ignoring spacing and Unicode form."""
        name = read_name(self._required(row, self._task_role)[0])
        if self._task_role == "task_id":
            return name
        return hash_bytes(" ".join(unicodedata.normalize("NFC", name).split()).encode())[:12]

    def _text_of(self, task_id: str, row: Row) -> Any:
        text, first = self._cell(row, "text"), self._first.get((task_id, "text"))
        if text not in (None, first) and name_key(read_name(text)) != name_key(read_name(first)):
            raise AnchorscopeError(
                f"{row.where}: {self._columns['text']} is {quoted(text)}, and an earlier row of the task "
                f"{quoted(task_id)} has {quoted(first)}."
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
                    raise AnchorscopeError(f"{what} is {quoted(cell)}, and a cost cannot be negative.")
                if currency_in(cell) not in (None, self._currency):
                    raise AnchorscopeError(f"{what} is {quoted(cell)}, and the costs are in {self._currency}.")
                total += part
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
            raise AnchorscopeError(f"{what} is empty{'; write 0 if the run was free' if role == 'cost' else ''}.")
        return cell, what


def _read_vector(cell: Any, what: str) -> list[float]:
    return jsonio.convert(jsonio.parse(cell, what) if isinstance(cell, str) else cell, list[float], what)


def _read_team(cell: Any, agents: int | None, what: str) -> Team:
    if isinstance(cell, str) and cell.lstrip().startswith(("{", "[")):
        # Python and pandas write dictionaries with single quotes, and edges as tuples.
        cell = jsonio.parse(cell.translate(str.maketrans("'()", '"[]')), what)
    if isinstance(cell, list) and _is_edge_list(cell, agents):
        if agents is None:
            raise AnchorscopeError(
                f"{what} lists edges without the size of the team; give the number of agents (--agents)."
            )
        return Graph.parse({"n": agents, "edges": cell}, what)
    if isinstance(cell, dict | list):
        return Graph.parse(cell, what)
    name = read_name(cell)
    return shape(snake_case(name), agents) if agents and is_shape(snake_case(name)) else parse_team(name, what)


def _is_edge_list(rows: list[Any], agents: int | None) -> bool:
    """Tell a list of edges from a matrix. Two pairs are a matrix, unless the team is known to be larger than two."""
    return all(isinstance(row, list) and len(row) == 2 for row in rows) and (len(rows) != 2 or (agents or 2) > 2)
