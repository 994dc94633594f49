"""This module holds what the reader answered. Each answer, the anchor, is a hypothesis and never evidence."""

import math
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal

from engine.core import jsonio
from engine.core.findings import Finding
from engine.core.results import ExitStatus, Result, Tone
from engine.core.wording import count, excerpt
from engine.reader.features import Features
from engine.reader.prompt import Prompt
from engine.reader.queries import Document, Query

_MOST_CITED = 2


@dataclass(frozen=True)
class Skipped:
    path: str  # relative to the corpus
    reason: str
    partly: bool = False  # only some of its lines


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
class PlainAnswer:
    """It holds what the same model says of the same documents with no markers."""

    answer: str
    output_tokens: int
    min_new_tokens: int
    tokens: tuple[str, ...]  # the R²AG answer's
    kl: tuple[float, ...]  # of R²AG's next-token distribution from the plain one, at each of those; nats

    @property
    def mean_kl(self) -> float:
        return math.fsum(self.kl) / len(self.kl)


@dataclass(frozen=True)
class Diagnosis:
    """It says why an answer is not the one that the user expected."""

    expected: str
    cause: Literal["not_in_corpus", "not_retrieved", "cut_off", "misled", "ignored"] | None  # None if it is right
    message: str
    try_documents: tuple[str, ...] = ()  # the ids to ask over, to test the cause

    @property
    def tone(self) -> Tone:
        return "bad" if self.cause else "good"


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

    @property
    def rests_on(self) -> list[int]:
        return self.effects.rests_on if self.effects else []

    @property
    def main_source(self) -> int:
        """This is the document that the answer most rests on, or else the one rated most relevant."""
        return self.rests_on[0] if self.rests_on else self.most_relevant

    @property
    def most_relevant(self) -> int:
        return self.relevance_logits.index(max(self.relevance_logits))

    def cite(self, *places: int) -> str:
        """Name passages by file and line, and other documents by title."""
        cited = []
        for place in places[:_MOST_CITED]:
            document = self.query.documents[place]
            file, line = (document.metadata.get(key) for key in ("file", "line"))
            where = f"{excerpt(str(file).rpartition('/')[2], 30)}, line {line}" if file and line else document.name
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
            "documents": [self._document_json(index) for index in range(len(self.query.documents))],
            "features": [asdict(row) for row in self.features],
            "reader": {
                "anchor": self.anchor,
                **self.token_counts,
                "marker_positions": self.prompt.marker_positions,
                **self.tensor_hashes,
            },
            "usage": {
                "model_calls": 1,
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
        if self.plain:
            described["plain"] = asdict(self.plain) | {"mean_kl": self.plain.mean_kl}
        if self.diagnosis:
            described["diagnosis"] = self.diagnosis
        return described

    def _document_json(self, index: int) -> dict[str, Any]:
        document = self.query.documents[index]
        described: dict[str, Any] = {
            "id": document.id,
            "title": document.title,
            "text": document.text,
            "relevance": self.relevance[index],
            "relevance_logit": self.relevance_logits[index],
            **{key: document.metadata[key] for key in ("file", "line") if key in document.metadata},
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
