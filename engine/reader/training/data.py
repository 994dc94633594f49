"""What training learns from: the usable questions, and the features of their documents."""

import time
from collections import Counter
from dataclasses import dataclass

import numpy as np

from engine.core.progress import Progress
from engine.core.wording import count
from engine.reader.datasets import Example
from engine.reader.encoder import FeatureEncoder
from engine.reader.features import choose_documents, feature_matrix, retrieval_features
from engine.reader.selection import select_questions
from engine.reader.training.request import TrainRequest

_QUESTIONS_AT_ONCE = 16
_SHUFFLED_ORDERS = 2
_HELD_OUT_ONE_IN = 5
_DOCUMENTS_IF_BORROWED = 4


@dataclass(frozen=True, eq=False)
class TrainingData:
    """N questions with K documents, in O orders: the one to read them in, by rank, and shuffled.

    The other orders keep the R²-Former from leaning on position, so that its users may reorder documents.
    """

    orders: np.ndarray  # [N, O, K], indices into each question's documents
    features: np.ndarray  # [N, O, K, 3]
    supporting: np.ndarray  # [N, O, K]
    seconds: float  # that it took to compute


def select_examples(examples: list[Example], request: TrainRequest) -> tuple[list[Example], int, list[str]]:
    """The questions to train on, the number of documents to read, and warnings."""
    [(usual, _)] = Counter(len(example.query.documents) for example in examples).most_common(1)
    has_distractors = usual > 1 and not all(all(example.supporting) for example in examples)
    documents = request.documents or (usual if has_distractors else max(usual, _DOCUMENTS_IF_BORROWED))
    kept = [example for example in examples if not example.has_no_split or int(example.key, 16) % _HELD_OUT_ONE_IN]
    kept = kept or examples
    chosen, warnings = select_questions(kept, kept, documents, request.max_examples, request.seed, request.data.name)
    if left := len(examples) - len(kept):
        warnings.append(f"Left {count(left, 'question')} for evaluation: the file has no split.")
    return chosen, documents, warnings


def compute_material(
    examples: list[Example], documents: int, encoder: FeatureEncoder, seed: int, seconds: float, progress: Progress
) -> TrainingData:
    """Of the first `examples`, as many as can be embedded in about `seconds`."""
    started, random = time.monotonic(), np.random.default_rng(seed)
    progress.stage("Computing features", sum(1 + len(example.query.documents) for example in examples))
    orders, features, supporting = [], [], []
    for start in range(0, len(examples), _QUESTIONS_AT_ONCE):
        batch = examples[start : start + _QUESTIONS_AT_ONCE]
        embedded = encoder.embed_queries([example.query for example in batch], progress)
        for example, vectors in zip(batch, embedded, strict=True):
            question, passages = vectors[0], vectors[1:]
            own = [choose_documents(question, passages, documents, ranked=ranked) for ranked in (False, True)]
            own += [random.permutation(own[0]).tolist() for _ in range(_SHUFFLED_ORDERS)]
            orders.append(own)
            features.append([feature_matrix(retrieval_features(question, passages[order])) for order in own])
            supporting.append(np.array(example.supporting, np.float32)[own])
        if time.monotonic() - started > seconds:
            break
    return TrainingData(np.array(orders), np.array(features), np.array(supporting), time.monotonic() - started)
