"""What the reader answered. Each answer, the anchor, is a hypothesis and never evidence."""

import math
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal

from engine.core.document import Section, Sheet
from engine.core.findings import Finding
from engine.core.results import ExitStatus, Result, Summary, Tone
from engine.core.wording import excerpt, number
from engine.reader.corpus.search import Search
from engine.reader.features import Features
from engine.reader.prompt import Prompt
from engine.reader.queries import Query

HYPOTHESIS = "Hypothesis, not evidence"

_CONTROL_TOKEN = re.compile(r"<.+>|\[[A-Z/_]+\]")
_MOST_CITED = 2


@dataclass(frozen=True)
class Effects:
    """In nats of the answer's log-probability. Markers, features and titles stay as they are."""

    log_probability: float
    without_documents: float  # with every text blanked
    effect: tuple[float, ...]  # the fall when this text is blanked
    alone: tuple[float, ...]  # the rise when it is the only one put back

    @property
    def weights(self) -> list[float]:
        """Two passages with the same fact each have little effect, and much alone; the mean credits both."""
        return [(effect + alone) / 2 for effect, alone in zip(self.effect, self.alone, strict=True)]

    @property
    def rests_on(self) -> list[int]:
        """The weightiest documents, in falling order. To count, one must at least double the answer's probability."""
        weights = self.weights
        least = max(math.log(2), max(weights) / 2)
        return sorted((n for n, weight in enumerate(weights) if weight >= least), key=lambda n: -weights[n])


@dataclass(frozen=True)
class Plain:
    """What the same model says of the same documents with no markers."""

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
    """Why an answer is not the one that the user expected."""

    expected: str
    cause: Literal["not_in_corpus", "not_retrieved", "cut_off", "misled", "ignored"] | None  # None if it is
    message: str
    try_documents: tuple[str, ...] = ()  # the ids to ask over, to test the cause

    @property
    def tone(self) -> Tone:
        return "bad" if self.cause else "good"


@dataclass(frozen=True)
class Reading:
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
    plain: Plain | None = None
    diagnosis: Diagnosis | None = None

    @property
    def rests_on(self) -> list[int]:
        return self.effects.rests_on if self.effects else []

    @property
    def foremost(self) -> int:
        """The document that the answer most rests on, or else the one rated most relevant."""
        return self.rests_on[0] if self.rests_on else self.most_relevant

    @property
    def most_relevant(self) -> int:
        return self.relevance_logits.index(max(self.relevance_logits))

    def cite(self, *places: int) -> str:
        """Passages by file and line, and other documents by name."""
        cited = []
        for place in places[:_MOST_CITED]:
            document = self.query.documents[place]
            file, line = (document.metadata.get(key) for key in ("file", "line"))
            where = f"{excerpt(str(file).rpartition('/')[2], 30)}, line {line}" if file and line else document.name
            cited.append(f"[{place + 1}] {excerpt(where, 44)}")
        more = len(places) - len(cited)
        return f"{', '.join(cited)} and {more} more" if more else " and ".join(cited)

    @property
    def spelled_tokens(self) -> list[str]:
        """The tokens that have a KL. A control token, which the answer's text leaves out, is put in words."""
        tokens = self.plain.tokens if self.plain else ()
        return [
            (" (end of answer)" if number == len(tokens) else " (control token)")
            if _CONTROL_TOKEN.fullmatch(token) and token not in self.anchor
            else token
            for number, token in enumerate(tokens, 1)
        ]

    @property
    def relevance(self) -> list[float]:
        """The R²-Former's probability that each document supports the answer."""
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
        return {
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
        } | self._explanation_json()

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

    def _explanation_json(self) -> dict[str, Any]:
        described: dict[str, Any] = {}
        if self.effects:
            described["rests_on"] = [self.query.documents[index].id for index in self.rests_on]
            described["log_probability"] = self.effects.log_probability
            described["log_probability_without_documents"] = self.effects.without_documents
        if self.plain:
            described["plain"] = asdict(self.plain) | {"mean_kl": self.plain.mean_kl}
        if self.diagnosis:
            described["diagnosis"] = self.diagnosis
        return described


@dataclass(frozen=True, eq=False)
class Answers(Result):
    kind: ClassVar[str] = "answers"

    readings: tuple[Reading, ...]
    base_model_confirmed: bool
    fingerprint: dict[str, Any]
    findings: tuple[Finding, ...]
    handoffs: tuple[dict[str, Any], ...]  # one patch per reading, or none if they do not qualify
    search: Search | None = None
    documents_were_chosen: bool = False  # by the user, not by retrieval

    @property
    def base_model_status(self) -> str:
        return "confirmed" if self.base_model_confirmed else "not confirmed"

    def summary(self, index: int = 0) -> Summary:
        reading = self.readings[index]
        rests_on = (reading.cite(*reading.rests_on) or "no document") if reading.effects else "not measured"
        figures = (
            ("Rests on", rests_on),
            *([("KL from plain RAG", f"{number(reading.plain.mean_kl)} nats")] if reading.plain else []),
            ("Base model", self.base_model_status),
            ("Prompt tokens", f"{len(reading.prompt.tokens):,}"),
            ("Answer tokens", f"{len(reading.output_ids):,}"),
        )
        if diagnosis := reading.diagnosis:
            badge = "Hypothesis, not as expected" if diagnosis.cause else "Hypothesis, as expected"
            return Summary(diagnosis.tone, badge, reading.anchor, figures)
        return Summary("caution", HYPOTHESIS, reading.anchor, figures)

    @property
    def exit_status(self) -> ExitStatus:
        is_wrong = any(reading.diagnosis and reading.diagnosis.cause for reading in self.readings)
        return ExitStatus.FOUND_FAILURE if is_wrong else ExitStatus.DONE

    def to_json(self) -> dict[str, Any]:
        return {
            "results": [reading.to_json() for reading in self.readings],
            "base_model": self.base_model_status,
            "fingerprint": self.fingerprint,
            **({"corpus": self.search} if self.search else {}),
        } | super().to_json()

    def sections(self) -> Iterable[Section]:
        from engine.reader.report import sections

        return sections(self)

    def sheet(self) -> Sheet:
        from engine.reader.report import sheet

        return sheet(self)
