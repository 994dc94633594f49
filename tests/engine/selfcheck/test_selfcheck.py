"""The self-check passes on a sound device, and each check fails for a fault that is planted in the product."""

import tempfile
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import torch

import resources
from engine import api
from engine.compare.kernels import device as device_kernel
from engine.compare.kernels.cpu import RowKernel
from engine.compare.sources.capture import CaptureSource
from engine.core.errors import Cancelled
from engine.core.folders import cache_folder, data_folder
from engine.core.progress import Progress, Step
from engine.models import batches, encoder, held
from engine.reader import backbone
from engine.reader.backbone import CachedPrefix
from engine.selfcheck import checks
from engine.selfcheck.job import SelfCheckRequest, run_selfcheck
from tests.simulated_gpu import UNAVAILABLE, simulated_gpus, simulated_mps

NAMES = [check.name for check in checks.CHECKS]
KERNEL, FORWARD, BFLOAT16, OFFLOADED, TWO_MODELS, REPLAY, ANSWER, TRAINING, ENCODER = NAMES

simulated = pytest.mark.skipif(bool(UNAVAILABLE), reason=UNAVAILABLE)


def failed(result):
    return {check.name for check in result.checks if not check.passed}


def too_far(result):
    """The checks that failed by their figure, and not because a planted fault made them raise."""
    return {check.name for check in result.checks if not check.passed and check.difference is not None}


@pytest.fixture
def only(monkeypatch):
    every = checks.CHECKS
    return lambda *names: monkeypatch.setattr(checks, "CHECKS", [check for check in every if check.name in names])


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return lambda: [path.name for path in folder.iterdir() if not path.name.startswith("torchinductor")]


@pytest.fixture
def after(monkeypatch):
    def plant(owner, name, spoil):
        """Pass what a function returns, and then its arguments, through `spoil`."""
        sound = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **options: spoil(sound(*given, **options), *given))

    return plant


@contextmanager
def tf32_on():
    before, torch.backends.cuda.matmul.fp32_precision = torch.backends.cuda.matmul.fp32_precision, "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = before


def test_the_cpu_passes_with_room_to_spare_and_nothing_is_left_behind(cli, data_home, scratch):
    found = cli.json("selfcheck", "--device", "cpu")
    assert [(check["name"], check["passed"]) for check in found["checks"]] == [(name, True) for name in NAMES]
    assert all(check["difference"] < check["limit"] / 5 for check in found["checks"])
    assert "on disk" in found["checks"][NAMES.index(OFFLOADED)]["note"]
    assert [path.name for path in data_home.iterdir()] == ["anchorscope.log"]
    assert (scratch(), backbone._loaded, encoder._loaded) == ([], {}, {})
    assert data_folder() == cache_folder() == data_home


@simulated
def test_a_gpu_passes_though_the_caller_has_tf32_on():
    with simulated_gpus([8e9]), tf32_on():
        result = api.selfcheck()
    assert (failed(result), result.exit_status) == (set(), 0)
    assert "cuda:0 (Simulated GPU), compute capability 8.9" in result.device
    notes = {check.name: check.note for check in result.checks}
    assert "Triton kernel was not used" in notes[KERNEL]
    assert all(place in notes[OFFLOADED] for place in ("on cuda:0", "in main memory", "on disk"))


@simulated
def test_an_apple_gpu_passes():
    with simulated_mps(8e9) as machine:
        result = api.selfcheck(device="mps")
    assert failed(result) == set()
    assert max(machine.peak_bytes.values()) > 4e6


@simulated
def test_only_the_chosen_card_is_used(only):
    only(FORWARD, TRAINING, ENCODER)
    with simulated_gpus([8e9, 1e9]) as machine:
        assert failed(api.selfcheck(device="cuda:1")) == set()
    assert machine.peak_bytes["cuda:0"] == 0 < machine.peak_bytes["cuda:1"]


@simulated
def test_tf32_fails_every_check_that_runs_a_model(monkeypatch):
    monkeypatch.setattr(batches, "_full_precision", nullcontext)
    with simulated_gpus([8e9]), tf32_on():
        result = api.selfcheck(device="cuda")
    assert too_far(result) == failed(result) == set(NAMES) - {KERNEL}


@simulated
def test_a_wrong_kernel_on_a_gpu_fails(only, after):
    only(KERNEL, TWO_MODELS)

    def with_a_wrong_sum(chunks, *_):
        chunks[..., device_kernel.SUM_T] *= 1.001
        return chunks

    after(device_kernel, "_reduce_rows", with_a_wrong_sum)
    with simulated_gpus([8e9]):
        assert too_far(api.selfcheck(device="cuda")) == {KERNEL, TWO_MODELS}


@simulated
def test_it_says_when_triton_is_used(only, monkeypatch):
    only(KERNEL)
    monkeypatch.setattr(device_kernel.DeviceKernel.__init__, "__defaults__", (device_kernel.reduce_with_torch,))
    with simulated_gpus([8e9]):
        [check] = api.selfcheck(device="cuda").checks
    assert (check.passed, check.note) == (True, "The Triton kernel was used.")


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda into: np.multiply(into.kl, 1.00001, out=into.kl), "over the limit"),
        (lambda into: np.nan_to_num(into.kl, copy=False), "finite KL"),
        (lambda into: into.top_tokens.sort(), "likeliest"),
    ],
)
def test_a_wrong_kernel_on_the_cpu_fails(only, after, spoil, reason):
    only(KERNEL)
    after(RowKernel, "compare", lambda _, *given: spoil(given[-1]))
    [check] = api.selfcheck(device="cpu").checks
    assert not check.passed and reason in check.reason


def test_products_in_16_bits_fail_on_the_cpu(only, after):
    only(FORWARD, ENCODER)
    after(held, "_product", lambda outputs, *_: outputs.half().float())
    assert too_far(api.selfcheck(device="cpu")) == {FORWARD, ENCODER}


def test_a_wrong_widening_fails_what_is_stored_in_bfloat16(only, after):
    only(FORWARD, BFLOAT16)

    def stretched(pieces, weight):
        return ((rows, piece * 1.001 if weight.stored.dtype == torch.bfloat16 else piece) for rows, piece in pieces)

    after(held.HeldWeight, "pieces", stretched)
    assert too_far(api.selfcheck(device="cpu")) == {BFLOAT16}


def test_a_bias_that_is_lost_in_three_dimensions_fails(only, after):
    only(FORWARD, BFLOAT16, ENCODER)
    after(held, "_product", lambda outputs, *given: outputs - given[3] if given[3] is not None else outputs)
    assert too_far(api.selfcheck(device="cpu")) == {BFLOAT16, ENCODER}


def test_weights_that_come_back_wrong_from_the_disk_fail(only, after):
    only(BFLOAT16, OFFLOADED)
    after(held.OnDisk, "mapped", lambda values, _: values.roll(1))
    assert too_far(api.selfcheck(device="cpu")) == {OFFLOADED}


def test_a_wrong_replay_fails(only, after):
    only(BFLOAT16, REPLAY)
    after(CaptureSource, "read", lambda logits, *_: logits.astype(np.float16))
    assert too_far(api.selfcheck(device="cpu")) == {REPLAY}


def test_a_wrong_cache_fails_the_answer(only, after):
    only(ANSWER, TRAINING)

    def with_a_lost_token(cache, *_):
        cache.layers[0].values[:, :, 0] = 0
        return cache

    after(CachedPrefix, "cut", with_a_lost_token)
    assert too_far(api.selfcheck(device="cpu")) == {ANSWER}


def test_a_wrong_gradient_fails_the_training_step(only, after):
    only(ANSWER, TRAINING)
    after(held._Linear, "backward", lambda gradients, *_: (gradients[0] * 1.01, *gradients[1:]))
    assert too_far(api.selfcheck(device="cpu")) == {TRAINING}


def test_the_encoder_is_never_served_from_an_earlier_run(only, after):
    only(ENCODER)
    assert failed(api.selfcheck(device="cpu")) == set()
    after(encoder, "embed", lambda vectors, *_: vectors[::-1])
    assert too_far(api.selfcheck(device="cpu")) == {ENCODER}


def test_a_check_that_raises_or_gives_nan_fails_and_the_others_still_run(cli, monkeypatch):
    def crash(trial):
        raise RuntimeError(f"no kernel image in {Path.home() / 'build'} for key-of-the-user")

    monkeypatch.setenv("ANCHORSCOPE_API_KEY", "key-of-the-user")
    kernel, forward, bfloat16, *_ = checks.CHECKS
    planted = replace(forward, run=crash), replace(bfloat16, run=lambda trial: np.nan), kernel
    monkeypatch.setattr(checks, "CHECKS", planted)
    found = cli.json("selfcheck", "--device", "cpu", status=1)["checks"]
    assert [(check["passed"], check["difference"] is None) for check in found] == [(False, True)] * 2 + [(True, False)]
    printed = cli("selfcheck", "--device", "cpu").out
    assert "2 of 3 checks failed on cpu" in printed and "NaN" in printed
    assert f"torch {metadata.version('torch')}" in printed  # PyPI's build has a label only in torch.__version__
    assert f"no kernel image in {Path('~', 'build')} for …" in printed


@pytest.mark.parametrize("variable", ["NVIDIA_TF32_OVERRIDE", "PYTORCH_MPS_FAST_MATH"])
def test_a_variable_that_lowers_precision_gets_a_warning(cli, only, monkeypatch, variable):
    only(KERNEL)
    for value, is_named in (("1", True), ("0", False)):
        monkeypatch.setenv(variable, value)
        assert (variable in cli("selfcheck", "--device", "cpu").out) == is_named


def test_a_device_that_is_not_there_is_the_usual_error(cli):
    assert "not available" in cli.refusal("selfcheck", "--device", "cuda:99")


def test_cancelling_leaves_nothing(data_home, scratch, after):
    steps = []
    progress = Progress(steps.append)
    after(encoder, "embed", lambda vectors, *_: (progress.cancel(), vectors)[1])  # within the reader's training job
    with pytest.raises(Cancelled):
        run_selfcheck(SelfCheckRequest.of({"device": "cpu"}), progress)
    assert steps[-1] == Step(f"Checking cpu: {ANSWER}", NAMES.index(ANSWER) / len(NAMES))
    assert (scratch(), list(data_home.iterdir()), encoder._loaded) == ([], [], {})


def test_the_users_reader_answers_as_before(only, artifact, tiny_model, tiny_encoder):
    def answer():
        options = {"artifact": artifact, "model": tiny_model, "encoder": tiny_encoder, "max_new_tokens": 3}
        return api.as_json(api.ask("When?", resources.EXAMPLE_NOTES, **options))["results"]

    only(ANSWER)
    before = answer()
    assert failed(api.selfcheck()) == set()
    assert answer() == before


def test_it_is_exported_as_a_report_but_is_no_run(only, tmp_path):
    only(KERNEL)
    api.export(result := api.selfcheck(device="cpu"), tmp_path / "report.md")
    assert KERNEL in (tmp_path / "report.md").read_text(encoding="utf-8")
    with pytest.raises(api.AnchorscopeError, match="cannot be saved as a run"):
        api.save_run(result, tmp_path / "run")
