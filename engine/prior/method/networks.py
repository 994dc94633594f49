"""The MLP head and the proxy as plain arrays. Only training them needs torch."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from engine.core.findings import require, require_equal
from engine.prior.vectors import softmax

LAYER_COUNT = 3

_LARGEST_WEIGHT = 1e6  # far above what training gives, and too small for three layers to overflow a float32


@dataclass(frozen=True, eq=False)
class Network:
    """Linear layers with a ReLU between them."""

    weights: tuple[np.ndarray, ...]  # float32 [inputs, outputs]
    biases: tuple[np.ndarray, ...]

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self.after_first(inputs.astype(np.float32) @ self.weights[0] + self.biases[0])

    def after_first(self, values: np.ndarray) -> np.ndarray:
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            values = np.maximum(values, 0) @ weight + bias
        return values

    def tensors(self, name: str) -> dict[str, np.ndarray]:
        """As torch names and shapes those of a `Linear`."""
        return {
            f"{name}.{layer}.{part}": np.ascontiguousarray(array)
            for layer in range(LAYER_COUNT)
            for part, array in (("weight", self.weights[layer].T), ("bias", self.biases[layer]))
        }

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, np.ndarray], name: str, inputs: int, outputs: int) -> "Network":
        weights, biases = [], []
        for layer in range(LAYER_COUNT):
            weight, bias = (_tensor(tensors, f"{name}.{layer}.{part}") for part in ("weight", "bias"))
            width = outputs if layer == LAYER_COUNT - 1 else max(bias.size, 1)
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
        """The MLP head's, for unit queries: float32 [Q, K]."""
        return softmax(self.mlp(directions)).astype(np.float32)

    def proxy_parts(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The proxy's first layer in two: what each team adds whatever the query [K, H], and the query's weights."""
        first, split = self.proxy.weights[0], features.shape[1]
        return features @ first[:split] + self.proxy.biases[0], first[split:]

    def estimates(self, features: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """The proxy's utility and relative cost for each unit query under each team: [Q, K, 2]."""
        by_team, query_weights = self.proxy_parts(features)
        by_query = directions.astype(np.float32) @ query_weights
        return np.stack([self.proxy.after_first(by_query + team) for team in by_team], axis=1).astype(np.float64)


def _tensor(tensors: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    require(name in tensors, f"The tensor {name} is missing.")
    require_equal(f"The type of {name}", "float32", tensors[name].dtype.name)
    require((abs(tensors[name]) <= _LARGEST_WEIGHT).all(), f"{name} holds a value that is huge or not finite.")
    return tensors[name]
