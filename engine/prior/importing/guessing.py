"""Each role gets the column whose name and cells fit it. Whenever another would fit as well, a warning names both."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from engine.core.errors import AnchorscopeError
from engine.core.wording import count, excerpt, listed
from engine.prior.graphs import name_key
from engine.prior.history import TOKENS, UNKNOWN_UNIT
from engine.prior.importing.cells import are_scores, is_vector, read_name, usual_currency
from engine.prior.importing.roles import ROLES, ColumnMapping, snake_case, stem, unit_of_cost
from engine.prior.importing.table import Table

SLIPS = 0.05  # up to this share of a column may be mistakes, and more say that it means something else

_MOST_SETTINGS = 100  # a column with more values than this describes single runs
_MOST_NAMED = 3
# In snake case. Repeated runs are expected to differ in these.
_OF_ONE_RUN = re.compile(
    r"(^|_)(epoch|seed|trial|repeat|repetition|rep|attempt|run|sample|date|time|timestamp|created|responses?|resps"
    r"|answer|output|prediction|completion|error|score|tokens|usage|count|retries|hash|uuid)(_|$)"
)


class ColumnGuess:
    """It completes a mapping. `table` gains a column wherever two are joined into one name."""

    def __init__(self, table: Table, given: ColumnMapping) -> None:
        self.table, self._given = table, given
        self.warnings: list[str] = []
        self._keys: dict[str, list[str | None]] = {}
        self._columns = {role: self._find(name, role) for role, name in given.columns.items() if name}
        self._choose("query", [name for name in self._free("query") if self._holds_vectors(name)])
        self._choose_task()
        self._choose("topology", self._free("topology"))
        self._choose_label()
        self._choose_measures()
        self._point_out_settings()

    @property
    def mapping(self) -> ColumnMapping:
        cost = self._columns.get("cost")
        unit = unit_of_cost(cost, self._given.cost_unit)
        if cost and unit == UNKNOWN_UNIT:
            unit = usual_currency(row.cells.get(cost) for row in self.table.rows) or unit
        columns = {role: self._columns[role] for role in ROLES if role in self._columns}
        return replace(self._given, columns=columns, cost_unit=unit)

    def _find(self, name: str, role: str) -> str:
        if found := find_column(name, self.table.columns):
            return found
        parts = [find_column(part.strip(), self.table.columns) for part in name.split("+")]
        if role in ("label", "task_id") and all(parts):
            return self._join([*filter(None, parts)])
        raise AnchorscopeError(
            f"The table has no column called {name!r}.", f"Choose from: {', '.join(self.table.columns)}."
        )

    def _join(self, names: Sequence[str]) -> str:
        cells = ([read_name(row.cells[name]) for name in names if name in row.cells] for row in self.table.rows)
        self.table = self.table.with_column(joined := "+".join(names), (" / ".join(parts) or None for parts in cells))
        return joined

    def _free(self, role: str) -> list[str]:
        """List a role's candidates that are not taken, unless the user has decided it."""
        names = () if role in self._given.columns else self.table.candidates(role)
        return [name for name in names if name not in self._columns.values()]

    def _choose(self, role: str, names: Sequence[str]) -> None:
        if not names:
            return
        self._columns[role] = first = names[0]
        if others := [name for name in names[1:] if self._values(name) != self._values(first)][:_MOST_NAMED]:
            self.warnings.append(
                f"{listed([*map(repr, [first, *others])])} could each be the {ROLES[role].label.lower()}, and "
                f"{first!r} was read. To change that, choose {others[0]!r} ({ROLES[role].flag})."
            )

    def _values(self, name: str) -> list[str | None]:
        """Give a column's cells, alike where they differ only in case or spacing."""
        if name not in self._keys:
            cells = [read_name(row.cells[name]) if name in row.cells else None for row in self.table.rows]
            keys = {cell: cell and name_key(cell) for cell in set(cells)}
            self._keys[name] = [keys[cell] for cell in cells]
        return self._keys[name]

    def _splits(self, name: str, groups: Sequence[object]) -> int:
        """Count the further groups that there would be if rows were also told apart by a column."""
        pairs = {pair for pair in zip(groups, self._values(name), strict=True) if None not in pair}
        return len(pairs) - len({group for group, _ in pairs})

    def _holds_vectors(self, name: str) -> bool:
        return any(map(is_vector, self.table.sample(name)))

    def _choose_task(self) -> None:
        """Choose a text and an id that agree with each other."""
        ids = self._free("task_id")
        texts = [name for name in self._free("text") if name not in ids and not self._holds_vectors(name)]
        known = [self._columns["task_id"]] if "task_id" in self._columns else ids
        self._choose("text", [text for text in texts if any(not self._fault(name, text) for name in known)] or texts)
        text = self._columns.get("text") or self._columns.get("query")
        faults = {name: self._fault(name, text) if text else "" for name in ids}
        fitting = [name for name in ids if not faults[name]]
        distinct = [name for name in fitting[1:] if not self._are_alike(name, fitting[0])]
        self._choose("task_id", [*fitting[:1], *distinct])
        chosen = self._columns.get("task_id")
        if ids and faults[ids[0]]:
            self.warnings.append(
                f"The column {ids[0]!r} {faults[ids[0]]}, so tasks are told apart by {chosen or text!r} instead."
            )
        if chosen and text and "task_id" not in self.table.stated and (copies := self._copies(chosen, text)):
            self.warnings.append(
                f"{count(copies, 'task')} had the {text!r} of another. If {chosen!r} does not name tasks, read no "
                "column as the task id (--task-id)."
            )

    def _are_alike(self, one: str, other: str) -> bool:
        return not self._splits(one, self._values(other)) and not self._splits(other, self._values(one))

    def _copies(self, name: str, text: str) -> int:
        """Count the ids whose first text is that of an earlier id."""
        pairs = [pair for pair in zip(self._values(name), self._values(text), strict=True) if None not in pair]
        firsts = dict(reversed(pairs))
        return len(firsts) - len(set(firsts.values()))

    def _fault(self, name: str, text: str) -> str:
        """Say why a column cannot be the id of the tasks whose texts are in another."""
        ids = [key for key in self._values(name) if key is not None]
        is_text = text != self._columns.get("query")  # a task's vector may change from run to run
        if is_text and self._splits(text, self._values(name)) > max(1, SLIPS * len(set(ids))):
            return f"has ids with several texts in {text!r}"
        pairs = zip(self._values(name), self._values(text), strict=True)
        if len(set(ids)) == len(ids) == sum(None not in pair for pair in pairs) and self._copies(name, text):
            return "differs on every row"
        return ""

    @cached_property
    def _tasks(self) -> Sequence[object]:
        name = next((self._columns[role] for role in ("task_id", "text", "query") if role in self._columns), None)
        return self._values(name) if name else range(len(self.table.rows))

    def _runs(self) -> list[object]:
        """Give each row's task and configuration, which repeated runs share."""
        teams = [self._values(self._columns[role]) for role in ("topology", "label") if role in self._columns]
        return list(zip(self._tasks, *teams, strict=True))

    def _choose_label(self) -> None:
        """A model or a team changes within a task, unlike the right answer in a column called `label`."""
        named = self._free("label")
        origins = [] if "label" in self._given.columns or "topology" in self._columns else list(self.table.origins)
        varying = ([name for name in names if self._splits(name, self._tasks)] for names in (named, origins))
        if not (names := next(filter(None, varying), named or origins)):
            return
        parts, rivals = names[:1], []
        for name in names[1:]:
            self._columns["label"] = self._join(parts)
            if "topology" not in self._columns and self._splits(name, self._runs()):  # a name does not split a graph
                parts.append(name)
            elif self._splits(name, self._values(self._columns["label"])):
                rivals.append(name)
        self._choose("label", [self._join(parts), *rivals])
        if len(parts) > 1:
            self.warnings.append(
                f"Runs of one task differ in {listed([*map(repr, parts)])}, so each combination counts as a "
                "configuration. To go by one column alone, choose it (--label)."
            )

    def _choose_measures(self) -> None:
        for role in ("utility", "cost"):
            names = self._free(role)
            names = [name for name in names if are_scores(self.table.sample(name), sys.float_info.max)] or names
            names = [name for name in names if not self._is_half_a_price(name)]
            # The prompt's share is a part of the total, and no other way to count the cost.
            rivals = (name for name in names[1:] if not (_is_partial(name) and _in_one_unit(name, names[0])))
            self._choose(role, [*names[:1], *rivals])
        self._choose("extra_cost", self._rest_of(self._columns.get("cost", "")))

    def _rest_of(self, cost: str) -> list[str]:
        """List the columns that could complete a cost of the prompt alone."""
        return [name for name in self._free("extra_cost") if _is_partial(cost) and _in_one_unit(name, cost)]

    def _is_half_a_price(self, name: str) -> bool:
        """The price of the prompt without that of the reply would misstate every saving."""
        has_rest = self._rest_of(name) or "extra_cost" in self._given.columns
        return _is_partial(name) and not _in_one_unit(name, TOKENS) and not has_rest

    def _point_out_settings(self) -> None:
        """Name the columns that were left out although they tell repeated runs apart, as a setting would."""
        runs, label = self._runs(), self._columns.get("label")
        if not self._columns.keys() & {"label", "topology"} or len(set(runs)) == len(runs):
            return
        used = {*self._columns.values(), *(label or "").split("+")}
        used |= {name for role in ("task_id", "utility", "cost", "extra_cost") for name in self.table.candidates(role)}
        most, splits = min(_MOST_SETTINGS, max(2, len(runs) // 2)), Counter[str]()
        for name in self.table.columns:
            if name not in used and not _OF_ONE_RUN.search(stem(name)) and len(set(self._values(name))) <= most:
                splits[name] = self._splits(name, runs)
        if names := [name for name, _ in (+splits).most_common(_MOST_NAMED)]:
            choice = self._join([label, names[0]]) if label else names[0]
            self.warnings.append(
                f"Rows that count as repeats of one run differ in {excerpt(listed([*map(repr, names)]), 200)}, which "
                f"was left out. To tell them apart, choose {choice!r} (--label)."
            )


def find_column(name: str, columns: Sequence[str]) -> str | None:
    matches = [name] if name in columns else [column for column in columns if snake_case(column) == snake_case(name)]
    return matches[0] if len(matches) == 1 else None


def _is_partial(cost: str) -> bool:
    return bool(re.search(r"(^|_)(prompt|input)_(tokens|cost)(_model)?$", stem(cost)))


def _in_one_unit(cost: str, other: str) -> bool:
    return ("token" in cost.lower()) == ("token" in other.lower())
