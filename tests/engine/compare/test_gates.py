import shlex
import subprocess

import numpy as np
import pytest

from engine import api
from tests.support import PROGRAM


@pytest.fixture
def gate(tmp_path):
    def write(text):
        (tmp_path / "gate.toml").write_text(text)
        return tmp_path / "gate.toml"

    return write


@pytest.mark.parametrize(
    ("passing", "failing"),
    [
        ("max_abs = 8", "max_abs = 7.999"),
        ("max_mean_kl = 0.38", "max_mean_kl = 0.379"),
        ("max_p99_kl = 4.52", "max_p99_kl = 4.51"),
        ("max_row_kl = 4.52", "max_row_kl = 4.51"),
        ("min_top1_rate = 0.83", "min_top1_rate = 0.84"),
        ("min_first_divergence = 7", "min_first_divergence = 8"),
    ],
)
def test_each_bound_is_inclusive_at_run_time_and_on_a_saved_run(cli, evidence, gate, passing, failing):
    assert cli.json("compare", evidence, "--gate", gate(passing), "--out", "run")["gate"]["passed"]
    [check] = cli.json("gate", "run", "--gate", gate(failing), status=1)["gate"]["checks"]
    assert (check["name"], check["passed"]) == (failing.split()[0], False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max_kl = 1", "unknown key"),
        ("# nothing", "no bound"),
        ("max_abs = nan", "finite"),
        ("max_abs = true", "bool"),
        ("min_top1_rate = 95", "at most 1"),
        ("max_abs", "TOML"),
    ],
)
def test_a_gate_that_cannot_be_meant_is_refused(cli, evidence, gate, text, cause):
    assert cause in cli.refusal("compare", evidence, "--gate", gate(text))


def test_a_bound_with_nothing_to_measure_fails(cli, tiny_model, tokens, gate):
    output = cli.json(
        "compare", tiny_model, tiny_model, "--tokens", tokens, "--gate", gate("min_first_divergence = 0"), status=1
    )
    assert output["gate"]["checks"][0]["value"] is None


def test_each_check_has_its_margin(cli, evidence, gate):
    output = cli.json("compare", evidence, "--gate", gate("max_abs = 10\nmin_first_divergence = 9"), status=1)
    assert [check["margin"] for check in output["gate"]["checks"]] == [2, -2]


def test_a_gate_from_python_is_false_when_it_fails(evidence, gate, tmp_path):
    api.save_run(run := api.compare(evidence), tmp_path / "run")
    assert api.gate(run, max_abs=8)
    assert not (outcome := api.gate(tmp_path / "run", gate("max_abs = 6")))
    assert str(outcome) == "native: max_abs failed by 2: it is 8, and must be at most 6"
    with pytest.raises(api.AnchorscopeError, match="no bound"):
        api.gate(run)


def test_a_run_fails_as_a_whole_and_its_command_leads_to_its_verdict(cli, gate, tmp_path):
    np.save("a", np.eye(3, dtype="f4"))
    np.save("b", -np.eye(3, dtype="f4"))
    (tmp_path / "loose gate.toml").write_text("max_mean_kl = 9")
    cli.json("compare", "a.npy", "a.npy", "b.npy", "--gate", "loose gate.toml", "--out", "run")
    output = cli.json("gate", "run", "--gate", gate("max_mean_kl = 0"), "--out", "again", "--report", "r.md", status=1)
    assert cli.json(*shlex.split(output["provenance"]["command"])[1:], status=1)["gate"] == output["gate"]
    run = api.load_run("again")
    assert (run.summary().tone, run.summary().badge) == ("bad", "Gate failed for 1 of 2 candidates")
    assert (run.summary(0).tone, run.summary(0).badge) == (
        "caution",
        "Gate failed for 1 of 2 candidates, but not for a.npy",
    )
    assert run.summary().badge in (tmp_path / "r.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(("bound", "status"), [(8, 0), (7, 1)])
def test_a_reader_that_stops_listening_does_not_change_the_verdict(evidence, gate, bound, status):
    command = [PROGRAM, "compare", evidence, "--gate", gate(f"max_abs = {bound}")]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == status


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(("padding", "status"), [(-20, 0), (0, 1)])
def test_no_gate_passes_where_a_narrower_vocabulary_cut_much_probability(cli, gate, side, padding, status):
    np.save("plain", np.zeros((3, 3), "f4"))
    np.save("padded", np.tile(np.float32([0, 0, 0, padding]), (3, 1)))
    sides = ["plain.npy", "padded.npy"][:: 1 - 2 * side]
    [candidate] = cli.json("compare", *sides, "--vocab", 3, "--out", "run")["candidates"]
    assert candidate["largest_left_out"] == pytest.approx(np.exp(padding) / (3 + np.exp(padding)))
    checks = cli.json("gate", "run", "--gate", gate("max_mean_kl = 0.001"), status=status)["gate"]["checks"]
    assert [check["name"] for check in checks if not check["passed"]] == ["max_left_out"] * status
