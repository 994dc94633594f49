"""The two heads give a query its prior over the codes, and the proxy estimates utility and cost.

The kernel head blends the anchor tasks' soft targets by their closeness to the query. The MLP head and the proxy are
networks held as plain arrays, so that only training them needs torch.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.findings import require, require_equal
from engine.core.wording import count
from engine.prior.errors import prior_error
from engine.prior.history import History
from engine.prior.method.codebook import NO_CODE, Codebook
from engine.prior.method.settings import Settings, check_temperature
from engine.prior.vectors import as_float32, softmax, unit

_QUERIES_AT_ONCE = 128  # bounds the [queries, T] arrays
_MOST_SAMPLED = 2000  # anchor tasks that stand for all in a statistic, which keeps its cost linear
_FEWEST_FOR_DISTANCE = 10
_FAR_PERCENTILE = 5
_MOST_NUMBERS = 50_000_000  # at 17 bytes each or fewer, the predictor file stays small enough to be read again
_LAYER_COUNT = 3
_LARGEST_WEIGHT = 1e6  # far above what training gives, and too small for three layers to overflow a float32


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
    def far_threshold(self) -> float | None:
        """The cosine with its closest anchor task under which a query is far from them all."""
        if not self.can_judge_distance:
            return None
        directions, closest = self.directions[self.has_direction], []
        for anchors in in_batches(sample_anchors(len(directions))):
            with np.errstate(all="ignore"):  # a file from elsewhere may hold any finite numbers
                cosines = np.nan_to_num(directions[anchors] @ directions.T, copy=False)
            cosines[np.arange(len(anchors)), anchors] = -np.inf
            closest.append(cosines.max(axis=1))
        # Where every task has a duplicate, rounding alone must not make a third copy far.
        return min(float(np.percentile(np.concatenate(closest), _FAR_PERCENTILE)), 1 - 1e-5)

    def priors(self, directions: np.ndarray) -> np.ndarray:
        """Give the priors of many unit queries, as float32 [Q, K]."""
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


def sample_anchors(anchor_count: int) -> np.ndarray:
    """Choose all the anchor tasks, or a repeatable sample if there are many."""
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
    history = history.with_repeats(settings.repeats).counted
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
    """Give each run's share in its code's soft target, as [R].

    Unless runs are summed, a code counts once on a task, however many graphs lie near it. They stand in for it, in
    equal shares, only on a task that did not run it.
    """
    counts = codes != NO_CODE
    if history.repeats == "sum":
        return np.where(counts, 1.0, 0.0)
    cells = history.runs.task * len(codebook.codes) + codes
    is_exact = np.array([team in codebook.codes for team in history.teams])[history.runs.team]
    counts &= is_exact | ~np.isin(cells, cells[is_exact])
    _, cell, sizes = np.unique(cells[counts], return_inverse=True, return_counts=True)
    shares = np.zeros(len(codes))
    shares[counts] = 1 / sizes[cell]
    return shares


def _weights(history: History, counted: np.ndarray, settings: Settings) -> np.ndarray:
    """Compute exp(γ·R) over the task's largest, so that no finite γ or λ can overflow it or make them all vanish."""
    scale, task = max(1.0, abs(settings.cost_weight)), history.runs.task[counted]
    signed = math.copysign(1, settings.gamma) * history.rewards(settings.cost_weight, scale)[counted]
    best = np.full(history.task_count, -np.inf)
    np.maximum.at(best, task, signed)
    with np.errstate(over="ignore"):  # -inf is the right limit
        weights: np.ndarray = np.exp((signed - best[task]) * abs(settings.gamma) * scale)
    return weights


@dataclass(frozen=True, eq=False)
class Network:
    """A network is linear layers with a ReLU between them."""

    weights: tuple[np.ndarray, ...]  # float32 [inputs, outputs]
    biases: tuple[np.ndarray, ...]

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self.after_first(inputs.astype(np.float32) @ self.weights[0] + self.biases[0])

    def after_first(self, values: np.ndarray) -> np.ndarray:
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            values = np.maximum(values, 0) @ weight + bias
        return values

    def tensors(self, name: str) -> dict[str, np.ndarray]:
        """Name and shape the arrays as torch does those of a `Linear`."""
        return {
            f"{name}.{layer}.{part}": np.ascontiguousarray(array)
            for layer in range(_LAYER_COUNT)
            for part, array in (("weight", self.weights[layer].T), ("bias", self.biases[layer]))
        }

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, np.ndarray], name: str, inputs: int, outputs: int) -> "Network":
        weights, biases = [], []
        for layer in range(_LAYER_COUNT):
            weight, bias = (_tensor(tensors, f"{name}.{layer}.{part}") for part in ("weight", "bias"))
            width = outputs if layer == _LAYER_COUNT - 1 else max(bias.size, 1)
            require_equal(f"The shape of {name}.{layer}.weight", (width, inputs), weight.shape)
            require_equal(f"The shape of {name}.{layer}.bias", (width,), bias.shape)
            weights.append(np.ascontiguousarray(weight.T))
            biases.append(bias)
            inputs = width
        return cls(tuple(weights), tuple(biases))


@dataclass(frozen=True, eq=False)
class Networks:
    mlp: Network  # from a unit query to a logit for each code
    proxy: Network  # from a team's features and a unit query to its utility and its relative cost

    def priors(self, directions: np.ndarray) -> np.ndarray:
        """Give the MLP head's priors for unit queries, as float32 [Q, K]."""
        return softmax(self.mlp(directions)).astype(np.float32)

    def proxy_parts(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split the proxy's first layer into what each team adds whatever the query [K, H], and the query's weights."""
        first, split = self.proxy.weights[0], features.shape[1]
        return features @ first[:split] + self.proxy.biases[0], first[split:]

    def estimates(self, features: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Estimate the utility and the relative cost of each unit query under each team, as [Q, K, 2]."""
        by_team, query_weights = self.proxy_parts(features)
        by_query = directions.astype(np.float32) @ query_weights
        return np.stack([self.proxy.after_first(by_query + team) for team in by_team], axis=1).astype(np.float64)


def _tensor(tensors: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    require(name in tensors, f"The tensor {name} is missing.")
    require_equal(f"The type of {name}", "float32", tensors[name].dtype.name)
    require((abs(tensors[name]) <= _LARGEST_WEIGHT).all(), f"{name} holds a value that is huge or not finite.")
    return tensors[name]
