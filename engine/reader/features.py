"""This module computes the three numbers that tell the reader what the retriever knew about each document."""

from dataclasses import astuple, dataclass

import numpy as np

from engine.core.errors import AnchorscopeError


@dataclass(frozen=True)
class Features:
    rerank: float  # cosine with the question
    neighbor: float  # mean cosine with the documents before and after
    precedent: float  # cosine with the earlier documents, weighted by the softmax of their rerank


def retrieval_features(query: np.ndarray, documents: np.ndarray) -> tuple[Features, ...]:
    """Compute the features of `documents` [K, d] for `query` [d], in the order given."""
    query, documents = np.asarray(query, np.float64), np.asarray(documents, np.float64)
    if documents.ndim != 2 or len(documents) < 2 or documents.shape[1:] != query.shape:
        raise AnchorscopeError("Features need at least two document vectors, each as wide as the query's.")
    rerank = _cosine(documents, query)
    adjacent = _cosine(documents[1:], documents[:-1])
    neighbor = (np.r_[adjacent[0], adjacent] + np.r_[adjacent, adjacent[-1]]) / 2
    weights = np.exp(rerank)[:, None]
    earlier = np.cumsum(weights * documents, axis=0) / np.cumsum(weights, axis=0)
    precedent = np.r_[1.0, _cosine(documents[1:], earlier[:-1])]
    return tuple(Features(*row) for row in np.column_stack([rerank, neighbor, precedent]).tolist())


def _cosine(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1)
    if not (np.isfinite(norms) & (norms > 0)).all():
        raise AnchorscopeError("The encoder gave a zero or non-finite vector.", "Check the encoder and the documents.")
    cosine: np.ndarray = np.clip((a * b).sum(axis=-1) / norms, -1, 1)
    return cosine


def features_of(vectors: np.ndarray) -> tuple[Features, ...]:
    """Compute features from a question's vector followed by its documents'. A lone document is its own neighbour."""
    is_alone = len(vectors) == 2
    return retrieval_features(vectors[0], vectors[[1, 1]] if is_alone else vectors[1:])[: len(vectors) - 1]


def feature_matrix(features: tuple[Features, ...]) -> np.ndarray:
    """Make the R²-Former's input for one question, as float32 [K, 3]."""
    return np.array([astuple(row) for row in features], np.float32)


def closest_first(query: np.ndarray, documents: np.ndarray) -> list[int]:
    """Sort the documents' indices by falling cosine with `query`. Equals keep their order."""
    rerank = _cosine(np.asarray(documents, np.float64), np.asarray(query, np.float64))
    order: list[int] = np.argsort(-rerank, kind="stable").tolist()
    return order


def reordered(vectors: np.ndarray, order: list[int]) -> np.ndarray:
    """Keep the question's vector, followed by those of the documents in `order`."""
    return vectors[[0, *(place + 1 for place in order)]]


def choose_documents(query: np.ndarray, documents: np.ndarray, wanted: int, *, ranked: bool = False) -> list[int]:
    """Choose the `wanted` closest documents. If that is all of them, they keep their order unless `ranked`."""
    if ranked or len(documents) > wanted:
        return closest_first(query, documents)[:wanted]
    return list(range(len(documents)))
