import csv
import math
import shutil

import numpy as np
import pytest

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.prior import Selector
from engine.prior.check.job import CheckRequest, check
from engine.prior.embedding import DEFAULT_ENCODER
from engine.prior.frontier.sweep import Sweep
from engine.prior.method.router import Cells, choose
from tests.engine.prior.journals import priced_runs, reseal
from tests.support import DATA, read_json, read_lines, shared, write_lines

PRICES = {"large": 1.0, "small": 0.1}
EASY_AND_HARD = [[0.8, 0.95], [0.85, 0.1]]  # the small model is the better one on the first kind
SAVED = DATA / "saved"


@pytest.fixture
def checked(cli, tmp_path):
    def run(records, *options):
        return cli.json("prior", "check", write_lines(tmp_path / "r.jsonl", records), "--kernel-only", *options)

    return run


def points(output, policy):
    return [point for point in output["frontier"] if point["policy"] == policy]


def curve_of(tmp_path, records):
    return check(CheckRequest(write_lines(tmp_path / "r.jsonl", records), kernel_only=True), Progress()).curve


@pytest.mark.parametrize("seed", range(20))
def test_a_sweep_totals_what_choosing_at_each_weight_gives_and_misses_no_choice(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 30), random.integers(1, 6)
    utility, cost = random.integers(5, size=(2, *shape)) / 4 if seed % 2 else random.random((2, *shape))  # with ties
    real = Cells(np.ones(shape), *random.random((2, *shape)))
    sweep = Sweep.of(utility, cost, real)

    def totals(weight):
        picks = np.arange(shape[0]), choose(utility, cost, weight)
        return real.cost[picks].mean(), real.utility[picks].mean()

    swept = np.column_stack([sweep.cost, sweep.utility])
    assert np.array([*map(totals, sweep.cost_weights)]) == pytest.approx(swept)
    for weight in random.lognormal(sigma=2, size=50):
        assert np.isclose(swept, totals(weight)).all(axis=1).any()


def test_a_planted_saving_is_stated_in_the_tables_own_units_and_survives_saving(cli, tmp_path, checked):
    records = priced_runs(400, EASY_AND_HARD, PRICES)
    output = checked(records, "--out", "c.ascope")
    saved, (low, high) = output["cost_saved"]["share"], output["cost_saved"]["interval"]
    # Half the tasks go to the small model, and its lead on those pays for a tenth of the others.
    assert low < 0.9 * (0.5 + 0.5 * 0.15 / 0.75) < high
    assert (output["verdict"], 0.3 < low <= saved <= high < 0.7) == ("gain", True)
    said = f"the same accuracy as large for {100 * saved:.0f} % less ({100 * low:.0f} to {100 * high:.0f}), or "
    assert said in output["sentence"]
    [large, small] = points(output, "fixed")
    for point in (large, small):
        own = [run["utility"] for run in records if run["topology"] == point["name"]]
        assert (point["mean_utility"], point["mean_cost"]) == pytest.approx((np.mean(own), PRICES[point["name"]]))
    [chosen] = [point for point in points(output, "router") if point["budget"] == output["suggested_budget"]]
    assert (chosen["mean_utility"] >= large["mean_utility"], chosen["mean_cost"]) == (True, pytest.approx(1 - saved))
    assert cli.json("show", "c.ascope") == output
    for name in ("c.html", "c.csv"):
        cli.json("export", "c.ascope", name)
    assert said in (tmp_path / "c.html").read_text(encoding="utf-8")
    outcomes = {(run["task_id"], run["topology"]): run["utility"] for run in records}
    with (tmp_path / "c.csv").open(encoding="utf-8-sig") as file:
        earned = [outcomes[row["task_id"], row["router_pick"]] for row in csv.DictReader(file)]
    assert np.mean(earned) == pytest.approx(chosen["mean_utility"])


def test_the_curve_has_its_intervals_and_stands_between_random_mixing_and_the_oracle(checked):
    records = priced_runs(400, EASY_AND_HARD, PRICES)
    output = checked(records)
    routed, (large, small) = points(output, "router"), points(output, "fixed")
    assert min(len(points(output, policy)) for policy in ("router", "nearest_neighbours", "random_mixing")) >= 8
    for point in output["frontier"]:
        assert point["interval"][0] < point["mean_utility"] < point["interval"][1]
        assert sum(part["share"] * PRICES[part["name"]] for part in point["shares"]) == pytest.approx(
            point["mean_cost"]
        )
    for point in points(output, "random_mixing"):
        line = np.interp(point["mean_cost"], [0.1, 1], [small["mean_utility"], large["mean_utility"]])
        assert point["mean_utility"] == pytest.approx(line)
    assert [point["budget"] for point in routed] == sorted({point["budget"] for point in routed})
    assert all(0.99 * point["budget"] < point["mean_cost"] <= point["budget"] + 1e-9 for point in routed)
    solved = {run["task_id"] for run in records if run["utility"]}
    assert routed[-1]["mean_utility"] < points(output, "oracle")[-1]["mean_utility"] == pytest.approx(len(solved) / 400)


def test_no_pick_depends_on_the_outcome_of_the_task_that_it_is_for(tmp_path):
    records = priced_runs(60, EASY_AND_HARD, PRICES)
    before = curve_of(tmp_path, records).picks
    for task in range(0, 60, 7):
        flipped = [run | {"utility": 1 - run["utility"]} if run["task_id"] == f"t{task}" else run for run in records]
        after = curve_of(tmp_path, flipped).picks
        assert after.matching[task] == before.matching[task]
        assert after.routed[task].tolist() == before.routed[task].tolist()


@pytest.mark.parametrize("chances", [[0.7, 0.5], [0.6, 0.6]], ids=["weak", "equal"])
def test_noise_seldom_shows_a_saving(tmp_path, chances):
    curves = [curve_of(tmp_path, priced_runs(60, [chances], PRICES, seed=seed)) for seed in range(60)]
    assert sum(curve.claim is not None for curve in curves) <= 0.05 * 60
    assert all(curve.saving.share == curve.saving.interval[0] == 0 for curve in curves if curve.claim is None)


def test_without_a_gain_the_verdict_names_the_best_model_and_a_cheaper_one_that_may_be_as_good(checked):
    records = priced_runs(100, [[0.5, 0.5]], PRICES)
    solved = {"large": range(60), "small": range(4, 62)}
    output = checked([run | {"utility": int(int(run["task_id"][1:]) in solved[run["topology"]])} for run in records])
    assert (output["verdict"], output["cost_saved"]["share"], output["suggested_budget"]) == (
        "no measurable gain",
        0,
        None,
    )
    assert "large. Or use small for 90 % less: it scores 2.0 points lower, which could be luck." in output["sentence"]


def test_a_trade_of_accuracy_for_cost_is_stated_and_a_sliver_saved_by_luck_is_no_gain(checked):
    """The small model is a little worse on one kind and far worse on the other, so nothing is saved for free."""
    outputs = [checked(priced_runs(150, [[0.95, 0.8], [0.9, 0.1]], PRICES, seed=seed)) for seed in range(30)]
    assert [share for output in outputs if 0 < (share := output["cost_saved"]["share"]) < 0.05] == []
    output = next(output for output in outputs if output["verdict"] == "no measurable gain")
    [large, small] = (point["mean_utility"] for point in points(output, "fixed"))
    mixes = {
        point["mean_utility"]: np.interp(point["mean_cost"], [0.1, 1], [small, large])
        for point in reversed(points(output, "router"))
    }
    routed = max(mixes, key=lambda utility: utility - mixes[utility])
    assert f"If a lower accuracy will do, routing gives {100 * routed:.1f} % for " in output["sentence"]


def test_a_head_that_loses_does_not_overrule_a_router_that_beats_random_mixing(checked):
    output = checked(priced_runs(150, [[0.95, 0.7], [0.9, 0.0]], PRICES), "--gamma", -2)
    assert (output["query_matters"]["kernel"]["interval"][1] < -0.2, output["verdict"]) == (True, "no measurable gain")


def test_too_few_tasks_are_told_how_many_to_add(cli, tmp_path, checked):
    assert checked(priced_runs(4, EASY_AND_HARD, PRICES))["sentence"].endswith("Add at least 6 tasks.")
    one_run_each = priced_runs(6, EASY_AND_HARD, PRICES)[::3]
    output = cli.json("prior", "check", write_lines(tmp_path / "one.jsonl", one_run_each), status=3)
    assert output["sentence"].endswith("on other tasks than the rest. Add at least 6 tasks.")


def test_a_cheap_model_that_only_ever_equals_the_dear_one_still_saves(checked):
    for seed in range(5):
        output = checked(records := priced_runs(200, [[1, 1], [1, 0]], PRICES, seed=seed))
        easy = np.mean([run["kind"] == 0 for run in records])
        assert 0.9 * easy - 0.06 < output["cost_saved"]["share"] < 0.9 * easy + 0.01


def test_a_free_model_is_routed_to_and_a_free_best_model_leaves_nothing_to_save(cli, checked):
    output = checked(priced_runs(300, EASY_AND_HARD, {"large": 1.0, "local": 0}))
    assert (output["cost_saved"]["share"] > 0.45, points(output, "router")[0]["budget"]) == (True, 0)
    assert cli.json("prior", "fit", "r.jsonl", "--out", "p", "--budget", 0)["router"]["mean_cost"] == 0
    assert cli("audit", "p").status == 0
    output = checked(priced_runs(300, [[0.9, 0.2], [0.4, 0.9]], {"local": 0, "other": 2.0}))
    assert (output["cost_saved"], output["verdict"], " USD a query." in output["sentence"]) == (None, "gain", True)
    assert checked(priced_runs(40, EASY_AND_HARD, {"a": 0, "b": 0}))["cost_saved"] is None


def test_a_table_with_no_cost_is_answered_about_quality_alone(cli, tmp_path):
    runs = priced_runs(200, [[0.9, 0.2], [0.3, 0.9]], PRICES)
    write_lines(
        tmp_path / "t.jsonl", [{"vector": r["query"], "model": r["topology"], "score": r["utility"]} for r in runs]
    )
    output = cli.json("prior", "check", "t.jsonl", "--kernel-only", "--report", "c.html")
    assert (output["verdict"], output["cost_saved"], len(points(output, "router"))) == ("gain", None, 1)
    assert ("raises the accuracy from" in output["sentence"], "cost" in output["sentence"]) == (True, False)
    assert "--budget auto" in cli("prior", "check", "t.jsonl", "--kernel-only").out
    assert "Cost (runs)" not in cli("prior", "check", "t.jsonl", "--kernel-only", "--rows").out
    assert "have no costs" in cli.refusal("prior", "fit", "t.jsonl", "--out", "p", "--budget", 0.5)
    assert "udget" not in cli("prior", "fit", "t.jsonl", "--out", "p", "--budget", "auto").out
    assert [Selector("p").choose(run["query"]).name for run in runs] == [list(PRICES)[run["kind"]] for run in runs]


def test_the_saving_does_not_depend_on_the_unit_of_cost(checked):
    shares = [
        checked(priced_runs(100, EASY_AND_HARD, {name: price * unit for name, price in PRICES.items()}))["cost_saved"]
        for unit in (1, 1e-20, 1e20)
    ]
    assert [found["share"] for found in shares] == pytest.approx([shares[0]["share"]] * 3)


def test_the_curve_is_scored_on_the_tasks_that_ran_every_choice(cli, checked):
    records = priced_runs(200, [[*row, 0.5] for row in EASY_AND_HARD], PRICES | {"rare": 0.5})
    kept = {"large": range(200), "small": range(20, 200), "rare": range(10)}
    output = checked([run for run in records if int(run["task_id"][1:]) in kept[run["topology"]]], "--out", "c.ascope")
    assert [point["name"] for point in points(output, "fixed")] == ["large", "small"]
    printed = " ".join(cli("show", "c.ascope", "--rows").out.split())
    assert ("180 of 200" in printed, "leaves out rare" in printed) == (True, True)


def test_a_fitted_router_keeps_to_its_budget_on_new_queries_and_every_way_of_asking_agrees(cli, tmp_path, checked):
    records = priced_runs(1400, EASY_AND_HARD, PRICES)
    output, new = checked(records[:800]), records[800:]
    queries = write_lines(tmp_path / "q.jsonl", [{"query": run["query"]} for run in new[::2]])
    outcomes = np.reshape([run["utility"] for run in new], (-1, 2))
    for point in points(output, "router")[4::12]:
        fitted = cli.json("prior", "fit", "r.jsonl", "--out", "p", "--budget", point["budget"], "--force")
        assert fitted["router"] == {key: point[key] for key in ("budget", "mean_cost", "mean_utility")}
        predicted, selector = cli.json("prior", "predict", "p", "--queries", queries), Selector("p")
        names = [result["chosen"]["name"] for result in predicted["results"]]
        assert names == [selector.choose(run["query"]).name for run in new[::2]]
        assert (predicted["head"], predicted["results"][0]) == ("router", selector.explain(new[0]["query"]))
        assert np.mean([PRICES[name] for name in names]) == pytest.approx(point["budget"], abs=0.06)
        earned = outcomes[np.arange(len(names)), [list(PRICES).index(name) for name in names]]
        assert earned.mean() == pytest.approx(point["mean_utility"], abs=0.06)
    automatic = cli.json("prior", "fit", "p", "--out", "again", "--budget", "auto")
    assert automatic["router"]["budget"] == output["suggested_budget"]
    assert read_json(tmp_path / "again/fit.json") == read_json(tmp_path / "p/fit.json")
    with pytest.raises(AnchorscopeError, match="not finite"):
        selector.choose(np.full(16, np.nan, np.float32))


def test_what_is_expected_of_a_choice_is_the_weighted_mean_of_its_runs(cli, tmp_path):
    records = [run | {"cost": run["cost"] * (1 + run["kind"])} for run in priced_runs(60, EASY_AND_HARD, PRICES)]
    cli.json("prior", "fit", write_lines(tmp_path / "r.jsonl", records), "--out", "p", "--budget", "auto")
    kernel = read_json(tmp_path / "p/router.json")["kernel"]

    def place(vector):
        centred = np.divide(vector, np.linalg.norm(vector)) - kernel["centre"]
        along = np.array(kernel["axes"]) @ centred if kernel["axes"] else centred
        return along / np.linalg.norm(along)

    query = np.add(records[0]["query"], 0.3)
    for expected in Selector("p").explain(query)["expected"]:
        runs = [run for run in records if run["topology"] == expected["name"]]
        weights = [math.exp(kernel["sharpness"] * place(run["query"]) @ place(query)) for run in runs]
        for key in ("utility", "cost"):
            assert expected[key] == pytest.approx(np.average([run[key] for run in runs], weights=weights), abs=1e-5)


def test_a_budget_adds_a_file_and_leaves_the_crates_own_as_it_is(cli, tmp_path):
    journal = write_lines(tmp_path / "r.jsonl", records := priced_runs(60, EASY_AND_HARD, PRICES))
    queries = "--queries", write_lines(tmp_path / "q.jsonl", records[:8])
    cli.json("prior", "fit", journal, "--out", "p", "--budget", 0.1)
    predictor, asked = (
        (tmp_path / "p/predictor.json").read_bytes(),
        cli.json("prior", "predict", "p", *queries, "--head", "kernel"),
    )
    cli.json("prior", "fit", journal, "--out", "p", "--force")
    assert (tmp_path / "p/predictor.json").read_bytes() == predictor
    assert (read_json(tmp_path / "p/prior-manifest.json")["version"], (tmp_path / "p/router.json").exists()) == (
        2,
        False,
    )
    assert cli.json("prior", "predict", "p", *queries)["results"] == asked["results"]


def test_the_router_can_choose_a_model_that_the_code_limit_leaves_out(cli, tmp_path):
    journal = write_lines(tmp_path / "r.jsonl", records := priced_runs(100, EASY_AND_HARD, PRICES))
    cli.json("prior", "fit", journal, "--out", "p", "--budget", "auto", "--capacity", 1)
    assert {Selector("p").choose(run["query"]).name for run in records[::20]} == set(PRICES)


@pytest.mark.parametrize(
    ("tasks", "options", "words"),
    [
        (30, ["--budget", 0.05], "Give 0.1 USD or more"),
        (30, ["--budget", "cheap"], "The budget is 'cheap'"),
        (30, ["--budget", "nan"], "The budget is 'nan'"),
        (30, ["--budget", 1, "--selector"], "chooses by its router"),
        (9, ["--budget", "auto"], "needs 10 different queries"),
    ],
)
def test_a_budget_that_cannot_be_kept_is_refused(cli, tmp_path, tasks, options, words):
    journal = write_lines(tmp_path / "r.jsonl", priced_runs(tasks, EASY_AND_HARD, PRICES))
    assert words in cli.refusal("prior", "fit", journal, "--out", "p", *options)
    assert not (tmp_path / "p").exists()


def test_a_router_fitted_to_noise_says_so_whenever_it_is_asked(cli, tmp_path):
    journal = write_lines(tmp_path / "r.jsonl", priced_runs(100, [[0.7, 0.5]], PRICES))
    cli.json("prior", "fit", journal, "--out", "p", "--budget", 0.5)
    assert "did not clearly beat" in " ".join(cli.json("prior", "predict", "p", "--queries", journal)["warnings"])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"codes": [0, 2]}, "not those of the codebook"),
        ({"codes": []}, "not those of the codebook"),
        ({"cost_weight": -1}, "negative or huge"),
        ({"left_out": list(range(30))}, "none of its tasks ran"),
        ({"left_out": [30]}, "does not have"),
        ({"kernel": {"sharpness": 99, "centre": [0, 0, 0, 0], "axes": []}}, "sharpness"),
        ({"kernel": {"sharpness": 1, "centre": [0, 0, 0, 0], "axes": [[1]]}}, "width"),
        ({"kernel": {"sharpness": 1, "centre": [1e300, 0, 0, 0], "axes": []}}, "longer than 1"),
    ],
)
def test_a_router_that_does_not_fit_its_folder_fails_the_audit(cli, tmp_path, change, words):
    path = shutil.copytree(SAVED / "prior-v3", tmp_path / "p") / "router.json"
    path.write_text(jsonio.dumps(read_json(path) | change))
    reseal(path.parent)
    audited = cli("audit", "p")
    assert (audited.status, words in " ".join(audited.out.split())) == (1, True)


def test_a_saved_router_and_a_saved_curve_answer_as_they_did(cli):
    expected = read_lines(SAVED / "run-v9/answers.jsonl")
    predicted = cli.json("prior", "predict", SAVED / "prior-v3", "--queries", SAVED / "run-v9/answers.jsonl")
    for output in (predicted, cli.json("show", SAVED / "run-v9/ranking.ascope")):
        assert [result["chosen"]["name"] for result in output["results"]] == [line["chosen"] for line in expected]
        utilities = [result["expected"][0]["utility"] for result in output["results"]]
        assert utilities == pytest.approx([line["utility"] for line in expected], abs=1e-5)
    assert "as large for 55 % less (38 to 72)" in cli.json("show", SAVED / "run-v9/check.ascope")["sentence"]
    older = cli.json("show", SAVED / "run-v1/check.ascope")
    assert (older["frontier"], older["cost_saved"]) == ([], None)


@pytest.mark.hub(DEFAULT_ENCODER, "encoder")
def test_a_real_wide_table_is_checked_as_it_stands(cli, tmp_path):
    with (shared("routing") / "nine-models.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    with (tmp_path / "t.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows[::12]])
    fixed = points(cli.json("prior", "check", "t.csv", "--kernel-only"), "fixed")
    means = {name: np.mean([float(row[header.index(name)]) for row in rows[::12]]) for name in header[3::2]}
    assert {point["name"]: point["mean_utility"] for point in fixed} == pytest.approx(means)
