"""A prior, with what it says about some queries. A fresh fit is one with no queries yet."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from engine.core.document import Section, Sheet
from engine.core.results import Result, Summary
from engine.core.wording import count, number, percent
from engine.prior.journal.history import Repeats
from engine.prior.method.prior import DEFAULT_TOP, Answer, Prior
from engine.prior.method.settings import Head

HEAD_NAMES: dict[Head, str] = {"kernel": "Kernel head", "mlp": "MLP head"}
REPEATS_WORDS: dict[Repeats, str] = {"mean": "averaged", "sum": "summed"}

_CLEAR_LEAD = 0.02  # a smaller lead in probability is not worded as a preference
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

    def answer(self, index: int = 0, temperature: float | None = None) -> Answer:
        """For one query. With no queries, it is the mean over all anchor tasks."""
        if not self.queries:
            return Prior(self.prior.predictor).answer(np.zeros(self.prior.predictor.width))
        query = self.queries[index]
        temperature = query.temperature if temperature is None else temperature
        return self.prior.answer(query.vector, temperature, self.head, self.top)

    def at_temperature(self, temperature: float) -> "Ranking":
        # The flag comes after the query's text, which may hold anything. Of two such flags, the last counts.
        command = re.sub(r""" --temperature [-+\w.]+(?=[^'"]*$)""", "", self.provenance.command)
        command += f" --temperature {temperature:g}"
        queries = tuple(replace(query, temperature=temperature) for query in self.queries)
        return replace(self, queries=queries, provenance=replace(self.provenance, command=command))

    def far_warnings(self) -> list[str]:
        if not self.queries or (limit := self.prior.predictor.far_below) is None:
            return []
        far = sum(bool(self.answer(index).is_far) for index in range(len(self.queries)))
        which = "The query is" if len(self.queries) == 1 else f"{far:,} of {len(self.queries):,} queries lie"
        reason = f"95 % of anchor tasks have a closer neighbour (a cosine of {limit:.2f} or more)"
        return [f"{which} far from every anchor task: {reason}."] * bool(far)

    def summary(self, answer: Answer | None = None) -> Summary:
        prior, predictor, answer = self.prior, self.prior.predictor, answer or self.answer()
        figures = [("Anchor tasks", f"{len(predictor.directions):,}"), ("Codes", str(predictor.code_count))]
        if not predictor.has_evidence and not prior.fit:
            return Summary(
                "caution", "No evidence", "This prior rests on no runs: every graph is equally likely.", tuple(figures)
            )
        if not self.queries:
            if prior.fit:
                runs = len(prior.runs) if prior.runs else sum(code.runs for code in prior.fit.codes)
                figures += [
                    ("Runs", f"{runs:,}"),
                    ("Repeated runs", REPEATS_WORDS[prior.settings.repeats]),
                    ("γ", number(prior.settings.gamma)),
                    ("Cost weight λ", number(prior.settings.cost_weight)),
                ]
            headline = f"Over all {count(len(predictor.directions), 'anchor task')}, past runs {self._leaders(answer)}."
            return Summary("neutral", "Prior", headline, tuple(figures))
        figures += [
            ("Effective anchor tasks", number(answer.kernel.effective_anchors)),
            ("Closest cosine", "none" if answer.closest_cosine is None else f"{answer.closest_cosine:.2f}"),
        ]
        headline = f"For this query, past runs {self._leaders(answer)}."
        if answer.scores is not None:
            agrees = answer.chosen == answer.candidates[0]
            headline += " The selector agrees." if agrees else f" The selector picks {prior.code_name(answer.chosen)}."
        if answer.is_far:
            return Summary("caution", "Far from every anchor task", headline, tuple(figures))
        return Summary("neutral", HEAD_NAMES[prior.head(self.head)], headline, tuple(figures))

    def to_json(self) -> dict[str, Any]:
        prior = self.prior
        return {
            "results": [answer_json(prior, self.answer(index), self.top) for index in range(len(self.queries))],
            "path": self.source,
            "head": prior.head(self.head),
            "settings": asdict(prior.settings) if prior.fit else None,
            "codes": [_code_json(prior, code) for code in range(prior.predictor.code_count)],
            "anchor_task_count": len(prior.predictor.directions),
        } | super().to_json()

    def sections(self) -> Iterable[Section]:
        from engine.prior.ranking.report import ranking_sections

        return ranking_sections(self)

    def sheet(self) -> Sheet:
        from engine.prior.ranking.report import ranking_sheet

        return ranking_sheet(self)

    def _leaders(self, answer: Answer) -> str:
        codes = answer.top_codes(2)
        best, *rest = (f"{self.prior.code_name(code)} ({percent(float(answer.prior[code]))})" for code in codes)
        if rest and answer.prior[codes[0]] - answer.prior[codes[1]] < _CLEAR_LEAD:
            return f"barely separate {best} from {rest[0]}"
        return ", then ".join([f"favour {best}", *rest])


def answer_json(prior: Prior, answer: Answer, top: int) -> dict[str, Any]:
    kernel = answer.kernel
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
            "weight": float(kernel.weights[anchor]),
            "cosine": float(kernel.cosines[anchor]),
        }
        for anchor in kernel.heaviest(_MOST_ANCHORS).tolist()
    ]
    return {
        "prior": answer.prior.tolist(),
        "top_codes": answer.top_codes(top),
        "chosen": _code_json(prior, answer.chosen),
        "candidates": candidates,
        "heads": {"kernel": kernel.prior.tolist(), "mlp": None if answer.mlp is None else answer.mlp.tolist()},
        "anchors": anchors,
        "effective_anchors": kernel.effective_anchors,
        "closest_cosine": answer.closest_cosine,
        "far": answer.is_far,
    }


def _code_json(prior: Prior, code: int) -> dict[str, Any]:
    return {"code": code, "name": prior.code_name(code), "topology": prior.team(code)}
