"""A ranking is a prior with what it says about some queries. A fresh fit is one with no queries yet."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from engine.core.results import Result
from engine.core.shell import read_command, spell_command
from engine.prior.method.prior import DEFAULT_TOP, Answer, Prior
from engine.prior.method.settings import Head

_MOST_ANCHORS = 5  # in JSON


@dataclass(frozen=True, eq=False)
class PriorQuery:
    label: str  # its text, or where it came from
    vector: np.ndarray  # float32 [d]
    temperature: float


@dataclass(frozen=True, eq=False)
class Ranking(Result):
    kind: ClassVar[str] = "ranking"

    prior: Prior
    source: str  # the folder or file that holds the prior
    queries: tuple[PriorQuery, ...] = ()
    top: int = DEFAULT_TOP
    head: Head | None = None  # where it is not the one that the prior was fitted with

    @property
    def is_routed(self) -> bool:
        return self.prior.routes(self.head)

    def answer(self, index: int = 0, temperature: float | None = None) -> Answer:
        """Answer one query. With no queries, the answer is the mean over all anchor tasks."""
        if not self.queries:
            return self._overall
        query = self.queries[index]
        temperature = query.temperature if temperature is None else temperature
        return self.prior.answer(query.vector, temperature, self.head, self.top)

    @cached_property
    def _overall(self) -> Answer:
        return replace(self.prior, networks=None).answer(np.zeros(self.prior.predictor.width), head="kernel")

    def at_temperature(self, temperature: float) -> "Ranking":
        """Answer the queries at another temperature, with the command that does so."""
        words, flags = read_command(self.provenance.command)
        command = spell_command(words, (dict(flags) | {"--temperature": f"{temperature:g}"}).items())
        queries = tuple(replace(query, temperature=temperature) for query in self.queries)
        return replace(self, queries=queries, provenance=replace(self.provenance, command=command))

    def to_json(self) -> dict[str, Any]:
        prior, router = self.prior, self.prior.router
        return {
            "results": [answer_json(prior, self.answer(index), self.top) for index in range(len(self.queries))],
            "path": self.source,
            "head": "router" if self.is_routed else prior.head(self.head),
            "router": router
            and {"budget": router.budget, "mean_cost": router.mean_cost, "mean_utility": router.mean_utility},
            "cost_unit": prior.fit and prior.fit.cost_unit,
            "settings": asdict(prior.settings) if prior.fit else None,
            "codes": [_code_json(prior, code) for code in range(prior.predictor.code_count)],
            "anchor_task_count": len(prior.predictor.directions),
        } | super().to_json()


def answer_json(prior: Prior, answer: Answer, top: int) -> dict[str, Any]:
    similar, expected = answer.similar, answer.expected
    candidates = [
        {
            "code": code,
            "prior": float(answer.prior[code]),
            "utility": None if answer.estimates is None else float(answer.estimates[code, 0]),
            "relative_cost": None if answer.estimates is None else float(answer.estimates[code, 1]),
            "score": None if answer.scores is None else float(answer.scores[code]),
        }
        for code in answer.candidates.tolist()
    ]
    anchors = [
        {
            "anchor": anchor,
            "task_id": prior.fit and prior.fit.task_ids[anchor],
            "weight": float(similar.weights[anchor]),
            "cosine": float(similar.cosines[anchor]),
        }
        for anchor in similar.heaviest(_MOST_ANCHORS).tolist()
    ]
    return {
        "prior": answer.prior.tolist(),
        "top_codes": answer.top_codes(top),
        "chosen": _code_json(prior, answer.chosen),
        "candidates": candidates,
        "expected": expected
        and [
            _code_json(prior, code) | {"utility": expected.utility.item(code), "cost": expected.cost.item(code)}
            for code in answer.top_codes()
            if not np.isnan(expected.utility[code])
        ],
        "heads": {"kernel": answer.kernel.prior.tolist(), "mlp": None if answer.mlp is None else answer.mlp.tolist()},
        "anchors": anchors,
        "effective_anchors": similar.effective_anchors,
        "closest_cosine": answer.closest_cosine,
        "far": answer.is_far,
    }


def _code_json(prior: Prior, code: int) -> dict[str, Any]:
    return {"code": code, "name": prior.code_name(code), "topology": prior.team(code)}
