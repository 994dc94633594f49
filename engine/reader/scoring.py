"""This module scores an answer against the known ones, as the R²AG paper does, and tells whether a text holds one."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ACCENT = re.compile("[\u0300-\u036f]")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
# A decimal or a version is one word. Other scripts go letter by letter, since some put no space between words.
_WORD = re.compile(r"(?:[a-z0-9]|(?<=\d)\.(?=\d))+|[^\W_]")


def normalise(text: str) -> str:
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split())


def holds(text: str, words: str) -> bool:
    """Tell whether `words` stand in `text`, whole and in order, ignoring case, accents, punctuation and article."""
    wanted = re.sub(r"^(a|an|the) ", "", _folded(words))
    return bool(wanted) and f" {wanted} " in f" {_folded(text)} "


def is_correct(output: str, answers: Sequence[str]) -> bool:
    """Tell whether the first line holds a known answer. One that normalises to nothing is sought as written."""
    said, line = normalise(_first_line(output)), _first_line(output).casefold()
    return any(gold in said if (gold := normalise(answer)) else answer.casefold() in line for answer in answers)


def word_f1(output: str, answers: Sequence[str]) -> float:
    said = Counter(normalise(_first_line(output)).split())
    golds = [Counter(normalise(answer).split()) for answer in answers]
    return max(2 * (said & gold).total() / ((said.total() + gold.total()) or 1) for gold in golds)


def words_of(text: str) -> list[str]:
    return _WORD.findall(_THOUSANDS.sub("", _ACCENT.sub("", unicodedata.normalize("NFKD", text))).casefold())


def _folded(text: str) -> str:
    return " ".join(words_of(text))


def _first_line(output: str) -> str:
    return output.strip().partition("\n")[0]
