import numpy as np
import pytest

from engine import api
from engine.compare.analysis.statistics import pad_token_rows
from engine.compare.inputs.layout import Layout
from engine.compare.presenter import ComparisonPresenter
from tests.support import write_lines

RANDOM = np.random.default_rng(0)
REFERENCE = (RANDOM.normal(size=(8, 16, 50)) * 2).astype(np.float32)
NEAR, FAR = ((REFERENCE + RANDOM.normal(size=REFERENCE.shape) * scale).astype(np.float32) for scale in (0.2, 0.4))


def padded(logits, fill):
    return np.pad(logits, ((0, 0), (0, 48), (0, 0)), constant_values=fill)


@pytest.fixture
def compare(tmp_path):
    def run(*sides, **options):
        for name, side in zip("rab", sides, strict=False):
            np.save(tmp_path / f"{name}.npy", side)
        return api.compare(*(tmp_path / f"{name}.npy" for name in "rab"[: len(sides)]), **options)

    return run


def figures(run):
    """All of them but the places of rows."""
    output = api.as_json(run)
    for candidate in output["candidates"]:
        del candidate["aggregate"]["max_abs_point_ordinal"], candidate["aggregate"]["padding_row_count"]
        for band in (*candidate["breakdown"]["by_position"], *candidate["breakdown"]["by_confidence"]):
            del band["worst_row"]
    keys = ("aggregate", "breakdown", "llama_cpp")
    return [[candidate[key] for key in keys] for candidate in output["candidates"]], output["pairs"]


@pytest.mark.parametrize("fills", [(0, 0), (-100, -100), (-np.inf, -np.inf), (0, -100), (0, -np.inf), (-np.inf, 7)])
@pytest.mark.parametrize("kind", ["f2", "f4", "f8"])
def test_padded_dumps_give_the_figures_of_their_real_rows(compare, fills, kind):
    sides = [side.astype(kind) for side in (REFERENCE, NEAR, FAR)]
    run = compare(*map(padded, sides, [*fills, fills[1]]))
    assert figures(run) == figures(compare(*sides))
    assert ("Padding left out", "384 rows") in ComparisonPresenter(run).verdict(0).figures
    assert run.exit_status == 0


def test_padding_is_shown_as_such_and_is_never_the_worst_row(cli, compare, tmp_path):
    api.save_run(run := compare(padded(REFERENCE, 0), padded(FAR, 0)), "run")
    columns = run.candidates[0].columns
    order = columns.worst_rows(len(columns))
    assert columns.is_padding[order].tolist() == [False] * 128 + [True] * 384
    assert [columns.place_among_worst(row) for row in order[::37]] == list(range(0, 512, 37))
    [candidate] = cli.json("show", "run", "--rows")["candidates"]
    assert [row.get("padding") for row in candidate["rows"][15:17]] == [None, True]
    assert candidate["rows"][16]["kl_reference_to_native"] is None
    for name in ("rows.csv", "report.html"):
        api.export(run, name)
    assert (tmp_path / "rows.csv").read_text(encoding="utf-8").count(",padding") == 384
    assert "no finite KL" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_padding_on_one_side_is_a_difference_and_does_not_dilute_another_candidate(compare):
    unpadded = np.concatenate([NEAR, np.tile(NEAR, (1, 3, 1))], axis=1)
    filled, other = compare(padded(REFERENCE, 0), padded(FAR, 0), unpadded).candidates
    assert (filled.aggregate.row_count, other.aggregate.row_count) == (128, 512)
    assert other.aggregate.mean_kl_reference_to_native > 1
    assert compare(unpadded, padded(NEAR, -np.inf)).candidates[0].aggregate.nonfinite_row_count == 384


@pytest.mark.parametrize("fill", [np.nan, np.inf])
def test_what_an_overflow_gives_is_never_taken_for_padding(compare, fill):
    totals = compare(padded(REFERENCE, fill), padded(NEAR, fill)).candidates[0].aggregate
    assert (totals.nonfinite_row_count, totals.padding_row_count) == (384, 0)


@pytest.mark.parametrize("fill", [0, -np.inf])
def test_nothing_but_padding_passes_nothing(compare, tmp_path, fill):
    run = compare(*[np.full_like(REFERENCE, fill)] * 3)
    assert (ComparisonPresenter(run).verdict(0).tone, ComparisonPresenter(run).verdict(0).badge) == (
        "caution",
        "Only padding",
    )
    assert run.summary().headline == "These candidates cannot be ranked."
    assert not any(check.passed for check in api.gate(run, max_mean_kl=9, min_top1_rate=0, max_abs=9).checks)
    api.export(run, tmp_path / "report.html")


def test_padding_does_not_count_as_probability_that_was_cut(compare):
    wider = np.pad(NEAR, ((0, 0), (0, 0), (0, 14)), constant_values=-50)
    assert api.gate(compare(padded(REFERENCE, 0), padded(wider, 0), vocab=50), max_mean_kl=0.1)
    hidden = padded(wider, 0)
    hidden[:, 16:, 60] = 9
    assert not api.gate(compare(padded(REFERENCE, 0), hidden, vocab=50), max_mean_kl=0.1)


@pytest.mark.parametrize(
    ("sequences", "kept"),
    [
        ([[1, 2, 3, *[0] * 8], [4, 5, 0], [0] * 4], [[1, 2], [1], []]),
        ([[*[0] * 8, 1, 2, 3], [0, 4, 5], [4, 5, 0]], [[9, 10], [2], [1, 2]]),
        ([[1, 2, *[0] * 7], [7] * 9, [1, *[3] * 9, 2]], [list(range(1, 9))] * 2 + [list(range(1, 11))]),
    ],
)
def test_a_pad_token_is_known_by_a_long_run_at_an_end(sequences, kept):
    layout = Layout.of("abc", sequences, [range(1, len(tokens)) for tokens in sequences])
    real = ~pad_token_rows(layout)
    assert [layout.prefix_length[real & (layout.sequence == index)].tolist() for index in range(3)] == kept


def test_padded_token_ids_give_the_figures_of_the_real_ones(tiny_model, other_model, tokens, sequences, tmp_path):
    filled = write_lines(tmp_path / "filled.jsonl", [ids + [0] * (43 - len(ids)) for ids in sequences])
    plain, found = (api.compare(tiny_model, other_model, tokens=path).candidates[0] for path in (tokens, filled))
    assert (found.aggregate.row_count, found.aggregate.padding_row_count) == (59, 67)
    assert found.columns.kl[~found.columns.is_padding] == pytest.approx(plain.columns.kl, rel=1e-4)
