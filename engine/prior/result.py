"""A prior, with what it says about some queries. A fresh fit is one with no queries yet."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from engine.core.results import Result, Summary
from engine.core.wording import count, number, percent
from engine.prior.folder import Prior
from engine.prior.predictor import Prediction

DEFAULT_TOP = 5

_CLEAR_LEAD = 0.02  # a smaller lead in probability is not worded as a preference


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

    def prediction(self, index: int = 0, temperature: float | None = None) -> Prediction:
        """For one query. With no queries, it is the mean over all anchor tasks."""
        predictor = self.prior.predictor
        if not self.queries:
            return predictor.predict(np.zeros(predictor.width))
        query = self.queries[index]
        return predictor.predict(query.vector, query.temperature if temperature is None else temperature)

    def summary(self, index: int = 0, temperature: float | None = None) -> Summary:
        prior, predictor = self.prior, self.prior.predictor
        prediction = self.prediction(index, temperature)
        best, *rest = (
            f"{prior.code_name(code)} ({percent(float(prediction.prior[code]))})" for code in prediction.top_codes(2)
        )
        first, second = np.sort(np.r_[0, prediction.prior])[:-3:-1]
        is_close = first - second < _CLEAR_LEAD
        leaders = f"barely separate {best} from {rest[0]}" if is_close else ", then ".join([f"favour {best}", *rest])
        figures = [("Anchor tasks", f"{len(predictor.directions):,}"), ("Codes", str(predictor.code_count))]
        if not predictor.has_evidence:
            return Summary(
                "caution", "No evidence", "This prior rests on no runs: every graph is equally likely.", tuple(figures)
            )
        if not self.queries:
            if prior.fit:
                settings = prior.fit.settings
                runs = sum(code.runs for code in prior.fit.codes)
                figures += [
                    ("Runs", f"{runs:,}"),
                    ("γ", number(settings.gamma)),
                    ("Cost weight λ", number(settings.cost_weight)),
                ]
            headline = f"Over all {count(len(predictor.directions), 'anchor task')}, past runs {leaders}."
            return Summary("neutral", "Prior", headline, tuple(figures))
        figures += [
            ("Effective anchor tasks", number(float(1 / (prediction.weights**2).sum()))),
            ("Closest cosine", f"{prediction.cosines.max():.2f}"),
        ]
        return Summary("neutral", "Prior", f"For this query, past runs {leaders}.", tuple(figures))

    def to_json(self) -> dict[str, Any]:
        prior = self.prior
        codes = [
            {"code": code, "name": prior.code_name(code), "topology": prior.codebook and prior.codebook.codes[code]}
            for code in range(prior.predictor.code_count)
        ]
        predictions = map(self.prediction, range(len(self.queries)))
        results = [{"prior": item.prior.tolist(), "top_codes": item.top_codes(self.top)} for item in predictions]
        facts = {"path": self.source, "codes": codes, "anchor_task_count": len(prior.predictor.directions)}
        return {"results": results} | facts | super().to_json()
