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
_NUMBER = re.compile(r"\d+([.:/-]\d+)?(-?[a-z][a-z-]*)?")  # with any unit
_YEAR = re.compile(r"(1[89]|20)\d\d(\D.*)?")
_TWO_WORDS = re.compile(r"\b(\w+) (?=(\w+))")
_NO_LABELS = frozenset(
    re.split(
        " ",
        "the this that these each every all any our your their its and for from with about over under above below "
        "after before than within until are was were has have had can will does not",
    )
)
# These penalties are subtracted from a reranker's score. Another name costs little, since Bill may be William.
# Another code costs enough to make any text "not found".
_FOR_A_NUMBER, _FOR_A_NAME, _FOR_A_CODE = 3.0, 6.0, 20.0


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
    held, penalties = [_codes(text) for text in texts], [0.0] * len(texts)
    for name in set() if question.istitle() else _names(question[1:]):
        penalties = [
            max(own, _FOR_A_NAME * _has_another(name, text)) for own, text in zip(penalties, texts, strict=True)
        ]
    for code in _codes(question):
        holders = [any(_bare(code) in (_bare(own), *re.split(r"[-./:_]", own)) for own in codes) for codes in held]
        label = _label_of(code, question)
        for place, text in enumerate(texts):
            alike = [own for own in held[place] if not holders[place] and _shape(own) == _shape(code)]
            if not _NUMBER.fullmatch(code) or (label and any(_label_of(own, text) == label for own in alike)):
                penalties[place] += _FOR_A_CODE * bool(alike)
            elif any(holders):  # otherwise it is a year or an amount that the answer's text need not repeat
                penalties[place] += _FOR_A_NUMBER * any(len(own) >= len(code) for own in alike)
    return penalties


def _label_of(number: str, text: str) -> str:
    """Find the word that makes a number of three or more digits a code, as in "job 1042"."""
    found = re.search(rf"([^\W\d]{{3,}}):? #?{re.escape(number)}\b", text.casefold())
    is_long = len(number) > 2 and not _YEAR.fullmatch(number)
    return found[1] if found and is_long and found[1] not in _NO_LABELS else ""


def _names(text: str) -> set[tuple[str, str]]:
    """Find each capitalised word with the word after it, as in "Anna Berg" and "Berlin office"."""
    pairs = (pair for pair in _TWO_WORDS.findall(text) if not {word.lower() for word in pair} & _NO_LABELS)
    return {(first, last) for first, last in pairs if first.istitle() and len(first) > 1 < len(last) - 1}


def _has_another(name: tuple[str, str], text: str) -> bool:
    is_full = name[1].istitle()
    pairs = (pair for pair in _names(text) if pair[1].istitle() == is_full)
    shares_half = any(last == name[1] or (is_full and first == name[0]) for first, last in pairs)
    return shares_half and not all(holds(text, word) for word in name)


def _codes(text: str) -> set[str]:
    plain = re.sub(r"(?<=\d),(?=\d{3})", "", unicodedata.normalize("NFKC", text).casefold())
    return {term for term in _CODE.findall(re.sub("[\u2010-\u2013]", "-", plain)) if re.search(r"\d", term)}


def _bare(code: str) -> str:
    return re.sub("[-_]", "", code)


def _shape(code: str) -> str:
    """AX-441, BX-4410 and AX-4410B have one shape."""
    return re.sub(r"\d+", "0", re.sub("[a-z]+", "a", _bare(code))).removesuffix("a")


def _spaced(text: str) -> str:
    def pairs(run: re.Match[str]) -> str:
        return f" {' '.join(run[0][place : place + 2] for place in range(max(len(run[0]) - 1, 1)))} "

    return _UNSPACED.sub(pairs, unicodedata.normalize("NFKC", text.encode(errors="replace").decode()))
