"""An evaluation holds what each arm answered, and computes the scores and their paired 95 % intervals."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, ClassVar

import numpy as np

from engine.core.findings import Finding
from engine.core.results import Result
from engine.reader.queries import Query
from engine.reader.result import Effects

_Z = 1.959963984540054
_FEWEST_FOR_T = 10  # scores are mostly 0 or 1, so the mean of fewer is far from normal


ARMS = {"plain": "Plain RAG", "r2ag": "R²AG", "shuffled_features": "Shuffled features"}
# Each pair, with what its difference is owed to.
PAIRS = {
    ("r2ag", "plain"): "markers and features together",
    ("shuffled_features", "plain"): "trained markers alone",
    ("r2ag", "shuffled_features"): "the features",
}


@dataclass(frozen=True)
class Difference:
    difference: float  # the first side's mean less the second's
    interval: tuple[float, float] | None  # None when there is too little to tell

    @property
    def sign(self) -> int:
        """The sign is 0 unless the interval excludes zero."""
        return 0 if self.interval is None else (self.interval[0] > 0) - (self.interval[1] < 0)


@dataclass(frozen=True)
class ArmAnswer:
    answer: str
    correct: bool
    f1: float


@dataclass(frozen=True)
class ScoredQuestion:
    """It holds one question's answers and scores. Its documents are those that were read, as the model saw them."""

    query: Query
    answers: tuple[str, ...]
    supporting: tuple[bool, ...]
    cosines: tuple[float, ...]
    relevance_logits: tuple[float, ...]
    attempts: dict[str, ArmAnswer] = field(default_factory=dict)  # by arm
    effects: Effects | None = None

    @property
    def arms_differ(self) -> bool:
        return len({attempt.correct for attempt in self.attempts.values()}) > 1

    def top_supports(self, scores: Sequence[float]) -> bool:
        return self.supporting[scores.index(max(scores))]

    def to_json(self) -> dict[str, Any]:
        effects = {"effect": self.effects.effect, "effect_alone": self.effects.alone} if self.effects else {}
        return {
            "id": self.query.id,
            "question": self.query.question,
            "answers": self.answers,
            "arms": self.attempts,
            "arms_differ": self.arms_differ,
            "supporting": self.supporting,
            "cosines": self.cosines,
            "relevance_logits": self.relevance_logits,
        } | effects


@dataclass(frozen=True)
class ArmDifference:
    a: str
    b: str
    accuracy: Difference
    f1: Difference


def arm_scores(trials: Sequence[ScoredQuestion]) -> dict[str, dict[str, float]]:
    return {
        arm: {
            "accuracy": fmean(scored.attempts[arm].correct for scored in trials),
            "f1": fmean(scored.attempts[arm].f1 for scored in trials),
        }
        for arm in trials[0].attempts
    }


@dataclass(frozen=True, eq=False)
class Evaluation(Result):
    kind: ClassVar[str] = "evaluation"

    trials: tuple[ScoredQuestion, ...]
    held_out: bool | None  # None if the artifact does not record what it was trained on
    findings: tuple[Finding, ...]

    @cached_property
    def arms(self) -> dict[str, dict[str, float]]:
        return arm_scores(self.trials)

    @cached_property
    def pairs(self) -> list[ArmDifference]:
        by_arm = {arm: [scored.attempts[arm] for scored in self.trials] for arm in self.arms}
        right = {arm: [attempt.correct for attempt in attempts] for arm, attempts in by_arm.items()}
        f1 = {arm: [attempt.f1 for attempt in attempts] for arm, attempts in by_arm.items()}
        return [
            ArmDifference(a, b, paired_rates(right[a], right[b]), paired_means(f1[a], f1[b]))
            for a, b in PAIRS
            if by_arm
        ]

    @cached_property
    def ranking(self) -> dict[str, float | None]:
        """Each AUC is over every document that was read, pooled across the questions."""
        supporting = [supports for scored in self.trials for supports in scored.supporting]
        return {
            key: area_under_curve([score for scored in self.trials for score in getattr(scored, name)], supporting)
            for key, name in (("pooled_auc", "relevance_logits"), ("cosine_pooled_auc", "cosines"))
        }

    @cached_property
    def explanation(self) -> dict[str, Any] | None:
        """Each rate is how often a score's top document is supporting, among the questions that were shown one."""
        shown = [(scored, scored.effects) for scored in self.trials if scored.effects and any(scored.supporting)]
        if not shown:
            return None
        by_effect = [scored.top_supports(effects.effect) for scored, effects in shown]
        by_cosine = [scored.top_supports(scored.cosines) for scored, _ in shown]
        return {
            "questions": len(shown),
            "top_effect": fmean(by_effect),
            "rests_on": fmean(scored.top_supports(effects.weights) for scored, effects in shown),
            "top_cosine": fmean(by_cosine),
            "chance": fmean(fmean(scored.supporting) for scored, _ in shown),
            "effect_less_cosine": paired_rates(by_effect, by_cosine),
        }

    def to_json(self) -> dict[str, Any]:
        return {
            "questions": len(self.trials),
            "held_out": self.held_out,
            "arms": self.arms,
            "pairs": [asdict(pair) for pair in self.pairs],
            "ranking": self.ranking,
            "explanation": self.explanation,
            "results": [scored.to_json() for scored in self.trials],
        } | super().to_json()


def paired_rates(first: Sequence[bool], second: Sequence[bool]) -> Difference:
    """Use Bonett and Price's adjusted Wald interval, which keeps its width when the sides seldom differ."""
    a, b = np.array(first, bool), np.array(second, bool)
    wins, losses = ((int(side.sum()) + 1) / (len(a) + 2) for side in (a & ~b, b & ~a))
    centre = wins - losses
    margin = _Z * ((wins + losses - centre**2) / (len(a) + 2)) ** 0.5
    return _bounded(float(a.mean() - b.mean()), centre, margin)


def paired_means(first: Sequence[float], second: Sequence[float]) -> Difference:
    """Use Student's interval, for scores from 0 to 1."""
    from scipy.special import stdtrit

    gaps = np.subtract(first, second)
    mean = float(gaps.mean())
    if len(gaps) < _FEWEST_FOR_T or np.ptp(gaps) == 0:
        return Difference(mean, None)
    return _bounded(mean, mean, float(stdtrit(len(gaps) - 1, 0.975) * gaps.std(ddof=1) / len(gaps) ** 0.5))


def area_under_curve(scores: Sequence[float], positive: Sequence[bool]) -> float | None:
    """Return the chance that a positive outscores a negative, with a tie as half, or None if either is absent."""
    values, chosen = np.array(scores), np.array(positive, bool)
    if chosen.all() or not chosen.any():
        return None
    negatives = np.sort(values[~chosen])
    below = np.searchsorted(negatives, values[chosen], "left") + np.searchsorted(negatives, values[chosen], "right")
    return float(below.mean() / 2 / len(negatives))


def _bounded(difference: float, centre: float, margin: float) -> Difference:
    low, high = min(centre - margin, difference), max(centre + margin, difference)
    return Difference(difference, (max(low, -1.0), min(high, 1.0)))
