"""This module holds what the reader answered. Each answer, the anchor, is a hypothesis and never evidence."""

import math
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal

from engine.core import jsonio
from engine.core.findings import Finding
from engine.core.results import ExitStatus, Result, Tone
from engine.core.wording import count, excerpt
from engine.reader.evidence import Evidence
from engine.reader.features import Features
from engine.reader.prompt import Prompt
from engine.reader.queries import Document, Query, Skipped
from engine.reader.sentences import Sentence

NOT_FOUND = "Not found"

Cause = Literal["not_in_corpus", "not_retrieved", "not_found", "cut_off", "misled", "ignored", "unfounded"]

_MOST_CITED = 2


@dataclass(frozen=True)
class Search:
    """It holds what a result keeps of the corpus that it was answered from."""

    folder: str
    files: int
    passages: int
    embedded: int  # the passages that were not in the cache
    skipped: tuple[Skipped, ...]
    runners_up: tuple[Document, ...]  # the closest that were not read, and the closest with the expected answer

    def warnings(self) -> list[str]:
        partly = sum(file.partly for file in self.skipped)
        whole = len(self.skipped) - partly
        parts = [count(whole, "file")] if whole else []
        if partly:
            parts.append(f"part of {count(partly, 'file')}")
        return [f"Skipped {' and '.join(parts)}."] if parts else []


@dataclass(frozen=True)
class Effects:
    """It holds how each document's text changes the answer's log-probability, in nats. Markers and titles stay."""

    log_probability: float
    without_documents: float  # with every text blanked
    effect: tuple[float, ...]  # the fall when this text is blanked
    alone: tuple[float, ...]  # the rise when it is the only one put back

    @property
    def weights(self) -> list[float]:
        """The mean credits two passages with the same fact, each of which has little effect and much alone."""
        return [(effect + alone) / 2 for effect, alone in zip(self.effect, self.alone, strict=True)]

    @property
    def rests_on(self) -> list[int]:
        """The documents with most weight come first. To count, one must at least double the answer's probability."""
        weights = self.weights
        least = max(math.log(2), max(weights) / 2)
        return sorted((n for n, weight in enumerate(weights) if weight >= least), key=lambda n: -weights[n])


@dataclass(frozen=True)
class SentenceEffect:
    sentence: Sentence
    was_read: bool  # a runner-up was not, and is tried too, so that a second source of the same fact is found
    by_token: tuple[float, ...]  # the rise in the log-probability of each token of the answer; nats

    @property
    def effect(self) -> float:
        return math.fsum(self.by_token)


@dataclass(frozen=True)
class Attribution:
    sentences: tuple[SentenceEffect, ...]  # by falling effect
    token_ends: tuple[int, ...]  # in the answer's text
    faithfulness: float | None  # Spearman's correlation of summed effects with measured ones, over fresh ablations
    fresh_ablations: int  # three sentences or fewer leave none

    def effects_on(self, start: int, end: int) -> dict[Sentence, float]:
        """Give each sentence's effect on the tokens that touch a stretch of the answer."""
        spans = zip((0, *self.token_ends), self.token_ends, strict=False)
        touched = [place for place, (first, last) in enumerate(spans) if first < end and last > start]
        return {own.sentence: math.fsum(own.by_token[place] for place in touched) for own in self.sentences}


@dataclass(frozen=True)
class PlainAnswer:
    """It holds what the same model says of the same documents with no markers."""

    answer: str
    output_tokens: int
    min_new_tokens: int
    tokens: tuple[str, ...]  # the R²AG answer's
    kl: tuple[float, ...]  # of R²AG's next-token distribution from the plain one, at each of those; nats
    r2ag_answer: str

    @property
    def mean_kl(self) -> float:
        return math.fsum(self.kl) / len(self.kl)


@dataclass(frozen=True)
class Diagnosis:
    """It says why an answer is not the one that the user expected."""

    expected: str
    cause: Cause | None  # None if it is right
    message: str
    try_documents: tuple[str, ...] = ()  # the ids to ask over, to test the cause

    @property
    def tone(self) -> Tone:
        return "bad" if self.cause else "good"


@dataclass(frozen=True)
class Draft:
    """This is the partial result: the evidence as soon as it is known, then with the answer so far."""

    query: Query
    evidence: tuple[Evidence, ...]
    read: tuple[Sentence, ...]
    text: str = ""


@dataclass(frozen=True)
class Answer:
    query: Query
    features: tuple[Features, ...]
    relevance_logits: tuple[float, ...]
    prompt: Prompt
    anchor: str
    output_ids: tuple[int, ...]  # a closing end-of-text token counts
    rformer_output_sha256: str
    projection_output_sha256: str
    min_new_tokens: int  # 1 when the model was kept from stopping at once
    effects: Effects | None = None
    plain: PlainAnswer | None = None
    diagnosis: Diagnosis | None = None
    arm: Literal["r2ag", "plain", "given", "none"] = "r2ag"  # who gave the anchor; nobody, if nothing was found
    evidence: tuple[Evidence, ...] = ()  # the best first
    least_score: float | None = None  # that evidence must have; None if no reranker judged it
    read: tuple[Sentence, ...] = ()  # empty if the documents were read whole, or not at all
    attribution: Attribution | None = None

    @property
    def found(self) -> bool:
        return self.arm != "none"

    @property
    def has_weak_evidence(self) -> bool:
        return self.least_score is not None and not (self.evidence and self.evidence[0].score >= self.least_score)

    @property
    def rests_on(self) -> list[int]:
        return self.effects.rests_on if self.effects else []

    @property
    def main_source(self) -> int:
        """This is the document that the answer most rests on, or else that of the best evidence."""
        by_evidence = [own.sentence.document for own in self.evidence]
        return [*self.rests_on, *by_evidence, self.most_relevant][0]

    @property
    def most_relevant(self) -> int:
        return self.relevance_logits.index(max(self.relevance_logits))

    def cite(self, *places: int) -> str:
        """Name passages by file and line or page, and other documents by title."""
        cited = []
        for place in places[:_MOST_CITED]:
            document = self.query.documents[place]
            file = str(document.metadata.get("file", "")).rpartition("/")[2]
            where = f"{excerpt(file, 30)}, {document.place}" if file and document.place else document.name
            cited.append(f"[{place + 1}] {excerpt(where, 44)}")
        more = len(places) - len(cited)
        return f"{', '.join(cited)} and {more} more" if more else " and ".join(cited)

    @property
    def relevance(self) -> list[float]:
        """This is the R²-Former's probability that each document supports the answer."""
        return [(1 + math.tanh(logit / 2)) / 2 for logit in self.relevance_logits]

    @property
    def token_counts(self) -> dict[str, int]:
        return {"input_tokens": len(self.prompt.tokens), "output_tokens": len(self.output_ids)}

    @property
    def tensor_hashes(self) -> dict[str, str]:
        return {
            "rformer_output_sha256": self.rformer_output_sha256,
            "projection_output_sha256": self.projection_output_sha256,
        }

    def to_json(self) -> dict[str, Any]:
        described: dict[str, Any] = {
            "id": self.query.id,
            "status": "ok",
            "question": self.query.question,
            "found": self.found,
            "arm": self.arm,
            "evidence": [self._sentence_json(own.sentence, "sentence") | {"score": own.score} for own in self.evidence],
            "documents": [self._document_json(index) for index in range(len(self.query.documents))],
            "features": [asdict(row) for row in self.features],
            "reader": {
                "anchor": self.anchor,
                **self.token_counts,
                "marker_positions": self.prompt.marker_positions,
                **self.tensor_hashes,
            },
            "usage": {
                "model_calls": int(self.found),
                "retrieval_calls": 0,
                "tool_calls": 0,
                "embedding_calls": 1,
                **self.token_counts,
            },
            "generated_anchor_is_evidence": False,
            "min_new_tokens": self.min_new_tokens,
            "prompt": self.prompt.text,
            "output_ids": self.output_ids,
        }
        if self.effects:
            described["rests_on"] = [self.query.documents[index].id for index in self.rests_on]
            described["log_probability"] = self.effects.log_probability
            described["log_probability_without_documents"] = self.effects.without_documents
        if attribution := self.attribution:
            described["sentences"] = [
                self._sentence_json(own.sentence, "text") | {"effect": own.effect, "read": own.was_read}
                for own in attribution.sentences
            ]
            described |= {"faithfulness": attribution.faithfulness, "fresh_ablations": attribution.fresh_ablations}
        if self.plain:
            described["plain"] = asdict(self.plain) | {"mean_kl": self.plain.mean_kl}
        if self.diagnosis:
            described["diagnosis"] = self.diagnosis
        return described

    def _sentence_json(self, sentence: Sentence, key: str) -> dict[str, Any]:
        documents = self.query.documents
        own = sentence.located(documents)
        return {"document": own.id, key: sentence.text(documents), **own.location}

    def _document_json(self, index: int) -> dict[str, Any]:
        document = self.query.documents[index]
        described: dict[str, Any] = {
            "id": document.id,
            "title": document.title,
            "text": document.text,
            "relevance": self.relevance[index],
            "relevance_logit": self.relevance_logits[index],
            **document.location,
        }
        if self.effects:
            described |= {"effect": self.effects.effect[index], "effect_alone": self.effects.alone[index]}
        return described


@dataclass(frozen=True, eq=False)
class Answers(Result):
    kind: ClassVar[str] = "answers"

    readings: tuple[Answer, ...]
    base_model_confirmed: bool
    fingerprint: dict[str, Any]
    findings: tuple[Finding, ...]
    handoffs: tuple[dict[str, Any], ...]  # one patch per answer, or none if they do not qualify
    search: Search | None
    documents_were_chosen: bool  # by the user, not by retrieval
    has_markers: bool = True  # False if the model was asked with no reader of its own

    @property
    def model(self) -> str:
        return next(entry.name for entry in self.provenance.inputs if entry.role == "base model")

    @property
    def base_model_status(self) -> str:
        return "confirmed" if self.base_model_confirmed else "not confirmed"

    @property
    def exit_status(self) -> ExitStatus:
        is_wrong = any(answer.diagnosis and answer.diagnosis.cause for answer in self.readings)
        return ExitStatus.FOUND_FAILURE if is_wrong else ExitStatus.DONE

    def to_json(self) -> dict[str, Any]:
        return {
            "results": [answer.to_json() for answer in self.readings],
            "base_model": self.base_model_status,
            "fingerprint": self.fingerprint,
            **({"corpus": self.search} if self.search else {}),
        } | super().to_json()

    def handoff_file(self) -> bytes:
        """Write one patch a line, so that a single patch is also plain JSON."""
        return "".join(jsonio.dumps(patch) + "\n" for patch in self.handoffs).encode()
