"""A price list holds every tensor's size and KL in each type. From it, the best mix of any size is found at once.

The KL of a mix is predicted as the sum of its tensors' prices.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from engine.compare.analysis.candidate import ModelName
from engine.core.errors import AnchorscopeError
from engine.core.wording import size

_LARGEST_TRIED = 2  # tensors, in each of their types: a step of the embeddings can be worth hundreds of others


@dataclass(frozen=True)
class Price:
    type: str
    byte_count: int  # in the file, with its padding
    kl: float


@dataclass(frozen=True)
class PricedTensor:
    name: str
    elements: int
    prices: tuple[Price, ...]  # of the types that it may take
    is_pinned: bool = False

    @property
    def frontier(self) -> list[Price]:
        """List the types that are closer than every smaller one, smallest first."""
        kept: list[Price] = []
        for price in sorted(self.prices, key=lambda price: (price.byte_count, price.kl)):
            if not kept or price.kl < kept[-1].kl:
                kept.append(price)
        return kept

    @property
    def hull(self) -> list[Price]:
        """Keep those of the frontier from which each further byte gains less than the one before."""
        kept: list[Price] = []
        for price in self.frontier:
            while kept[1:] and _gain(kept[-2], kept[-1]) <= _gain(kept[-1], price):
                kept.pop()
            kept.append(price)
        return kept


@dataclass(frozen=True)
class StockMix:
    """It is one of llama-quantize's own types of file, such as Q4_K_M, as the price list predicts it."""

    name: str
    size_bytes: int
    kl: float


@dataclass(frozen=True, eq=False)
class Mix:
    chosen: dict[str, Price]  # by the tensor's name
    fixed_bytes: int

    @property
    def size_bytes(self) -> int:
        return self.fixed_bytes + sum(price.byte_count for price in self.chosen.values())

    @property
    def kl(self) -> float:
        return sum(price.kl for price in self.chosen.values())

    @property
    def types(self) -> dict[str, str]:
        return {name: price.type for name, price in self.chosen.items()}


@dataclass(frozen=True, eq=False)
class PriceList:
    source: ModelName  # the unquantised GGUF file
    tensors: tuple[PricedTensor, ...]
    fixed_bytes: int  # the most that the header takes, and the tensors that are never quantised
    stock: tuple[StockMix, ...]
    imatrix: np.ndarray  # the bytes of the importance matrix's file, with which the prices hold
    row_count: int  # that were priced on
    description: str  # of the text and the importance matrix
    warnings: tuple[str, ...]

    @cached_property
    def curve(self) -> np.ndarray:
        """Give [2, points]: the size and the KL of the smallest mix, and of the mix after each step from there."""
        smallest = Mix({one.name: self._frontiers[one.name][0] for one in self.tensors}, self.fixed_bytes)
        sizes = np.cumsum([smallest.size_bytes, *(new.byte_count - old.byte_count for _, old, new in self._steps)])
        kl = np.cumsum([smallest.kl, *(new.kl - old.kl for _, old, new in self._steps)])
        return np.stack([sizes, kl.clip(0)])

    def within(self, limit: int) -> Mix:
        """Find the closest mix whose file has at most `limit` bytes."""
        require_room(limit, int(self.curve[0][0]), is_pinned=any(one.is_pinned for one in self.tensors))
        largest = sorted(self.tensors, key=lambda one: -one.elements)[:_LARGEST_TRIED]
        forced = [{one.name: price} for one in largest for price in self._frontiers[one.name]]
        return min((mix for given in ({}, *forced) for mix in self._filled(limit, given)), key=lambda mix: mix.kl)

    def size_for(self, kl: float) -> int:
        """Give the least size that is predicted to stay under a KL, or else the largest that is of any use."""
        sizes, predicted = self.curve
        place = min(int((predicted > kl).sum()), len(sizes) - 1)
        low, high = int(sizes[max(place - 1, 0)]), int(sizes[place])
        while high - low > low // 10_000 + 1:  # one step can be a large tensor's, where smaller ones would do
            middle = (low + high) // 2
            low, high = (low, middle) if self.within(middle).kl <= kl else (middle, high)
        return high

    def stock_within(self, limit: int) -> StockMix:
        """Find the closest stock file that fits, or else the smallest."""
        fitting = [one for one in self.stock if one.size_bytes <= limit]
        return (
            min(fitting, key=lambda one: one.kl)
            if fitting
            else min(self.stock, key=lambda one: (one.size_bytes, one.kl))
        )

    def makeup(self, types: Mapping[str, str]) -> dict[str, float]:
        """Give the share of the weights in each type, largest first."""
        elements: Counter[str] = Counter()
        for one in self.tensors:
            elements[types[one.name]] += one.elements
        return {kind: amount / elements.total() for kind, amount in elements.most_common()}

    @cached_property
    def _frontiers(self) -> dict[str, list[Price]]:
        return {one.name: one.frontier for one in self.tensors}

    @cached_property
    def _steps(self) -> list[tuple[str, Price, Price]]:
        """List every move of a tensor to its next type, by falling gain for a byte."""
        steps = [(one.name, old, new) for one in self.tensors for old, new in pairwise(one.hull)]
        return sorted(steps, key=lambda step: -_gain(step[1], step[2]))

    def _filled(self, limit: int, forced: Mapping[str, Price]) -> Iterator[Mix]:
        """Take each step that fits, and spend what is left on any type that does. Give nothing if it cannot fit."""
        chosen = {name: forced.get(name, frontier[0]) for name, frontier in self._frontiers.items()}
        if (room := limit - Mix(chosen, self.fixed_bytes).size_bytes) < 0:
            return
        for name, old, new in self._steps:
            if chosen[name] is old and name not in forced and new.byte_count - old.byte_count <= room:
                chosen[name], room = new, room - (new.byte_count - old.byte_count)
        while moves := [
            (name, new)
            for name, old in chosen.items()
            for new in self._frontiers[name]
            if 0 < new.byte_count - old.byte_count <= room
        ]:
            name, new = max(moves, key=lambda move: chosen[move[0]].kl - move[1].kl)
            chosen[name], room = new, room - (new.byte_count - chosen[name].byte_count)
        yield Mix(chosen, self.fixed_bytes)


def require_room(limit: int, smallest: int, *, is_pinned: bool) -> None:
    if limit < smallest:
        pins = " with these pins" if is_pinned else ""
        raise AnchorscopeError(
            f"No file of this model fits in {limit} bytes. The smallest possible{pins} "
            f"has {smallest} bytes ({size(smallest)}).",
            "Ask for at least that size, or pin fewer tensors." if is_pinned else "Ask for at least that size.",
        )


def _gain(old: Price, new: Price) -> float:
    return (old.kl - new.kl) / (new.byte_count - old.byte_count)
