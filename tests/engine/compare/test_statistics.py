import numpy as np
import pytest

from engine.compare.analysis import statistics
from engine.compare.analysis.candidate import Candidate
from engine.compare.analysis.trajectories import Trajectory
from engine.compare.display.series import KlSeries
from engine.compare.inputs.layout import Layout
from engine.compare.inputs.token_hashes import example_hash, prefix_hash, trajectory_hash
from engine.compare.kernels.columns import Columns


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
    intervals = [
        statistics.mean_interval(random.normal(size=12)[sequence] + random.normal(size=480), sequence)
        for _ in range(1000)
    ]
    assert np.mean([low <= 0 <= high for low, high in intervals]) == pytest.approx(0.95, abs=0.02)


def test_too_few_sequences_give_no_interval():
    assert statistics.mean_interval(np.arange(400.0), np.repeat(np.arange(4), 100)) is None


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
    series = KlSeries.of(Candidate("c", "", columns, statistics.aggregate(columns, layout), ()))
    drawn = np.concatenate(series.markers(1000))
    assert len(drawn) <= 1000
    assert 54_321 in drawn
    assert series.limits[0] <= series.height[7] < -11


@pytest.mark.parametrize(
    ("sequences", "spread", "least"), [(5, 0.2, 0.93), (16, 0.2, 0.93), (8, 0.5, 0.91), (8, 1.0, 0.86)]
)
def test_the_interval_of_a_long_tailed_kl_covers_as_the_manual_says(sequences, spread, least):
    """Rows are log-normal, as KL nearly is, about levels that differ between sequences by `spread` nats."""
    random = np.random.default_rng(0)
    sequence = np.repeat(np.arange(sequences), 250)
    covered = naive = 0
    for _ in range(trials := 1500):
        level = random.normal(-(spread**2) / 2, spread, sequences)
        kl = np.exp(level[sequence] + random.normal(-(1.3**2) / 2, 1.3, len(sequence)))
        low, high = statistics.kl_interval(kl, sequence)
        covered += low <= 1 <= high
        naive += abs(kl.mean() - 1) <= 1.96 * kl.std() / np.sqrt(len(kl))
    assert least <= covered / trials <= 0.97
    assert naive / trials < 0.8


def test_two_equally_close_candidates_are_told_apart_one_time_in_twenty():
    random = np.random.default_rng(0)
    layout = Layout.without_tokens(10, 100)
    alarms = 0
    for _ in range(trials := 1500):
        shared = random.normal(size=10)[layout.sequence] / 2 + random.normal(size=1000)
        a, b = (np.exp(shared + 0.2 * random.normal(size=10)[layout.sequence] + random.normal(size=1000)) for _ in "ab")
        alarms += statistics.pair("a", a, "b", b, layout).is_measurable
    assert 0.02 <= alarms / trials <= 0.065
