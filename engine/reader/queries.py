"""This module reads questions with their retrieved documents, from JSON Lines."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import mentions_keys
from engine.core.records import read_records
from engine.reader.scoring import holds

_PLACES = ("page", "line", "paragraph")


@dataclass(frozen=True)
class Skipped:
    path: str  # relative to the corpus
    reason: str
    partly: bool = False  # only some of its lines


@dataclass(frozen=True)
class Document:
    id: str
    text: str
    title: str = ""
    score: float | None = None  # the retriever's
    corpus_revision: str | None = None
    rank: int | None = None
    metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.title.strip() or self.id

    @property
    def location(self) -> dict[str, Any]:
        return {key: self.metadata[key] for key in ("file", *_PLACES) if key in self.metadata}

    @property
    def place(self) -> str:
        return next((f"{key} {self.metadata[key]}" for key in _PLACES if key in self.metadata), "")

    @property
    def source(self) -> str:
        """This is the file and the line or page that a passage came from, or else the document's id."""
        return f"{self.metadata['file']}, {self.place}" if "file" in self.metadata and self.place else self.id

    def holds(self, words: str) -> bool:
        return holds(f"{self.title} {self.text}", words)


@dataclass(frozen=True)
class Query:
    id: str
    question: str
    documents: tuple[Document, ...]

    def with_documents(self, places: Sequence[int]) -> "Query":
        """Keep the documents at `places`, in that order. The retriever's ranks do not survive a change of order."""
        if list(places) == list(range(len(self.documents))):
            return self
        return replace(self, documents=tuple(replace(self.documents[place], rank=None) for place in places))


class _DocumentRecord(msgspec.Struct):
    id: str | int
    text: str
    title: str = ""
    score: float | None = None
    corpus_revision: str | None = None
    rank: int | None = None
    metadata: dict[str, Any] = {}


class _QueryRecord(msgspec.Struct):
    question: str
    documents: list[_DocumentRecord]
    id: str | int | None = None
    corpus_revision: str | None = None  # for the documents that give none
    scores: list[float] | None = None


def is_queries_file(path: Path) -> bool:
    return mentions_keys(path, "question", "documents") == 2


def read_queries(path: Path) -> list[Query]:
    queries = [
        _to_query(jsonio.convert_record(value, _QueryRecord, where), str(number), where)
        for number, (where, value) in enumerate(read_records(path), 1)
    ]
    if not queries:
        raise AnchorscopeError(
            f"{path.name} holds no queries.", "Write one object a line, with a question and documents."
        )
    return queries


def places_of(ids: Sequence[str], documents: Sequence[Document], holder: str) -> list[int]:
    places = {document.id: place for place, document in enumerate(documents)}
    for own_id in ids:
        if own_id not in places:
            nearest = get_close_matches(own_id, places, cutoff=0.4)
            raise AnchorscopeError(
                f"{holder} has no document with the id {own_id!r}.",
                f"{'The nearest are' if nearest else 'Its ids include'} {', '.join(nearest or list(places)[:3])}.",
            )
    return [places[own_id] for own_id in ids]


def _to_query(line: _QueryRecord, default_id: str, where: str) -> Query:
    if line.scores is not None and len(line.scores) != len(line.documents):
        raise AnchorscopeError(
            f"{where} has {len(line.scores)} scores for {len(line.documents)} documents.", "Give one each."
        )
    documents = tuple(
        Document(
            str(document.id),
            document.text,
            document.title,
            line.scores[index] if line.scores and document.score is None else document.score,
            document.corpus_revision or line.corpus_revision,
            document.rank,
            document.metadata,
        )
        for index, document in enumerate(line.documents)
    )
    return Query(default_id if line.id is None else str(line.id), line.question, documents)
