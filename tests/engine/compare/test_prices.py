"""The mix that a price list chooses fits, and is as good as an exact solver finds."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint, milp

from engine.compare.analysis.candidate import ModelName
from engine.compare.analysis.prices import Price, PricedTensor, PriceList
from engine.compare.inputs.layout import Layout
from engine.compare.recipe.sensitivity import row_weights
from engine.core.errors import AnchorscopeError

BITS = 2.6, 3.4, 4.25, 4.5, 5.5, 6.6, 8.5
FIXED = 1000


def price_list(seed, tensor_count):
    """As in a small model, the first tensor is a fifth of all."""
    random, tensors = np.random.default_rng(seed), []
    for number in range(tensor_count):
        elements, weight = int(random.choice([800, 2400, 6400])) if number else 80_000, random.lognormal()
        prices = (
            Price(str(bits), int(elements * bits / 8), weight * random.uniform(0.7, 1.4) / 4**bits) for bits in BITS
        )
        tensors.append(PricedTensor(f"blk.{number}.up.weight", elements, tuple(prices)))
    return PriceList(ModelName(""), tuple(tensors), FIXED, (), np.empty(0), 1, "", ())


def limit_at(prices, share):
    return round(np.interp(share, [0, 1], prices.curve[0, [0, -1]]))


def least_possible(prices, limit):
    options = [(number, price) for number, tensor in enumerate(prices.tensors) for price in tensor.prices]
    one_each = np.equal.outer(range(len(prices.tensors)), [number for number, _ in options])
    kl, sizes = np.array([(price.kl, price.byte_count) for _, price in options]).T
    constraints = [LinearConstraint(one_each, 1, 1), LinearConstraint([sizes], 0, limit - FIXED)]
    return (
        milp(kl * 1e6, constraints=constraints, integrality=1, bounds=(0, 1), options={"mip_rel_gap": 1e-3}).fun / 1e6
    )


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.floats(0, 1))
def test_a_mix_fits_and_is_as_close_as_an_exact_solver_finds(seed, share):
    prices = price_list(seed, 100)
    mix = prices.within(limit := limit_at(prices, share))
    assert mix.size_bytes <= limit
    assert mix.kl == pytest.approx(least_possible(prices, limit), rel=0.01)


@given(st.integers(0, 10**6), st.floats(0, 1), st.integers(1, 100))
def test_the_curve_is_a_lower_bound_that_can_be_read_both_ways(seed, share, tensor_count):
    prices = price_list(seed, tensor_count)
    mix = prices.within(limit := limit_at(prices, share))
    assert mix.size_bytes <= limit
    assert np.interp(limit, *prices.curve) * (1 - 1e-6) <= mix.kl
    assert prices.within(prices.size_for(mix.kl)).kl <= mix.kl * (1 + 1e-6)


def test_the_smallest_size_is_named_and_possible():
    prices = price_list(0, 5)
    smallest = int(prices.curve[0, 0])
    with pytest.raises(AnchorscopeError, match=f"has {smallest} bytes"):
        prices.within(smallest - 1)
    assert set(prices.within(smallest).types.values()) == {"2.6"}


def test_the_start_of_a_sequence_and_a_short_last_one_count_for_little():
    layout = Layout.of(["whole", "tail"], [range(512), range(9)], [range(1, 512), range(1, 9)])
    weights = row_weights(layout)
    assert weights.mean() == pytest.approx(1)
    assert np.ptp(weights[64:511]) == 0
    assert weights[0] < 0.001
    assert weights[511:].sum() < 0.1
