"""Finding the passages closest to a question."""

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
    chosen = places_of(ids, corpus.passages, "The corpus") if ids else closest[:wanted]

    def scored(places: list[int]) -> tuple[Document, ...]:
        revision = f"sha256:{corpus.sha256}"
        return tuple(replace(corpus.passages[n], score=float(scores[n]), corpus_revision=revision) for n in places)

    runners_up = scored([place for place in closest if place not in chosen][:_RUNNERS_UP])
    search = Search(
        short_path(corpus.folder), corpus.file_count, len(corpus.passages), embedded, corpus.skipped, runners_up
    )
    return Query("1", question, scored(chosen)), np.vstack([asked, vectors[chosen]]), search
