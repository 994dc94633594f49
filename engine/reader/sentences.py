"""A passage is split into sentences, each of which may be cited. A row, a list item or a line of a log is one too."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import PurePath

from engine.reader.corpus.files import KINDS
from engine.reader.queries import Document, Query

_LONGEST = 600  # characters; the reranker would not see the end of a much longer one
_SHORTEST_WRAPPED_LINE = 40
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_PIECE = re.compile(rf"\S(?:.{{0,{_LONGEST - 2}}}\S)?(?!\S)|\S{{1,{_LONGEST}}}", re.DOTALL)
_ITEM = re.compile(r"\s*([-*+•|]|\d+[.)])\s")
_FIELD = re.compile(r"\s*[^\s:=][^:=\n]{0,30}(: | ?= ?)\S")
# A question, a lead-in and an item's number say nothing without what follows them.
_LEADS_ON = re.compile(r"[?:？：][*_]*$|^\d+[.)]$")  # noqa: RUF001
_SENTENCE_END = re.compile(r"[.!?][\"'”’)]?(\s|$)|[。！？]")  # noqa: RUF001


@dataclass(frozen=True, order=True)
class Sentence:
    document: int  # its place among those of the query
    start: int  # in the document's text
    end: int

    def text(self, documents: Sequence[Document]) -> str:
        return " ".join(documents[self.document].text[self.start : self.end].split())

    def located(self, documents: Sequence[Document]) -> Document:
        """Give its document, with the sentence's own line if the passage has the lines of its file."""
        own = documents[self.document]
        line, kind = own.metadata.get("line"), KINDS.get(PurePath(str(own.metadata.get("file"))).suffix.lower())
        if not isinstance(line, int) or kind not in ("prose", "markdown", "log", "settings"):
            return own
        return replace(own, metadata=own.metadata | {"line": line + own.text.count("\n", 0, self.start)})

    def source(self, documents: Sequence[Document]) -> str:
        return self.located(documents).source


def sentences_of(documents: Sequence[Document]) -> list[Sentence]:
    return [Sentence(place, *span) for place, document in enumerate(documents) for span in spans_of(document.text)]


def spans_of(text: str) -> Iterator[tuple[int, int]]:
    """Yield where each sentence starts and ends. Together they hold all of the text but the white space between."""
    leading: tuple[int, int] | None = None
    for start, end in _parts(text):
        if leading and end - leading[0] > _LONGEST:
            yield leading
            leading = None
        span = leading[0] if leading else start, end
        if not (leading := span if _LEADS_ON.search(text[start:end]) else None):
            yield span
    if leading:
        yield leading


def _parts(text: str) -> Iterator[tuple[int, int]]:
    import sentencex

    for start, end in pairwise([0, *_line_breaks(text), len(text)]):
        run = text[start:end].replace("\n", " ").encode(errors="replace").decode()
        # English rules also know the stops of other scripts.
        cuts = {found["end_index"] for found in sentencex.get_sentence_boundaries("en", run)}
        for first, last in pairwise(sorted({0, *cuts, len(run)})):
            yield from (piece.span() for piece in _PIECE.finditer(text, start + first, start + last))


def keeping(query: Query, sentences: Iterable[Sentence]) -> Query:
    """Leave only these sentences in the query's documents, in the order in which they were written."""
    kept = sorted(sentences)

    def text(place: int) -> str:
        whole, own = query.documents[place].text, [sentence for sentence in kept if sentence.document == place]
        parts = [whole[sentence.start : sentence.end] for sentence in own]
        has_stops = all(_SENTENCE_END.search(part[-2:]) for part in parts[:-1])
        return (" " if has_stops else "\n").join(parts)

    return replace(query, documents=tuple(replace(old, text=text(n)) for n, old in enumerate(query.documents)))


def _line_breaks(text: str) -> Iterator[int]:
    """Yield the line ends that end a sentence. The others only wrap a paragraph."""
    has_stops = bool(_SENTENCE_END.search(text))
    for before, after in pairwise(_LINE.finditer(text)):
        if not (has_stops and _is_wrapped(before[0].strip(), after[0].strip())):
            yield before.end()


def _is_wrapped(line: str, following: str) -> bool:
    if len(line) < _SHORTEST_WRAPPED_LINE or not following or _ITEM.match(following):
        return False
    first, second = (re.sub(r"\d+", "0", text.split()[0]) for text in (line, following))
    are_rows = (first == second and not first.isalpha()) or bool(_FIELD.match(line) and _FIELD.match(following))
    return not are_rows and (following[0].islower() or line[-1].isalpha() or line[-1] in ",-")
