"""Finds what only a whole column can show: ids that number the rows, a name used twice, or scores on another scale."""

from contextlib import suppress
from dataclasses import replace

from engine.core.errors import AnchorscopeError
from engine.core.wording import count
from engine.prior.importing import cells
from engine.prior.importing.roles import ROLES, Mapping, flag, stem
from engine.prior.importing.table import Table

_STRAY_SHARE = 0.05  # of the scores: up to this many above the perfect one are slips, and more are another scale


def settle_task_ids(table: Table, mapping: Mapping, *, is_guessed: bool) -> tuple[Mapping, list[str]]:
    """A guessed column that gives each row its own id, though their texts repeat, names runs and not tasks."""
    id_name, columns = mapping.columns.get("task_id"), mapping.columns
    if not id_name or not (text_name := columns.get("text") or columns.get("query")):
        return mapping, []
    pairs = [
        (cells.read_name(row.cells[id_name]), cells.read_name(row.cells[text_name]))
        for row in table.rows
        if id_name in row.cells and text_name in row.cells
    ]
    texts = dict(reversed(pairs))  # each id's first
    if not (twins := len(texts) - len(set(texts.values()))):
        return mapping, []
    if is_guessed and len(texts) == len(pairs) == sum(id_name in row.cells for row in table.rows):
        others = {role: name for role, name in columns.items() if role != "task_id"}
        caution = f"The column {id_name!r} differs on every row, so tasks are told apart by {text_name!r} instead."
        return replace(mapping, columns=others), [caution]
    return mapping, [
        f"{count(twins, 'task')} had the {text_name!r} of another. If {id_name!r} does not name tasks, read no column "
        "as the task id (--task-id)."
    ]


def namesake_cautions(table: Table, mapping: Mapping, given: Mapping) -> list[str]:
    found = []
    for role, name in mapping.columns.items():
        others = [other for other in table.columns if other != name and stem(other) == stem(name)]
        if others and role not in given.columns:
            found.append(
                f"{len(others) + 1} columns are named like {name!r}, and the first was read as the "
                f"{ROLES[role].title.lower()}. For the next, choose {others[0]!r} ({flag(role)})."
            )
    return found


def unknown_scale(table: Table, mapping: Mapping) -> AnchorscopeError | None:
    """Detect scores on another scale, of which the few that happen to fit would be imported and misread."""
    name = mapping.columns["utility"]
    column = [row.cells[name] for row in table.rows if name in row.cells]
    numbers, scores = cells.Numbers.of(column, table.separator), []
    for cell in (cell for cell in column if not str(cell).strip().endswith("%")):
        with suppress(AnchorscopeError):
            scores.append(numbers.read(cell, name))
    if sum(score > mapping.utility_max for score in scores) <= max(1, _STRAY_SHARE * len(column)):
        return None
    return AnchorscopeError(
        f"The scores in {name!r} go up to {max(scores):g}, which is above {mapping.utility_max:g}.",
        "What is a perfect score? Give it (--utility-max).",
    )
