# ruff: noqa: T201, as the manual quotes what the simulations print
import numpy as np
import pytest

from engine.compare.analysis import statistics
from engine.compare.analysis.candidate import Candidate
from engine.compare.analysis.statistics import kl_interval, mean_interval
from engine.compare.analysis.trajectories import Trajectory, trajectory_hash
from engine.compare.display.charts import kl_per_row
from engine.compare.gates import MIN_ROWS
from engine.compare.inputs.layout import Layout, prefix_hash
from engine.compare.kernels.columns import Columns
from engine.hf2q.plan_rules import example_hash


def table(kl, max_abs=0.0):
    columns = Columns.allocate(len(kl), top=0)
    columns.kl[:], columns.max_abs[:] = kl, max_abs
    return columns, Layout.of(["a"], [np.zeros(len(kl) + 1)], [np.arange(1, len(kl) + 1)])


def test_percentiles_are_nearest_rank_and_the_last_widest_row_wins():
    totals = statistics.aggregate(*table(np.arange(20.0, 0, -1), [1, 5, 5] + [0] * 17))
    assert (
        totals.p50_kl_reference_to_native,
        totals.p95_kl_reference_to_native,
        totals.p99_kl_reference_to_native,
    ) == (10, 19, 20)
    assert totals.max_abs_point_ordinal == 2


def test_nonfinite_rows_are_counted_and_kept_out_of_everything_else():
    totals = statistics.aggregate(*table([1, np.nan, 3], [1, 9, 2]))
    assert (totals.row_count, totals.nonfinite_row_count, totals.mean_kl_reference_to_native) == (3, 1, 2)
    assert (totals.max_abs, totals.top1_match_count, totals.top1_match_rate) == (2, 2, 1)
    assert statistics.aggregate(*table([np.nan])).mean_kl_reference_to_native is None


def test_the_interval_covers_the_mean_when_rows_of_a_sequence_move_together():
    random = np.random.default_rng(0)
    sequence = np.repeat(np.arange(12), 40)
    found = [mean_interval(random.normal(size=12)[sequence] + random.normal(size=480), sequence) for _ in range(1000)]
    assert np.mean([low <= 0 <= high for low, high in found]) == pytest.approx(0.95, abs=0.02)


def test_too_few_sequences_give_no_interval():
    assert mean_interval(np.arange(400.0), np.repeat(np.arange(4), 100)) is None


@pytest.mark.parametrize(("other", "index"), [([1, 2, 3], None), ([1, 9, 3], 1), ([9, 2, 3], 0), ([1, 2], 2)])
def test_the_first_divergence_is_the_first_position_that_differs(other, index):
    trajectory = Trajectory.of("p", [0], [1, 2, 3], other)
    assert (trajectory.first_divergence_index, trajectory.exact_match) == (index, index is None)


def test_token_hashes_are_hf2qs():
    assert prefix_hash([1, 2, 3]) == "22810d0881be25ba98ea95d98aa4c9cfa05a04fbc9a3f750ebb59bf017fb853d"
    assert trajectory_hash([1, 2, 3]) == "2f7399462bb5ebacd5b4fc5130c9b774c0ca21d1be48955d55d40d0b8d638c04"
    assert example_hash("a", [1, 2, 3]) == "279c95eced7c45689d0246834a1977c82583fc2a364bc491e2c5c10fabb7bdb7"


def test_a_spike_survives_downsampling_and_zero_has_a_place():
    kl = np.full(100_000, 1e-3)
    kl[[7, 54_321]] = 0, 5
    columns, layout = table(kl)
    chart = kl_per_row(Candidate("c", "", columns, statistics.aggregate(columns, layout), ()))
    drawn = np.concatenate([points.by_x[0][places] for points, places in chart.sample(1000).items()])
    assert len(drawn) <= 1000
    assert 54_321 in drawn
    assert chart.y.low <= chart.targets.y[7] < -11


ROWS_EACH, ROW_SPREAD, TRIALS = 250, 1.3, 2000


def levels(random, sequences, spread):
    """Each sequence's own mean KL: log-normal with a mean of 1, and `spread` nats."""
    return np.exp(random.normal(-(spread**2) / 2, spread, sequences))


def rows_about(random, means):
    """Rows are log-normal, as KL nearly is."""
    return np.repeat(means, ROWS_EACH) * levels(random, len(means) * ROWS_EACH, ROW_SPREAD)


@pytest.mark.parametrize(
    ("sequences", "spread", "near_zero", "too_low", "reach"),
    [
        (8, 0.2, 0, 0.05, 1.3),
        (16, 0.2, 1, 0.05, 1.3),
        (5, 1.0, 0, 0.05, 12),
        (8, 1.0, 0, 0.05, 4.5),
        (16, 1.0, 0, 0.05, 2.5),
        (5, 1.5, 0, 0.05, 17),
        (16, 1.5, 0, 0.1, 3.5),
    ],
)
def test_the_upper_end_of_a_long_tailed_kl_is_seldom_too_low_nor_far_too_high(
    sequences, spread, near_zero, too_low, reach
):
    """With -s, it prints the figures of the manual's table."""
    random, sequence = np.random.default_rng(0), np.repeat(np.arange(sequences), ROWS_EACH)
    scales = np.where(np.arange(sequences) < near_zero, 1e-9, 1)
    samples = (rows_about(random, scales * levels(random, sequences, spread)) for _ in range(TRIALS))
    mean, low, high = np.transpose([(kl.mean(), *kl_interval(kl, sequence)) for kl in samples])
    truth = scales.mean()
    below, covered, ratio = np.mean(high < truth), np.mean((low <= truth) & (truth <= high)), np.median(high / mean)
    print(f"{sequences} sequences, ×{np.exp(spread):.1f}: below {below:.1%}, covers {covered:.1%}, end ×{ratio:.2f}")
    assert below <= too_low
    assert covered >= 0.98 - too_low
    assert ratio <= reach


def test_an_interval_stays_finite_on_negative_rows_on_zeros_and_on_very_unequal_sequences():
    sequence = np.repeat(np.arange(5), [100_000, 1, 1, 1, 1])
    assert kl_interval(np.zeros(len(sequence)), sequence) == (0, 0)
    for kl in (np.sign(sequence) * 1.0, np.sign(sequence) - 1e-5, np.sign(sequence) - 1.0):
        low, high = kl_interval(kl, sequence)
        assert -np.inf < low < kl.mean() < high < np.inf


@pytest.mark.parametrize("sequences", [5, 16])
def test_a_candidate_with_rare_bad_sequences_is_not_called_closer_than_a_steady_one_of_the_same_mean(sequences):
    random, layout = np.random.default_rng(0), Layout.without_tokens(sequences, ROWS_EACH)
    samples = ([rows_about(random, levels(random, sequences, spread)) for spread in (1, 0.2)] for _ in range(TRIALS))
    alarms = np.mean([statistics.pair("a", a, "b", b, layout).is_measurable for a, b in samples])
    print(f"{sequences} sequences: told apart {alarms:.1%}")
    assert alarms <= 0.05


def test_twice_the_kl_is_told_apart_on_unlike_sequences():
    random, layout = np.random.default_rng(0), Layout.without_tokens(16, ROWS_EACH)
    shared = (levels(random, 16, 1) for _ in range(300))
    samples = ((rows_about(random, 2 * means), rows_about(random, means)) for means in shared)
    assert np.mean([statistics.pair("a", a, "b", b, layout).is_measurable for a, b in samples]) > 0.9


def test_the_mean_of_the_fewest_rows_that_a_gate_takes_is_seldom_under_half_of_the_truth():
    rows = levels(np.random.default_rng(0), (20_000, MIN_ROWS), ROW_SPREAD)
    print(shares := [np.mean(rows[:, :count].mean(axis=1) < 0.5) for count in (MIN_ROWS, 10, 1)])
    assert shares[0] < 0.025 < 0.1 < shares[1]


def test_two_equally_close_candidates_are_told_apart_one_time_in_twenty():
    random = np.random.default_rng(0)
    layout = Layout.without_tokens(10, 100)
    alarms = 0
    for _ in range(trials := 1500):
        shared = random.normal(size=10)[layout.sequence] / 2 + random.normal(size=1000)
        a, b = (np.exp(shared + 0.2 * random.normal(size=10)[layout.sequence] + random.normal(size=1000)) for _ in "ab")
        alarms += statistics.pair("a", a, "b", b, layout).is_measurable
    assert 0.02 <= alarms / trials <= 0.065
