import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from safetensors.numpy import load_file, save_file
from torch import nn

from engine.prior import Selector
from engine.prior.method.prior import select
from tests.benchmarks.prior import eager_selector, opened
from tests.engine.prior.journals import TEAMS, invented_runs, reseal
from tests.support import GOLDEN, flip_byte, read_json, read_lines, run_program, write_lines


@pytest.fixture(scope="module")
def selectors(trained_prior):
    return [Selector(trained_prior, head=head, top=top) for head in ("kernel", "mlp") for top in (1, 2, 5)]


def test_both_heads_and_the_selector_learn_which_graph_suits_new_tasks(cli, tmp_path, trained_prior):
    new_tasks = [run for run in invented_runs(160, planted=True)[300:] if "query" in run]
    output = cli.json("prior", "predict", trained_prior, "--queries", write_lines(tmp_path / "q.jsonl", new_tasks))
    graphs = [code["topology"] for code in output["codes"]]
    suited = [graphs.index(TEAMS[run["kind"]]) for run in new_tasks]
    for pick in (
        lambda result: np.argmax(result["heads"]["kernel"]),
        lambda result: result["top_codes"][0],
        lambda result: result["chosen"]["code"],
    ):
        assert np.mean(np.array(list(map(pick, output["results"]))) == suited) > 0.9
    result = output["results"][0]
    assert (output["head"], result["prior"]) == ("mlp", result["heads"]["mlp"])
    assert sum(result["prior"]) == pytest.approx(1)
    assert [candidate["code"] for candidate in result["candidates"]] == result["top_codes"]
    for candidate in result["candidates"]:
        assert candidate["score"] == pytest.approx(candidate["utility"] - 0.1 * candidate["relative_cost"])
    assert result["chosen"]["code"] == max(result["candidates"], key=lambda candidate: candidate["score"])["code"]


def test_a_seed_repeats_a_fit_to_the_byte_and_leaves_the_callers_random_numbers_alone(cli, tmp_path):
    state = torch.get_rng_state()
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        output = cli.json("prior", "fit", GOLDEN / "records.jsonl", "--out", name, "--selector", "--seed", seed)
    a, b, c = ((tmp_path / name / "networks.safetensors").read_bytes() for name in "abc")
    assert a == b != c
    assert torch.equal(state, torch.get_rng_state())
    assert "fewer than 10 tasks" in output["warnings"][-1]
    assert read_json(tmp_path / "a/fit.json")["epochs"] == {"mlp": 200, "proxy": 200}


def test_the_networks_leave_the_crates_file_as_it_was_and_give_way_to_a_kernel_fit(
    cli, tmp_path, planted_journal, trained_prior
):
    folder = shutil.copytree(trained_prior, tmp_path / "p")
    cli.json("prior", "fit", planted_journal, "--out", folder, "--force")
    assert (folder / "predictor.json").read_bytes() == (trained_prior / "predictor.json").read_bytes()
    assert "no MLP head" in cli.refusal("prior", "predict", folder, "--text", "x", "--head", "mlp")


def test_the_mlp_head_is_the_plain_recipe_trained_for_its_best_epoch(cli, tmp_path):
    journal = write_lines(tmp_path / "r.jsonl", invented_runs(20, planted=False, width=64))
    cli.json("prior", "fit", journal, "--out", "p", "--head", "mlp")
    prior = opened(Path("p"))
    inputs, targets = torch.tensor(prior.predictor.directions), torch.tensor(prior.predictor.soft_targets)

    def loss(model, rows):
        return -(targets[rows] * model(inputs[rows]).log_softmax(1)).sum(1).mean()

    def train(rows, epochs):
        torch.manual_seed(0)
        hidden = (nn.ReLU(), nn.Dropout(0.1))
        model = nn.Sequential(nn.Linear(64, 256), *hidden, nn.Linear(256, 256), *hidden, nn.Linear(256, 3))
        optimiser = torch.optim.Adam(model.parameters(), 1e-3)
        for _ in range(epochs):
            optimiser.zero_grad()
            loss(model.train(), rows).backward()
            optimiser.step()
            yield model.eval()

    held_back = torch.arange(20) % 5 == 4
    best = 1 + np.argmin([loss(model, held_back).item() for model in train(~held_back, 200)])
    assert prior.fit.epochs["mlp"] == best < 200
    *_, model = train(torch.arange(20), best)
    assert prior.networks.priors(inputs.numpy()) == pytest.approx(model(inputs).softmax(1).detach().numpy(), abs=1e-3)


@given(arrays(np.float32, 8, elements=st.floats(width=32, allow_nan=False, allow_infinity=False)))
def test_the_compiled_selector_makes_the_explained_choice(selectors, query):
    assert [selector.choose(query).code for selector in selectors] == [
        selector.explain(query)["chosen"]["code"] for selector in selectors
    ]


def test_the_compiled_selector_and_torch_choose_alike(cli, tmp_path):
    journal = write_lines(tmp_path / "r.jsonl", invented_runs(21, planted=True, teams=6, width=11))
    cli.json("prior", "fit", journal, "--out", "p", "--selector")
    queries = np.random.default_rng(0).normal(size=(200, 11)).astype(np.float32)
    for head in ("kernel", "mlp"):
        selector, eager = Selector("p", head=head), eager_selector(opened(Path("p")), head)
        codes = [selector.choose(query).code for query in queries]
        assert codes == [eager(torch.tensor(query)) for query in queries]
        assert len(set(codes)) > 1


def test_the_selector_scores_only_the_top_codes_and_breaks_ties_by_the_prior():
    prior = np.array([0.1, 0.2, 0.4, 0.3])
    assert select(prior, np.array([9, 1, 1, 1]), top=3) == 2
    assert select(prior, np.array([9, 2, 1, 1]), top=3) == 1
    assert select(np.full(8, 1 / 8), np.arange(8)) == 7


def test_predicting_from_numbers_imports_no_torch(trained_prior, planted_journal, tmp_path):
    queries = write_lines(tmp_path / "q.jsonl", read_lines(planted_journal)[:1])
    outcome = run_program("prior", "predict", trained_prior, "--queries", queries, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "MLP head" in outcome.stdout
    assert "torch" not in {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()}


@pytest.mark.parametrize("name", ["networks.safetensors", "runs.safetensors"])
def test_a_changed_array_fails_the_audit_and_is_not_used(cli, tmp_path, trained_prior, name):
    folder = shutil.copytree(trained_prior, tmp_path / "p")
    assert cli.json("audit", folder)["verdict"] == "verified"
    flip_byte(folder / name, -9)
    assert cli.json("audit", folder, status=1)["findings"][0]["subject"] == name
    assert name in cli.refusal("prior", "predict", folder, "--text", "x")


@pytest.mark.parametrize(
    ("name", "tensor", "change", "cause"),
    [
        ("networks", "mlp.1.weight", lambda array: array * np.nan, "not finite"),
        ("networks", "proxy.0.weight", lambda array: array[:, 1:].copy(), "shape of proxy.0.weight"),
        ("networks", "mlp.2.bias", lambda array: array.astype(np.float64), "type of mlp.2.bias"),
        ("networks", "mlp.0.bias", None, "mlp.0.bias is missing"),
        ("runs", "task", lambda array: array + 1, "tasks are not those"),
        ("runs", "cost", lambda array: -array, "cost"),
        ("runs", "line", lambda array: array[1:], "shape of line"),
        ("runs", "team", None, "list of columns"),
    ],
)
def test_wrong_arrays_fail_even_under_a_matching_manifest(cli, tmp_path, trained_prior, name, tensor, change, cause):
    path = shutil.copytree(trained_prior, tmp_path / "p") / f"{name}.safetensors"
    tensors = load_file(path)
    original = tensors.pop(tensor)
    save_file(tensors | ({tensor: change(original)} if change else {}), path)
    reseal(path.parent)
    assert cause in cli.json("audit", path.parent, status=1)["findings"][0]["message"]
