"""A question whose documents have been found is answered here, then explained and diagnosed if that is asked for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.progress import Partial, Progress
from engine.core.wording import excerpt
from engine.reader.artifact import QWEN_FP8_BACKBONE, Artifact
from engine.reader.diagnosis import diagnose
from engine.reader.evidence import as_ranked, renumbered, to_read
from engine.reader.features import closest_first, features_of, reordered
from engine.reader.handoff import AgentState
from engine.reader.pipeline import Pipeline
from engine.reader.prompt import Prompt
from engine.reader.queries import Query
from engine.reader.request import AskRequest
from engine.reader.result import NOT_FOUND, Answer, Draft
from engine.reader.retrieval import Found, Retriever
from engine.reader.scoring import holds
from engine.reader.sentences import Sentence, keeping, sentences_of
from engine.reader.words import WordIndex

if TYPE_CHECKING:
    import torch

    from engine.reader.generation import Generation

_LONGEST_PASSAGE = 600  # characters; a shorter one makes a sharper citation
_EVIDENCE_KEPT = 8  # sentences, and the best of each document
# Explaining n sentences takes 2n + 12 passes. Whole documents need more sentences, since all of theirs were read.
_SENTENCES_TRIED, _SENTENCES_TRIED_OF_WHOLE = 6, 10
_LIKE_THE_ANSWER = 2  # of those, the ones chosen for the words that they share with it


def passage_chars(artifact: Artifact) -> int:
    return min(artifact.needs.max_document_chars or _LONGEST_PASSAGE, _LONGEST_PASSAGE)


class Answerer:
    """Its partial results are `Draft`s."""

    def __init__(
        self,
        pipeline: Pipeline,
        retriever: Retriever,
        request: AskRequest,
        state: AgentState | None,
        progress: Progress,
    ) -> None:
        self._pipeline, self._reader, self._least_score = pipeline, pipeline.reader, retriever.least_score
        self._request, self._state, self._progress = request, state, progress
        hands_off = bool(request.handoff or state)
        self._is_marked = (request.answering.arm or ("r2ag" if request.reader.artifact or hands_off else "")) == "r2ag"
        if self._is_marked:
            pipeline.require_markers("A hand-off" if hands_off else "That arm")
        # An agent expects a patch, and a user who chose the documents or the answer has already judged them.
        self._may_decline = not (hands_off or request.documents or request.answer)
        budget = state.budget.max_output_tokens if state else None
        self._max_new_tokens = min(
            filter(None, [request.max_new_tokens, pipeline.artifact.needs.max_new_tokens, budget])
        )

    def check_length(self, found: Found) -> None:
        given, budget = self._request.answer, self._state.budget.max_context_tokens if self._state else None
        answer_tokens = len(self._reader.prompts.encode_answer(given)) if given else self._max_new_tokens
        prompt = self._prompt(self._as_shown(found.query, self._to_read(found)), self._pipeline.has_markers)
        if overflow := self._pipeline.overflow(prompt, answer_tokens, budget):
            raise AnchorscopeError(
                f"The prompt for query {found.query.id} {overflow}.", "Shorten the question or the documents."
            )

    def answer(self, found: Found, expected: Sequence[str] = ()) -> tuple[Answer, list[str]]:
        """Return the answer and the notes on it. It is diagnosed if some answers are `expected`."""
        from engine.reader.rformer import tensor_hash

        self._progress.report(Partial(self._draft(found)))
        found, vectors, notes = self._embedded(found)
        draft, features = self._draft(found), features_of(vectors)
        shown, conditioning = self._as_shown(draft.query, draft.read), self._reader.condition(features)
        answer = Answer(
            query=draft.query,
            features=features,
            relevance_logits=tuple(conditioning.relevance_logits[0].tolist()),
            prompt=Prompt(("",), (), ()),
            anchor=NOT_FOUND,
            output_ids=(),
            rformer_output_sha256=tensor_hash(conditioning.hidden),
            projection_output_sha256=tensor_hash(conditioning.projection),
            min_new_tokens=0,
            arm="none",
            evidence=draft.evidence,
            least_score=self._least_score,
        )
        if not self._declines(found):
            answer, more = self._generated(answer, draft, found, conditioning.projection, expected)
            notes = [*self._reader.prompts.notes(shown), *notes, *more]
        if expected:
            texts = self._reader.prompts.shown(shown)
            words = _furthest(expected, answer, found, texts)
            is_chosen = bool(self._request.documents)
            answer = replace(answer, diagnosis=diagnose(answer, words, texts, found.search, is_chosen=is_chosen))
        return answer, notes

    def _generated(
        self, answer: Answer, draft: Draft, found: Found, projection: "torch.Tensor", expected: Sequence[str]
    ) -> tuple[Answer, list[str]]:
        from engine.reader.explanation import Ablations, compare_with_plain

        request, reader, progress = self._request, self._reader, self._progress
        shown, markers = self._as_shown(draft.query, draft.read), projection if self._is_marked else None
        progress.stage(f"Answering “{excerpt(shown.question, 50)}”")  # an answer's length is not known
        if request.answer:
            generation = reader.follow(self._prompt(shown, self._is_marked), markers, request.answer.strip())
        else:
            generation = self._generate(shown, markers, draft)
        if not generation.text:
            raise AnchorscopeError(
                f"The reader gave an empty answer to query {shown.id}.",
                "Allow more new tokens, or use a trained artifact.",
            )
        is_qwen = self._pipeline.artifact.needs.backbone == QWEN_FP8_BACKBONE
        answer = replace(
            answer,
            prompt=generation.prompt,
            anchor=generation.text,
            output_ids=generation.tokens,
            min_new_tokens=int(generation.was_kept_going or is_qwen),
            arm="given" if request.answer else "r2ag" if self._is_marked else "plain",
            read=draft.read,
        )
        ablations, explains = Ablations(reader, generation, progress), request.explain or request.answer
        is_wrong = expected and not any(holds(answer.anchor, words) for words in expected)
        if explains or request.expected or is_wrong:
            answer = replace(answer, effects=ablations.of_documents(shown))
        if explains and (read := draft.read or self._whole_sentences(shown)):
            tried = self._to_try(found, answer, read)
            answer = replace(answer, attribution=ablations.of_sentences(draft.query, tried, read, request.seed))
        if (request.explain or request.plain) and self._pipeline.has_markers and not request.answer:
            progress.stage(f"Answering {'without' if self._is_marked else 'with'} the markers")
            other = self._generate(shown, None if self._is_marked else projection, None)
            marked, plain = (generation, other) if self._is_marked else (other, generation)
            answer = replace(answer, plain=compare_with_plain(reader, marked, plain, progress))

        notes, subject = [], "The answer" if found.search else f"The answer to query {shown.id}"
        if not (generation.has_ended or request.answer):
            notes.append(f"{subject} reached the limit of {self._max_new_tokens} new tokens.")
        if answer.has_weak_evidence and (request.handoff or self._state):  # the agent sees only these notes
            notes.append("The hand-off is made although the evidence is weak.")
        if answer.min_new_tokens:
            notes.append(f"{subject} was kept from stopping at once (min_new_tokens=1).")
        return answer, notes

    def _generate(self, shown: Query, projection: "torch.Tensor | None", draft: Draft | None) -> "Generation":
        import torch

        def on_text(text: str) -> None:
            self._progress.check()
            if draft:
                self._progress.report(Partial(replace(draft, text=text)))

        torch.manual_seed(self._request.seed)
        prompt = self._prompt(shown, projection is not None)
        return self._reader.generate(prompt, projection, self._max_new_tokens, on_text)

    def _embedded(self, found: Found) -> tuple[Found, np.ndarray, list[str]]:
        """Put the documents in an order that the reader knows, and give their vectors after the question's."""
        encoder, query, progress, notes = self._pipeline.encoder, found.query, self._progress, []
        progress.stage(f"Embedding with {encoder.files.label}")
        question, *documents = texts = encoder.texts(query)
        if found.search:
            vectors = np.vstack([encoder.embed([question], progress), encoder.embed_cached(documents, progress)[0]])
        else:
            vectors = encoder.embed(texts, progress)
        [tokens], _, limit = encoder.tokenize([encoder.prompt + question], progress)
        subject = "The question" if found.search else f"The question of query {query.id}"
        if len(tokens) > limit:
            notes.append(
                f"{subject} was cut: the encoder read {limit:,} of its {len(tokens):,} tokens for the features."
            )
        if (found.search or self._least_score is not None) and as_ranked(query.question) != query.question.strip():
            notes.append(f"{subject} was cut to rank the passages: “{excerpt(as_ranked(query.question), 120)}”")
        if self._is_marked and len(documents) < (trained_on := self._pipeline.documents):
            notes.append(
                f"The reader was trained on {trained_on} documents and read {len(documents)}, so its relevance is "
                "less sure."
            )
        order = closest_first(vectors[0], vectors[1:])
        if self._pipeline.artifact.needs.ranked and order != sorted(order):
            if not found.search or self._request.documents:
                outcome = "and these are not" if self._request.documents else "so they were sorted"
                notes.append(f"This artifact was trained on documents in falling rerank order, {outcome}.")
            if not self._request.documents:
                found = Found(query.with_documents(order), renumbered(found.evidence, order), found.search)
                vectors = reordered(vectors, order)
        return found, vectors, notes

    def _declines(self, found: Found) -> bool:
        least, evidence = self._least_score, found.evidence
        return self._may_decline and least is not None and not (evidence and evidence[0].score >= least)

    def _draft(self, found: Found) -> Draft:
        read = () if self._declines(found) else self._to_read(found)
        best_of_each = {own.sentence.document: own for own in reversed(found.evidence)}
        kept = {*found.evidence[:_EVIDENCE_KEPT], *best_of_each.values()}
        return Draft(found.query, tuple(own for own in found.evidence if own in kept), read)

    def _to_read(self, found: Found) -> tuple[Sentence, ...]:
        if not self._reader.prompts.template.reads_evidence:
            return ()
        if given := self._request.answer:  # the other system may have read any of them
            return tuple(_likely_sources(found, given, [], _SENTENCES_TRIED))
        return to_read(found.evidence, found.query.documents)

    def _to_try(self, found: Found, answer: Answer, read: Sequence[Sentence]) -> list[Sentence]:
        if answer.read:
            return _likely_sources(found, answer.anchor, read, _SENTENCES_TRIED)
        assert answer.effects
        weights = answer.effects.weights
        return sorted(read, key=lambda sentence: -weights[sentence.document])[:_SENTENCES_TRIED_OF_WHOLE]

    def _whole_sentences(self, query: Query) -> list[Sentence]:
        """List the sentences of whole documents, as far as the model is shown them."""
        shown = self._reader.prompts.shown(query)
        ends = [own.text.index(text) + len(text) for own, (_, text) in zip(query.documents, shown, strict=True)]
        sentences = (own for own in sentences_of(query.documents) if own.start < ends[own.document])
        return [replace(own, end=min(own.end, ends[own.document])) for own in sentences]

    def _as_shown(self, query: Query, read: Sequence[Sentence]) -> Query:
        return keeping(query, read) if self._reader.prompts.template.reads_evidence else query

    def _prompt(self, shown: Query, is_marked: bool) -> Prompt:
        return self._reader.prompts.build(shown) if is_marked else self._reader.prompts.build_plain(shown)


def _likely_sources(found: Found, answer: str, read: Sequence[Sentence], most: int) -> list[Sentence]:
    """Take those that were read, then those most like the answer, then the best evidence."""
    ranked = [own.sentence for own in found.evidence]
    by_words = WordIndex().add(own.text(found.query.documents) for own in ranked).scores(answer)
    alike = [ranked[place] for place in by_words if ranked[place] not in read][:_LIKE_THE_ANSWER]
    return list(dict.fromkeys([*read, *alike, *ranked]))[:most]


def _furthest(expected: Sequence[str], answer: Answer, found: Found, shown: list[tuple[str, str]]) -> str:
    """Of several right answers, choose the one that got furthest on its way from the corpus."""
    documents = found.query.documents + (found.search.runners_up if found.search else ())
    stages = [answer.anchor, *map(" ".join, shown), *(f"{own.title} {own.text}" for own in documents)]
    return next((words for text in stages for words in expected if holds(text, words)), expected[0])
