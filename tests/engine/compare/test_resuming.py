"""Stopped comparisons and captures go on to the result of an unbroken run."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from engine import api
from engine.compare.kernels.metrics import RowMetrics
from engine.compare.request import CompareRequest
from engine.compare.running.isolation import LayerIsolation
from engine.compare.sources import base
from engine.compare.sources.forward import ForwardPass
from engine.core import checkpoint
from engine.core.progress import Partial, Progress
from engine.core.unfinished import list_unfinished
from engine.runs import outputs
from engine.runs.comparing import run_comparison
from tests import builders
from tests.builders import LLAMA, PASSAGE
from tests.mock_hub import answering
from tests.support import flip_byte, kl_column, without_provenance, write_lines

TEXT = "--text", PASSAGE, "--context", 40, "--max-rows", 300


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(base, "BATCH_BYTES", 16 * 4 * LLAMA["vocab_size"])


def check_resumption(cli, watching, command, stop_at, method=(RowMetrics, "add")):
    with watching(*method) as all_calls:
        unbroken = cli.json(*command, "--rows")
    with watching(*method, stop_at):
        stopped = cli(*command, "--out", "run")
    assert (stopped.status, "--resume" in stopped.err, Path("run").exists()) == (130, True, False)
    with watching(*method) as calls:
        resumed = cli.json(*command, "--rows", "--out", "run", "--resume")
    assert without_provenance(resumed) == without_provenance(unbroken)
    assert resumed["provenance"]["inputs"] == unbroken["provenance"]["inputs"]
    assert len(calls) == len(all_calls) - (stop_at - 1)
    assert not Path("run.unfinished").exists()


@pytest.mark.parametrize(
    "extra", [(), ("--decode",), ("--noise-floor", "--layers", 20)], ids=["plain", "decode", "extras"]
)
def test_models_resume_in_the_middle_of_a_sequence(cli, watching, tiny_model, other_model, extra):
    check_resumption(
        cli, watching, ("compare", tiny_model, other_model, "--variant", "q4_0", *TEXT[:-1], 100, *extra), 10
    )


def test_each_candidate_keeps_the_sequences_whose_layers_are_measured(cli, watching, tiny_model, other_model, tokens):
    command = "compare", tiny_model, other_model, "--variant", "q4_0", "--tokens", tokens, "--layers"
    check_resumption(cli, watching, command, 6, (LayerIsolation, "_begin"))


def test_continuations_are_not_made_twice(cli, watching, tiny_model, tokens):
    Path("prompts").write_text("The tide\nA mill\n")
    command = "compare", tiny_model, "--variant", "q4_0", "--tokens", tokens, "--prompts", "prompts"
    check_resumption(cli, watching, command, 4, (ForwardPass, "continue_greedily"))


@pytest.mark.parametrize("reference", ["a.npy", "a.npz", "a.capture", "a.kld"])
def test_stored_sources_resume(cli, watching, tiny_model, other_model, reference):
    sequences = np.random.default_rng(0).integers(384, size=(6, 20)).tolist()
    rows = "--tokens", write_lines(Path("ids"), sequences)
    np.save("a.npy", logits := builders.logits_of(tiny_model, sequences))
    np.savez_compressed("a.npz", logits)
    cli.json("capture", tiny_model, *rows, "--out", "a.capture")
    cli.json("capture", tiny_model, *rows, "--out", "a.kld", "--format", "llama.cpp")
    check_resumption(cli, watching, ("compare", reference, other_model, *rows * (reference != "a.kld")), 4)


def test_partial_results_give_each_row_once_and_the_saved_ones_first(cli, watching):
    np.save("a.npy", np.random.default_rng(0).normal(size=(1000, 2, 5)))
    request, events = CompareRequest("a.npy", ("a.npy",), out=Path("run"), resume=True), []
    with watching(RowMetrics, "add", 301), pytest.raises(KeyboardInterrupt):
        run_comparison(request, Progress())
    run_comparison(request, Progress(events.append))
    reports = [event.value.rows for event in events if isinstance(event, Partial)]
    assert (len(reports[0]), len(reports)) == (602, 140)
    assert np.concatenate(reports).tolist() == list(range(1992))


def test_python_resumes_a_comparison(cli, watching):
    np.save("a.npy", np.random.default_rng(0).normal(size=(5, 2, 5)))
    with watching(RowMetrics, "add", 4), pytest.raises(KeyboardInterrupt):
        api.compare("a.npy", "a.npy")
    with watching(RowMetrics, "add") as calls:
        api.compare("a.npy", "a.npy", resume=True)
    assert (len(calls), list_unfinished()) == (2, [])


def test_a_run_outlives_its_server(cli, tiny_model, tokens):
    asked, dies_at = [], None

    def reply(path, body):
        if path != "/completion":
            return 404, {}
        asked.append(body["prompt"])
        if dies_at and len(asked) >= dies_at:
            return 500, {"error": "gone"}
        top = [{"id": len(body["prompt"]) + n, "logprob": -1.0 - n} for n in range(3)]
        return 200, {"completion_probabilities": [{"top_logprobs": top}]}

    with answering(reply) as address:
        command = "compare", tiny_model, address, "--tokens", tokens, "--rows"
        unbroken, whole = cli.json(*command), len(asked)
        dies_at = whole + 45
        assert "--resume" in cli.refusal(*command)
        asked, dies_at = [], None
        assert without_provenance(cli.json(*command, "--resume")) == without_provenance(unbroken)
    assert len(asked) < whole / 2
    assert not list_unfinished()


@pytest.mark.parametrize("store_as", ["capture", "llama.cpp"])
def test_a_capture_resumes(cli, watching, tiny_model, other_model, store_as):
    command = "capture", tiny_model, *TEXT, "--format", store_as
    with watching(ForwardPass, "read") as all_calls:
        cli.json(*command, "--out", "unbroken")
    with watching(ForwardPass, "read", 12):
        assert cli(*command, "--out", "resumed").status == 130
    with watching(ForwardPass, "read") as calls:
        cli.json(*command, "--out", "resumed", "--resume")
    assert len(calls) <= len(all_calls) - 10
    a, b = (kl_column(cli.json("compare", name, other_model, "--rows")) for name in ("unbroken", "resumed"))
    assert a.tolist() == b.tolist()


@pytest.fixture
def stopped(cli, watching, tiny_model, other_model, tokens):
    """The command of a run that has saved some rows."""
    command = [
        "compare",
        tiny_model,
        shutil.copytree(other_model, Path("candidate")),
        "--tokens",
        tokens,
        "--out",
        "run",
    ]
    with watching(RowMetrics, "add", 4):
        assert cli(*command).status == 130
    return command


def test_changed_inputs_refuse_to_resume_by_name_and_lose_nothing(cli, stopped, tokens):
    assert "--max-rows changed: it was absent, and is now 30" in cli.refusal(*stopped, "--resume", "--max-rows", 30)
    assert "--variant" in cli.refusal(*stopped, "--resume", "--variant", "q8_0")
    for path, offset, name in (
        (Path("candidate/model.safetensors"), -1, "the candidate"),
        (tokens, 4, "the tokens file"),
    ):
        flip_byte(path, offset)
        assert f"because {name} changed" in cli.refusal(*stopped, "--resume")
        flip_byte(path, offset)
    assert "holds an unfinished run" in cli.refusal(*stopped)
    assert "Resuming: 20 of 59 rows" in cli(*stopped, "--resume").err


def test_a_partial_result_never_passes_for_a_whole_one(cli, stopped):
    Path("gate.toml").write_text("max_mean_kl = 1000")
    shown = cli.json("show", "run.unfinished", status=1)
    assert (shown["finished"], shown["candidates"][0]["aggregate"]["row_count"]) == (False, 20)
    assert not cli.json("gate", "run.unfinished", "--gate", "gate.toml", "--out", "copy", status=1)["gate"]["passed"]
    assert not cli.json("gate", "copy", "--gate", "gate.toml", status=1)["gate"]["passed"]
    cli.json("export", "run.unfinished", "report.html")
    assert "Unfinished: 20 of 59 rows" in Path("report.html").read_text(encoding="utf-8")
    assert "never finished" in cli.refusal("gate", "run", "--gate", "gate.toml")


@pytest.mark.parametrize("writes_that_fit", [0, 3, 7, "all but the run"])
def test_a_full_disk_loses_no_saved_work_and_spoils_no_file(
    cli, monkeypatch, watching, tiny_model, tokens, writes_that_fit
):
    command = "compare", tiny_model, "--variant", "q4_0", "--tokens", tokens, "--rows"
    unbroken, writes, full = cli.json(*command), [], OSError(errno.ENOSPC, "No space left on device")
    Path("run").write_text("an older run")
    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN_SAVES", (0, 0))
    with monkeypatch.context() as patch, watching(outputs, "save_run") as run_writes:

        def fsync(descriptor):
            writes.append(descriptor)
            if run_writes if writes_that_fit == "all but the run" else len(writes) > writes_that_fit:
                raise full

        patch.setattr(os, "fsync", fsync)
        assert "No space left" in cli.refusal(*command, "--out", "run", "--force")
    assert Path("run").read_text() == "an older run"
    if writes_that_fit == "all but the run":  # every row is there, and still it is not a finished run
        assert not api.gate("run.unfinished", max_mean_kl=1000)
    with watching(RowMetrics, "add") as calls:
        resumed = cli.json(*command, "--out", "run", "--force", "--resume")
    assert without_provenance(resumed) == without_provenance(unbroken)
    assert len(calls) == {0: 6, 3: 6, 7: 2, "all but the run": 0}[writes_that_fit]
    assert {path.name for path in Path().iterdir()} == {"run", tokens.name}


@pytest.mark.parametrize("extra", [(), ("--decode",)])
def test_a_batch_that_runs_out_of_memory_is_tried_again_smaller(
    cli, monkeypatch, tiny_model, other_model, tokens, extra
):
    command = "compare", tiny_model, other_model, "--tokens", tokens, "--rows", *extra
    expected, add, room = kl_column(cli.json(*command)), RowMetrics.add, 5

    def add_within_memory(metrics, rows, *others):
        if rows.stop - rows.start > room:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 1 bytes.")
        add(metrics, rows, *others)

    monkeypatch.setattr(RowMetrics, "add", add_within_memory)
    outcome = cli(*command, "--json")
    assert "batches are now 4 rows" in outcome.err
    assert kl_column(outcome.json) == pytest.approx(expected, abs=1e-5)
    room = 0
    assert "ran out of memory" in cli.refusal(*command)


def test_the_log_and_the_diagnostics_tell_what_went_wrong(cli, data_home):
    cli.refusal("compare", "nothing.npy", "http://someone:secret@127.0.0.1:1/?key=secret")
    cli.refusal("compare", "nothing.npy", "other.npy")
    output = cli.json("diagnostics")
    assert {"anchorscope", "python", "torch", "transformers"} <= output["versions"].keys()
    assert "CPU" in output["devices"]
    assert any("nothing.npy' does not exist" in line for line in output["log_tail"])
    assert "secret" not in (data_home / "anchorscope.log").read_text()
