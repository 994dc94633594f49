"""This module measures what an answer rests on, and how far the markers moved the model."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress

import numpy as np
import torch

from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.reader.generation import Generation, Reader
from engine.reader.prompt import Prompt
from engine.reader.queries import Query
from engine.reader.result import Attribution, Effects, PlainAnswer, SentenceEffect
from engine.reader.scorer import AnswerScorer
from engine.reader.sentences import Sentence, keeping

_FRESH_ABLATIONS = 10


@dataclass(frozen=True)
class Ablations:
    """It scores one answer with parts of its prompt taken out."""

    reader: Reader
    generation: Generation
    progress: Progress

    def of_documents(self, query: Query) -> Effects:
        """Score the answer without each document, and with each alone. `query` is as the model was shown it."""
        places = set(range(len(query.documents)))
        bare = self._prompt(query, places)
        without = [self._prompt(query, {place}) for place in sorted(places)]
        alone = [self._prompt(query, places - {place}) for place in sorted(places)]
        scores = self._scores(bare, [self.generation.prompt, *without, *alone], "documents")
        total = {prompt: float(own.sum()) for prompt, own in scores.items()}
        whole = total[self.generation.prompt]
        return Effects(
            whole,
            total[bare],
            tuple(whole - total[prompt] for prompt in without),
            tuple(total[prompt] - total[bare] for prompt in alone),
        )

    def of_sentences(
        self, query: Query, tried: Sequence[Sentence], read: Collection[Sentence], seed: int
    ) -> Attribution:
        """Give each of the `tried` sentences the mean of its effect alone and its effect among all of them.

        The first finds both of two sentences with one fact, and the second a sentence that needs another. Sentences
        that were `read` and are not tried always stay.
        """
        length, staying = len(tried), [sentence for sentence in read if sentence not in tried]
        each = np.eye(length, dtype=bool)
        fresh = _fresh_masks(length, seed)
        masks = np.vstack([np.ones(length, bool), np.zeros(length, bool), each, ~each, fresh])
        prompts = [self._prompt(keeping(query, [*staying, *compress(tried, mask)])) for mask in masks]
        scores = self._scores(prompts[0], prompts[1:], "sentences")
        rows = np.array([scores[prompt] for prompt in prompts])  # [masks, answer tokens]
        (whole,), (bare,), alone, without, tests = np.split(rows, np.cumsum([1, 1, length, length]))
        effects = (alone - bare + whole - without) / 2
        found = [SentenceEffect(own, own in read, tuple(row)) for own, row in zip(tried, effects.tolist(), strict=True)]
        return Attribution(
            tuple(sorted(found, key=lambda own: -own.effect)),
            self._token_ends(),
            _rank_correlation(fresh @ effects.sum(1), tests.sum(1)),
            len(fresh),
        )

    def _prompt(self, query: Query, blanked: Collection[int] = ()) -> Prompt:
        prompts = self.reader.prompts
        return (prompts.build_plain if self.generation.projection is None else prompts.build)(query, blanked)

    def _scores(self, base: Prompt, others: list[Prompt], parts: str) -> dict[Prompt, np.ndarray]:
        """The `others` reuse whatever beginning they share with `base` or with the answer's own prompt."""
        generation, others = self.generation, [prompt for prompt in dict.fromkeys(others) if prompt != base]
        self.progress.stage(f"Measuring the effects of the {parts}", len(others))
        scorer = AnswerScorer(
            self.reader.backbone, generation.prefix, generation.words, generation.projection, self.progress
        )
        scores = {base: scorer.of_answer(scorer.distributions(base, keep=True))}
        for prompt, own in scorer.scores(others):
            scores[prompt] = own
            self.progress.advance()
        _require_finite([float(own.sum()) for own in scores.values()])
        return scores

    def _token_ends(self) -> tuple[int, ...]:
        words, decode = self.generation.words, self.reader.prompts.decode
        ends = (len(decode(words[: place + 1]).lstrip()) for place in range(len(words)))
        return tuple(min(end, len(self.generation.text)) for end in accumulate(ends, max))


def _fresh_masks(length: int, seed: int) -> np.ndarray:
    """Draw different masks that keep at least two sentences and drop at least two, as no measured one does."""
    every = np.arange(2**length)[:, None] >> np.arange(length) & 1
    unused = every[(every.sum(1) > 1) & (every.sum(1) < length - 1)]
    return np.random.default_rng(seed).permutation(unused)[:_FRESH_ABLATIONS].astype(bool)


def _rank_correlation(predicted: np.ndarray, measured: np.ndarray) -> float | None:
    from scipy.stats import spearmanr

    is_defined = len(set(predicted)) > 1 and len(set(measured)) > 1
    return float(spearmanr(predicted, measured).statistic) if is_defined else None


def compare_with_plain(reader: Reader, generation: Generation, plain: Generation, progress: Progress) -> PlainAnswer:
    """Both models are fed the R²AG answer, so that each position has two distributions over the same next token."""
    ours, theirs = (
        AnswerScorer(reader.backbone, side.prefix, generation.tokens, side.projection, progress)
        .distributions(side.prompt)
        .cpu()
        .double()
        for side in (generation, plain)
    )
    kl = torch.where(ours > -math.inf, ours.exp() * (ours - theirs), 0).sum(-1).clamp(min=0).tolist()
    _require_finite(kl)
    spelled = tuple(reader.prompts.tokenizer.decode([token]) for token in generation.tokens)
    return PlainAnswer(plain.text, len(plain.tokens), int(plain.was_kept_going), spelled, tuple(kl), generation.text)


def _require_finite(values: list[float]) -> None:
    if not all(map(math.isfinite, values)):
        raise AnchorscopeError("The model gave non-finite logits.", "Check the base model, or use another device.")
