"""What the reader answered. Each answer, the anchor, is a hypothesis and never evidence."""

import math
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from engine.core.findings import Finding
from engine.core.results import Result, Summary
from engine.core.wording import excerpt
from engine.reader.features import Features
from engine.reader.prompt import Prompt
from engine.reader.queries import Query

HYPOTHESIS = "Hypothesis, not evidence"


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
        documents = zip(self.query.documents, self.relevance, self.relevance_logits, strict=True)
        return {
            "id": self.query.id,
            "status": "ok",
            "question": self.query.question,
            "documents": [
                {
                    "id": document.id,
                    "title": document.title,
                    "text": document.text,
                    "relevance": share,
                    "relevance_logit": logit,
                }
                for document, share, logit in documents
            ],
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


@dataclass(frozen=True, eq=False)
class Answers(Result):
    kind: ClassVar[str] = "answers"

    readings: tuple[Reading, ...]
    base_model_confirmed: bool
    fingerprint: dict[str, Any]
    findings: tuple[Finding, ...]
    handoffs: tuple[dict[str, Any], ...]  # one patch per reading, or none if they do not qualify

    @property
    def base_model_status(self) -> str:
        return "confirmed" if self.base_model_confirmed else "not confirmed"

    def summary(self, index: int = 0) -> Summary:
        reading = self.readings[index]
        best = max(range(len(reading.relevance)), key=lambda position: reading.relevance_logits[position])
        document = reading.query.documents[best]
        figures = (
            ("Rated most relevant", f"[{best + 1}] {excerpt(document.title.strip() or document.id, 32)}"),
            ("Base model", self.base_model_status),
            ("Prompt tokens", f"{len(reading.prompt.tokens):,}"),
            ("Answer tokens", f"{len(reading.output_ids):,}"),
        )
        return Summary("caution", HYPOTHESIS, reading.anchor, figures)

    def to_json(self) -> dict[str, Any]:
        results = [reading.to_json() for reading in self.readings]
        return {
            "results": results,
            "base_model": self.base_model_status,
            "fingerprint": self.fingerprint,
        } | super().to_json()
