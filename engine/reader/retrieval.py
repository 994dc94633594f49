"""This finds the passages of a corpus that are closest to a question. It imports no torch."""

import unicodedata
from collections import defaultdict
from dataclasses import replace
from itertools import islice

import numpy as np

from engine.core.progress import Progress
from engine.core.wording import count, short_path
from engine.reader.corpus.collection import Corpus
from engine.reader.encoder import FeatureEncoder
from engine.reader.queries import Document, Query, places_of
from engine.reader.request import AskRequest
from engine.reader.result import Search

_RUNNERS_UP = 6


def retrieve(
    corpus: Corpus, question: str, wanted: int, request: AskRequest, encoder: FeatureEncoder, progress: Progress
) -> tuple[Query, np.ndarray, Search]:
    """Return the `wanted` closest passages or those that the request names, and their vectors after the question's."""
    passages = corpus.passages
    progress.stage(f"Embedding {count(len(passages), 'passage')}", len(passages))
    vectors, embedded = encoder.embed_cached([encoder.document_text(passage) for passage in passages], progress)
    [asked] = encoder.embed([encoder.question_text(question)], progress)
    scores = np.clip(np.einsum("ij,j->i", vectors, asked, dtype=np.float64), -1, 1)
    ranking: list[int] = np.argsort(-scores, kind="stable").tolist()
    chosen = _named(request.documents, passages, ranking, wanted) if request.documents else ranking[:wanted]
    unread = (place for place in ranking if place not in chosen)
    others = list(islice(unread, _RUNNERS_UP))
    if (expected := request.expected) and not any(passages[place].holds(expected) for place in chosen + others):
        others += islice((place for place in unread if passages[place].holds(expected)), 1)

    def scored(place: int) -> Document:
        return replace(passages[place], score=float(scores[place]), corpus_revision=f"sha256:{corpus.sha256}")

    runners_up = tuple(replace(scored(place), rank=ranking.index(place) + 1) for place in others)
    search = Search(short_path(corpus.folder), corpus.file_count, len(passages), embedded, corpus.skipped, runners_up)
    return Query("1", question, tuple(map(scored, chosen))), np.vstack([asked, vectors[chosen]]), search


def _named(names: tuple[str, ...], passages: tuple[Document, ...], ranking: list[int], wanted: int) -> list[int]:
    """A name is a passage's id, or a file. Files share the room that is left, which their closest passages fill."""
    by_path, by_name = defaultdict(list), defaultdict(list)
    for place in ranking:
        path = _as_typed(passages[place].metadata["file"])
        by_path[path].append(place)
        by_name[path.rpartition("/")[2]].append(place)
    ids, known = {passage.id for passage in passages}, by_name | by_path
    files = {name: known[_as_typed(name)] for name in names if _as_typed(name) in known and name not in ids}
    own = [name for name in names if name not in files]
    exact = dict(zip(own, places_of(own, passages, "The corpus"), strict=True))
    share = max((wanted - len(own)) // max(len(files), 1), 1)
    return [place for name in names for place in (files[name][:share] if name in files else [exact[name]])]


def _as_typed(path: str) -> str:
    """Windows users type backslashes and any letter case, and macOS may store an accent apart from its letter."""
    return unicodedata.normalize("NFC", path).replace("\\", "/").casefold()
