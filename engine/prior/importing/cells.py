"""This module reads one cell as a number, a score or a name. A number that could mean two things is never guessed."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.wording import excerpt

# The second line of each is as spreadsheets in other languages export a true or a false cell.
_YES = {
    *("true", "yes", "y", "pass", "passed", "correct", "success", "solved", "resolved", "✓"),
    *("wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"),
}
_NO = {
    *("false", "no", "n", "fail", "failed", "incorrect", "wrong", "failure", "unsolved", "unresolved", "✗"),
    *("falsch", "faux", "falso", "onwaar"),
}
_GRADES = {"c": 1.0, "p": 0.5, "i": 0.0}  # Inspect's correct, partial and incorrect. Its N, for no answer, is a no.
_WORDS = dict.fromkeys(_YES, 1.0) | dict.fromkeys(_NO, 0.0) | _GRADES
_NO_VALUE = {"na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "–", "—"}
_SENTENCE_WORDS = 4
_SYMBOLS = re.compile(r"[\s'’$€£¥%]|USD|EUR|GBP")  # round a number, or between its thousands
_AS_ASCII = {ord("−"): ord("-")} | {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # and the full-width forms
_CURRENCY_CODES = {"$": "USD", "€": "EUR", "£": "GBP", "¥": "¥"}  # the last is both the yen and the yuan
_CURRENCY = re.compile(r"USD|EUR|GBP|[$€£¥]")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234
_NUMBER = {
    decimal: re.compile(
        rf"[+-]?([1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}}|\d*)([{decimal}]\d*)?([eE][+-]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}


@dataclass(frozen=True)
class NumberFormat:
    """It describes how one column spells its numbers."""

    marks: frozenset[str]  # the decimal marks that its unambiguous cells use
    whole: bool  # it holds counts, so 1,234 and 1.234 are both thousands
    separator: str

    @classmethod
    def of(cls, cells: Iterable[Any], separator: str, *, whole: bool = False) -> "NumberFormat":
        readings = (_readings(_without_symbols(text)) for text in {cell for cell in cells if isinstance(cell, str)})
        return cls(frozenset(mark for found in readings if len(found) == 1 for mark in found), whole, separator)

    def read(self, cell: Any, what: str) -> float:
        if isinstance(cell, int | float) and not isinstance(cell, bool) and abs(cell) < 1e300:
            return float(cell)
        readings = _readings(text := _without_symbols(cell)) if isinstance(cell, str) else {}
        if not readings:
            raise AnchorscopeError(f"{what} is {quoted(cell)}, which is not a number.")
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        if self.whole and _AMBIGUOUS.fullmatch(text):
            return max(readings.values(), key=abs)
        if len(self.marks) == 1:
            return readings[min(self.marks)]
        if "." in text and self.separator != ";":  # semicolons are the sign of a decimal comma
            return readings["."]
        low, high = sorted(readings.values())
        raise AnchorscopeError(
            f"{what} is {quoted(cell)}, which could be {low:g} or {high:g}: write it as one of those."
        )


def read_utility(cell: Any, numbers: NumberFormat, highest: float, what: str) -> float:
    if (word := str(cell).translate(_AS_ASCII).strip().lower()) in _WORDS:
        return _WORDS[word]
    highest = 100 if word.endswith("%") else highest
    if not 0 <= (value := numbers.read(cell, what)) <= highest:
        advice = "; give the perfect score (--utility-max)" if value > 0 else ""
        raise AnchorscopeError(f"{what} is {quoted(cell)}, outside 0 to {highest:g}{advice}.")
    return value / highest


def are_scores(cells: Sequence[Any], highest: float) -> bool:
    """Tell whether most of the cells that have a value are scores up to `highest`."""
    filled, readable = [cell for cell in cells if has_value(cell)], 0
    numbers = NumberFormat.of(filled, "")
    for cell in filled:
        with suppress(AnchorscopeError):
            read_utility(cell, numbers, highest, "")
            readable += 1
    return 2 * readable > len(filled)


def are_sentences(cells: Sequence[Any]) -> bool:
    return sum(len(cell.split()) for cell in cells if isinstance(cell, str)) >= _SENTENCE_WORDS * max(1, len(cells))


def has_value(cell: Any) -> bool:
    """R, pandas and people each have their own way to spell an empty cell."""
    return cell is not None and not (isinstance(cell, str) and cell.strip().lower() in _NO_VALUE)


def currency_in(cell: Any) -> str | None:
    found = _CURRENCY.search(cell.translate(_AS_ASCII)) if isinstance(cell, str) else None
    return _CURRENCY_CODES.get(found[0], found[0]) if found else None


def usual_currency(column: Iterable[Any]) -> str | None:
    uses = Counter(filter(None, map(currency_in, column)))
    return uses.most_common(1)[0][0] if uses else None


def is_vector(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(re.fullmatch(r"\s*\[[-+\d.,eE\s]+\]\s*", cell))
    return isinstance(cell, list) and bool(cell) and isinstance(cell[0], int | float)


def read_name(cell: Any) -> str:
    """Read an id or a name, in which 7.0 is 7."""
    if isinstance(cell, str):
        return cell.strip()
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else jsonio.dumps(cell)


def quoted(cell: Any) -> str:
    return repr(excerpt(read_name(cell), 40))


@lru_cache(maxsize=4096)  # scores and prices repeat
def _without_symbols(cell: str) -> str:
    return _SYMBOLS.sub("", cell.translate(_AS_ASCII))


@lru_cache(maxsize=4096)
def _readings(text: str) -> dict[str, float]:
    """Return a text's value under each decimal mark with which it is a number."""
    if len(text) > 100 or not re.match(r"[+-]?[.,]?\d", text):
        return {}
    return {
        mark: float(text.replace("." if mark == "," else ",", "").replace(",", "."))
        for mark, pattern in _NUMBER.items()
        if pattern.fullmatch(text)
    }
