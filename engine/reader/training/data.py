"""This module prepares what training learns from: the questions, their documents' features, and the model's prompts."""

import time
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.core.wording import count
from engine.reader.datasets import Example, select_questions
from engine.reader.encoder import FeatureEncoder
from engine.reader.evidence import Ranker, best_first, renumbered, to_read
from engine.reader.features import choose_documents, feature_matrix, retrieval_features
from engine.reader.prompt import Prompt, PromptBuilder
from engine.reader.request import DEFAULT_MAX_NEW_TOKENS
from engine.reader.scoring import normalise
from engine.reader.sentences import Sentence, keeping
from engine.reader.training.request import DEFAULT_DOCUMENT_CHARS, TrainRequest

if TYPE_CHECKING:
    from engine.reader.backbone import Backbone

MAX_TOKENS = 4096

_QUESTIONS_AT_ONCE = 16
_SHUFFLED_ORDERS = 2
_HELD_OUT_ONE_IN = 5
_DOCUMENTS_IF_BORROWED = 4
_FEWEST_CHARS = 20
_PROMPTS_MEASURED = 100
_OUTLIERS_ONE_IN = 20  # so few long prompts are skipped, and do not shorten the rest


@dataclass(frozen=True, eq=False)
class TrainingData:
    """It holds N questions with K documents, in O orders: the one to read them in, by rank, and shuffled.

    The other orders keep the R²-Former from leaning on position, so that its users may reorder documents.
    """

    orders: np.ndarray  # [N, O, K], indices into each question's documents
    features: np.ndarray  # [N, O, K, 3]
    supporting: np.ndarray  # [N, O, K]
    seconds: float  # that it took to compute
    shown: tuple[tuple[Sentence, ...], ...] = ()  # for each question; empty if the documents are shown whole

    def as_shown(self, row: int, example: Example) -> Example:
        ordered = example.with_documents(self.orders[row, 0].tolist())
        return replace(ordered, query=keeping(ordered.query, self.shown[row])) if self.shown else ordered


@dataclass(frozen=True)
class TrainingSample:
    """It holds one question as the language model is shown it."""

    row: int  # in the training data
    prompt: Prompt
    target: tuple[int, ...]  # the answer, then a stop token


def select_examples(examples: list[Example], request: TrainRequest) -> tuple[list[Example], int, list[str]]:
    """Return the questions to train on, the number of documents to read, and warnings."""
    [(usual, _)] = Counter(len(example.query.documents) for example in examples).most_common(1)
    has_distractors = usual > 1 and not all(all(example.supporting) for example in examples)
    documents = request.documents or (usual if has_distractors else max(usual, _DOCUMENTS_IF_BORROWED))
    kept = [example for example in examples if not example.has_no_split or int(example.key, 16) % _HELD_OUT_ONE_IN]
    kept = kept or examples
    chosen, warnings = select_questions(kept, kept, documents, request.max_examples, request.seed, request.data.name)
    if left := len(examples) - len(kept):
        warnings.append(f"Left {count(left, 'question')} for evaluation: the file has no split.")
    return chosen, documents, warnings


def compute_features(
    examples: list[Example],
    documents: int,
    encoder: FeatureEncoder,
    ranker: Ranker | None,
    seed: int,
    seconds: float,
    progress: Progress,
) -> TrainingData:
    """Compute the features of as many of the first `examples` as can be embedded in about `seconds`.

    With a `ranker`, the documents are read in the order of their best sentences, and only those sentences are shown.
    """
    started, random = time.monotonic(), np.random.default_rng(seed)
    progress.stage("Computing features", sum(1 + len(example.query.documents) for example in examples))
    orders, features, supporting, shown = [], [], [], []
    for start in range(0, len(examples), _QUESTIONS_AT_ONCE):
        batch = examples[start : start + _QUESTIONS_AT_ONCE]
        embedded = encoder.embed_queries([example.query for example in batch], progress)
        for example, vectors in zip(batch, embedded, strict=True):
            question, passages = vectors[0], vectors[1:]
            own = [choose_documents(question, passages, documents, ranked=ranked) for ranked in (False, True)]
            if ranker:
                evidence = ranker.evidence(example.query.with_documents(own[0]), progress)
                order = best_first(evidence, documents)
                own[0] = [own[0][place] for place in order]
                shown.append(to_read(renumbered(evidence, order), example.query.with_documents(own[0]).documents))
            own += [random.permutation(own[0]).tolist() for _ in range(_SHUFFLED_ORDERS)]
            orders.append(own)
            features.append([feature_matrix(retrieval_features(question, passages[order])) for order in own])
            supporting.append(np.array(example.supporting, np.float32)[own])
        if time.monotonic() - started > seconds:
            break
    arrays = np.array(orders), np.array(features), np.array(supporting)
    return TrainingData(*arrays, time.monotonic() - started, tuple(shown))


def fit_documents(
    examples: list[Example], data: TrainingData, prompts: PromptBuilder, backbone: "Backbone", progress: Progress
) -> int:
    """Set `prompts` to show as much of each document as leaves room for an answer, and return that length."""
    progress.stage("Fitting the prompts to the model")
    room = _token_limit(backbone) - DEFAULT_MAX_NEW_TOKENS
    queries = [data.as_shown(row, example).query for row, example in enumerate(examples[:_PROMPTS_MEASURED])]

    def fits(chars: int) -> bool:
        progress.check()
        prompts.max_document_chars = chars
        return sum(len(prompts.build(query).tokens) > room for query in queries) <= len(queries) // _OUTLIERS_ONE_IN

    lengths = range(DEFAULT_DOCUMENT_CHARS, _FEWEST_CHARS - 1, -10)
    chars = lengths[0 if fits(lengths[0]) else bisect_left(lengths, True, hi=len(lengths) - 1, key=fits)]
    prompts.max_document_chars = chars
    return chars


def prepare_samples(
    examples: list[Example],
    data: TrainingData,
    prompts: PromptBuilder,
    backbone: "Backbone",
    seed: int,
    progress: Progress,
) -> tuple[list[TrainingSample], int]:
    """Return a sample for each question, and how many questions were too long for one.

    A question whose answer is not in what the model sees would teach it to invent, so it is left out if others remain.
    """
    progress.stage("Building prompts", len(data.orders))
    random, stop = np.random.default_rng(seed), _stop_token(prompts, backbone)
    limit = _token_limit(backbone)
    answerable: list[TrainingSample] = []
    others: list[TrainingSample] = []
    for row in range(len(data.orders)):
        example = data.as_shown(row, examples[row])
        seen = normalise(" ".join(f"{title} {text}" for title, text in prompts.shown(example.query)) + " yes no")
        found = [answer for answer in example.answers if normalise(answer) in seen] if any(example.supporting) else []
        answers = found or example.answers
        target = (*prompts.encode_answer(answers[random.integers(len(answers))]), stop)
        sample = TrainingSample(row, prompts.build(example.query), target)
        if len(sample.prompt.tokens) + len(target) <= limit:
            (answerable if found else others).append(sample)
        progress.advance()
    if not (answerable or others):
        raise AnchorscopeError(
            f"Every question's prompt is longer than {limit:,} tokens.",
            "Read fewer documents (--documents) or less of each (--document-chars), or use a longer-context model.",
        )
    return answerable or others, len(data.orders) - len(answerable) - len(others)


def samples_of_step(samples: list[TrainingSample], step: int, batch: int, seed: int) -> list[TrainingSample]:
    places = (divmod(seen, len(samples)) for seen in range(step * batch, (step + 1) * batch))
    return [samples[_shuffled(len(samples), seed, epoch)[place]] for epoch, place in places]


@lru_cache(maxsize=2)
def _shuffled(length: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(length)


def _token_limit(backbone: "Backbone") -> int:
    return min(MAX_TOKENS, backbone.context_limit or MAX_TOKENS)


def _stop_token(prompts: PromptBuilder, backbone: "Backbone") -> int:
    if not backbone.stop_tokens:
        raise AnchorscopeError(
            "The base model names no end-of-text token, so it could never end an answer.",
            "Set eos_token_id in its generation_config.json.",
        )
    own = prompts.tokenizer.eos_token_id
    return int(own) if own in backbone.stop_tokens else backbone.stop_tokens[0]
