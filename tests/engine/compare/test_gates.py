import shlex
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import softmax

from engine import api
from engine.compare.gates import MIN_ROWS, Gate
from engine.compare.kernels.device import DeviceKernel, reduce_with_torch
from engine.compare.kernels.metrics import RowMetrics
from engine.compare.presenter import ComparisonPresenter
from engine.compare.result import NoiseFloor
from engine.compare.sources import llama_base_file
from tests.support import PROGRAM

RANDOM = np.random.default_rng(0)
LOGITS = (RANDOM.normal(size=(120, 50)) * 2).astype(np.float32)
NOISE = RANDOM.normal(size=LOGITS.shape).astype(np.float32)


def compared(folder, reference, candidate, **options):
    np.save(folder / "a.npy", reference)
    np.save(folder / "b.npy", candidate)
    return api.compare(folder / "a.npy", folder / "b.npy", **options)


def failures(outcome):
    return [check.name for check in outcome.checks if not check.passed]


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
    for name, logits in {"reference": LOGITS, "a": LOGITS, "b": LOGITS / 2}.items():
        np.save(name, logits)
    (tmp_path / "loose gate.toml").write_text("max_mean_kl = 9")
    cli.json("compare", "reference.npy", "a.npy", "b.npy", "--gate", "loose gate.toml", "--out", "run")
    output = cli.json("gate", "run", "--gate", gate("max_mean_kl = 0"), "--out", "again", "--report", "r.md", status=1)
    assert cli.json(*shlex.split(output["provenance"]["command"])[1:], status=1)["gate"] == output["gate"]
    run = api.load_run("again")
    assert (run.summary().tone, run.summary().badge) == ("bad", "Gate failed for 1 of 2 candidates")
    assert (ComparisonPresenter(run).verdict(0).tone, ComparisonPresenter(run).verdict(0).badge) == (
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
    np.save("plain", np.tile(np.log(np.float32([0.5, 1, 1.5])), (MIN_ROWS, 1)))
    np.save("padded", np.hstack([np.load("plain.npy"), np.full((MIN_ROWS, 1), padding, "f4")]))
    sides = ["plain.npy", "padded.npy"][:: 1 - 2 * side]
    [candidate] = cli.json("compare", *sides, "--vocab", 3, "--out", "run")["candidates"]
    assert candidate["largest_left_out"] == pytest.approx(np.exp(padding) / (3 + np.exp(padding)))
    checks = cli.json("gate", "run", "--gate", gate("max_mean_kl = 0.001"), status=status)["gate"]["checks"]
    assert [check["name"] for check in checks if not check["passed"]] == ["max_left_out"] * status


@pytest.mark.parametrize(
    ("cut", "bounds", "passes"),
    [
        (1e-4, {"max_mean_kl": 0.02}, True),
        (1e-4, {"min_top1_rate": 1}, True),
        (1e-4, {"max_mean_kl": 0.02, "max_row_kl": 1e-4}, False),
        (1e-20, {"max_mean_kl": 0}, True),
        (np.nan, {"max_mean_kl": 9}, False),
        (np.inf, {"max_mean_kl": 9}, False),
    ],
)
@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_what_is_cut_from_two_equally_wide_sides_must_be_small_beside_the_finest_bound(
    tmp_path, cut, bounds, passes, kind
):
    logprobs = LOGITS - np.logaddexp.reduce(LOGITS, axis=1, keepdims=True)
    reference, candidate = (np.hstack([logprobs, np.full((120, 1), np.log(p))]).astype(kind) for p in (1e-30, cut))
    outcome = api.gate(compared(tmp_path, reference, candidate, vocab=50), **bounds)
    assert failures(outcome) == ([] if passes else ["max_left_out"])


@pytest.mark.parametrize("form", ["bin", "probabilities", "base file", "device"])
def test_a_cut_is_seen_in_every_form_of_row(tmp_path, form):
    np.save(wide := tmp_path / "wide.npy", LOGITS)
    other = tmp_path / "other.npy"
    if form == "device":
        metrics, rows = RowMetrics(120, 40), torch.tensor(LOGITS)
        metrics._device_kernel = DeviceKernel(print, reduce_with_torch)
        metrics.add(slice(None), rows, rows, np.full(120, -1), None)
        found = metrics.largest_left_out
    else:
        if form == "bin":
            LOGITS[:, :40].tofile(other := tmp_path / "other.bin")
        elif form == "probabilities":
            np.save(wide, softmax(LOGITS, axis=1))
            np.save(other, LOGITS[:, :40])
        else:
            chunks = np.ones((40, 8), int)
            wide.write_bytes(llama_base_file.header(chunks, 50) + llama_base_file.encode(LOGITS).tobytes())
            np.save(other, LOGITS[:, :40])
        run = api.compare(wide, other, vocab=40)
        assert failures(api.gate(run, max_row_kl=99)) == ["max_left_out"]
        found = run.candidates[0].largest_left_out
    assert found == pytest.approx(softmax(LOGITS, axis=1)[:, 40:].sum(axis=1).max(), rel=1e-3)


def test_a_bound_on_the_mean_is_met_by_the_upper_end_of_its_interval(cli, gate, tmp_path):
    scales = np.repeat([0.05, 0.05, 0.06, 0.07, 0.1, 0.42], 20)[:, None]
    run = compared(tmp_path, LOGITS.reshape(6, 20, 50), (LOGITS + scales * NOISE).reshape(6, 20, 50))
    totals = run.candidates[0].aggregate
    mean, (_, high) = totals.mean_kl_reference_to_native, totals.mean_kl_interval
    assert api.gate(run, max_mean_kl=high)
    path = gate(f"max_mean_kl = {2 * mean}")
    [check] = cli.json("compare", "a.npy", "b.npy", "--gate", path, status=1)["gate"]["checks"]
    assert (check["value"], check["mean"], check["basis"]) == (high, mean, "interval_upper_end")
    assert check["margin"] == 2 * mean - high
    printed = cli("compare", "a.npy", "b.npy", "--gate", path).out
    assert "the upper end of its 95 % interval is" in printed
    assert f"b.npy has a mean KL of {mean:.3g}, but its 95 % interval reaches {high:.3g}" in printed


def test_a_run_saved_with_a_narrower_interval_is_gated_by_todays(tmp_path):
    run = compared(tmp_path, LOGITS.reshape(6, 20, 50), (LOGITS + NOISE / 9).reshape(6, 20, 50))
    [candidate] = run.candidates
    earlier = replace(candidate, aggregate=replace(candidate.aggregate, mean_kl_interval=(0, 1e-9)))
    api.save_run(replace(run, candidates=(earlier,)), tmp_path / "run")
    gated = Gate.of({"max_mean_kl": 1e-8}).apply(api.load_run(tmp_path / "run"))
    assert (gated.gate.passed, gated.candidates[0].aggregate) == (False, candidate.aggregate)


def test_padding_that_a_released_run_counted_is_no_evidence(tmp_path):
    real = compared(tmp_path, LOGITS, LOGITS + NOISE).candidates[0].aggregate.mean_kl_reference_to_native
    run = compared(tmp_path, *(np.vstack([side, np.zeros((900, 50), "f4")]) for side in (LOGITS, LOGITS + NOISE)))
    columns = run.candidates[0].columns
    columns.kl[120:] = columns.max_abs[120:] = columns.nonfinite_cause[120:] = 0  # as 0.1.0 saved them
    api.save_run(run, tmp_path / "run")
    [check] = api.gate(tmp_path / "run", max_mean_kl=real / 2).checks
    assert (check.value, check.passed) == (real, False)


def test_a_run_that_took_probabilities_for_logits_passes_nothing(tmp_path):
    warning = "a.npy looks like probabilities, which give a wrong KL. Save logits or log-probs."
    run = replace(compared(tmp_path, LOGITS, LOGITS), warnings=(warning,))
    assert failures(api.gate(run, max_mean_kl=1)) == ["misread_files"]


@pytest.mark.parametrize("bounds", [{"max_mean_kl": 1}, {"min_top1_rate": 0.5}, {"max_abs": 1}])
def test_too_few_rows_pass_nothing(tmp_path, bounds):
    assert api.gate(compared(tmp_path, LOGITS, LOGITS, max_rows=MIN_ROWS), **bounds)
    gated = Gate.of(bounds).apply(compared(tmp_path, LOGITS, LOGITS, max_rows=MIN_ROWS - 1))
    assert failures(gated.gate) == ["min_rows"]
    assert gated.summary().headline.startswith("b.npy was measured on only 29 rows; a gate needs 30.")
    assert Gate.applied_to(gated).limits == bounds


def test_shifted_rows_lead_the_verdict_and_pass_nothing(tmp_path):
    run = compared(tmp_path, LOGITS, np.roll(LOGITS, 1, axis=0))
    assert run.summary().headline.startswith("b.npy looks shifted by one row")
    assert failures(api.gate(run, max_mean_kl=99)) == ["row_shift"]


@pytest.mark.parametrize(
    ("bounds", "start"),
    [
        ({"max_mean_kl": 0.02}, "The native engine has a mean KL of 0.379, above the gate's 0.02."),
        ({"max_p99_kl": 1}, "The native engine has a 99th percentile of KL of 4.51, above the gate's 1."),
        ({"max_row_kl": 4.51}, "The native engine has a largest KL of 4.514, above the gate's 4.51."),
        ({"max_abs": 5}, "The native engine has a logit gap of 8, above the gate's 5."),
        ({"min_top1_rate": 0.95}, "The native engine picks the reference's top token at 83.3 % of positions;"),
        ({"min_first_divergence": 9}, "The native engine leaves the reference's text after 7 tokens;"),
    ],
)
def test_a_failed_gate_leads_with_its_cause(evidence, bounds, start):
    assert Gate.of(bounds).apply(api.compare(evidence)).summary().headline.startswith(start)


def test_a_wide_interval_does_not_put_a_large_kl_within_the_noise_floor(tmp_path):
    scales = np.repeat([0.01] * 5 + [1], 20)[:, None]
    run = compared(tmp_path, LOGITS.reshape(6, 20, 50), (LOGITS + scales * NOISE).reshape(6, 20, 50))
    headline = replace(run, noise_floor=NoiseFloor("", np.full(120, 1e-9))).summary().headline
    assert headline.endswith("Its KL is above the noise floor, on too few sequences to be sure.")
