"""How often a team was run on a task gives it no weight, unless repeats are summed."""

import math
import random

import numpy as np
import pytest

from engine.prior import Selector, shape
from tests.engine.prior.journals import invented_runs
from tests.support import DATA, GOLDEN, read_json, write_lines

SAVED = DATA / "saved"


def run(task, team, utility, tokens=1000, query=(1, 0)):
    return {"task_id": f"t{task}", "query": query, "topology": team, "utility": utility, "tokens": tokens}


def soft_targets(folder):
    return [condition["soft_target"] for condition in read_json(folder / "predictor.json")["conditions"]]


@pytest.fixture
def lopsided(tmp_path):
    """The team “old” solves 55 % and ran three times on each task; “new” solves 85 % and ran once."""
    draw, records = random.Random(1), []
    for task in range(100):
        query = [draw.gauss(0, 1) for _ in range(4)]
        chances = [("old", 0.55)] * 3 + [("new", 0.85)]
        records += [run(task, team, int(draw.random() < chance), query=query) for team, chance in chances]
    return write_lines(tmp_path / "runs.jsonl", records)


@pytest.mark.parametrize("head", ["kernel", "mlp"])
@pytest.mark.parametrize(("repeats", "favourite"), [(None, "new"), ("mean", "new"), ("sum", "old")])
def test_the_better_team_wins_however_often_the_other_was_run(cli, lopsided, tmp_path, head, repeats, favourite):
    fitted = cli.json(
        "prior", "fit", lopsided, "--out", "p", "--head", head, *(["--repeats", repeats] if repeats else [])
    )
    assert (fitted["settings"]["repeats"], fitted["codes"][0]["name"]) == (repeats or "mean", favourite)
    selector = Selector(tmp_path / "p", top=1)
    chosen = [selector.explain(query)["chosen"]["name"] for query in np.random.default_rng(0).normal(size=(40, 4))]
    assert chosen.count(favourite) >= 30


def test_a_soft_target_is_of_each_teams_mean_reward(cli, tmp_path):
    records = [run(0, "a", 1, 100), run(0, "a", 0, 300), run(0, "a", 1, 200), run(0, "b", 1, 600)]
    cli.json("prior", "fit", write_lines(tmp_path / "r.jsonl", records), "--out", "p")
    b, a = math.exp(2 * (1 - 0.1 * 600 / 400)), math.exp(2 * (2 / 3 - 0.1 * 200 / 400))
    assert soft_targets(tmp_path / "p") == [pytest.approx([b / (a + b), a / (a + b)])]


def test_running_some_teams_again_to_the_same_effect_changes_no_figure(cli, tmp_path):
    once = invented_runs(30, planted=True)
    again = [record for record in once[::3] if record["kind"] or record["utility"]]
    outputs = []
    for name, records in (("once", once), ("again", once + again * 3)):
        journal = write_lines(tmp_path / f"{name}.jsonl", records)
        cli.json("prior", "fit", journal, "--out", name, "--selector")
        checked = cli.json("prior", "check", journal)
        codes = read_json(tmp_path / name / "fit.json")["codes"]
        outputs.append(
            {
                "files": [(tmp_path / name / file).read_bytes() for file in ("codebook.json", "networks.safetensors")],
                "targets": soft_targets(tmp_path / name),
                "means": [entry | {"runs": 0} for entry in (*codes, *checked["configurations"])],
                "check": [checked[key] for key in ("query_matters", "baselines")],
                "diagnostics": [checked["diagnostics"][key] for key in ("short_list", "edges_against_cost")],
            }
        )
    assert outputs[0] == outputs[1]
    assert sum(entry["runs"] for entry in checked["configurations"]) == len(once) + 3 * len(again)


def test_a_team_that_was_run_often_does_not_crowd_a_better_one_out_of_the_codebook(cli, lopsided):
    assert [code["name"] for code in cli.json("prior", "fit", lopsided, "--out", "p", "--capacity", 1)["codes"]] == [
        "new"
    ]


def test_failed_graphs_near_a_code_add_nothing_to_it_and_stand_in_where_it_was_not_run(cli, tmp_path):
    chain, complete = ({"n": 4, "edges": list(shape(name, 4).edges)} for name in ("chain", "complete"))
    near = [{"n": 4, "edges": [*chain["edges"], edge]} for edge in ((1, 0), (2, 0), (3, 0))]
    failures = [run(task, graph, 0) for task in (0, 1) for graph in near]
    records = [run(0, complete, 0.9), run(0, chain, 0.8), run(1, complete, 0), *failures]
    cli.json("prior", "fit", write_lines(tmp_path / "r.jsonl", records), "--out", "p")
    lead = 1 / (1 + math.exp(-2 * 0.1))
    assert soft_targets(tmp_path / "p") == [pytest.approx([lead, 1 - lead]), pytest.approx([0.5, 0.5])]


def test_a_check_counts_as_its_folder_was_fitted_unless_it_is_told(cli, lopsided):
    assert "Repeats were summed" in " ".join(
        cli.json("prior", "fit", lopsided, "--out", "p", "--repeats", "sum")["warnings"]
    )
    summed, averaged = (cli.json("prior", "check", "p", "--kernel-only", *told) for told in ([], ["--repeats", "mean"]))
    assert (summed["settings"]["repeats"], summed["verdict"]) == ("sum", "loss")
    assert (averaged["settings"]["repeats"], averaged["verdict"]) == ("mean", "no measurable gain")
    assert "--repeats mean" in averaged["provenance"]["command"]
    output = cli.json("prior", "check", lopsided, "--kernel-only", "--out", "c.ascope")
    assert output["query_matters"] == averaged["query_matters"]
    assert cli.json("show", "c.ascope") == output
    assert "are averaged" in cli("show", "c.ascope").out


@pytest.mark.parametrize("saved", ["prior-v1", "prior-v2", "run-v1/ranking.ascope", "run-v1/check.ascope"])
def test_what_was_saved_without_the_setting_says_that_it_summed(cli, saved):
    assert cli.json("show", SAVED / saved)["settings"]["repeats"] == "sum"


def test_a_saved_prior_that_summed_repeats_advises_a_new_fit(cli):
    predicted = cli.json("prior", "predict", SAVED / "prior-v2", "--queries", GOLDEN / "queries.jsonl")
    assert "repeated runs summed" in predicted["warnings"][-1]
    assert "summed" in cli("show", SAVED / "prior-v1").out


def test_a_best_graph_that_ran_on_fewer_tasks_is_named(cli, tmp_path):
    records = [run(task, "old", 0.6) for task in range(20)] + [run(task, "new", 0.9) for task in range(12)]
    warnings = cli.json("prior", "fit", write_lines(tmp_path / "r.jsonl", records), "--out", "p")["warnings"]
    assert any("new, the best fixed graph, ran on 12 tasks, and old on 20" in warning for warning in warnings)


def test_another_way_of_counting_is_refused(cli, lopsided):
    assert "--repeats" in cli.refusal("prior", "check", lopsided, "--repeats", "max")
