"""Numbers and users' text are spelled the same way in the terminal, the window and reports."""

import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}


def count(amount: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{amount:,} {noun if amount == 1 else plural}"


def listed(names: Sequence[str], most: int | None = None) -> str:
    """Join names as a sentence does. Those after the first `most` are only counted."""
    if most and len(names) > most:
        names = [*names[:most], f"{len(names) - most:,} more"]
    return " and ".join([", ".join(names[:-1]), names[-1]] if names[1:] else names)


def numbered(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Put a number after each name that came before, or is taken."""
    used, distinct = set(taken), []
    for name in names:
        spellings = (f"{name} ({place})" if place > 1 else name for place in range(1, len(used) + 2))
        distinct.append(next(spelling for spelling in spellings if spelling not in used))
        used.add(distinct[-1])
    return distinct


def number(value: float | None, digits: int = 3) -> str:
    """Spell `value` to `digits` significant digits, with no padding in the exponent."""
    if value is None or not math.isfinite(value):
        return "n/a"
    if 10**digits - 0.5 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def with_interval(value: float | None, interval: tuple[float, float] | None, digits: int = 3) -> str:
    if interval is None:
        return number(value, digits)
    low, high = (number(end, digits) for end in interval)
    return f"{number(value, digits)} ({low}{' to ' if interval[0] < 0 else '–'}{high})"


def percent(share: float | None) -> str:
    """Spell a share as a percentage that reads 0 or 100 only when it is exactly that."""
    if share is None or math.isnan(share):
        return "n/a"
    if 0 < share < 0.0005:
        return "<0.1 %"
    if 0.9995 <= share < 1:
        return ">99.9 %"
    return f"{share * 100:.{0 if share in (0, 1) else 1}f} %"


def size(byte_count: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if byte_count >= scale:
            return f"{number(byte_count / scale)} {unit}"
    return count(int(byte_count), "byte")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{round(seconds / 60)} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def visible(text: str, keep: str = "") -> str:
    """Spell out the control and invisible characters of `text`, except those in `keep`."""
    return "".join(
        _ESCAPES.get(character, ascii(character)[1:-1])
        if unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp") and character not in keep
        else character
        for character in text
    )


def unbroken(label: str) -> str:
    """Make a token's spaces no-break spaces, so that a line does not wrap inside the token."""
    return label.replace(" ", "\N{NO-BREAK SPACE}")


def excerpt(text: str, length: int) -> str:
    """Put `text` on one line, and cut it to `length` characters."""
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 1].rstrip() + "…"


def without_flags(message: str) -> str:
    """A message names a flag in brackets, as in "the vocabulary size (--vocab)", so that the window can drop it."""
    return re.sub(r" \(--[a-z][\w -]*\)", "", message)


def short_path(path: Path | str) -> str:
    """Spell the path with the home folder as `~`, so that a shared result does not carry the user's name."""
    for home in _homes():
        if Path(path).is_relative_to(home):
            return str("~" / Path(path).relative_to(home))
    return str(path)


def without_home(text: str) -> str:
    """Spell the home folder as `~` in running text."""
    return home_shortener()(text)


def home_shortener() -> Callable[[str], str]:
    """Return a function that does what `without_home` does, but faster on many texts."""
    spellings = []
    for home in _homes():
        root, *names = map(re.escape, re.split(r"[\\/]", str(home)))
        spellings.append(root + r"(?:/|\\+)" + r"[\\/]+".join(names))  # Python's repr doubles a backslash
    pattern = rf"(?:(?<![\w.~-])|(?<=\\[nrt]))(?:{'|'.join(spellings)})(?![\w-]|\.\w)" if spellings else "(?!)"
    return partial(re.compile(pattern, re.IGNORECASE if os.name == "nt" else 0).sub, "~")


def _homes() -> list[Path]:
    """The home folder may be a link, and a resolved path names where that leads."""
    home = Path.home()
    return [path for path in dict.fromkeys([home, Path(os.path.realpath(home))]) if path.name]
