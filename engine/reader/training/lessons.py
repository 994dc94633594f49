"""The questions that the language model is shown, and the order in which it sees them."""

from bisect import bisect_left
from functools import lru_cache

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.reader.backbone import Backbone
from engine.reader.datasets import Example
from engine.reader.prompt import PromptBuilder
from engine.reader.request import DEFAULT_MAX_NEW_TOKENS
from engine.reader.scoring import normalise
from engine.reader.training.data import TrainingData
from engine.reader.training.learner import Lesson
from engine.reader.training.request import DEFAULT_DOCUMENT_CHARS

MAX_TOKENS = 4096

_FEWEST_CHARS = 20
_PROMPTS_MEASURED = 100
_OUTLIERS_ONE_IN = 20  # so few long prompts are skipped, and do not shorten the rest


def fit_documents(
    examples: list[Example], material: TrainingData, prompts: PromptBuilder, backbone: Backbone, progress: Progress
) -> int:
    """Set `prompts` to show as much of each document as leaves room for an answer, and return that length."""
    progress.stage("Fitting the prompts to the model")
    room = _token_limit(backbone) - DEFAULT_MAX_NEW_TOKENS
    sample = zip(examples[:_PROMPTS_MEASURED], material.orders, strict=False)
    queries = [example.query.with_documents(orders[0].tolist()) for example, orders in sample]

    def fits(chars: int) -> bool:
        progress.check()
        prompts.max_document_chars = chars
        return sum(len(prompts.build(query).tokens) > room for query in queries) <= len(queries) // _OUTLIERS_ONE_IN

    lengths = range(DEFAULT_DOCUMENT_CHARS, _FEWEST_CHARS - 1, -10)
    chars = lengths[0 if fits(lengths[0]) else bisect_left(lengths, True, hi=len(lengths) - 1, key=fits)]
    prompts.max_document_chars = chars
    return chars


def prepare_lessons(
    examples: list[Example],
    material: TrainingData,
    prompts: PromptBuilder,
    backbone: Backbone,
    seed: int,
    progress: Progress,
) -> tuple[list[Lesson], int]:
    """The lessons, and how many questions were too long for one.

    A question whose answer is not in what the model sees would teach it to invent, so it is left out if others remain.
    """
    progress.stage("Building prompts", len(material.orders))
    random, stop = np.random.default_rng(seed), _stop_token(prompts, backbone)
    limit = _token_limit(backbone)
    answerable: list[Lesson] = []
    others: list[Lesson] = []
    for row, orders in enumerate(material.orders):
        example = examples[row].with_documents(orders[0].tolist())
        seen = normalise(" ".join(f"{title} {text}" for title, text in prompts.shown(example.query)) + " yes no")
        found = [answer for answer in example.answers if normalise(answer) in seen] if any(example.supporting) else []
        answers = found or example.answers
        target = (*prompts.encode(" " + answers[random.integers(len(answers))]), stop)
        lesson = Lesson(row, prompts.build(example.query), target)
        if len(lesson.prompt.tokens) + len(target) <= limit:
            (answerable if found else others).append(lesson)
        progress.advance()
    if not (answerable or others):
        raise AnchorscopeError(
            f"Every question's prompt is longer than {limit:,} tokens.",
            "Read fewer documents (--documents) or less of each (--document-chars), or use a longer-context model.",
        )
    return answerable or others, len(material.orders) - len(answerable) - len(others)


def lessons_of_step(lessons: list[Lesson], step: int, batch: int, seed: int) -> list[Lesson]:
    places = (divmod(seen, len(lessons)) for seen in range(step * batch, (step + 1) * batch))
    return [lessons[_shuffled(len(lessons), seed, epoch)[place]] for epoch, place in places]


@lru_cache(maxsize=2)
def _shuffled(length: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(length)


def _token_limit(backbone: Backbone) -> int:
    return min(MAX_TOKENS, backbone.context_limit or MAX_TOKENS)


def _stop_token(prompts: PromptBuilder, backbone: Backbone) -> int:
    if not backbone.stop_tokens:
        raise AnchorscopeError(
            "The base model names no end-of-text token, so it could never end an answer.",
            "Set eos_token_id in its generation_config.json.",
        )
    own = prompts.tokenizer.eos_token_id
    return int(own) if own in backbone.stop_tokens else backbone.stop_tokens[0]
