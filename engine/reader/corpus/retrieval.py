"""Finding the passages closest to a question."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from engine.core.progress import Progress
from engine.core.wording import count, short_path
from engine.reader.corpus.collection import Corpus
from engine.reader.corpus.search import Search
from engine.reader.encoder import FeatureEncoder
from engine.reader.queries import Document, Query, places_of

_RUNNERS_UP = 6


def retrieve(
    corpus: Corpus, question: str, wanted: int, ids: tuple[str, ...], encoder: FeatureEncoder, progress: Progress
) -> tuple[Query, np.ndarray, Search]:
    """The `wanted` closest passages, or those with the given `ids`, and their vectors after the question's."""
    progress.stage(f"Embedding {count(len(corpus.passages), 'passage')}", len(corpus.passages))
    vectors, embedded = encoder.embed_once([encoder.document_text(passage) for passage in corpus.passages], progress)
    [asked] = encoder.embed([encoder.question_text(question)], progress)
    scores = np.clip(np.einsum("ij,j->i", vectors, asked, dtype=np.float64), -1, 1)
    closest = np.argsort(-scores, kind="stable")[: wanted + _RUNNERS_UP].tolist()
    chosen = _named(ids, corpus, scores, wanted) if ids else closest[:wanted]

    def scored(places: list[int]) -> tuple[Document, ...]:
        revision = f"sha256:{corpus.sha256}"
        return tuple(replace(corpus.passages[n], score=float(scores[n]), corpus_revision=revision) for n in places)

    runners_up = scored([place for place in closest if place not in chosen][:_RUNNERS_UP])
    search = Search(
        short_path(corpus.folder), corpus.file_count, len(corpus.passages), embedded, corpus.skipped, runners_up
    )
    return Query("1", question, scored(chosen)), np.vstack([asked, vectors[chosen]]), search


def _named(names: tuple[str, ...], corpus: Corpus, scores: np.ndarray, wanted: int) -> list[int]:
    """A name is a passage's id, or a file. Files share the room that is left, which their closest passages fill."""
    by_path, by_name = defaultdict(list), defaultdict(list)
    for place in np.argsort(-scores, kind="stable").tolist():
        path = corpus.passages[place].metadata["file"]
        by_path[path].append(place)
        by_name[path.rpartition("/")[2]].append(place)
    ids, known = {passage.id for passage in corpus.passages}, by_name | by_path
    files = {name: known[name] for name in names if name in known and name not in ids}
    own = [name for name in names if name not in files]
    exact = dict(zip(own, places_of(own, corpus.passages, "The corpus"), strict=True))
    share = max((wanted - len(own)) // max(len(files), 1), 1)
    return [place for name in names for place in (files[name][:share] if name in files else [exact[name]])]
