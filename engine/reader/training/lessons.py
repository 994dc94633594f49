"""The questions that the language model is shown, and the order in which it sees them."""

from functools import lru_cache

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.reader.backbone import Backbone
from engine.reader.datasets import Example
from engine.reader.prompt import PromptBuilder
from engine.reader.scoring import normalise
from engine.reader.training.learner import Lesson
from engine.reader.training.material import Material

MAX_TOKENS = 4096


def prepare_lessons(
    examples: list[Example],
    material: Material,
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
    limit = min(MAX_TOKENS, backbone.context_limit or MAX_TOKENS)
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
            "Read fewer documents (--documents) or less of each (--document-chars).",
        )
    return answerable or others, len(material.orders) - len(answerable) - len(others)


def lessons_of_step(lessons: list[Lesson], step: int, batch: int, seed: int) -> list[Lesson]:
    places = (divmod(seen, len(lessons)) for seen in range(step * batch, (step + 1) * batch))
    return [lessons[_shuffled(len(lessons), seed, epoch)[place]] for epoch, place in places]


@lru_cache(maxsize=2)
def _shuffled(length: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(length)


def _stop_token(prompts: PromptBuilder, backbone: Backbone) -> int:
    if not backbone.stop_tokens:
        raise AnchorscopeError(
            "The base model names no end-of-text token, so it could never end an answer.",
            "Set eos_token_id in its generation_config.json.",
        )
    own = prompts.tokenizer.eos_token_id
    return int(own) if own in backbone.stop_tokens else backbone.stop_tokens[0]
