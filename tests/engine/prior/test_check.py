import csv
import math
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from engine.core.document import Grid
from engine.core.errors import Cancelled
from engine.core.progress import Progress, Step
from engine.prior.check.job import CheckRequest, check
from engine.prior.ranking.fit import FitRequest, fit
from engine.runs.outline import Outline
from tests.engine.prior.journals import TEAMS, invented_runs, priced_runs
from tests.support import GOLDEN, read_lines, shared, write_lines


@pytest.fixture
def kernel_check(cli, tmp_path):
    def run(records, *options, status=0):
        journal = write_lines(tmp_path / "r.jsonl", records)
        return cli.json("prior", "check", journal, "--kernel-only", *options, status=status)

    return run


def with_queries(records):
    queries = {record["task_id"]: record["query"] for record in records if "query" in record}
    return [record | {"query": queries[record["task_id"]]} for record in records]


def test_a_planted_gain_is_found_by_every_policy_and_survives_saving_and_export(cli, tmp_path, planted_journal):
    output = cli.json("prior", "check", planted_journal, "--out", "check.ascope")
    assert output["verdict"] == "gain"
    for policy in ("kernel", "mlp", "selector"):
        found = output["query_matters"][policy]
        assert found["gain"] is True
        assert found["interval"][0] < 0.4 < found["interval"][1]  # 0.9 against (0.9 + 0.3 + 0.3) / 3
        assert found["mean_reward"] < output["baselines"]["hindsight"]["mean_reward"]
    assert cli.json("show", "check.ascope") == output
    assert "Choosing per query raises the accuracy" in (printed := cli("show", "check.ascope").out)
    assert f"with --budget {output['suggested_budget']:g}." in printed
    for name in ("check.html", "check.csv"):
        cli.json("export", "check.ascope", name)
    assert output["sentence"] in (tmp_path / "check.html").read_text(encoding="utf-8")
    with (tmp_path / "check.csv").open(encoding="utf-8") as file:
        differences = [float(row["mlp_reward"]) - float(row["best_fixed_reward"]) for row in csv.DictReader(file)]
    assert np.mean(differences) == pytest.approx(output["query_matters"]["mlp"]["difference"])


def test_too_few_tasks_to_show_a_gain_are_not_taken_for_proof_of_none(kernel_check):
    def sentences(tasks):
        outputs = [kernel_check(invented_runs(tasks, planted=False, seed=seed)) for seed in range(12)]
        return [output["sentence"] for output in outputs if output["verdict"] == "no measurable gain"]

    assert len(few := sentences(12)) > 6
    assert all("12 tasks are too few" in sentence or "not ruled out" in sentence for sentence in few)
    assert len(many := sentences(200)) > 6
    assert not any("too few" in sentence for sentence in many)


def test_a_lead_that_luck_could_explain_is_not_ruled_out(tmp_path):
    journal = write_lines(tmp_path / "r.jsonl", priced_runs(150, [[0.7, 0.5], [0.5, 0.7]], {"a": 1, "b": 1}, seed=8))
    found = check(CheckRequest(journal, kernel_only=True), Progress())
    low, high = found.curve.suggested.over(found.curve.best_fixed).interval
    assert (-high < low <= 0, f"up to {100 * high:.1f} points is not" in found.summary().headline) == (True, True)


@pytest.mark.parametrize(("opening", "is_warned"), [("", False), ("Be helpful. " * 200, True)], ids=["short", "long"])
def test_texts_that_differ_only_past_the_encoders_limit_are_pointed_out(kernel_check, tiny_encoder, opening, is_warned):
    runs = [run | {"query": None, "text": opening + run["task_id"]} for run in invented_runs(12, planted=False)]
    warnings = " ".join(kernel_check(runs, "--encoder", tiny_encoder)["warnings"])
    assert ("cannot tell 11 texts from an earlier one" in warnings, bool(warnings)) == (is_warned, is_warned)


def test_noise_gives_a_gain_no_more_often_than_stated(tmp_path):
    def score(seed):
        journal = write_lines(tmp_path / "r.jsonl", invented_runs(30, planted=False, seed=seed))
        return check(CheckRequest(journal, kernel_only=True), Progress()).outcomes.scores["kernel"]

    scores = list(map(score, range(200)))
    assert sum(found.gain for found in scores) <= 0.025 * 200
    assert sum(found.may_gain for found in scores) > 0.025 * 200  # which is why the interval alone is not enough


def test_the_figures_are_those_of_fitting_each_fold_by_hand(cli, tmp_path, kernel_check):
    records = with_queries(invented_runs(40, planted=True, seed=3))
    tokens, reward = defaultdict(list), {}
    for record in records:
        tokens[record["task_id"]].append(record["tokens"])
    for record in records:
        key = record["task_id"], TEAMS.index(record["topology"])
        reward[key] = record["utility"] - 0.1 * record["tokens"] / np.mean(tokens[record["task_id"]])
    differences = []
    for fold in range(5):
        held_out = [f"t{task}" for task in range(fold, 40, 5)]
        training = [record for record in records if record["task_id"] not in held_out]
        cli.json("prior", "fit", write_lines(tmp_path / "train.jsonl", training), "--out", "p", "--force")
        queries = [record for record in records[::3] if record["task_id"] in held_out]
        results = cli.json("prior", "predict", "p", "--queries", write_lines(tmp_path / "q.jsonl", queries))["results"]
        fixed = max(range(3), key=lambda team: sum(reward[task, team] for task in tokens if task not in held_out))
        for task, result in zip(held_out, results, strict=True):
            differences.append(reward[task, TEAMS.index(result["chosen"]["topology"])] - reward[task, fixed])
    mean, margin = np.mean(differences), 1.96 * np.std(differences, ddof=1) / math.sqrt(40)
    output = kernel_check(records)
    assert output["query_matters"]["kernel"]["interval"] == pytest.approx([mean - margin, mean + margin])
    assert output["baselines"]["random"]["mean_reward"] == pytest.approx(np.mean(list(reward.values())))
    best = [max(reward[task, team] for team in range(3)) for task in tokens]
    assert output["baselines"]["hindsight"]["mean_reward"] == pytest.approx(np.mean(best))


@pytest.mark.parametrize(
    ("name", "fixed", "difference", "margin", "random", "hindsight", "r"),
    [
        ("gpt-4o-mini", 0.1807, 0.000, 0.029, 0.1153, 0.3700, 0.902),
        ("gpt-4o", 0.2668, 0.021, 0.029, 0.1850, 0.4606, 0.905),
        ("deepseek-v3", 0.2490, -0.020, 0.036, 0.1523, 0.4490, 0.943),
    ],
)
def test_real_runs_show_no_measurable_gain(kernel_check, name, fixed, difference, margin, random, hindsight, r):
    folder = shared("topology/medagents")
    vectors = iter(np.load(folder / "embeddings.npy").tolist())
    records = [
        run | ({"query": next(vectors)} if "text" in run else {}) for run in read_lines(folder / f"{name}.jsonl")
    ]
    output = kernel_check(records)
    assert output["verdict"] == "no measurable gain"
    assert f"best single choice, multipersona-2. Or use {output['best_fixed']['name']} for 88 % " in output["sentence"]
    assert output["query_matters"]["kernel"]["interval"] == pytest.approx(
        [difference - margin, difference + margin], abs=1e-3
    )
    assert [found["mean_reward"] for found in output["baselines"].values()] == pytest.approx(
        [fixed, random, hindsight], abs=1e-4
    )
    edges = output["diagnostics"]["edges_against_cost"]
    assert (edges["r_cost"], edges["verdict"]) == (pytest.approx(r, abs=1e-3), "aligned")


def test_one_run_per_task_cannot_be_measured_until_the_listed_runs_are_done(cli, tmp_path, kernel_check):
    everything = with_queries(invented_runs(90, planted=True))
    records = [everything[3 * task + task % 3] for task in range(90)]
    output = cli.json("prior", "check", write_lines(tmp_path / "r.jsonl", records), status=3)
    assert "each task has one run" in output["sentence"]
    for found in output["query_matters"].values():
        assert (found["difference"], found["interval"], found["gain"]) == (None, None, False)
    for entry in output["configurations"]:
        own = [(run["utility"], run["tokens"]) for run in records if run["topology"] == entry["topology"]]
        assert [entry["mean_utility"], entry["mean_cost"]] == pytest.approx(np.mean(own, axis=0))
    wanted = [(run["task_id"], run["topology"]) for run in output["next_runs"]]
    assert len(wanted) == 100
    assert not any((run["task_id"], run["topology"]) in wanted for run in records)
    assert "Runs to do next" in cli("prior", "check", "r.jsonl").out
    after = kernel_check(records + [run for run in everything if (run["task_id"], run["topology"]) in wanted])
    assert (after["query_matters"]["kernel"]["interval"] is not None, after["next_runs"]) == (True, [])


def test_a_journal_of_one_graph_is_told_to_run_the_collection_protocol(kernel_check):
    output = kernel_check(invented_runs(12, planted=False, teams=1), status=3)
    assert [run["topology"] for run in output["next_runs"][:5]] == TEAMS[1:]
    assert output["diagnostics"]["code_use"]["collapsed"]
    assert output["diagnostics"]["edges_against_cost"] == {
        "r_cost": None,
        "r_relative_cost": None,
        "verdict": "not measurable",
    }


def test_a_task_that_never_ran_a_pick_is_skipped_and_counted(kernel_check):
    records = invented_runs(30, planted=True)
    strangers = [records[0] | {"task_id": f"s{task}", "topology": TEAMS[5], "utility": 0} for task in range(4)]
    output = kernel_check(records + strangers)
    assert (output["tasks_scored"], output["tasks_skipped"]) == (30, 4)
    assert "under another id" in output["warnings"][0]


def test_one_lucky_run_does_not_make_the_best_fixed_graph(kernel_check):
    records = invented_runs(30, planted=False)
    output = kernel_check([*records, records[0] | {"topology": TEAMS[5], "utility": 1}])
    assert output["configurations"][0]["topology"] == TEAMS[5] != output["best_fixed"]["topology"]
    assert output["tasks_scored"] > 20


def test_a_collapsed_codebook_and_its_unused_codes_are_flagged(cli, kernel_check):
    records = invented_runs(30, planted=False)
    output = kernel_check([run | {"utility": 1 if run["topology"] == TEAMS[1] else 0.6} for run in records])
    assert output["diagnostics"]["code_use"] == {"firsts": [0, 30, 0], "unused": [0, 2], "collapsed": True}
    assert (output["query_matters"]["kernel"]["gain"], output["best_fixed"]["name"]) == (False, "chain")
    collapse, unused = cli.json("prior", "fit", "r.jsonl", "--out", "p")["warnings"]
    assert "hardly depends on the query: chain comes first for 100 %" in collapse
    assert collapse.endswith("add tasks on which another does better.")
    assert "complete, star" in unused


def test_runs_without_costs_get_no_chart_or_column_of_costs(tmp_path):
    runs = [run | {"tokens": None, "cost": 1, "cost_unit": "runs"} for run in invented_runs(5, planted=True)]
    journal = write_lines(tmp_path / "r.jsonl", runs)
    for result in (check(CheckRequest(journal), Progress()), fit(FitRequest(journal, tmp_path / "p"), Progress())):
        outline = Outline.of(result)
        tables = [block for _, blocks in outline.sections for block in blocks if isinstance(block, Grid)]
        assert not [chart for chart in outline.charts if "cost" in chart.x.label]
        assert {"Runs", "Mean runs", "Cost (runs)"} & {name for table in tables for name in table.headers} == {"Runs"}


def test_the_diagnostics_count_what_the_golden_records_hold(cli):
    output = cli.json("prior", "check", GOLDEN / "records.jsonl")
    assert output["verdict"] == "not measurable"
    assert output["diagnostics"]["coverage"] == {
        "tasks": 7,
        "one_code_tasks": 1,
        "unequal_tasks": 1,
        "unsolved_tasks": 2,
        "inexact_runs": 1,
        "uncoded_runs": 0,
        "aimless_tasks": 2,
    }
    assert output["diagnostics"]["short_list"]["verdict"] == "not tested"


def test_the_short_list_the_costs_and_the_team_are_judged(cli, tmp_path, kernel_check):
    records = [run | {"tokens": 2000 - 100 * len(run["topology"]["edges"])} for run in invented_runs(20, planted=False)]
    (tmp_path / "same.txt").write_text("A solver.\n  A solver. \n\nA solver.\nA solver.\n")
    found = kernel_check(records, "--capacity", 2, "--profiles", "same.txt")["diagnostics"]
    assert found["short_list"] == {"graphs_tried": 3, "survivors": 3, "covering": 3, "verdict": "fails"}
    assert (found["edges_against_cost"]["verdict"], found["team"]) == ("inverted", "homogeneous")
    (tmp_path / "mixed.json").write_text('["a", "a", "a", "b"]')
    assert kernel_check(records, "--profiles", "mixed.json")["diagnostics"]["team"] == "mixed"
    (tmp_path / "short.txt").write_text("a")
    assert "1 profile" in cli.refusal("prior", "check", "r.jsonl", "--profiles", "short.txt")


def test_no_two_configurations_share_a_name(kernel_check):
    names = [entry["name"] for entry in kernel_check(invented_runs(3, planted=False, teams=6))["configurations"]]
    assert {"custom, 7 edges", "custom, 7 edges (2)"} <= set(names)


def test_a_fitted_folder_checks_as_its_journal_does_with_its_own_settings(cli, planted_journal):
    cli.json("prior", "fit", planted_journal, "--out", "p", "--cost-weight", 0.5)
    ours = cli.json("prior", "check", "p", "--kernel-only")
    theirs = cli.json("prior", "check", planted_journal, "--kernel-only", "--cost-weight", 0.5)
    assert ours | {"provenance": 0} == theirs | {"provenance": 0}
    assert "does not hold its runs" in cli.refusal("prior", "check", GOLDEN / "predictor.json")


def test_training_can_be_cancelled(planted_journal):
    def listen(event):
        if isinstance(event, Step) and event.fraction:
            progress.cancel()

    with pytest.raises(Cancelled):
        check(CheckRequest(planted_journal), progress := Progress(listen))


def named_runs(tasks, utilities, seed=0):
    """`utilities(task, random)` gives each run's configuration and utility. The queries are noise."""
    random = np.random.default_rng(seed)
    return [
        {"task_id": f"t{task}", "query": query, "topology": name, "utility": utility, "tokens": 100}
        for task, query in enumerate(random.normal(size=(tasks, 16)).tolist())
        for name, utility in utilities(task, random)
    ]


def retried(task, random):
    first, second = (int(random.random() < 0.3) for _ in range(2))
    return [("solo", first), ("debate", second)][: 2 - first]


def test_retrying_only_the_failures_is_not_measurable_until_the_missing_runs_are_done(cli, kernel_check):
    for seed in range(10):
        output = kernel_check(records := named_runs(150, retried, seed), "--temperature", 32, "--out", f"{seed}.ascope")
        assert (output["verdict"], output["query_matters"]["kernel"]["gain"]) == ("not measurable", False)
    assert "whether a task ran debate depends on how solo did" in output["sentence"]
    assert cli.json("show", "9.ascope") == output
    solved = [run for run in records if run["topology"] == "solo" and run["utility"]]
    assert [(run["task_id"], run["name"]) for run in output["next_runs"]] == [(r["task_id"], "debate") for r in solved]
    missing = [run | {"topology": "debate", "utility": int(place % 3 == 0)} for place, run in enumerate(solved)]
    assert kernel_check(records + missing)["tasks_scored"] == 150


def test_a_gain_is_still_found_once_only_the_chosen_graphs_are_recorded(kernel_check):
    runs = with_queries(invented_runs(300, planted=True))
    output = kernel_check(runs[:300] + [run for run in runs[300:] if run["topology"] == TEAMS[run["kind"]]])
    assert (output["verdict"], output["tasks_scored"]) == ("gain", 100)
    assert "only for tasks that ran every configuration" in output["sentence"]


def test_runs_that_are_missing_by_lot_hide_no_gain(kernel_check):
    random = np.random.default_rng(0)
    output = kernel_check([run for run in with_queries(invented_runs(150, planted=True)) if random.random() < 0.8])
    assert (output["verdict"], "only for" in output["sentence"]) == ("gain", False)


def test_a_query_under_several_ids_counts_as_it_does_under_one(cli, kernel_check):
    once = with_queries(invented_runs(30, planted=False))
    repeated = [run | {"task_id": f"{run['task_id']}-{copy}"} for run in once for copy in range(5)]
    expected, output = kernel_check(once), kernel_check(repeated, "--out", "c.ascope")
    assert output["query_matters"]["kernel"]["interval"] == pytest.approx(
        expected["query_matters"]["kernel"]["interval"]
    )
    assert cli.json("show", "c.ascope") == output


def test_one_query_for_all_tasks_shows_no_variety(cli, kernel_check):
    records = with_queries(invented_runs(40, planted=False))
    assert "10 different queries" in kernel_check([run | {"query": [1, 0]} for run in records])["sentence"]
    assert "varies" not in cli("prior", "check", "r.jsonl").out
    alike = kernel_check([run | {"query": [1, run["query"][0] / 1e4]} for run in records])
    assert alike["diagnostics"]["code_use"]["collapsed"]


def test_the_best_fixed_graph_need_not_be_a_code(cli, kernel_check):
    output = kernel_check(named_runs(60, lambda task, _: [("a", 0.1), ("b", 0.5), ("c", 0.51 * (task < 8))]))
    assert (output["verdict"], output["best_fixed"]["name"]) == ("loss", "b")
    assert output["baselines"]["best_fixed"]["mean_utility"] == 0.5
    warnings = " ".join(cli.json("prior", "fit", "r.jsonl", "--out", "p")["warnings"])
    assert ("can never choose b" in warnings, "ran one code only" in warnings) == (True, False)


def test_a_seldom_run_winner_is_named_and_is_no_sign_that_the_query_matters(kernel_check):
    runs = named_runs(200, lambda task, _: [("a", 0.55), ("c", 0.52), ("b", 1)][: 2 + (task < 39)])
    output = kernel_check(runs, "--gamma", 20)
    assert output["verdict"] == "no measurable gain"
    assert "b earned 0.450 more than a on the 39 tasks" in output["sentence"]
    assert {run["name"] for run in output["next_runs"]} == {"b"}


def test_a_steady_loss_is_called_one_and_bad_news_gets_no_tick(cli, kernel_check):
    output = kernel_check(named_runs(60, lambda *_: [("a", 0.55)] * 3 + [("b", 0.9)]), "--repeats", "sum")
    assert (output["verdict"], "does worse" in output["sentence"], "-0.350" in output["sentence"]) == (
        "loss",
        True,
        True,
    )
    kernel_check(named_runs(60, lambda task, _: [("a", int(task < 33)), ("b", int(task < 5))]))
    findings = check(CheckRequest(Path("r.jsonl"), kernel_only=True), Progress()).findings()
    assert [finding.status for finding in findings if "27 of 60 tasks had no succ" in finding.message] == ["warning"]


@pytest.mark.parametrize("flag", ["--gamma", "--cost-weight", "--temperature"])
def test_a_setting_below_zero_is_allowed_with_a_warning(cli, tmp_path, planted_journal, flag):
    for command in (
        ("fit", planted_journal, "--out", "p", f"{flag}=-2"),
        ("predict", "p", "--queries", write_lines(tmp_path / "q.jsonl", [{"query": [1] * 8}])),
        ("check", "p", "--kernel-only"),
    ):
        assert any("is -2, below 0" in warning for warning in cli.json("prior", *command)["warnings"])


def test_a_predictor_file_is_held_to_the_manifest_beside_it(cli, tmp_path, planted_journal):
    cli.json("prior", "fit", planted_journal, "--out", "p")
    path = tmp_path / "p/predictor.json"
    assert "No manifest" not in cli("audit", path).out
    path.write_text(path.read_text().replace('"temperature":8', '"temperature":9'))
    assert cli("audit", path).status == 1
