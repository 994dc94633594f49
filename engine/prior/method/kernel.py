"""The kernel head: a query's prior is a blend of the anchor tasks' soft targets, weighted by closeness."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.wording import count
from engine.prior.errors import prior_error
from engine.prior.journal.history import History
from engine.prior.method.codebook import NO_CODE, Codebook
from engine.prior.method.settings import Settings, check_temperature
from engine.prior.vectors import as_float32, softmax, unit

_QUERIES_AT_ONCE = 128  # bounds the [queries, T] arrays
_MOST_SAMPLED = 2000  # anchor tasks that stand for all in a statistic, which keeps its cost linear
_FEWEST_FOR_DISTANCE = 10
_FAR_PERCENTILE = 5
_MOST_NUMBERS = 50_000_000  # at 17 bytes each or fewer, the predictor file stays small enough to be read again


@dataclass(frozen=True, eq=False)
class Prediction:
    prior: np.ndarray  # float32 [K]
    weights: np.ndarray  # [T], each anchor task's share
    cosines: np.ndarray  # [T], 0 where either side has no direction

    @property
    def effective_anchors(self) -> float:
        return float(1 / (self.weights**2).sum())

    def heaviest(self, most: int) -> np.ndarray:
        return np.argsort(-self.weights, kind="stable")[:most]


@dataclass(frozen=True, eq=False)
class Predictor:
    directions: np.ndarray  # float32 [T, d]
    has_direction: np.ndarray  # bool [T]
    soft_targets: np.ndarray  # float32 [T, K]
    temperature: float  # it multiplies the cosines, so larger is more local

    @property
    def width(self) -> int:
        return int(self.directions.shape[1])

    @property
    def code_count(self) -> int:
        return int(self.soft_targets.shape[1])

    @property
    def has_evidence(self) -> bool:
        return bool(self.has_direction.any() or np.ptp(self.soft_targets) > 0)

    @property
    def can_judge_distance(self) -> bool:
        return bool(self.has_direction.sum() >= _FEWEST_FOR_DISTANCE)

    @cached_property
    def far_below(self) -> float | None:
        """The cosine with its closest anchor task under which a query is far from them all."""
        if not self.can_judge_distance:
            return None
        directions, closest = self.directions[self.has_direction], []
        for anchors in in_batches(spread(len(directions))):
            with np.errstate(all="ignore"):  # a file from elsewhere may hold any finite numbers
                cosines = np.nan_to_num(directions[anchors] @ directions.T, copy=False)
            cosines[np.arange(len(anchors)), anchors] = -np.inf
            closest.append(cosines.max(axis=1))
        # Where every task has a twin, rounding alone must not make a third copy far.
        return min(float(np.percentile(np.concatenate(closest), _FAR_PERCENTILE)), 1 - 1e-5)

    def priors(self, directions: np.ndarray) -> np.ndarray:
        """As `predict`, for many unit queries: float32 [Q, K]."""
        anchors = (self.directions * self.has_direction[:, None]).astype(np.float64)
        blends = [
            softmax(self.temperature * (batch @ anchors.T)) @ self.soft_targets for batch in in_batches(directions)
        ]
        blend = np.concatenate(blends)
        priors: np.ndarray = (blend / blend.sum(axis=1, keepdims=True)).astype(np.float32)
        return priors

    def check_width(self, query: np.ndarray, what: str = "The query") -> None:
        if len(query) != self.width:
            raise prior_error(
                "QueryDimMismatch",
                f"{what} is {len(query)} wide, and the predictor expects {self.width}",
                "Embed it with the encoder that the prior was fitted with.",
            )

    def predict(self, query: np.ndarray, temperature: float | None = None) -> Prediction:
        self.check_width(query)
        direction, _ = unit(as_float32(query, "The query"))
        cosines = np.where(self.has_direction, np.einsum("td,d->t", self.directions, direction), 0.0)
        logits = check_temperature(self.temperature if temperature is None else temperature) * cosines
        weights = softmax(logits)
        # Not a matrix product, which may round two equal columns differently and so break their tie.
        blend = (weights[:, None] * self.soft_targets).sum(axis=0)
        prior = blend / blend.sum() if blend.sum() > 0 else np.full(self.code_count, 1 / self.code_count)
        return Prediction(prior.astype(np.float32), weights, cosines)


def spread(anchor_count: int) -> np.ndarray:
    """All the anchor tasks, or a repeatable sample of them."""
    return np.sort(np.random.default_rng(0).permutation(anchor_count)[:_MOST_SAMPLED])


def in_batches(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_QUERIES_AT_ONCE, len(rows), _QUERIES_AT_ONCE))


def fit_predictor(history: History, directions: np.ndarray, codebook: Codebook, settings: Settings) -> Predictor:
    settings.check()
    if (numbers := directions.size + history.task_count * len(codebook.codes)) > _MOST_NUMBERS:
        raise AnchorscopeError(
            f"A prior of {count(history.task_count, 'task')} would hold {numbers:,} numbers; "
            f"the limit is {_MOST_NUMBERS:,}.",
            "Keep a sample of the tasks, or use a narrower encoder.",
        )
    history = history.counting(settings.repeats).counted
    codes = codebook.run_codes(history)
    targets = np.zeros((history.task_count, len(codebook.codes)))
    shares = _shares(history, codebook, codes)
    counted = shares > 0
    weights = shares[counted] * _weights(history, counted, settings)
    np.add.at(targets, (history.runs.task[counted], codes[counted]), weights)
    targets[~targets.any(axis=1)] = 1  # a task that ran no code prefers none
    targets /= targets.sum(axis=1, keepdims=True)
    return Predictor(
        directions,
        np.asarray(directions.any(axis=1)),
        targets.astype(np.float32),
        check_temperature(settings.temperature),
    )


def _shares(history: History, codebook: Codebook, codes: np.ndarray) -> np.ndarray:
    """How much each run speaks for its code: [R].

    Unless runs are summed, a code counts once on a task, however many graphs lie near it. They stand in for it, in
    equal shares, only on a task that did not run it.
    """
    speaks = codes != NO_CODE
    if history.repeats == "sum":
        return np.where(speaks, 1.0, 0.0)
    cells = history.runs.task * len(codebook.codes) + codes
    is_exact = np.array([team in codebook.codes for team in history.teams])[history.runs.team]
    speaks &= is_exact | ~np.isin(cells, cells[is_exact])
    _, cell, sizes = np.unique(cells[speaks], return_inverse=True, return_counts=True)
    shares = np.zeros(len(codes))
    shares[speaks] = 1 / sizes[cell]
    return shares


def _weights(history: History, counted: np.ndarray, settings: Settings) -> np.ndarray:
    """exp(γ·R) over the task's largest, so that no finite γ or λ can overflow it or make all of a task's vanish."""
    scale, task = max(1.0, abs(settings.cost_weight)), history.runs.task[counted]
    signed = math.copysign(1, settings.gamma) * history.rewards(settings.cost_weight, scale)[counted]
    best = np.full(history.task_count, -np.inf)
    np.maximum.at(best, task, signed)
    with np.errstate(over="ignore"):  # -inf is the right limit
        weights: np.ndarray = np.exp((signed - best[task]) * abs(settings.gamma) * scale)
    return weights
