"""Reads a cell as a number, a vector or a graph. A number that could mean two things is never guessed."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.wording import excerpt
from engine.prior.graphs import Graph, Team, is_shape, parse_team, shape
from engine.prior.importing.roles import plain

# The second line of each is as spreadsheets in other languages export a true or a false cell.
_YES = {
    *("true", "yes", "y", "pass", "passed", "correct", "success", "solved", "resolved", "✓"),
    *("wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"),
}
_NO = {
    *("false", "no", "n", "fail", "failed", "incorrect", "wrong", "failure", "unsolved", "unresolved", "✗"),
    *("falsch", "faux", "falso", "onwaar"),
}
_DRESSING = re.compile(r"[\s'’$€£¥%]|USD|EUR|GBP")  # round a number, or between its thousands
_AS_ASCII = {ord("−"): ord("-")} | {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # and the full-width forms
_CURRENCY_CODES = {"$": "USD", "€": "EUR", "£": "GBP", "¥": "¥"}  # the last is both the yen and the yuan
_CURRENCY = re.compile(r"USD|EUR|GBP|[$€£¥]")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234
_NUMBER = {
    decimal: re.compile(
        rf"[+-]?([1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}}|\d*)([{decimal}]\d*)?([eE][+-]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}


@dataclass(frozen=True)
class Numbers:
    """Describes how one column spells its numbers."""

    marks: frozenset[str]  # the decimal marks that its unambiguous cells use
    whole: bool  # it holds counts, so 1,234 and 1.234 are both thousands
    separator: str

    @classmethod
    def of(cls, cells: Iterable[Any], separator: str, *, whole: bool = False) -> "Numbers":
        readings = (_readings(_bare(cell)) for cell in cells if isinstance(cell, str))
        return cls(frozenset(mark for found in readings if len(found) == 1 for mark in found), whole, separator)

    def read(self, cell: Any, what: str) -> float:
        if isinstance(cell, int | float) and not isinstance(cell, bool) and abs(cell) < 1e300:
            return float(cell)
        readings = _readings(text := _bare(cell)) if isinstance(cell, str) else {}
        if not readings:
            raise AnchorscopeError(f"{what} is {shown(cell)}, which is not a number.")
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        if self.whole and _EITHER_WAY.fullmatch(text):
            return max(readings.values(), key=abs)
        if len(self.marks) == 1:
            return readings[min(self.marks)]
        if "." in text and self.separator != ";":  # semicolons are the sign of a decimal comma
            return readings["."]
        low, high = sorted(readings.values())
        raise AnchorscopeError(
            f"{what} is {shown(cell)}, which could be {low:g} or {high:g}: write it as one of those."
        )


def read_utility(cell: Any, numbers: Numbers, highest: float, what: str) -> float:
    if (word := str(cell).translate(_AS_ASCII).strip().lower()) in _YES or word in _NO:
        return float(word in _YES)
    highest = 100 if word.endswith("%") else highest
    if not 0 <= (value := numbers.read(cell, what)) <= highest:
        advice = "; give the perfect score (--utility-max)" if value > 0 else ""
        raise AnchorscopeError(f"{what} is {shown(cell)}, outside 0 to {highest:g}{advice}.")
    return value / highest


def currency(cell: Any) -> str | None:
    found = _CURRENCY.search(cell.translate(_AS_ASCII)) if isinstance(cell, str) else None
    return _CURRENCY_CODES.get(found[0], found[0]) if found else None


def usual_currency(column: Iterable[Any]) -> str | None:
    uses = Counter(filter(None, map(currency, column)))
    return uses.most_common(1)[0][0] if uses else None


def read_vector(cell: Any, what: str) -> list[float]:
    return jsonio.convert(jsonio.parse(cell, what) if isinstance(cell, str) else cell, list[float], what)


def is_vector(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(re.fullmatch(r"\s*\[[-+\d.,eE\s]+\]\s*", cell))
    return isinstance(cell, list) and bool(cell) and isinstance(cell[0], int | float)


def read_team(cell: Any, agents: int | None, what: str) -> Team:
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
    return shape(plain(name), agents) if is_shape(plain(name := read_name(cell))) and agents else parse_team(name, what)


def read_name(cell: Any) -> str:
    """Read an id or a name, in which 7.0 is 7."""
    if isinstance(cell, str):
        return cell.strip()
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else jsonio.dumps(cell)


def shown(cell: Any) -> str:
    return repr(excerpt(read_name(cell), 40))


def _is_edge_list(rows: list[Any], agents: int | None) -> bool:
    """Two pairs are the matrix of a team of two, unless the team is known to be larger."""
    return all(isinstance(row, list) and len(row) == 2 for row in rows) and (len(rows) != 2 or (agents or 2) > 2)


def _bare(cell: str) -> str:
    return _DRESSING.sub("", cell.translate(_AS_ASCII))


def _readings(text: str) -> dict[str, float]:
    """Return its value under each decimal mark with which it is a number."""
    if len(text) > 100 or not re.match(r"[+-]?[.,]?\d", text):
        return {}
    return {
        mark: float(text.replace("." if mark == "," else ",", "").replace(",", "."))
        for mark, pattern in _NUMBER.items()
        if pattern.fullmatch(text)
    }
