import re
import shutil
import struct
import subprocess
from collections import namedtuple

import numpy as np
import pytest

from engine.runs.run_file import load_run
from tests.builders import PASSAGE
from tests.support import kl_column, read_json, shared, write_lines

# What llama.cpp printed came from the candidate's live logits, where ours come from its rounded file.
PRINTED_TOLERANCES = {"kld_mean": 3e-5, "kld_": 2e-4, "ln_ppl": 2e-4, "ppl_": 1e-3, "cor_pct": 0.01, "": 0.005}


@pytest.fixture
def base_file(cli, tiny_model, tmp_path):
    cli.json("capture", tiny_model, "--text", PASSAGE, "--context", 64, "--format", "llama.cpp", "--out", "tiny.kld")
    return tmp_path / "tiny.kld"


@pytest.mark.parametrize("pair", ["full", "cut"])
def test_llama_cpps_files_give_llama_cpps_statistics(cli, pair):
    folder = shared("llamacpp")
    expected = read_json(folder / "expected.json")[pair]
    output = cli.json("compare", folder / expected["reference_file"], folder / expected["candidate_file"], "--rows")
    [candidate] = output["candidates"]
    assert kl_column(output) == pytest.approx(expected["from_files"]["kld"], abs=1e-9)
    assert candidate["llama_cpp"] == {
        key: pytest.approx(value, rel=1e-6, abs=1e-5) for key, value in expected["from_files"]["summary"].items()
    }
    for key, value in (expected["printed"]["summary"] or {}).items():
        tolerance = next(amount for start, amount in PRINTED_TOLERANCES.items() if key.startswith(start))
        assert candidate["llama_cpp"][key] == pytest.approx(value, abs=tolerance), key
    assert (candidate["accuracy"], candidate["aggregate"]["max_abs"]) == ("approximate", None)
    assert "approximate" in output["warnings"][0]
    assert [entry["sha256"] for entry in output["provenance"]["inputs"]] == expected["sha256"]


def test_a_model_is_at_its_own_base_file_on_either_side(cli, base_file, tiny_model):
    for pair in ((base_file, tiny_model), (tiny_model, base_file)):
        assert np.abs(kl_column(cli.json("compare", *pair, "--rows"))).max() < 1e-4
    assert "≈" in cli("compare", base_file, tiny_model, "--report", "r.html").out


def test_the_disk_cost_is_stated_first_and_checked(cli, tiny_model, tmp_path, monkeypatch):
    arguments = ("capture", tiny_model, "--text", PASSAGE, "--context", 64, "--format", "llama.cpp", "--out")
    stated = re.search(r"a\.kld will take (\d+) kB", cli(*arguments, "a.kld").err)
    assert int(stated[1]) == round((tmp_path / "a.kld").stat().st_size / 1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(1000))
    assert "1 kB is free" in cli.refusal(*arguments, "b.kld")


def test_every_chunk_is_run_with_bos_if_the_first_was(cli, tiny_model, tmp_path):
    (folder := shutil.copytree(tiny_model, tmp_path / "m") / "tokenizer_config.json").write_text(
        (tiny_model / "tokenizer_config.json").read_text().replace('"eos_token"', '"bos_token": "<|end|>", "eos_token"')
    )
    cli.json(
        "capture",
        tiny_model,
        "--tokens",
        write_lines(tmp_path / "t", [[0, 5, 6, 7], [9, 8, 7, 6]]),
        "--format",
        "llama.cpp",
        "--out",
        "k",
    )
    cli.json("compare", "k", folder.parent, "--out", "run")
    assert load_run(tmp_path / "run").layout.tokens.tolist() == [0, 5, 6, 7, 0, 8, 7, 6]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:12], "too short"),
        (lambda data: data[:-776], "truncated"),
        (lambda data: data[:16] + struct.pack("<i", 2**31 - 1) + data[20:], "truncated"),
        (lambda data: data[:20] + struct.pack("<i", 384) + data[24:], "outside"),
    ],
)
def test_a_damaged_base_file_is_refused_by_cause(cli, base_file, damage, cause):
    base_file.write_bytes(damage(base_file.read_bytes()))
    assert cause in cli.refusal("compare", base_file, base_file)


def printed_mean_kld(command):
    """llama.cpp exits without waiting for its logging thread: on a busy core, one run in five loses its summary."""
    for _ in range(20):
        printed = subprocess.run(command, capture_output=True, check=True).stdout
        if whole := re.search(rb"Mean\s+KLD:\s+(\S+) ", printed):
            return float(whole[1])
    pytest.fail(f"llama-perplexity never printed its summary: {printed[-300:]}")


def test_llama_perplexity_reads_ours_and_writes_the_same(cli, base_file, llama_cpp, tiny_gguf):
    settings = ["-c", "64", "-t", "1", "-ctk", "f32", "-ctv", "f32", "-fa", "off"]
    program = [llama_cpp / "llama-perplexity", "-m", tiny_gguf, *settings, "--kl-divergence-base"]
    assert abs(printed_mean_kld([*program, base_file, "--kl-divergence"])) < 1e-4
    subprocess.run([*program, "theirs.kld", "-f", PASSAGE], capture_output=True, check=True)
    assert np.abs(kl_column(cli.json("compare", "theirs.kld", base_file, "--rows"))).max() < 2e-4


def test_a_gate_finer_than_a_base_file_resolves_cannot_pass(cli, base_file, tiny_model, tmp_path):
    for limit, status in ((1e-9, 1), (1e-3, 0)):
        (tmp_path / "g.toml").write_text(f"max_mean_kl = {limit}")
        cli.json("compare", base_file, tiny_model, "--gate", "g.toml", status=status)
