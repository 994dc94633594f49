"""Texts are searched by their words, and a code or name in a question is told from others that only look like it."""

import re
import sqlite3
import unicodedata
from collections.abc import Iterable, Sequence

from engine.reader.scoring import holds

# These scripts put no space between words, so each pair of letters stands for one: Thai to Khmer, kana, Han, Hangul.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
_TERM = re.compile(r"\w+(?:[-./:]\w+)*")
_MOST_TERMS = 256  # of a question
_CODE = re.compile(r"[a-z0-9]+(?:[-./:_][a-z0-9]+)*")
_YEAR_OR_QUANTITY = re.compile(r"\d{1,2}|(1\d|20)\d\d([-/]\d+)?|\d+(st|nd|rd|th|s)|\d+\.\d|\d+-[a-z-]+")
_TWO_WORDS = re.compile(r"\b(\w+) (?=(\w+))")
# These are taken from a reranker's score. Bill may be William, but the last is enough to make any text "not found".
_FOR_ANOTHER_NUMBER, _FOR_ANOTHER_NAME, _FOR_ANOTHER_CODE = 2.0, 6.0, 20.0


class WordIndex:
    """It ranks texts by BM25, in memory. A term such as AX-4410 is sought as a whole."""

    def __init__(self) -> None:
        self._database = sqlite3.connect(":memory:", check_same_thread=False)  # each job has a thread of its own
        self._database.execute(
            "CREATE VIRTUAL TABLE texts USING fts5(text, content='', tokenize='porter unicode61 remove_diacritics 2')"
        )
        self._length = 0

    def add(self, texts: Iterable[str]) -> "WordIndex":
        rows = list(enumerate(map(_spaced, texts), self._length))
        self._database.executemany("INSERT INTO texts (rowid, text) VALUES (?, ?)", rows)
        self._length += len(rows)
        return self

    def scores(self, question: str) -> dict[int, float]:
        """Score each text that shares a term with the question, by its place. The best comes first."""
        terms = list(dict.fromkeys(reversed(_TERM.findall(_spaced(question).casefold()))))[:_MOST_TERMS]
        if not terms:
            return {}
        search = "SELECT rowid, -rank FROM texts WHERE texts MATCH ? ORDER BY rank, rowid"
        return dict(self._database.execute(search, [" OR ".join(f'"{term}"' for term in terms)]))


def look_alike_penalties(question: str, texts: Sequence[str]) -> list[float]:
    """Give what each text loses for having, in place of a code, number or name of the question, another like it.

    A reranker scores the row of AX-4411 as it does that of AX-4410.
    """
    held, names = [_codes(text) for text in texts], set() if question.istitle() else _names(question[1:])
    penalties = [_FOR_ANOTHER_NAME * any(_has_another(name, text) for name in names) for text in texts]
    for code in _codes(question):
        is_number = bool(_YEAR_OR_QUANTITY.fullmatch(code))
        holders = [any(_bare(code) in (_bare(own), *re.split(r"[-./:_]", own)) for own in codes) for codes in held]
        if is_number and not any(holders):
            continue  # a question may well give a year that the answer's text leaves out
        for place, codes in enumerate(held):
            if not holders[place] and any(_shape(own) == _shape(code) for own in codes):
                penalties[place] += _FOR_ANOTHER_NUMBER if is_number else _FOR_ANOTHER_CODE
    return penalties


def _names(text: str) -> set[tuple[str, str]]:
    """Find each two capitalised words in a row."""
    pairs = (pair for pair in _TWO_WORDS.findall(text) if pair[0] != "The")
    return {(first, last) for first, last in pairs if first.istitle() and last.istitle()}


def _has_another(name: tuple[str, str], text: str) -> bool:
    shares_half = any(first == name[0] or last == name[1] for first, last in _names(text))
    return shares_half and not all(holds(text, word) for word in name)


def _codes(text: str) -> set[str]:
    plain = re.sub(r"(?<=\d),(?=\d{3})", "", unicodedata.normalize("NFKC", text).casefold())
    return {term for term in _CODE.findall(re.sub("[\u2010-\u2013]", "-", plain)) if re.search(r"\d", term)}


def _bare(code: str) -> str:
    return re.sub("[-_]", "", code)


def _shape(code: str) -> str:
    return re.sub(r"\d", "0", re.sub("[a-z]+", "a", _bare(code)))


def _spaced(text: str) -> str:
    def pairs(run: re.Match[str]) -> str:
        return f" {' '.join(run[0][place : place + 2] for place in range(max(len(run[0]) - 1, 1)))} "

    return _UNSPACED.sub(pairs, unicodedata.normalize("NFKC", text.encode(errors="replace").decode()))
