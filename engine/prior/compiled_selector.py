"""The choice of `Prior.answer` is made in one compiled call, because Python's calls take most of one query's time.

Each code's share of the proxy's first layer is worked out beforehand, and inputs that a ReLU made 0 are skipped.
"""

import numpy as np

from engine.core.compiling import compiled
from engine.prior.method.prior import Prior
from engine.prior.method.settings import Head
from engine.prior.vectors import SHORTEST_DIRECTION

Layers = tuple[np.ndarray, ...]  # three weights [inputs, outputs], then three biases

_NOT_FINITE = -1


class CompiledSelector:
    def __init__(self, prior: Prior, head: Head, top: int) -> None:
        predictor, networks, nothing = prior.predictor, prior.networks, np.zeros((0, 0), np.float32)
        mlp: Layers = (nothing,) * 3 + (np.zeros(0, np.float32),) * 3
        proxy = mlp
        by_code = nothing
        if networks:
            by_code, query_weights = networks.proxy_parts(prior.code_features)
            proxy = (query_weights, *networks.proxy.weights[1:], *networks.proxy.biases)
            mlp = (*networks.mlp.weights, *networks.mlp.biases) if head == "mlp" else mlp
        self._arguments = (
            predictor.directions * predictor.has_direction[:, None],
            predictor.soft_targets.T.copy(),
            float(predictor.temperature),
            tuple(map(np.array, mlp)),
            tuple(map(np.array, proxy)),
            by_code,
            float(prior.settings.cost_weight),
            min(max(top, 1), predictor.code_count),
        )

    def choose(self, query: np.ndarray) -> int:
        """Choose the code for a float32 query of the right width. The code is negative if the query is not finite."""
        return _choose(query, *self._arguments)


@compiled("reassoc", "contract")
def _choose(
    query: np.ndarray,
    anchors: np.ndarray,
    targets: np.ndarray,
    temperature: float,
    mlp: Layers,
    proxy: Layers,
    by_code: np.ndarray,
    cost_weight: float,
    top: int,
) -> int:
    direction = query.astype(np.float64)
    norm = np.sqrt((direction * direction).sum())
    if not np.isfinite(norm):
        return _NOT_FINITE
    direction *= 1 / norm if norm > SHORTEST_DIRECTION else 0.0
    inputs = direction.astype(np.float32)
    if len(mlp[0]):
        logits = _after_first(_add_product(inputs, mlp[0], mlp[3].copy()), mlp).astype(np.float64)
        shares = np.exp(logits - logits.max())
    else:
        shares = _blend(direction, anchors, targets, temperature)
    if not shares.sum() > 0:
        shares[:] = 1
    prior = (shares / shares.sum()).astype(np.float32)
    if not len(by_code):
        return int(prior.argmax())
    by_query = _add_product(inputs, proxy[0], np.zeros_like(proxy[3]))
    candidate_count = top if prior.max() > prior.min() else len(prior)
    codes, scores = np.empty(candidate_count, np.int64), np.empty(candidate_count)
    for place in range(candidate_count):
        codes[place] = prior.argmax()
        prior[codes[place]] = -1
        estimate = _after_first(by_query + by_code[codes[place]], proxy)
        scores[place] = estimate[0] - cost_weight * estimate[1]
    return int(codes[scores.argmax()])


@compiled("reassoc", "contract")
def _blend(direction: np.ndarray, anchors: np.ndarray, targets: np.ndarray, temperature: float) -> np.ndarray:
    """Blend the soft targets by closeness. `targets` is [K, T], so that each code's share is one long sum."""
    weights = temperature * _cosines(direction, anchors)
    weights = np.exp(weights - weights.max())
    blend = np.empty(len(targets))
    for code in range(len(targets)):
        share = 0.0
        for anchor in range(len(weights)):
            share += weights[anchor] * targets[code, anchor]
        blend[code] = share
    return blend


@compiled("reassoc", "contract")
def _cosines(direction: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Compute cosines in float64, as `Predictor.predict` does. Four rows at a time share their loads of the direction.

    With many anchor tasks this waits on memory, and rows from four parts of the array are fetched side by side.
    """
    cosines, last = np.empty(len(anchors)), len(anchors) - 1
    step = last // 4 + 1
    for a in range(step):
        b, c, d = min(a + step, last), min(a + 2 * step, last), min(a + 3 * step, last)
        xa = xb = xc = xd = 0.0
        for index in range(len(direction)):
            xa += direction[index] * anchors[a, index]
            xb += direction[index] * anchors[b, index]
            xc += direction[index] * anchors[c, index]
            xd += direction[index] * anchors[d, index]
        cosines[a], cosines[b], cosines[c], cosines[d] = xa, xb, xc, xd
    return cosines


@compiled("reassoc", "contract")
def _after_first(values: np.ndarray, layers: Layers) -> np.ndarray:
    zero = np.float32(0)
    hidden = _add_product(np.maximum(values, zero), layers[1], layers[4].copy())
    return _add_product(np.maximum(hidden, zero), layers[2], layers[5].copy())


@compiled("reassoc", "contract")
def _add_product(inputs: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Add inputs @ weights to the totals, in place. Four rows at a time save loading and storing the totals."""
    rows, used = np.empty(len(inputs), np.uint32), 0
    for row in range(len(inputs)):
        rows[used] = row
        used += inputs[row] != 0
    for start in range(0, used - 3, 4):
        a, b, c, d = rows[start], rows[start + 1], rows[start + 2], rows[start + 3]
        xa, xb, xc, xd = inputs[a], inputs[b], inputs[c], inputs[d]
        for out in range(len(totals)):
            totals[out] += xa * weights[a, out] + xb * weights[b, out] + xc * weights[c, out] + xd * weights[d, out]
    for row in rows[used - used % 4 : used]:
        for out in range(len(totals)):
            totals[out] += inputs[row] * weights[row, out]
    return totals
