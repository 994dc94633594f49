"""The sentences of a question's documents are ranked as evidence, and the best are chosen for the model to read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from engine.core.progress import Progress
from engine.core.results import Input
from engine.models.devices import Device
from engine.models.model_files import ModelFiles
from engine.reader.queries import Document, Query
from engine.reader.sentences import Sentence, sentences_of
from engine.reader.words import WordIndex, look_alike_penalties

# Reading more sentences misleads a small model. These four values were chosen on training questions.
_MOST_READ, _MOST_BEHIND = 2, 3.0
_CHECKED, _CHECKER_WEIGHT = 4, 0.7
_STEP, _MOST_STEPS = re.compile(r"(^|: )\d+[.)] "), 6
_MOST_SCORED = 64  # sentences; of more, those that share most words with the question
_LONGEST_QUESTION = 800  # characters
_ASKED = re.compile(r"(?:^|(?<=[.!?\n] )|(?<=\n))(?:[^.!?\n]|\.(?=\S))+\?")


@dataclass(frozen=True)
class Evidence:
    sentence: Sentence
    score: float  # on the scale of the reranker's logits, or else of BM25


@dataclass(frozen=True)
class Ranker:
    """With no reranker, it goes by the words that a text shares with the question."""

    reranker: ModelFiles | None
    device: Device
    checker: ModelFiles | None = None  # a reranker knows what a sentence is about, and this whether it has the answer

    def inputs(self, progress: Progress) -> list[Input]:
        models = {"reranker": self.reranker, "answer checker": self.checker}
        return [Input(role, files.pinned, files.tree_hash(progress)) for role, files in models.items() if files]

    def passage_scores(self, question: str, documents: Sequence[Document], progress: Progress) -> np.ndarray:
        return self._scores(question, [f"{own.title}: {own.text}" for own in documents], progress)

    def evidence(self, query: Query, progress: Progress, passage_scores: np.ndarray | None = None) -> list[Evidence]:
        """Rank the sentences, the best first. Each is read after its title, which says what "it" is."""
        documents, question = query.documents, query.question
        if passage_scores is None:
            passage_scores = self.passage_scores(question, documents, progress)
        sentences = sentences_of(documents)
        texts = [f"{documents[sentence.document].title}: {sentence.text(documents)}" for sentence in sentences]
        places = list(range(len(texts)))
        if len(places) > _MOST_SCORED:
            places = sorted(list(dict.fromkeys([*WordIndex().add(texts).scores(question), *places]))[:_MOST_SCORED])
        scores = self._scores(question, [texts[place] for place in places], progress)
        ranked = [
            Evidence(sentences[place], float(score + passage_scores[sentences[place].document]) / 2)
            for place, score in zip(places, scores, strict=True)
        ]
        ranked.sort(key=lambda evidence: -evidence.score)
        return self._checked(ranked, query, progress)

    def _checked(self, ranked: list[Evidence], query: Query, progress: Progress) -> list[Evidence]:
        """Let the checker reorder the best few. The top score stays the reranker's, on which "not found" is decided."""
        from engine.models.encoder import rerank

        texts = [own.sentence.text(query.documents) for own in ranked[:_CHECKED]]
        if not self.checker or len(texts) < 2:
            return ranked
        question = as_ranked(query.question).rstrip("?") + "?"
        logits = rerank(self.checker, question, texts, self.device, progress.silent(), "answer checker")
        gains = np.zeros(len(ranked))
        gains[: len(texts)] = (logits - logits.min()) * np.equal(look_alike_penalties(question, texts), 0)
        scores = np.array([own.score for own in ranked]) + _CHECKER_WEIGHT * gains
        scores += ranked[0].score - scores.max()
        return [replace(ranked[place], score=float(scores[place])) for place in np.argsort(-scores, kind="stable")]

    def _scores(self, question: str, texts: Sequence[str], progress: Progress) -> np.ndarray:
        if self.reranker and texts:
            from engine.models.encoder import rerank

            scores = rerank(self.reranker, as_ranked(question), texts, self.device, progress.silent())
        else:
            by_words = WordIndex().add(texts).scores(question)
            scores = np.array([by_words.get(place, 0.0) for place in range(len(texts))])
        lessened: np.ndarray = scores - np.array(look_alike_penalties(question, texts))
        return lessened


def as_ranked(question: str) -> str:
    """A question must leave room for a passage. Of a long one, keep what ends in a question mark, or else its end."""
    if len(whole := question.strip()) <= _LONGEST_QUESTION:
        return whole
    return (" ".join(map(str.strip, _ASKED.findall(whole))) or whole)[-_LONGEST_QUESTION:]


def to_read(evidence: Sequence[Evidence], documents: Sequence[Document]) -> tuple[Sentence, ...]:
    """Choose the best sentences. If those are steps of one list, the question is about all of its steps."""
    best = [own.sentence for own in evidence[:_MOST_READ] if own.score >= evidence[0].score - _MOST_BEHIND]
    beside = (own.sentence for own in evidence if own.sentence.document == best[0].document)
    steps = [sentence for sentence in beside if _STEP.search(sentence.text(documents))]
    return tuple(steps[:_MOST_STEPS] if len(best) > 1 and set(best) <= set(steps) else best)


def best_first(evidence: Sequence[Evidence], documents: int) -> list[int]:
    """Order the documents' places by their best sentences."""
    return list(dict.fromkeys([*(own.sentence.document for own in evidence), *range(documents)]))


def renumbered(evidence: Sequence[Evidence], order: Sequence[int]) -> list[Evidence]:
    """Give the evidence as it is once only the documents in `order` are kept."""
    return [
        replace(own, sentence=replace(own.sentence, document=order.index(own.sentence.document)))
        for own in evidence
        if own.sentence.document in order
    ]
