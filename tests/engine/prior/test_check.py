import csv
import math
from collections import defaultdict

import numpy as np
import pytest

from engine.core.errors import Cancelled
from engine.core.progress import Progress, Step
from engine.prior.check.job import CheckRequest, check
from tests.engine.prior.journals import TEAMS, invented_runs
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
    assert "The query matters" in cli("show", "check.ascope").out
    for name in ("check.html", "check.csv"):
        cli.json("export", "check.ascope", name)
    assert output["sentence"] in (tmp_path / "check.html").read_text(encoding="utf-8")
    with (tmp_path / "check.csv").open(encoding="utf-8") as file:
        differences = [float(row["mlp_reward"]) - float(row["best_fixed_reward"]) for row in csv.DictReader(file)]
    assert np.mean(differences) == pytest.approx(output["query_matters"]["mlp"]["difference"])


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
    assert output["sentence"].endswith(f"{output['best_fixed']['name']}.")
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
    assert "collapsed: chain" in collapse
    assert "complete, star" in unused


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
