import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from engine.compare.kernels.columns import TOP_TOKENS, Columns
from engine.compare.kernels.cpu import RowKernel
from engine.hf2q import token_order
from tests.support import exact_kl

INF, NAN = np.inf, np.nan


def compare(reference, candidate, threads=2, targets=None):
    reference, candidate = np.atleast_2d(np.float32(reference), np.float32(candidate))
    columns = Columns.allocate(len(reference))
    with RowKernel(threads) as kernel:
        kernel.compare(reference, candidate, np.full(len(reference), -1) if targets is None else targets, columns)
    return columns


def noisy_pair(seed, shape, scale=3.0, noise=0.3):
    random = np.random.default_rng(seed)
    reference = (random.normal(size=shape) * scale).astype(np.float32)
    return reference, (reference + random.normal(size=shape) * noise).astype(np.float32)


@given(st.integers(0, 999), st.integers(1, 3000), st.sampled_from([0.01, 1, 8, 300]), st.sampled_from([1e-6, 0.1, 5]))
def test_kl_is_within_1e_12_of_torch_float64(seed, width, scale, noise):
    reference, candidate = noisy_pair(seed, (3, width), scale, noise)
    expected = exact_kl(reference, candidate)
    assert compare(reference, candidate).kl == pytest.approx(expected, abs=1e-12)
    assert token_order.kl(reference[0], candidate[0]) == pytest.approx(expected[0], abs=1e-12)


def test_a_real_vocabulary_gives_the_same_bits_on_any_number_of_threads():
    reference, candidate = noisy_pair(0, (5, 151_936))
    one, many = compare(reference, candidate, 1), compare(reference, candidate, 3)
    assert one.kl == pytest.approx(exact_kl(reference, candidate), abs=1e-12)
    for a, b in zip(one.arrays(), many.arrays(), strict=True):
        np.testing.assert_array_equal(a, b)


@given(
    st.integers(1, 700).flatmap(
        lambda width: arrays(np.float32, (2, width), elements=st.sampled_from([-2, -0.0, 0.0, 1, 3]))
    )
)
def test_every_tie_goes_to_the_lowest_token(pair):
    columns = compare(*pair)
    gaps = np.abs(pair[0] - pair[1])
    assert (columns.max_abs[0], columns.max_abs_token[0]) == (gaps.max(), gaps.argmax())
    for side, logits in enumerate(pair):
        expected = np.argsort(-logits, kind="stable")[:TOP_TOKENS]
        assert columns.top_tokens[0, side, : len(expected)].tolist() == expected.tolist()
        assert columns.argmax[0, side] == expected[0]


def test_gaps_that_float32_cannot_tell_apart_are_still_ordered():
    reference, candidate = np.zeros((2, 600), np.float32)
    reference[[3, 500]] = 1e6
    candidate[500] = -1e-3
    columns = compare(reference, candidate)
    assert (columns.max_abs_token[0], columns.max_abs[0]) == (500, 1e6 + float(np.float32(1e-3)))


def test_top_tokens_and_the_target_carry_both_sides_log_probabilities():
    reference, candidate = noisy_pair(1, (1, 900))
    columns = compare(reference, candidate, targets=np.array([17]))
    logprobs = np.stack(
        [side[0] - np.logaddexp.reduce(side[0].astype(float)) for side in (reference, candidate)], axis=-1
    )
    assert columns.top_logprobs[0] == pytest.approx(logprobs[columns.top_tokens[0]], abs=1e-5)
    assert columns.target_logprobs[0] == pytest.approx(logprobs[17], abs=1e-5)


def test_equal_and_shifted_rows_have_exactly_no_kl():
    reference = np.round(noisy_pair(2, (2, 5000))[0] * 8) / 8
    assert compare(reference, reference + np.array([[0], [2]])).kl.tolist() == [0, 0]


def test_the_widest_finite_logits_do_not_overflow():
    reference, candidate = [[3e38, -3e38, 0], [0, 1, -3.4e38]], [[-3e38, 3e38, 0], [1, 0, -3.4e38]]
    assert compare(reference, candidate).kl == pytest.approx(
        exact_kl(np.float32(reference), np.float32(candidate)), rel=1e-12
    )


def test_a_token_masked_on_both_sides_is_left_out():
    masked, plain = compare([1, -INF, 2], [2, -INF, 0]), compare([1, 2], [2, 0])
    assert (masked.kl[0], masked.max_abs[0]) == pytest.approx((plain.kl[0], 2), abs=1e-15)


def test_a_token_masked_in_the_reference_alone_has_finite_kl():
    assert compare([0, -INF], [0, 0]).kl[0] == pytest.approx(np.log(2), abs=1e-14)


@pytest.mark.parametrize("place", [0, 300, 699])
@pytest.mark.parametrize(("side", "value"), [(0, NAN), (1, NAN), (0, -NAN), (0, INF), (1, INF), (1, -INF)])
def test_a_nonfinite_row_has_no_kl_and_spares_its_neighbours(side, value, place):
    pair = noisy_pair(3, (3, 700))
    pair[side][1, place] = value
    assert np.isnan(compare(*pair).kl).tolist() == [False, True, False]


def test_a_row_with_every_token_masked_has_no_kl():
    assert np.isnan(compare([-INF, -INF], [-INF, -INF]).kl[0])
