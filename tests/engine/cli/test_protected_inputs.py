"""`--force` replaces outputs, and never an input."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import resources
from engine import api
from tests.support import GOLDEN, write_lines


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def files(cli, tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    logits = np.random.default_rng(0).normal(size=(4, 8)).astype("f4")
    np.savez("d.npz", ref=logits, new=logits + 1)
    for name in ("a", "b"):
        Path(name, "inner").mkdir(parents=True)
        save_file({"w": logits}, f"{name}/model.safetensors")
        Path(name, "config.json").write_text('{"mine": 1}')
    repository = "cache/models--someone--tiny"
    for name in (
        *("a/inner/notes.md", "outside.json", "far/deep.json", "lora.gguf", "my m.gguf", "state.json"),
        *("m-00001-of-00002.gguf", "m-00002-of-00002.gguf", "card-plots/plot-1.png", "run.unfinished/t.piece"),
        *("reader/tokenizer/train.json", f"{repository}/blobs/{'b' * 40}"),
    ):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("mine")
    (snapshot := Path(repository, "snapshots", "c" * 40)).mkdir(parents=True)
    (snapshot / "config.json").symlink_to(f"../../blobs/{'b' * 40}")
    Path("a/linked.json").symlink_to("../outside.json")
    Path("a/far").symlink_to("../far")
    Path("to-a").symlink_to("a")
    Path("soft.json").symlink_to("a/config.json")
    Path("hard.json").hardlink_to("a/config.json")
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "compare|d.npz::ref|d.npz::new|--out|d.npz",
        "compare|~/d.npz::ref|~/d.npz::new|--out|d.npz",
        "compare|d.npz::ref|llama.cpp:my m.gguf -ub 16|--out|my m.gguf",
        "compare|d.npz::ref|llama.cpp:my m.gguf --lora-scaled ~/lora.gguf:0.5|--out|lora.gguf",
        "compare|d.npz::ref|m-00001-of-00002.gguf|--out|m-00002-of-00002.gguf",
        "compare|d.npz::ref|llama.cpp:m-00001-of-00002.gguf|--out|m-00002-of-00002.gguf",
        "compare|a|b|--text|card-plots/plot-1.png|--report|card.md",
        "compare|a|b|--text|run.unfinished/t.piece|--out|run",
        f"compare|someone/tiny|b|--out|cache/models--someone--tiny/blobs/{'b' * 40}",
        f"audit|someone/tiny|--report|cache/models--someone--tiny/snapshots/{'c' * 40}/config.json",
        "capture|a|--out|a/model.safetensors",
        "drift|a|b|--out|~/b/config.json",
        "diff|a|b|--out|a/model.safetensors",
        *(f"audit|a|--report|{name}" for name in ("a/config.json", "a/inner/notes.md", "absent/../a/config.json")),
        *(f"audit|a|--report|{name}" for name in ("soft.json", "hard.json", "to-a/config.json")),
        *(f"audit|a|--report|{name}" for name in ("a/linked.json", "outside.json", "far/deep.json")),
        "audit|to-a|--report|a/config.json",
        "audit|soft.json|--report|a/config.json",
        "export|a|a/config.json",
        "seal|a|--out|outside.json",
        "seal|a|--out|hard.json",
        "reader|ask|--corpus|a|--question|Why|--handoff|a/inner/notes.md",
        "reader|ask|--corpus|a|--state|state.json|--handoff|state.json",
        "reader|ask|--corpus|a|--question|Why|--encoder|b|--out|b/config.json",
        "reader|train|reader/tokenizer/train.json|--out|reader",
        "reader|train|a|--model|reader/tokenizer|--out|reader",
        "reader|train|a|--out|new|--save-run|a/config.json",
        "prior|fit|far/deep.json|--out|far",
    ],
)
def test_an_input_is_kept_however_it_is_reached(cli, files, command):
    before = contents(files)
    assert "is an input" in cli.refusal(*command.split("|"), "--force")
    assert contents(files) == before


def test_what_an_audited_file_brings_in_is_kept(cli, files):
    cli.json("seal", "b", "--out", "b/SHA256SUMS")
    Path("b/model.safetensors.index.json").write_text('{"weight_map": {"w": "model.safetensors"}}')
    before = contents(files)
    for path, output in (
        ("SHA256SUMS", "config.json"),
        ("model.safetensors", "SHA256SUMS"),
        ("model.safetensors.index.json", "config.json"),
    ):
        assert "is an input" in cli.refusal("audit", f"b/{path}", "--out", f"b/{output}", "--force")
    assert contents(files) == before


def test_the_inputs_of_a_saved_run_are_kept_by_its_export(cli, files):
    write_lines(tokens := files / "tokens.json", [[1, 2, 3, 4, 5]])
    cli.json("compare", "d.npz::ref", "d.npz::new", "--tokens", tokens, "--out", "saved")
    assert "is an input" in cli.refusal("export", "saved", tokens, "--force")


def test_the_shipped_reader_is_an_input(cli, files, monkeypatch):
    monkeypatch.setattr(resources, "READER", files / "b")
    command = "reader", "ask", "--corpus", "a", "--question", "Why", "--out", "b/config.json", "--force"
    assert "is an input" in cli.refusal(*command)


def test_no_output_lands_among_anothers_files(cli, files):
    for outputs in (
        ("--out", "r-plots/plot-1.png", "--report", "r.md"),
        ("--out", "x", "--report", "x.unfinished/r.md"),
    ):
        assert "Two outputs" in cli.refusal("compare", "d.npz::ref", "d.npz::new", *outputs, "--force")


@pytest.mark.parametrize(
    "output", ["--out run", "--report r.html", "--report r.md", "--report r.json", "--report r.pdf"]
)
def test_an_earlier_result_in_an_input_folder_is_replaced_until_it_is_sealed(cli, files, output):
    flag, name = output.split()
    command = "diff", "b", "b", flag, (path := Path("b", name)), "--force"
    cli.json(*command)
    first = path.stat().st_ino
    cli.json(*command)
    assert path.stat().st_ino != first
    for _ in range(2):
        cli.json("seal", "b", "--out", "b/SHA256SUMS", "--force")
    assert "is an input" in cli.refusal(*command)


def test_a_report_that_was_written_on_is_the_users_own(cli, files):
    cli.json(*(command := ("diff", "b", "b", "--report", "b/README.md", "--force")))
    with Path("b/README.md").open("a", encoding="utf-8") as card:
        card.write("\n## How it was trained\n")
    assert "is an input" in cli.refusal(*command)


def test_a_capture_and_a_prior_are_made_again_beside_their_inputs(cli, tiny_model, tokens, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    journal = shutil.copyfile(GOLDEN / "records.jsonl", tmp_path / "journal.jsonl")
    for _ in range(2):
        assert cli.json("capture", model, "--tokens", tokens, "--out", model / "c", "--force")["row_count"]
        cli.json("prior", "fit", journal, "--out", "prior", "--force")


def test_python_spares_the_inputs_that_a_result_knows(files):
    comparison, audit, difference = api.compare("d.npz::ref", "d.npz::new"), api.audit("~/b"), api.diff("b", "to-a")
    before = contents(files)
    for write, result, path in (
        (api.save_run, comparison, "d.npz"),
        (api.export, audit, "b/config.json"),
        (api.save_run, difference, "a/model.safetensors"),
        (api.export, difference, "hard.json"),
    ):
        with pytest.raises(api.AnchorscopeError, match="is an input"):
            write(result, path, force=True)
    assert contents(files) == before


def test_python_adds_no_file_to_a_closed_artifact(artifact):
    with pytest.raises(api.AnchorscopeError, match="fail its audit"):
        api.export(api.audit(artifact), artifact / "report.html")


def test_progress_saved_in_an_input_folder_is_no_input(cli, tiny_model, tokens, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    (model / "run.unfinished").mkdir()
    (model / "run.unfinished" / "0.lock").touch()
    assert cli.json("compare", model, "--variant", "q8_0", "--tokens", tokens, "--out", model / "run", "--resume")[
        "finished"
    ]


def test_a_receipt_never_replaces_its_evidence(cli, evidence):
    before = (target := evidence / "native-target.bin").read_bytes()
    assert "is an input" in cli.refusal("compare", evidence, "--receipt", target, "--force")
    assert target.read_bytes() == before
