import json
import os
import re
import shutil
import subprocess

import pytest
import torch
from safetensors.torch import load_file, save_file

from engine.core.errors import ConsentNeeded
from engine.core.progress import Progress
from engine.models.devices import Compute, Device, choose_device, survey_devices
from engine.models.locate import plan_model
from engine.models.placement import announce
from tests.support import PROGRAM, read_json


@pytest.fixture
def model(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


@pytest.fixture
def refusal(cli, model, tokens):
    return lambda *more: cli.refusal("compare", model, "--variant", "bf16", "--tokens", tokens, *more)


def test_cut_weights_are_named(model, refusal):
    (model / "model.safetensors").write_bytes((model / "model.safetensors").read_bytes()[:-9])
    assert re.match("model.safetensors .* truncated: it lacks 9 bytes", refusal())


def test_missing_tensors_are_not_filled_with_noise(model, refusal):
    weights = load_file(model / "model.safetensors")
    del weights["model.layers.1.mlp.up_proj.weight"]
    save_file({name: tensor.clone() for name, tensor in weights.items()}, model / "model.safetensors")
    assert "up_proj" in refusal()


def test_pickled_weights_are_never_loaded(model, refusal):
    torch.save(load_file(model / "model.safetensors"), model / "pytorch_model.bin")
    (model / "model.safetensors").unlink()
    assert "Pickled" in refusal()


def test_a_models_own_code_is_never_run(model, refusal, tmp_path):
    auto_map = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (model / "config.json").write_text(
        json.dumps(read_json(model / "config.json") | {"model_type": "own", "auto_map": auto_map})
    )
    (model / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "never run" in refusal()
    assert not (tmp_path / "ran").exists()


def test_a_shard_outside_the_folder_is_refused(model, refusal):
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": "../x.safetensors"}}))
    assert "leaves the folder" in refusal()


@pytest.mark.parametrize("device", ["cuda:99", "tpu"])
def test_an_unavailable_device_is_named(refusal, device):
    assert device.split(":")[0] in refusal("--device", device)


@pytest.mark.skipif(os.name == "nt" or torch.cuda.is_available(), reason="stands a script in for a GPU's driver")
def test_a_gpu_that_is_present_but_unused_is_explained(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Example GPU'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (
        survey_devices().obstacle
        == choose_device(Compute()).note
        == "Example GPU is present but unused: CUDA_VISIBLE_DEVICES hides it."
    )


def test_a_model_that_may_not_fit_needs_consent_only_from_those_who_want_to_be_asked(model):
    plan, events = plan_model(str(model), "language model", Progress()), []
    with pytest.raises(ConsentNeeded, match="may not fit"):
        announce([plan], 10**9, Device("cpu", "cpu", 10**9, Compute(ask_first=True)), Progress())
    announce([plan], 10**9, Device("cpu", "cpu", 10**9, Compute()), Progress(events.append))
    assert "may not fit" in events[0].text


def test_a_command_that_ran_models_prints_nothing_after_its_result(tiny_model, tokens):
    command = [PROGRAM, "compare", tiny_model, "--variant", "q8_0", "--tokens", tokens, "--json"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=True).stdout
    assert printed.rstrip().endswith(b"}")


def test_one_jobs_thread_limit_does_not_hold_for_the_next():
    choose_device(Compute("cpu"))
    usual = torch.get_num_threads()
    choose_device(Compute("cpu", threads=usual + 1))
    assert torch.get_num_threads() == usual + 1
    choose_device(Compute("cpu"))
    assert torch.get_num_threads() == usual
